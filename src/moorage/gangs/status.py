"""A gang as its object records it."""

from moorage.gangs.gang import Gang, Seat
from moorage.model.gangs import GangStatus, Legacy, SavedSeat
from moorage.placement.ledger import Ledger


def status_of(gang: Gang, ledger: Ledger) -> GangStatus:
    placed = [seat for seat in gang.seats.values() if seat.node in ledger.nodes and _is_in_place(gang, seat)]
    domains = {}
    for level in gang.spec.topology.levels[:-1] if gang.spec else ():
        values = {ledger.nodes[seat.node].node.labels.get(level.key, "") for seat in placed}
        if len(values) == 1 and "" not in values:
            domains[level.key] = values.pop()
    seats, legacy = [seat for _, seat in sorted(gang.seats.items())], None
    if gang.instances and gang.spec and seats:
        legacy = Legacy(dict(gang.instances), gang.spec, tuple(seat.request for seat in seats))
    return GangStatus(
        state=gang.state,
        obstacle=gang.verdict.obstacle,
        message=gang.verdict.message,
        size=gang.spec.minimum if gang.spec else 0,
        placed=len(placed),
        finished=gang.finished,
        domains=domains,
        seats=tuple(SavedSeat(s.rank, s.node, s.pod, s.devices if s.booking or legacy else ()) for s in seats),
        legacy=legacy,
        unsettled_since=gang.unsettled_since,
        attempts=gang.attempts,
        waited_ms=round(gang.waited_ms, 3),
        planning_ms=round(gang.planning_ms, 3),
    )


def _is_in_place(gang: Gang, seat: Seat) -> bool:
    return not seat.short if gang.group_uid else bool(seat.member and seat.member.active)
