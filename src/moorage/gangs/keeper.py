"""All gangs, and the order of work on them.

Events only mark gangs as stale. The owner calls `tidy` before every decision of any kind, so that room which a member
has left is reserved before anything else can take it, and then gives `first_due` its turn with `attempt`.
"""

import contextlib
import heapq
import itertools
import logging
import math
from collections.abc import Callable, Container, Hashable, Iterator

import numpy as np
from numpy.typing import NDArray

from moorage.gangs.allowance import is_within_limits, plan_within_limits, strangers_aside
from moorage.gangs.claim import Claim
from moorage.gangs.gang import NO_VERDICT, Effects, Gang, Key, Member, Order, Seat, Verdict
from moorage.gangs.giving_way import holdings, who_gives_way
from moorage.gangs.groups import Groups
from moorage.gangs.pod_gangs import PodGangs
from moorage.gangs.reservations import Reservations
from moorage.gangs.roll import Disagreement
from moorage.gangs.succession import Succession
from moorage.gangs.waiting import Waiting
from moorage.model.gangs import GangStatus, Obstacle, State
from moorage.model.queues import NO_QUEUE
from moorage.model.requests import Booking, DevicePolicy
from moorage.placement.ledger import Ledger, Version
from moorage.placement.steps import Steps
from moorage.planning.planner import Plan, Planner, Problem
from moorage.planning.shortfall import Shortfall
from moorage.queues.demand import wish_of
from moorage.queues.gate import Gate
from moorage.queues.holds import QueuedHolds
from moorage.queues.turns import Rank

log = logging.getLogger(__name__)

_COSTLY_SECONDS, _REST_PER_SECOND = 0.02, 4  # After a costly failure, a gang leaves most of the time to other work.
_NO_CRD = Verdict(
    Obstacle.INCOMPLETE,
    "needs the Gang resource, which is not installed or not permitted. Run: moorage crds | kubectl apply -f -",
)


class Keeper:
    def __init__(
        self, ledger: Ledger, now: Callable[[], float], disagreement: Disagreement, device_policy: DevicePolicy | None
    ) -> None:
        self.gangs: dict[Key, Gang] = {}
        self.effects = Effects()  # A leader puts its own here.
        self.gate = Gate()  # And its queues here.
        self.claim = Claim(ledger, lambda node: self.effects.room_freed(node))
        self.holds = QueuedHolds(
            ledger, lambda node: self.effects.room_freed(node), lambda heir: heir in self.gate.demand
        )
        self.can_save = False  # Whether Gang objects can be listed. Without them nothing is planned.
        self._ledger = ledger
        self._now = now
        self._planner = Planner(ledger, device_policy)
        self._reservations = Reservations(
            ledger,
            lambda node: self.effects.room_freed(node),
            lambda gang, seat, booking: is_within_limits(ledger, self.gate, gang, seat, booking),
        )
        self.succession = Succession(self._reservations, self.touch)
        self._groups = Groups(self._reservations, self._bind)
        self._pod_gangs = PodGangs(self._reservations, self.succession, self._bind, self._evict, disagreement)
        self._waiting = Waiting(ledger, lambda queue, request: self.gate.rank(queue, request))
        self._narrowed: dict[Gang, list[Problem]] = {}  # What its `problems` were before limits barred some models.
        self._stale: dict[Gang, None] = {}
        self._gained: set[str] = set()
        self._fleet_changed = False
        self._alarms: list[tuple[float, int, Gang]] = []
        self._alarm_ids = itertools.count()
        self._failures: dict[Hashable, Shortfall] = {}  # Good while the ledger's clock is `_failures_as_of`.
        self._failures_as_of = -1
        self._lifts, self._lifts_claim = contextlib.ExitStack(), False  # Of the attempt under way.
        self._paused: Gang | None = None

    def gang(self, key: Key) -> Gang:
        """For changing. Call `touch` afterwards."""
        if key not in self.gangs:
            self.gangs[key] = Gang(key, first_seen=self._now())
        return self.gangs[key]

    def touch(self, gang: Gang) -> None:
        self._stale[gang] = None
        self.effects.stirred()

    def set_can_save(self, can_save: bool) -> None:
        if can_save != self.can_save:
            self.can_save = can_save
            for gang in self.gangs.values():
                self.touch(gang)

    def restore(self, gang: Gang, status: GangStatus) -> None:
        """Take over from the plan that an earlier leader saved."""
        self.reset(gang)
        gang.state, gang.finished = status.state, status.finished
        gang.attempts, gang.waited_ms, gang.planning_ms = status.attempts, status.waited_ms, status.planning_ms
        # The time to finish binding starts afresh, as nobody may have been trying.
        gang.unsettled_since = self._now() if status.state is State.PREPARED else status.unsettled_since
        if legacy := status.legacy:
            gang.instances, gang.spec = dict(legacy.instances), legacy.spec
            self.succession.file(gang)
        for saved, request in itertools.zip_longest(status.seats, legacy.requests if legacy else ()):
            seat = Seat(saved.rank, request, pod=saved.pod, expected=not (saved.pod or gang.group_uid))
            if gang.seats.setdefault(saved.rank, seat) is seat:
                self._reservations.locate(gang, seat, saved.node)
                seat.devices = saved.devices

    def reset(self, gang: Gang) -> None:
        self._reservations.drop(gang, *gang.seats.values())
        gang.enter(State.PENDING, self._now())
        gang.verdict, gang.problems = NO_VERDICT, []
        self._narrowed.pop(gang, None)
        self.touch(gang)

    def saved(self, gang: Gang, revision: int) -> None:
        if revision > gang.saved_revision:
            gang.saved_revision = revision
            if gang.members:
                self.touch(gang)

    def node_changed(self, name: str) -> None:
        """The node itself is new, different or gone."""
        self._fleet_changed = True
        if name in self.claim.nodes:
            self._waiting.retry(self._waiting.gangs)
            self.claim.give_up()
        if self._waiting.gangs:
            self.effects.stirred()
        self._suspect(name)

    def usage_changed(self, name: str) -> None:
        """A pod on the node has come, gone or changed, other than by our own decision."""
        book = self._ledger.nodes.get(name) if self.gangs else None
        if book and any(booking.holder and not booking.claim for booking in book.bookings.values()):
            self._suspect(name)

    def node_gained(self, name: str) -> None:
        if self._waiting.gangs:
            self._gained.add(name)
            self.effects.stirred()

    def retry(self, key: Key) -> None:
        if gang := self.gangs.get(key):
            self._waiting.retry([gang])

    def retry_all(self) -> None:
        self._waiting.retry(self._waiting.gangs)
        self.effects.stirred()

    def quotas_changed(self, namespaces: Container[str]) -> None:
        self._waiting.retry(gang for gang in self._waiting.gangs if gang.key[0] in namespaces)

    def queues_changed(self) -> None:
        for gang in list(self._waiting.gangs):
            self._start_waiting(gang)
        for gang in self.gangs.values():
            if gang.group_uid and gang.members:
                self.touch(gang)

    def limited(self) -> list[Gang]:
        """The waiting gangs that a quota or a limit keeps from some model."""
        gangs = (gang for gang in self._waiting.gangs if gang.problems)
        return [gang for gang in gangs if gang in self._narrowed or gang.verdict.obstacle is Obstacle.OVER_QUOTA]

    def limits_eased(self) -> None:
        self._waiting.retry(self.limited())

    def review_claim(self) -> None:
        """A borrower gives it up once an owner waits."""
        if (gang := self.claim.gang) and self.gate.hinders_an_owner(gang.key):
            self._give_up_claim(gang)
            self._waiting.retry([gang])

    def precedence(self, gang: Gang) -> tuple[Rank, Order]:
        """Of a gang that waits."""
        return self._waiting.precedence(gang)

    def next_alarm(self) -> float:
        return self._alarms[0][0] if self._alarms else math.inf

    def tidy(self) -> None:
        now = self._now()
        while self._alarms and self._alarms[0][0] <= now:
            moment, _, gang = heapq.heappop(self._alarms)
            if moment == gang.wake_at:
                self.touch(gang)
                # When its repair time ends, it may give way for any other.
                expired = now >= gang.repair_deadline
                self._waiting.retry([other for other in self._waiting.gangs if other.urgent] if expired else [gang])
        while len(self._stale) > (self._paused in self._stale):
            stale, self._stale = self._stale, {}
            for gang in stale:
                if gang is self._paused:
                    self._stale[gang] = None
                elif self.gangs.get(gang.key) is gang:
                    self._guarded(self._tidy, gang)
        if self._fleet_changed:
            self._waiting.retry(self._waiting.gangs)
        elif self._gained:
            self._waiting.retry_helped(self._gained)
        self._gained, self._fleet_changed = set(), False

    def first_due(self) -> Gang | None:
        while (gang := self._waiting.first_due()) and gang.rests_until > self._now():
            self._waiting.tried(gang)
            self._set_alarm(gang, min(gang.wake_at, gang.rests_until))
        return gang

    def attempt(self, gang: Gang, *, may_evict: bool = True) -> Steps[None]:
        """Try to find the room that a gang wishes for."""
        self._waiting.tried(gang)
        gang.attempts += 1
        started = self._now()
        gang.problems = self._narrowed.pop(gang, gang.problems)
        self.review_claim()
        in_the_way = self.gate.hinders_an_owner(gang.key)
        first = not in_the_way and (self.claim.gang in (None, gang) or self.claim.yields_to(gang.place_in_line))
        self._lifts_claim = first or gang.key in self.holds.by_heir
        try:
            with self._lifts:
                self._lift_for(gang)
                shortfall = yield from self._place(gang, started)
                if shortfall:
                    yield from self._wait(gang, shortfall, first=first, may_evict=may_evict)
        except Exception:
            self._fail(gang)
            return
        if shortfall and gang.problems:
            self.effects.stuck(gang)
        if shortfall and (cost := self._now() - started) > _COSTLY_SECONDS:
            gang.rests_until = self._now() + _REST_PER_SECOND * cost

    def may_pause(self, gang: Gang) -> bool:
        """Not if a member may have left room that is yet to be reserved."""
        return not (gang.seats and gang in self._stale)

    @contextlib.contextmanager
    def paused(self, gang: Gang) -> Iterator[NDArray[np.bool_]]:
        """Between steps of its attempt, so that pods may be placed. Gives the rows that they should leave to it."""
        of_use = self._planner.rows_of_use(gang.problems)
        self._lifts.close()
        self._paused = gang
        try:
            yield of_use
        finally:
            self._paused = None
            self._lift_for(gang)

    def _lift_for(self, gang: Gang) -> None:
        if self._lifts_claim:
            self._lifts.enter_context(self.claim.lifted())
        self._lifts.enter_context(self.holds.lifted(self.holds.open_to(gang.priority, gang.key)))

    def _suspect(self, node: str) -> None:
        for gang in self._reservations.gangs_on(node):
            gang.suspect_nodes.add(node)
            self.touch(gang)

    def _tidy(self, gang: Gang) -> None:
        now, alarm, was_urgent = self._now(), gang.wake_at, gang.urgent
        gang.wishes, gang.optional, gang.wake_at = [], False, math.inf
        strays = [m for m in gang.members.values() if m.tenancy and not m.tenancy.startswith(f"{gang.group_uid}/")]
        groups = {other.group_uid for other in self.gangs.values()} if strays else ()
        for member in strays if self.can_save else ():
            if member.tenancy.partition("/")[0] not in groups:
                self._evict(gang, member, "its placement group was removed")
        verdict = gang.verdict
        if self.can_save:
            with strangers_aside(self.gate, gang):
                (self._groups if gang.group_uid else self._pod_gangs).tidy(gang, now)
        else:
            self._reservations.drop(gang, *gang.seats.values())
            gang.verdict = _NO_CRD
        gang.suspect_nodes.clear()
        gang.wake_by(gang.repair_deadline, now)
        gang.wake_by(gang.rests_until, now)
        if gang.wake_at != alarm:
            self._set_alarm(gang, gang.wake_at)
        problems = [self._problem(gang, seats) for seats in gang.wishes]
        if not problems:
            self._stop_waiting(gang)
        elif problems != self._narrowed.get(gang, gang.problems) or was_urgent != gang.urgent:
            gang.problems = problems
            self._narrowed.pop(gang, None)
            self._start_waiting(gang)
        else:
            gang.verdict = verdict
        if gang.outlives_its_pods or any(not member.succeeded for member in gang.members.values()):
            self.effects.changed(gang)
        else:
            self.succession.forget(gang)
            if not gang.members:
                del self.gangs[gang.key]
            self.effects.ended(gang)

    def _problem(self, gang: Gang, seats: list[Seat]) -> Problem:
        assert gang.spec
        is_lost = self._pod_gangs.seating.is_lost
        # A held gang has no survivors to anchor it, so the pods that are leaving do.
        anchors = self._ledger.nodes if gang.held else ()
        return Problem(
            topology=gang.spec.topology,
            wanted={seat.rank: seat.request for seat in seats if seat.request},
            fixed={
                s.rank: s.node
                for s in gang.seats.values()
                if s.booking or s.node in anchors or (s.node and not is_lost(s))
            },
            noun="bundle" if gang.group_uid else "member",
            tied=self._reservations.is_tied(gang, is_lost),
        )

    def _start_waiting(self, gang: Gang) -> None:
        seats = gang.wishes[-1] if self.gate and gang.wishes else ()
        wish = wish_of((gang.account_of(seat), seat.request) for seat in seats if seat.request)
        if wish.parts:
            self.gate.demand.set(gang.key, wish)
        self._waiting.add(gang, self.gate.queue_of(wish.account) if wish.parts else NO_QUEUE)

    def _stop_waiting(self, gang: Gang) -> None:
        gang.problems = []
        self._narrowed.pop(gang, None)
        self.gate.demand.remove(gang.key)
        self._waiting.remove(gang)
        self._give_up_claim(gang)
        self.holds.drop(gang.key)
        if not self._waiting.gangs:
            self.claim.forget_empty_cluster()

    def _give_up_claim(self, gang: Gang) -> None:
        if self.claim.gang is gang:
            self._waiting.retry(other for other in self._waiting.gangs if other is not gang)
            self.claim.give_up()

    def _place(self, gang: Gang, started: float) -> Steps[Shortfall | None]:
        """Returns why the last of its wishes cannot be met, if none can."""
        shortfall, problems, allowed = None, gang.problems, []
        for seats, problem in zip(gang.wishes, problems, strict=True):
            as_of = self._ledger.version
            accounts = {seat.rank: gang.account_of(seat) for seat in seats}
            narrowed, outcome = yield from plan_within_limits(
                self._ledger, self.gate, gang.key, accounts, problem, self._plan, has_hold=self.holds.is_firm(gang.key)
            )
            allowed.append(narrowed)
            if not gang.problems:
                return None  # It was reset meanwhile.
            if isinstance(outcome, dict):
                self._install(gang, seats, outcome, started, as_of)
                return None
            shortfall = outcome
        if allowed != problems:
            self._narrowed[gang], gang.problems = problems, allowed
        return shortfall

    def _plan(self, problem: Problem) -> Steps[Plan | Shortfall]:
        """Many gangs are alike, so a failure is remembered until the ledger changes."""
        if self._failures_as_of != self._ledger.table.clock:
            self._failures, self._failures_as_of = {}, self._ledger.table.clock
        outcome = self._failures.get(signature := problem.signature()) or (yield from self._planner.plan(problem))
        if isinstance(outcome, Shortfall):
            self._failures[signature] = outcome
        return outcome

    def _install(self, gang: Gang, seats: list[Seat], plan: Plan, started: float, as_of: Version) -> None:
        now, wanted = self._now(), {seat.request for seat in seats if seat.request}
        gang.suspect_nodes |= self._ledger.outdated({booking.node for booking in plan.values()}, wanted, as_of)
        for seat in seats:
            gang.seats[seat.rank] = seat
            self._reservations.reserve(gang, seat, plan[seat.rank])
        if gang.state is State.PENDING:
            gang.waited_ms, gang.planning_ms = 1000 * (now - gang.first_seen), 1000 * (now - started)
            if not gang.group_uid:
                gang.enter(State.PREPARED, now)
        gang.revision += 1
        gang.verdict, gang.helper = NO_VERDICT, None
        self._stop_waiting(gang)
        self.touch(gang)

    def _wait(self, gang: Gang, shortfall: Shortfall, *, first: bool, may_evict: bool) -> Steps[None]:
        problem, own = gang.problems[-1], holdings(self._ledger, gang) if gang.problems[-1].fixed else {}
        verdict = Verdict(Obstacle.NO_ROOM, shortfall.text)
        if shortfall.over_quota:
            verdict, may_evict = Verdict(Obstacle.OVER_QUOTA, shortfall.text), False
            self._give_up_claim(gang)
        elif gang.optional:
            verdict = Verdict(Obstacle.NO_ROOM, f"has its minimum, and to grow {shortfall.text}")
        elif never := (yield from self.claim.could_ever_fit(problem, own)):
            if not never.limited:
                verdict = Verdict(
                    Obstacle.INFEASIBLE, f"{shortfall.text}. It would not fit even if all other work ended"
                )
            self._give_up_claim(gang)
        elif first:
            yield from self.claim.stake(gang, problem, own)
            if self.claim.gang is gang:
                verdict = Verdict(
                    Obstacle.NO_ROOM, f"{shortfall.text}. It is first in line, and keeps room as it comes free"
                )
        elif self.claim.gang:
            verdict = Verdict(Obstacle.NO_ROOM, f"{shortfall.text}. Another gang is ahead of it in line")
        if not gang.problems:
            return
        gang.verdict = verdict
        self.effects.changed(gang)
        if may_evict and gang.urgent:
            broken = (other for other in self.gangs.values() if other.state is State.RESCHEDULING)
            if leaver := (yield from who_gives_way(self._planner, self.claim, gang, broken, self._now)):
                self._give_way(leaver, gang)

    def _give_way(self, gang: Gang, beneficiary: Gang) -> None:
        moving = gang is beneficiary
        why = f"{gang.title} was not repaired in time, and " + (
            "moves" if moving else f"gives way to {beneficiary.title}"
        )
        log.info("%s", why)
        for member in gang.members.values():
            self._evict(gang, member, why)
        for seat in gang.seats.values():
            self._reservations.vacate(gang, seat)
        gang.moving, gang.yielded, gang.unsettled_since = moving and not gang.group_uid, not moving, self._now()
        gang.revision += 1
        beneficiary.helper = gang
        self.touch(gang)

    def _bind(self, gang: Gang, member: Member, booking: Booking) -> None:
        member.node, member.binding, member.verdict = booking.node, True, NO_VERDICT
        gang.binding += 1
        self.effects.bind(gang, member, booking)

    def _evict(self, gang: Gang, member: Member, why: str) -> None:
        if member.node and member.active and not member.evicted:
            member.evicted = True
            self.effects.evict(gang, member, why)

    def _set_alarm(self, gang: Gang, moment: float) -> None:
        gang.wake_at = moment
        if moment < math.inf:
            heapq.heappush(self._alarms, (moment, next(self._alarm_ids), gang))

    def _guarded(self, work: Callable[[Gang], None], gang: Gang) -> None:
        try:
            work(gang)
        except Exception:
            self._fail(gang)

    def _fail(self, gang: Gang) -> None:
        """One gang must not stop the others."""
        log.exception("failed to handle %s", gang.title)
        gang.verdict = Verdict(Obstacle.REFUSED, "met a fault in the scheduler, whose log has the details")
        self._stop_waiting(gang)
        self.effects.changed(gang)
