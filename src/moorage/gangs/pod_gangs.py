"""Gangs of pods: when one is ready to be planned, bound, repaired or rolled back."""

from collections import Counter
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from moorage.gangs.gang import NO_VERDICT, Gang, Member, Seat, Verdict
from moorage.gangs.groups import Bind
from moorage.gangs.reservations import Reservations
from moorage.gangs.roll import Disagreement, Roll, core_of, in_rank_order, partial_instance, ranks_for
from moorage.gangs.seating import Seating, unseated
from moorage.gangs.succession import Succession
from moorage.model.gangs import DEFAULT_REPAIR_SECONDS, GangSpec, Obstacle, State

BIND_SECONDS = 20  # A gang that is still only partly bound after this long is rolled back.
_FOLLOWER_SECONDS = 1  # How long a leader waits in case the others are being created too.
_KINDS_OF_EXTRA_TRIED = 8

Evict = Callable[[Gang, Member, str], None]


class PodGangs:
    def __init__(
        self, reservations: Reservations, succession: Succession, bind: Bind, evict: Evict, disagreement: Disagreement
    ) -> None:
        self.seating = Seating(reservations)
        self._reservations = reservations
        self._succession = succession
        self._nodes = reservations.ledger.nodes
        self._bind = bind
        self._evict = evict
        self._disagreement = disagreement

    def tidy(self, gang: Gang, now: float) -> None:
        """Bring the seats in line with the cluster, bind what may be bound, and say what must be planned."""
        roll = Roll(gang, self._nodes)
        if any(member.evicted for member in roll.running):
            return  # Its saved state must stand until the watch shows them leaving, in case this leader dies.
        self.seating.follow(gang, roll)
        self._succession.follow(gang, roll)
        if present := roll.pending or roll.running:
            gang.order = min(member.order for member in present)
        spec = roll.agreed_spec(self._disagreement) if present or not gang.spec else gang.spec
        if isinstance(spec, Verdict) and (settled := roll.spec_of_running(gang.spec)):
            roll.turn_away_dissenters(spec, settled)  # A stray pod must not disturb those that run.
            spec = settled
        gang.held = not roll.running and isinstance(spec, GangSpec) and self._succession.holds(gang, roll, spec, now)
        if not roll.running and not (isinstance(spec, GangSpec) and self._may_yet_start(gang, spec, now)):
            self._start_over(gang, now)
        if isinstance(spec, GangSpec):
            gang.spec = spec
        if isinstance(spec, Verdict):
            self._reservations.drop(gang, *(s for s in gang.seats.values() if not (s.member and s.member.node)))
            gang.verdict = spec if roll.pending else NO_VERDICT
            for member in roll.pending:
                member.verdict = NO_VERDICT
            return
        if roll.pending and not gang.seats and (verdict := self._succession.inherit(gang, roll, spec, now)):
            gang.verdict = verdict
            return
        spec = _with_whole_instances(gang, spec, roll)
        if not gang.seats:
            gang.finished = _head_start(gang, spec, roll, now)
        needed = spec.minimum - gang.finished * spec.counts_finished
        candidates = self._candidates(gang, roll, now)
        if gang.seats:
            self._keep_whole(gang, spec, roll, candidates, needed, now)
        if not gang.seats:
            self._propose(gang, spec, roll, candidates, max(needed, 1), now)

    def _may_yet_start(self, gang: Gang, spec: GangSpec, now: float) -> bool:
        """Whether a gang with no running member keeps its seats.

        Other pods may have taken the old ones' names, and a saved plan does not say what it was made for.
        """
        under_way = gang.state is State.PREPARED or (gang.moving and now < gang.repair_deadline)
        return gang.held or (under_way and spec == gang.spec)

    def _start_over(self, gang: Gang, now: float) -> None:
        if gang.state is not State.PENDING:
            gang.carried = (gang.finished, now + DEFAULT_REPAIR_SECONDS)
        self._reservations.drop(gang, *gang.seats.values())
        gang.enter(State.PENDING, now)
        gang.finished, gang.moving, gang.held = 0, False, False

    def _candidates(self, gang: Gang, roll: Roll, now: float) -> list[Member]:
        for member in roll.pending:
            gang.wake_by(member.retry_at, now)
            refused = member.retry_at > now
            member.verdict = Verdict(Obstacle.REFUSED, f"has room, but {member.refusal}") if refused else NO_VERDICT
        return in_rank_order(member for member in roll.pending if member.request and member.retry_at <= now)

    def _propose(
        self, gang: Gang, spec: GangSpec, roll: Roll, candidates: list[Member], needed: int, now: float
    ) -> None:
        if verdict := self._previous_run(roll):
            gang.verdict = verdict
            return
        core = core_of(candidates, needed, Counter(dict(spec.role_minimums) if needed >= spec.minimum else {}))
        if needed >= spec.minimum:
            core = partial_instance(gang, candidates) or core
        seats = dict(zip(candidates, _new_seats(gang, candidates), strict=True))
        if isinstance(core, list):
            gang.wishes = [list(seats.values())] + [[seats[member] for member in core]] * (len(core) < len(seats))
            return
        gang.verdict = _incomplete(core, roll)
        if spec.leader_first and len(candidates) == len(roll.pending) and any(s.rank == 0 for s in seats.values()):
            if now < gang.last_joined + _FOLLOWER_SECONDS:
                gang.wake_by(gang.last_joined + _FOLLOWER_SECONDS, now)
            elif candidates[0].declaration.rank == 0:
                request = (len(candidates) == 1 and spec.follower) or candidates[-1].request
                absent = sorted(set(range(needed)) - {seat.rank for seat in seats.values()})[: needed - len(seats)]
                gang.wishes = [[*seats.values(), *(Seat(rank, request, expected=True) for rank in absent)]]

    def _keep_whole(
        self, gang: Gang, spec: GangSpec, roll: Roll, candidates: list[Member], needed: int, now: float
    ) -> None:
        if gang.held and self._previous_run(roll):
            candidates = []  # A seat that changed hands now would find its room taken, and lose its node.
        self.seating.fill(gang, candidates)
        lost = [seat for seat in gang.seats.values() if self.seating.is_lost(seat)]
        self._reservations.drop(gang, *lost[max(len(lost) - (len(gang.seats) - needed), 0) :])
        self._renew_reservations(gang, spec, roll, now)
        unplaced = [seat for seat in gang.seats.values() if not seat.node]
        if len(gang.seats) - len(unplaced) >= needed:
            self._reservations.drop(gang, *unplaced)
            unplaced = []
        if not roll.running and gang.state is State.PREPARED and (unplaced or self._lacks_a_pod(gang, now)):
            self._start_over(gang, now)
            return
        self._set_state(gang, spec, roll, needed, now)
        if self._roll_back_if_late(gang, roll, now):
            return
        spare, missing = unseated(gang, candidates), needed - len(gang.seats)
        wanted = [s for s in unplaced if s.request and (s.member or s.expected or now < gang.repair_deadline)]
        partial = partial_instance(gang, (*roll.running, *candidates)) if missing > 0 and not gang.finished else ""
        if missing > 0 and not partial and isinstance(joining := core_of(spare, missing, Counter()), list):
            wanted += _new_seats(gang, joining)
        if wanted:
            gang.wishes = [wanted]
            return
        if spare and gang.state is State.CREATED:
            gang.wishes, gang.optional = _fewer_and_fewer(_new_seats(gang, spare)), True
        elif absent := sum(self.seating.is_lost(s) and not s.expected for s in gang.seats.values()) + max(missing, 0):
            text = partial or f"waits for {absent:,} of its {needed:,} pods to be replaced"
            gang.verdict = NO_VERDICT if gang.state is State.CREATED else _incomplete(text, roll)
        else:
            gang.verdict = _refused(roll) or NO_VERDICT
        if not (gang.held and missing > 0):
            self._bind_seated(gang, roll, now)

    def _renew_reservations(self, gang: Gang, spec: GangSpec, roll: Roll, now: float) -> None:
        # An empty seat of a restored plan is taken to be like the last member, which is a worker if any is.
        if unknown := [seat for seat in gang.seats.values() if not (seat.request or seat.member)]:
            guess = spec.follower or next((member.request for member in reversed(in_rank_order(roll.running))), None)
            for seat in unknown:
                seat.request = guess
        for seat in gang.seats.values():
            if not seat.node or (seat.member and seat.member.node):
                continue
            if not (seat.member or seat.expected) and now >= gang.repair_deadline:
                self._reservations.vacate(gang, seat)
            elif not seat.booking:
                self._reservations.reserve_again(gang, seat)
            elif seat.node in gang.suspect_nodes and not self._reservations.still_holds(gang, seat):
                self._reservations.vacate(gang, seat)

    def _lacks_a_pod(self, gang: Gang, now: float) -> bool:
        return any(
            (self.seating.is_lost(seat) and not seat.expected) or (seat.member and seat.member.retry_at > now)
            for seat in gang.seats.values()
        )

    def _set_state(self, gang: Gang, spec: GangSpec, roll: Roll, needed: int, now: float) -> None:
        good = sum(not member.binding for member in roll.running)
        good += sum(seat.expected and bool(seat.node) for seat in gang.seats.values())
        if roll.running and (good >= needed or (good == len(gang.seats) and good + gang.finished >= spec.minimum)):
            gang.enter(State.CREATED, now)
        elif gang.state is State.PENDING and any(member.binding for member in roll.running):
            gang.enter(State.PREPARED, now)  # Binds have outlasted the start that sent them. It never was whole.
        elif gang.state is not State.PREPARED:
            gang.enter(State.RESCHEDULING, now)

    def _roll_back_if_late(self, gang: Gang, roll: Roll, now: float) -> bool:
        if gang.state is not State.PREPARED or not roll.running:
            return False
        deadline = (gang.unsettled_since or 0) + BIND_SECONDS
        gang.wake_by(deadline, now)
        if now < deadline:
            return False
        gang.verdict = _refused(roll) or Verdict(Obstacle.INCOMPLETE, "could not be bound whole, and is rolled back")
        for member in roll.running:
            if not member.binding:  # One whose bind is in doubt is dealt with if that lands.
                self._evict(gang, member, f"{gang.title} could not be bound whole in {BIND_SECONDS} seconds")
        for seat in gang.seats.values():
            self._reservations.release(gang, seat)
        return True

    def _bind_seated(self, gang: Gang, roll: Roll, now: float) -> None:
        if gang.saved_revision != gang.revision:
            return
        if not roll.running:
            if verdict := self._previous_run(roll):
                gang.verdict = verdict
            if verdict or self._lacks_a_pod(gang, now) or not all(seat.node for seat in gang.seats.values()):
                return
            gang.enter(State.PREPARED, now)
            gang.moving, gang.held, gang.unsettled_since = False, False, now
            gang.wake_by(now + BIND_SECONDS, now)
        ready = [(s, m) for s in gang.seats.values() if s.booking and (m := s.member) and m.retry_at <= now]
        # A pod that was refused before goes first and alone, so that the others are not bound and deleted in a loop.
        # Volumes must be made for all members before any is bound, so then all go together.
        together = any(member.request and member.request.volumes for _, member in ready)
        doubtful = [] if together else [(seat, member) for seat, member in ready if member.refusal]
        if gang.state is State.PREPARED and gang.binding and any(m.refusal and m.binding for m in roll.running):
            return
        for seat, member in doubtful if doubtful and gang.state is State.PREPARED else ready:
            self._bind(gang, member, self._reservations.hand_over(gang, seat, member))

    def _previous_run(self, roll: Roll) -> Verdict | None:
        if count := roll.terminating(self._nodes):
            return Verdict(Obstacle.INCOMPLETE, f"waits for its previous run: {count:,} of those pods are terminating")
        return None


def _with_whole_instances(gang: Gang, spec: GangSpec, roll: Roll) -> GangSpec:
    """Whatever size was declared, no pod of an instance is optional."""
    if not gang.instances:
        return spec
    least = sum(need.pods for need in gang.instances.values()) + sum(not member.instance for member in roll.running)
    return replace(spec, minimum=max(spec.minimum, least))


def _head_start(gang: Gang, spec: GangSpec, roll: Roll, now: float) -> int:
    """How many members have succeeded already, if the waiting pods only replace the last of their run."""
    if len(roll.pending) >= spec.minimum or not spec.counts_finished:
        return 0
    carried, until = gang.carried
    owners = gang.finishers or {member.owner for member in roll.succeeded}  # A new leader has only the latter.
    same_run = now < until and (not owners or any(member.owner in owners for member in roll.pending))
    return max(carried * same_run % spec.minimum, roll.finished_siblings() % spec.minimum)


def _new_seats(gang: Gang, members: Sequence[Member]) -> list[Seat]:
    ranks = ranks_for(members, gang.seats)
    return [Seat(rank, member.request, member, member.name) for member, rank in zip(members, ranks, strict=True)]


def _fewer_and_fewer(seats: list[Seat]) -> list[list[Seat]]:
    """All, half, a quarter and so on, and then one of each kind."""
    batches = [seats[: len(seats) >> halvings] for halvings in range(len(seats).bit_length() - 1)]
    kinds = {seat.request: seat for seat in reversed(seats)}
    return batches + [[seat] for seat in sorted(kinds.values(), key=lambda seat: seat.rank)[:_KINDS_OF_EXTRA_TRIED]]


def _incomplete(text: str, roll: Roll) -> Verdict:
    if invalid := next((member for member in roll.pending if not member.request), None):
        return Verdict(Obstacle.INVALID, f"{text}, because pod {invalid.name} cannot be placed, as its condition says")
    return _refused(roll) or Verdict(Obstacle.INCOMPLETE, text)


def _refused(roll: Roll) -> Verdict | None:
    if member := next((member for member in roll.pending if member.refusal), None):
        return Verdict(Obstacle.REFUSED, f"waits for pod {member.name}: {member.refusal}")
    return None
