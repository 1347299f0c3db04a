"""Decides whom to evict for waiting work, and holds the room for it. It does no I/O.

    stuck --search--> victims doomed, room held --begin--> evicted --they go--> placed
      ^                            |                          |
      +-------- refused, or the room can no longer come free -+

Whoever carries decisions out takes each from `preemptions`, calls `begin`, and evicts its victims if that says so.
"""

import logging
import math
from collections import deque
from collections.abc import Callable, Collection
from dataclasses import dataclass

from moorage.eviction.victims import Clearance
from moorage.gangs.gang import Gang, Order
from moorage.model.gangs import Obstacle
from moorage.model.occupants import Claimant, Occupant
from moorage.placement.holds import Heir
from moorage.placement.steps import Steps
from moorage.planning.planner import Planner
from moorage.scheduler.cluster import Cluster, PendingPod
from moorage.scheduler.lines import Line, Lines
from moorage.scheduler.preemption.nominees import Nominees
from moorage.scheduler.preemption.promises import Promise, Promises, requests_of
from moorage.scheduler.preemption.search import Search
from moorage.scheduler.preemption.terms import Waiter, claimant_of, heir_of, may_preempt, title_of
from moorage.scheduler.remedy import Remedy
from moorage.scheduler.settings import Settings

log = logging.getLogger(__name__)

REVIEW_SECONDS = 2
RETRY_SECONDS = 5
_SOONEST_AGAIN_SECONDS = 1
_REST_PER_SECOND = 4  # After a search that found nothing.
_REVIEWS_PER_SLICE = 16

Case = Line | Gang


@dataclass(frozen=True, slots=True, eq=False)
class Preemption:
    promise: Promise
    victims: tuple[Occupant, ...]  # Doomed already.
    gangs: tuple[Gang, ...]  # Those that go whole.

    @property
    def title(self) -> str:
        return title_of(self.promise.waiter)


@dataclass(slots=True)
class _File:
    due_at: float = -math.inf
    rests_until: float = -math.inf


class Preemptor(Remedy):
    def __init__(self, cluster: Cluster, lines: Lines, settings: Settings, stirred: Callable[[], None]) -> None:
        self.preemptions: deque[Preemption] = deque()
        self.nominations: dict[str, str] = {}  # Nominees to write, by uid. An empty one clears.
        self.on_news: Callable[[], None] = lambda: None  # Hears when either of those gains something.
        self._cluster = cluster
        self._lines = lines
        self._enabled = settings.preempt
        self._stirred = stirred
        self._planner = Planner(cluster.ledger, settings.device_policy)
        self._promises = Promises(cluster, self._nominate)
        self._nominees = Nominees(cluster)
        self._nominated: set[str] = set()  # Waiting pods whose nominee this leader has taken charge of.
        self._unsettled: set[Heir] = set()  # Heirs whose last preemption has yet to be begun.
        self._files: dict[Case, _File] = {}  # Only those that might preempt something.
        self._next_due = math.inf
        self._outlook: tuple[float, int] = (math.inf, 0)
        self._to_review: deque[Promise] = deque()
        self._review_at = -math.inf
        self._search: Search | None = None
        self._steps: Steps[None] | None = None
        cluster.occupants.on_nominated = self._nominee_changed

    def occupant(self, uid: str) -> Occupant | None:
        """A pod that still waits for a node."""
        pod = self._cluster.pending.get(uid)
        return self._cluster.occupants.by_uid.get(uid) if pod and self._cluster.is_waiting(pod) else None

    def has_budget(self, pod: Occupant) -> bool:
        return bool(self._cluster.occupants.budgets.covering(pod))

    def begin(self, preemption: Preemption) -> bool:
        """Whether its victims are to be evicted now. If they are no longer in anyone's way, they are spared."""
        if not self._promises.review(preemption.promise):
            self.abandon(preemption, preemption.victims)
            return False
        self._unsettled.discard(heir_of(preemption.promise.waiter))
        for gang in preemption.gangs:
            # Until they are seen leaving the keeper lets it be, and with no seats it has nothing to repair.
            self._mark_members(preemption.victims, gang, evicted=True)
            self._cluster.keeper.reset(gang)
        return True

    def abandon(self, preemption: Preemption, spared: Collection[Occupant], refused: Collection[Occupant] = ()) -> None:
        """These victims stay, some of them because the API server says so. The preemptor starts again."""
        occupants, waiter = self._cluster.occupants, preemption.promise.waiter
        for pod in spared:
            (occupants.refuse if pod in refused else occupants.spare)(pod)
        for gang in preemption.gangs:
            self._mark_members(spared, gang, evicted=False)
        self._unsettled.discard(heir_of(waiter))
        self._promises.end(preemption.promise)
        self._reopen(waiter)
        self._stirred()

    def line_stuck(self, line: Line) -> None:
        if line.pods and self._might_preempt(line.first().priority):
            self._open(line)

    def gang_stuck(self, gang: Gang) -> None:
        self._resume_gang(gang)
        if self._might_preempt(gang.priority):
            self._open(gang)

    def pod_left(self, pod: PendingPod) -> None:
        uid = pod.ref.uid
        if promise := self._promises.by_heir.get(uid):
            self._promises.end(promise)
        if uid not in self._cluster.pending:
            self._nominated.discard(uid)
            self.nominations.pop(uid, None)

    def node_gained(self, name: str) -> None:
        self._nominees.node_gained(name)
        if self._search:
            self._search.node_gained(name)

    def due_at(self) -> float:
        if self._steps or self._to_review or self._nominees.unsettled or self._has_new_outlook():
            return -math.inf
        return min(self._next_due, self._review_at if self._promises.by_heir else math.inf)

    def work(self) -> None:
        now = self._cluster.now()
        if self._nominees.unsettled:
            self._settle_nominee(next(iter(self._nominees.unsettled)))
        elif self._to_review or (self._promises.by_heir and now >= self._review_at):
            self._review(now)
        elif self._steps:
            self._go_on(self._steps)
        elif self._has_new_outlook():
            self._outlook = (self._cluster.occupants.lowest_priority(), self._cluster.queues.version)
            for line in self._lines.parked.values():
                self.line_stuck(line)
            for gang in self._cluster.keeper.gangs.values():
                if gang.problems and self._might_preempt(gang.priority):
                    self._open(gang)
        elif case := self._next_case(now):
            self._steps = self._hear(case)
            self._go_on(self._steps)

    # Which work is looked at, and when.

    def _might_preempt(self, priority: int) -> bool:
        if not self._enabled:
            return False
        lowest = self._cluster.occupants.lowest_priority()
        self._outlook = (max(lowest, self._outlook[0]), self._outlook[1])
        return priority > lowest or bool(self._cluster.queues)

    def _has_new_outlook(self) -> bool:
        """Whether work that was passed over may now have something to preempt."""
        cluster = self._cluster
        if not (self._enabled and (self._lines.parked or cluster.keeper.gangs)):
            return False
        return cluster.occupants.lowest_priority() < self._outlook[0] or cluster.queues.version != self._outlook[1]

    def _open(self, case: Case) -> None:
        file = self._files.setdefault(case, _File())
        file.due_at = file.rests_until
        if file.due_at < self._next_due:
            self._next_due = file.due_at
            self._stirred()

    def _reopen(self, waiter: Waiter) -> None:
        case = waiter if isinstance(waiter, Gang) else self._lines.line_of(waiter)
        if case and self._enabled and self._is_stuck(case):
            self._open(case)

    def _is_stuck(self, case: Case) -> bool:
        if isinstance(case, Line):
            return self._lines.is_parked(case)
        return bool(requests_of(case)) and not case.optional and case.verdict.obstacle is Obstacle.NO_ROOM

    def _next_case(self, now: float) -> Case | None:
        for case in [case for case, file in self._files.items() if file.due_at <= now and not self._is_stuck(case)]:
            del self._files[case]
        self._next_due = min((file.due_at for file in self._files.values()), default=math.inf)
        return min((case for case, file in self._files.items() if file.due_at <= now), key=_order_of, default=None)

    def _go_on(self, steps: Steps[None]) -> None:
        try:
            next(steps)
        except StopIteration:
            self._steps = self._search = None
        except Exception:  # One case must not stop the others.
            log.exception("failed to look for victims")
            self._steps = self._search = None

    # One line's or gang's turn.

    def _hear(self, case: Case) -> Steps[None]:
        cluster, file = self._cluster, self._files[case]
        started = cluster.now()
        file.due_at, file.rests_until = started + RETRY_SECONDS, started + _SOONEST_AGAIN_SECONDS
        waiters: list[Waiter] = [case] if isinstance(case, Gang) else [case.pods[o] for o in sorted(case.pods)]
        hopeless: set[Claimant] = set()
        searched, last = False, None
        for waiter in waiters:
            if not self._wants_room(waiter, case) or (claimant := claimant_of(waiter)) in hopeless:
                continue
            clearance = None
            if claimant.priority > cluster.occupants.lowest_priority() or cluster.queues.may_reclaim(claimant):
                if claimant != last or not self._search:
                    self._search, last = Search(cluster, self._planner, waiter, claimant), claimant
                searched, clearance = True, (yield from self._find(self._search, waiter, case))
                if clearance:
                    self._act(self._search, waiter, clearance)
                yield
            if not clearance and self._wants_room(waiter, case):
                hopeless.add(claimant)
        if searched and hopeless:
            file.rests_until += _REST_PER_SECOND * (cluster.now() - started)
            file.due_at = max(file.due_at, file.rests_until)
        elif not (hopeless and cluster.queues) and file.due_at > file.rests_until:
            del self._files[case]

    def _wants_room(self, waiter: Waiter, case: Case) -> bool:
        heir = heir_of(waiter)
        hold = self._cluster.holds.by_heir.get(heir)
        if (hold and not hold.tentative) or heir in self._unsettled or not self._is_stuck(case):
            return False
        return (isinstance(waiter, Gang) or self._lines.line_of(waiter) is case) and may_preempt(self._cluster, waiter)

    def _find(self, search: Search, waiter: Waiter, case: Case) -> Steps[Clearance | None]:
        search.terms.waiter, steps = waiter, None
        problems = waiter.problems if isinstance(waiter, Gang) else None
        while self._wants_room(waiter, case) and (not isinstance(waiter, Gang) or waiter.problems == problems):
            search.terms.refresh()
            try:
                next(steps := steps or search.cheapest())
            except StopIteration as stop:
                clearance: Clearance | None = stop.value
                return clearance
            yield
        self._search = None
        return None

    def _act(self, search: Search, waiter: Waiter, clearance: Clearance) -> None:
        victims, gangs = search.terms.victims(clearance.loss), search.terms.gangs_ended_by(clearance.loss)
        promise = self._promises.make(waiter, clearance.places)
        for pod in victims:
            self._cluster.occupants.doom(pod)
        search.look_at(sorted(clearance.loss.keys))
        if victims:
            self._unsettled.add(heir_of(waiter))
            self.preemptions.append(Preemption(promise, tuple(victims), tuple(gangs)))
            self.on_news()
        self._stirred()

    def _mark_members(self, pods: Collection[Occupant], gang: Gang, *, evicted: bool) -> None:
        for pod in pods:
            if member := gang.members.get(pod.uid):
                member.evicted = evicted
        self._cluster.keeper.touch(gang)

    # Holds and nominations.

    def _review(self, now: float) -> None:
        if not self._to_review:
            # The newest first: of two holds that no longer both fit, the older stays.
            self._to_review.extend(reversed(self._promises.by_heir.values()))
        for _ in range(min(len(self._to_review), _REVIEWS_PER_SLICE)):
            promise = self._to_review.popleft()
            if not self._promises.review(promise):
                self._reopen(promise.waiter)
        self._review_at = now + REVIEW_SECONDS

    def _nominate(self, uid: str, node: str) -> None:
        if self.occupant(uid):
            self._nominated.add(uid)
            self.nominations[uid] = node
            self.on_news()

    def _nominee_changed(self, uid: str) -> None:
        if uid not in self._nominated:
            self._nominees.follow(uid)
            self._stirred()

    def _settle_nominee(self, uid: str) -> None:
        """Our own pod's nomination becomes a promise, or is cleared. Another scheduler's is that one's to clear."""
        cluster = self._cluster
        pod, found = cluster.pending.get(uid), cluster.roster.find(uid)
        if pod is None:
            self._nominees.place(uid)
            self._nominees.unsettled.pop(uid, None)
            return
        self._nominees.forget(uid)
        if found:
            self._resume_gang(found[0])
        elif self._lines.line_of(pod):
            self._promises.resume(pod, [cluster.occupants.by_uid[uid].nominee])
        if uid not in self._nominated:
            self._nominate(uid, "")
            self._reopen(found[0] if found else pod)

    def _resume_gang(self, gang: Gang) -> None:
        pods = self._cluster.occupants.by_uid
        if not (self._cluster.occupants.nominated and requests_of(gang)) or gang.key in self._cluster.holds.by_heir:
            return
        uids = [seat.member.uid if seat.member else "" for seat in gang.wishes[-1] if seat.request]
        nodes = [pods[uid].nominee if uid in pods and uid not in self._nominated else "" for uid in uids]
        if all(nodes):
            self._promises.resume(gang, nodes)


def _order_of(case: Case) -> Order:
    return case.place_in_line if isinstance(case, Gang) else case.first().order
