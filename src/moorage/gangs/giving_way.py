"""After its repair time a broken gang gives up its domain, but only if that makes it or another gang whole."""

from collections.abc import Callable, Iterable

from msgspec.structs import replace

from moorage.gangs.claim import Claim
from moorage.gangs.gang import Gang
from moorage.gangs.reservations import key_of
from moorage.model.gangs import State, Strategy
from moorage.model.requests import Booking
from moorage.placement.ledger import Ledger
from moorage.placement.steps import Steps, finish
from moorage.planning.planner import Planner, Problem

CANDIDATES = 16  # Other gangs that are tried for one that is broken.


def holdings(ledger: Ledger, gang: Gang) -> dict[str, Booking]:
    keys = (*gang.members, *(key_of(gang, seat) for seat in gang.seats.values() if seat.booking))
    return {key: ledger.bookings[key] for key in keys if key in ledger.bookings}


def who_gives_way(
    planner: Planner, claim: Claim, gang: Gang, broken: Iterable[Gang], now: Callable[[], float]
) -> Steps[Gang | None]:
    """The gang whose leaving would make `gang` whole: itself for choice, or else one that is late in line."""
    ledger = planner.ledger
    if not _lacks_only_room(gang) or (gang.helper and _is_leaving(gang.helper)):
        return None
    repair = gang.problems[-1]
    everyone = {seat.rank: seat.request for seat in gang.seats.values() if seat.request}
    move = replace(repair, wanted=everyone | dict(repair.wanted), fixed={})
    may_move = _may_give_way(gang, now()) and _comes_back(gang) and not (yield from claim.could_ever_fit(move, {}))
    may_stay = not (yield from claim.could_ever_fit(repair, holdings(ledger, gang)))
    if may_move and _fits_without(planner, move, holdings(ledger, gang)):
        return gang
    if not (may_move or may_stay):
        return None
    home = _domains(ledger, gang, repair)
    others = [other for other in broken if other is not gang and _may_give_way(other, now())]
    others.sort(key=lambda other: (bool(home & _domains(ledger, other, repair)), other.order), reverse=True)
    for other in others[:CANDIDATES]:
        freed = holdings(ledger, other)
        if may_stay and _fits_without(planner, repair, freed):
            return other
        if may_move and _fits_without(planner, move, freed | holdings(ledger, gang)):
            return other
        yield
    return None


def _domains(ledger: Ledger, gang: Gang, problem: Problem) -> set[tuple[str | None, ...]]:
    """Where a gang's seats are, by the levels that the problem must keep to."""
    keys = [level.key for level in problem.topology.levels if level.strategy is Strategy.STRICT_PACK]
    books = (ledger.nodes.get(seat.node) for seat in gang.seats.values())
    return {tuple(map(book.node.labels.get, keys)) for book in books if book}


def _comes_back(gang: Gang) -> bool:
    """Nothing replaces a deleted pod that has no owner."""
    return bool(gang.group_uid) or all(m.owner for m in gang.members.values() if m.node and m.active)


def _may_give_way(gang: Gang, now: float) -> bool:
    return now >= gang.repair_deadline and not gang.binding and any(seat.node for seat in gang.seats.values())


def _lacks_only_room(gang: Gang) -> bool:
    """Room cannot make up for a pod that nobody has replaced."""
    if gang.state is not State.RESCHEDULING or not gang.urgent:
        return False
    seats = gang.seats.values()
    return bool(gang.group_uid) or all(seat.expected or (seat.member and seat.member.active) for seat in seats)


def _is_leaving(gang: Gang) -> bool:
    return any(member.evicted and not member.succeeded for member in gang.members.values())


def _fits_without(planner: Planner, problem: Problem, bookings: dict[str, Booking]) -> bool:
    """Never pauses, because the watch must not see the ledger without these."""
    with planner.ledger.without(bookings):
        return isinstance(finish(planner.plan(problem)), dict)
