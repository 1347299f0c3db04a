"""All gangs, and the order of work on them.

Events only mark gangs as stale. The owner calls `tidy` before every decision of any kind, so that room which a member
has left is reserved before anything else can take it, and then gives `first_due` its turn: see `attempts`.
"""

import heapq
import itertools
import logging
import math
from collections.abc import Callable, Container, Iterable

from moorage.gangs.allowance import is_within_limits, strangers_aside
from moorage.gangs.claim import Claim
from moorage.gangs.gang import NO_VERDICT, Effects, Gang, Key, Member, Order, Seat, Verdict
from moorage.gangs.groups import Groups
from moorage.gangs.pod_gangs import PodGangs
from moorage.gangs.reservations import Reservations
from moorage.gangs.roll import Disagreement
from moorage.gangs.succession import Succession
from moorage.gangs.waiting import Waiting
from moorage.model.gangs import GangStatus, Obstacle, State
from moorage.model.queues import NO_QUEUE
from moorage.model.requests import Booking
from moorage.placement.ledger import Ledger
from moorage.planning.planner import Problem
from moorage.queues.demand import wish_of
from moorage.queues.gate import Gate
from moorage.queues.holds import QueuedHolds
from moorage.queues.turns import Rank

log = logging.getLogger(__name__)

_NO_CRD = Verdict(
    Obstacle.INCOMPLETE,
    "needs the Gang resource, which is not installed or not permitted. Run: moorage crds | kubectl apply -f -",
)


class Keeper:
    def __init__(self, ledger: Ledger, now: Callable[[], float], disagreement: Disagreement) -> None:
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
        self.reservations = Reservations(
            ledger,
            lambda node: self.effects.room_freed(node),
            lambda gang, seat, booking: is_within_limits(ledger, self.gate, gang, seat, booking),
        )
        self.succession = Succession(self.reservations, self.touch)
        self._groups = Groups(self.reservations, self._bind)
        self._pod_gangs = PodGangs(self.reservations, self.succession, self._bind, self.evict, disagreement)
        self.waiting = Waiting(ledger, lambda queue, request: self.gate.rank(queue, request))
        self._stale: dict[Gang, None] = {}
        self._gained: set[str] = set()
        self._fleet_changed = False
        self._alarms: list[tuple[float, int, Gang]] = []
        self._alarm_ids = itertools.count()
        self.paused: Gang | None = None  # In the middle of an attempt. It stays stale until that goes on.

    def gang(self, key: Key) -> Gang:
        """For changing. Call `touch` afterwards."""
        if key not in self.gangs:
            self.gangs[key] = Gang(key, first_seen=self._now())
        return self.gangs[key]

    def touch(self, gang: Gang) -> None:
        self._stale[gang] = None
        self.effects.stirred()

    def is_stale(self, gang: Gang) -> bool:
        return gang in self._stale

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
                self.reservations.locate(gang, seat, saved.node)
                seat.devices = saved.devices

    def reset(self, gang: Gang) -> None:
        self.reservations.drop(gang, *gang.seats.values())
        gang.enter(State.PENDING, self._now())
        gang.verdict, gang.problems = NO_VERDICT, []
        gang.unnarrowed = None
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
            self.waiting.retry(self.waiting.gangs)
            self.claim.give_up()
        if self.waiting.gangs:
            self.effects.stirred()
        self._suspect(name)

    def usage_changed(self, name: str) -> None:
        """A pod on the node has come, gone or changed, other than by our own decision."""
        book = self._ledger.nodes.get(name) if self.gangs else None
        if book and any(booking.holder and not booking.claim for booking in book.bookings.values()):
            self._suspect(name)

    def node_gained(self, name: str) -> None:
        if self.waiting.gangs:
            self._gained.add(name)
            self.effects.stirred()

    def retry(self, key: Key) -> None:
        if gang := self.gangs.get(key):
            self.waiting.retry([gang])

    def retry_all(self) -> None:
        self.waiting.retry(self.waiting.gangs)
        self.effects.stirred()

    def quotas_changed(self, namespaces: Container[str]) -> None:
        self.waiting.retry(gang for gang in self.waiting.gangs if gang.key[0] in namespaces)

    def queues_changed(self) -> None:
        for gang in list(self.waiting.gangs):
            self._start_waiting(gang)
        for gang in self.gangs.values():
            if gang.group_uid and gang.members:
                self.touch(gang)

    def limited(self) -> list[Gang]:
        """The waiting gangs that a quota or a limit keeps from some model."""
        gangs = (gang for gang in self.waiting.gangs if gang.problems)
        return [gang for gang in gangs if gang.unnarrowed or gang.verdict.obstacle is Obstacle.OVER_QUOTA]

    def limits_eased(self) -> None:
        self.waiting.retry(self.limited())

    def review_claim(self) -> None:
        """A borrower gives it up once an owner waits."""
        if (gang := self.claim.gang) and self.gate.hinders_an_owner(gang.key):
            self.give_up_claim(gang)
            self.waiting.retry([gang])

    def precedence(self, gang: Gang) -> tuple[Rank, Order]:
        """Of a gang that waits."""
        return self.waiting.precedence(gang)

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
                self.waiting.retry([other for other in self.waiting.gangs if other.urgent] if expired else [gang])
        while len(self._stale) > (self.paused in self._stale):
            stale, self._stale = self._stale, {}
            if self.paused in stale:
                self._stale[self.paused] = stale.pop(self.paused)
            # A new leader has reserved nothing yet. Bundles cannot move, so they come before members' seats, which
            # can. A group's pods come last, since each takes one of its device's slots.
            groups = [gang for gang in stale if gang.group_uid]
            self._for_each(groups if self.can_save else (), self._groups.reserve)
            self._for_each([gang for gang in stale if not gang.group_uid] + groups, self._tidy)
        if self._fleet_changed:
            self.waiting.retry(self.waiting.gangs)
        elif self._gained:
            self.waiting.retry_helped(self._gained)
        self._gained, self._fleet_changed = set(), False

    def first_due(self) -> Gang | None:
        while (gang := self.waiting.first_due()) and gang.rests_until > self._now():
            self.waiting.tried(gang)
            self._set_alarm(gang, min(gang.wake_at, gang.rests_until))
        return gang

    def _for_each(self, gangs: Iterable[Gang], work: Callable[[Gang], None]) -> None:
        for gang in gangs:
            if self.gangs.get(gang.key) is gang:
                try:
                    work(gang)
                except Exception:
                    self.fail(gang)

    def _suspect(self, node: str) -> None:
        for gang in self.reservations.gangs_on(node):
            gang.suspect_nodes.add(node)
            self.touch(gang)

    def _tidy(self, gang: Gang) -> None:
        now, alarm, was_urgent = self._now(), gang.wake_at, gang.urgent
        gang.wishes, gang.optional, gang.wake_at = [], False, math.inf
        strays = [m for m in gang.members.values() if m.tenancy and not m.tenancy.startswith(f"{gang.group_uid}/")]
        groups = {other.group_uid for other in self.gangs.values()} if strays else ()
        for member in strays if self.can_save else ():
            if member.tenancy.partition("/")[0] not in groups:
                self.evict(gang, member, "its placement group was removed")
        verdict = gang.verdict
        if self.can_save:
            with strangers_aside(self.gate, gang):
                (self._groups if gang.group_uid else self._pod_gangs).tidy(gang, now)
        else:
            self.reservations.drop(gang, *gang.seats.values())
            gang.verdict = _NO_CRD
        gang.suspect_nodes.clear()
        gang.wake_by(gang.repair_deadline, now)
        gang.wake_by(gang.rests_until, now)
        if gang.wake_at != alarm:
            self._set_alarm(gang, gang.wake_at)
        problems = [self._problem(gang, seats) for seats in gang.wishes]
        if not problems:
            self.stop_waiting(gang)
        elif problems != (gang.unnarrowed or gang.problems) or was_urgent != gang.urgent:
            gang.problems = problems
            gang.unnarrowed = None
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
            tied=self.reservations.is_tied(gang, is_lost),
        )

    def _start_waiting(self, gang: Gang) -> None:
        seats = gang.wishes[-1] if self.gate and gang.wishes else ()
        wish = wish_of((gang.account_of(seat), seat.request) for seat in seats if seat.request)
        if wish.parts:
            self.gate.demand.set(gang.key, wish)
        self.waiting.add(gang, self.gate.queue_of(wish.account) if wish.parts else NO_QUEUE)

    def stop_waiting(self, gang: Gang) -> None:
        gang.problems = []
        gang.unnarrowed = None
        self.gate.demand.remove(gang.key)
        self.waiting.remove(gang)
        self.give_up_claim(gang)
        self.holds.drop(gang.key)
        if not self.waiting.gangs:
            self.claim.forget_empty_cluster()

    def give_up_claim(self, gang: Gang) -> None:
        if self.claim.gang is gang:
            self.waiting.retry(other for other in self.waiting.gangs if other is not gang)
            self.claim.give_up()

    def _bind(self, gang: Gang, member: Member, booking: Booking) -> None:
        member.node, member.binding, member.verdict = booking.node, True, NO_VERDICT
        gang.binding += 1
        self.effects.bind(gang, member, booking)

    def evict(self, gang: Gang, member: Member, why: str) -> None:
        if member.node and member.active and not member.evicted:
            member.evicted = True
            self.effects.evict(gang, member, why)

    def _set_alarm(self, gang: Gang, moment: float) -> None:
        gang.wake_at = moment
        if moment < math.inf:
            heapq.heappush(self._alarms, (moment, next(self._alarm_ids), gang))

    def fail(self, gang: Gang) -> None:
        """One gang must not stop the others."""
        log.exception("failed to handle %s", gang.title)
        gang.verdict = Verdict(Obstacle.REFUSED, "met a fault in the scheduler, whose log has the details")
        self.stop_waiting(gang)
        self.effects.changed(gang)
