"""Who is placed next, and where. It does no I/O, so a leader's term and `replay` run this same code.

Its owner feeds events to `cluster`, calls `next_turn` until that gives nothing, and calls `work` in its spare time.
"""

import math
from collections import deque
from contextlib import closing

import numpy as np

from moorage.dialects.writes import Waiting
from moorage.gangs.gang import Gang
from moorage.kube.clock import Clock
from moorage.kube.feeds import Feed
from moorage.model.requests import Booking, Request
from moorage.placement.effort import Effort
from moorage.placement.engine import Engine
from moorage.placement.holds import Heir
from moorage.placement.labels import Mask
from moorage.placement.steps import Steps
from moorage.scheduler.deciding.finder import Finder
from moorage.scheduler.deciding.interlude import Interlude
from moorage.scheduler.deciding.lines import Line, Lines
from moorage.scheduler.deciding.outlet import Outlet
from moorage.scheduler.deciding.remedy import Remedy
from moorage.scheduler.deciding.reserver import Reserver
from moorage.scheduler.defrag.mover import Mover
from moorage.scheduler.gangs.effects import GangEffects
from moorage.scheduler.preemption.preemptor import Preemptor
from moorage.scheduler.queues.admission import Admission
from moorage.scheduler.queues.headroom import Headroom
from moorage.scheduler.queues.steward import Steward
from moorage.scheduler.settings import Settings
from moorage.scheduler.state.cluster import Cluster
from moorage.scheduler.state.pending import Listener, PendingPod

_PLANNING_SECONDS, _PAUSE_SECONDS, _DECISIONS_PER_PAUSE = 0.15, 0.05, 64
_MEMBERS_PER_OTHER_TURN = 8


class Decider(Listener):
    def __init__(self, settings: Settings, clock: Clock, outlet: Outlet) -> None:
        self.engine = Engine(settings.policy, settings.device_policy)
        self.cluster = Cluster(
            self.engine.ledger, settings.names, self, clock, settings.catalog, settings.device_policy
        )
        self.lines = Lines(self.cluster.queues.rank)
        self._admission = Admission(self.cluster, self.lines, outlet, self.pod_pending)
        self.rationing = self._admission.rationing
        self._outlet = outlet
        self._keeper, self._holds = self.cluster.keeper, self.cluster.holds
        self._members_to_bind: deque[tuple[PendingPod, Booking, str]] = deque()
        self._members_in_a_row = 0
        self._finder = Finder(
            self.engine, self.lines, self._keeper.claim, self._holds, on_room=outlet.stirred, on_no_room=self._parked
        )
        self.preemptor = Preemptor(self.cluster, self.lines, settings, outlet.stirred)
        self.mover = Mover(self.cluster, settings, outlet.stirred)
        self.reserver = Reserver(self.cluster, self.lines, settings, outlet.stirred)
        helpers = (self.preemptor, self.mover, self.reserver)
        steward = Steward(self.cluster, self.lines, self._admission, helpers)
        headroom = Headroom(self.cluster, self._admission, self.preemptor, enabled=settings.preempt)
        self._remedies: tuple[Remedy, ...] = (steward, *helpers, headroom)
        self._keeper.effects = GangEffects(self.cluster, outlet, self._members_to_bind, self._remedies)

    def feeds(self) -> list[Feed]:
        """All that it must hear of besides nodes and pods."""
        return self.cluster.feeds() + [feed for remedy in self._remedies for feed in remedy.feeds()]

    def next_turn(self) -> Gang | bool:
        """Make one decision, and say whether there was any. A gang's takes long, so it is returned for `attempt`."""
        # Before every decision, so that freed room goes to the most urgent work that it can serve.
        self._keeper.tidy()
        self._admission.review()
        self._finder.unpark_helped()
        if not self._members_to_bind:
            self._members_in_a_row = 0
            return self._turn_of_others() or self.rationing.is_moving
        # Members have their places, so pods may go between their binds. A plan may not, since it can take seconds.
        if self._members_in_a_row >= _MEMBERS_PER_OTHER_TURN and self._turn_of_others() is True:
            self._members_in_a_row = 0
        else:
            self._members_in_a_row += 1
            self._outlet.bind(*self._members_to_bind.popleft())
        return True

    def attempt(self, gang: Gang) -> Steps[None]:
        """Call neither `next_turn` nor `work` until it ends: the ledger may hold trials.

        One that takes long pauses now and then, to place pods in room that the gang cannot use.
        """
        keeper, attempts, now = self._keeper, self.cluster.attempts, self.cluster.now
        keeper.tidy()
        if keeper.first_due() is not gang:
            return
        pause_at = now() + _PLANNING_SECONDS
        try:
            with closing(attempts.attempt(gang)) as steps:
                for _ in steps:
                    yield
                    if now() >= pause_at and self.lines.next_line() and attempts.may_pause(gang):
                        with attempts.paused(gang) as wants:
                            self._decide_in(Interlude(self.cluster, self.lines, gang, wants))
                        pause_at = now() + _PLANNING_SECONDS
        finally:
            self.lines.take_back()

    def next_alarm(self) -> float:
        """When `next_turn` has something to do, if nothing happens before."""
        return self._keeper.next_alarm()

    def work_due_at(self) -> float:
        return -math.inf if self._finder.has_work else min(remedy.due_at() for remedy in self._remedies)

    def work(self) -> None:
        """One slice of a long search for a place, and one of a remedy."""
        if self._finder.has_work:
            self._finder.work()
        now = self.cluster.now()
        if remedy := next((remedy for remedy in self._remedies if remedy.due_at() <= now), None):
            self._keeper.tidy()
            remedy.work()

    def request_arrived(self, request: Request) -> None:
        self.engine.observe(request)

    def pod_pending(self, pod: PendingPod) -> None:
        self.rationing.remove(pod)
        if isinstance(pod.need, Waiting):
            self.lines.remove(pod)
            self._admission.forget(pod)
            self._outlet.tell(pod, pod.need)
            return
        # First, since a moved pod's replacement takes over its part of a limit together with its destination.
        for remedy in self._remedies:
            remedy.pod_pending(pod)
        if self._admission.admit(pod, pod.need):
            self._enqueue(pod, pod.need)

    def pod_left(self, pod: PendingPod) -> None:
        self.lines.remove(pod)
        self._admission.forget(pod)
        self._outlet.untell(pod)
        for remedy in self._remedies:
            remedy.pod_left(pod)
        self._holds.drop(pod.ref.uid)
        if pod.ref.uid not in self.cluster.pending:
            self._outlet.pod_gone(pod)

    def pod_settled(self, pod: PendingPod) -> None:
        self._outlet.untell(pod)
        self.preemptor.pod_left(pod)
        self._holds.drop(pod.ref.uid)
        self._outlet.pod_gone(pod)

    def node_gained(self, name: str) -> None:
        self._finder.node_gained(name)
        self.rationing.node_gained()
        for remedy in self._remedies:
            remedy.node_gained(name)
        self._outlet.node_gained(name)
        if self.lines.parked or self._holds.ripe or self._admission.has_news:
            self._outlet.stirred()

    def quota_changed(self) -> None:
        self._outlet.stirred()

    def _turn_of_others(self) -> Gang | bool:
        line = self.lines.next_line()
        if self._holds.ripe:
            heir = max(self._holds.ripe, key=lambda heir: self._holds.by_heir[heir].priority)
            if not (line and self._goes_before_held_room(line, heir)):
                self._offer_held_room(heir)
                return True
        gang = self._keeper.first_due()
        if gang and (not line or gang.urgent or self._keeper.precedence(gang) < self.lines.precedence(line)):
            return gang
        if line:
            self._decide(line)
        return line is not None

    def _enqueue(self, pod: PendingPod, need: Request) -> None:
        self._outlet.untell(pod)
        if pod.ref.uid in self._holds.by_heir:
            self._holds.ripe[pod.ref.uid] = None
        line = self.lines.add(pod, need, self.cluster.queues.queue_of(pod.account))
        if self.lines.is_parked(line) and line.first() is pod and self._finder.outranks_a_reservation(pod):
            self.lines.unpark(line)
        parked = self.lines.is_parked(line)
        if self._holds.ripe or not parked:
            self._outlet.stirred()
        if not parked:
            return
        self.rationing.settled(pod)
        if not self._finder.is_searching(line):
            self._outlet.pod_parked(line, pod)
            for remedy in self._remedies:
                remedy.line_stuck(line)

    def _parked(self, line: Line) -> None:
        self._outlet.line_parked(line)
        for remedy in self._remedies:
            remedy.line_stuck(line)

    def _goes_before_held_room(self, line: Line, heir: Heir) -> bool:
        """Or else an heir could start in room that a higher priority waits for, only to be preempted."""
        pod = self.cluster.pending.get(heir) if isinstance(heir, str) else None
        if not (self._holds.yields_to(heir, line.first().priority) and pod and (own := self.lines.line_of(pod))):
            return False
        return self.lines.precedence(line) <= self.lines.precedence(own)

    def _offer_held_room(self, heir: Heir) -> None:
        del self._holds.ripe[heir]
        if isinstance(heir, tuple):
            self._keeper.retry(heir)
            return
        pod = self.cluster.pending.get(heir)
        need = pod.need if pod and self.lines.line_of(pod) else None
        if not (pod and isinstance(need, Request) and (booking := self._finder.place_in_hold(pod, need))):
            return
        if charged := self._charge(pod, need, booking):
            self._place(pod, charged)

    def _decide_in(self, interlude: Interlude) -> None:
        ends_at = self.cluster.now() + _PAUSE_SECONDS
        for _ in range(_DECISIONS_PER_PAUSE):
            self._keeper.tidy()
            self._admission.review()
            self._finder.unpark_helped()
            if not (line := self.lines.next_line()):
                return
            if (kept := interlude.kept_from(line)) is None:
                self.lines.set_aside(line)
            else:
                self._decide(line, kept)
            if self.cluster.now() >= ends_at:
                return

    def _decide(self, line: Line, kept: Mask | None = None) -> None:
        """Sets the line aside if it fits only on rows that are `kept`."""
        pod = line.first()
        assert isinstance(pod.need, Request)
        if (request := self._admission.admit(pod, pod.need)) is None:
            return
        if request != line.request:
            line = self.lines.narrow(line, request)
        request = line.request
        self._outlet.decided()
        if (booking := self._finder.place_or_park(line)) is None:
            self.rationing.settled(pod)
            return
        if self._outlet.is_stuck(booking.node):
            booking = self._choose_unlocked(request) or booking
        if kept is not None and self._is_on(kept, booking):
            booking = self.engine.choose(request, np.flatnonzero(~kept), Effort())
        if booking and (booking := self._charge(pod, request, booking)) is None:
            return
        if booking and not (kept is not None and self._is_on(kept, booking)):  # Its quota may have moved it.
            self._place(pod, booking)
        else:
            self.lines.set_aside(line)

    def _is_on(self, rows: Mask, booking: Booking) -> bool:
        return bool(rows[self.engine.ledger.nodes[booking.node].row])

    def _charge(self, pod: PendingPod, request: Request, booking: Booking) -> Booking | None:
        if booking.grants or booking.unnamed:
            return self._admission.charge(pod, request, booking, self._choose_briefly)
        return booking

    def _place(self, pod: PendingPod, booking: Booking) -> None:
        self.cluster.assume(pod, booking)
        self._outlet.bind(pod, booking, "")

    def _choose_briefly(self, request: Request) -> Booking | None:
        return self.engine.choose(request, None, Effort())

    def _choose_unlocked(self, request: Request) -> Booking | None:
        ledger = self.engine.ledger
        stuck = [book.row for book in map(ledger.nodes.get, self._outlet.stuck_nodes()) if book]
        return self.engine.choose(request, ledger.table.rows_but(stuck), Effort())
