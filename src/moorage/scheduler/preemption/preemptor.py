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
from moorage.gangs.gang import Gang
from moorage.model.occupants import Claimant, Occupant
from moorage.placement.holds import Heir
from moorage.placement.steps import Steps
from moorage.planning.planner import Planner
from moorage.scheduler.deciding.lines import Line, Lines
from moorage.scheduler.deciding.remedy import Remedy
from moorage.scheduler.preemption.docket import Case, Docket
from moorage.scheduler.preemption.nominees import Nominees
from moorage.scheduler.preemption.promises import Promise, Promises
from moorage.scheduler.preemption.search import Search
from moorage.scheduler.preemption.terms import PreemptionTerms
from moorage.scheduler.settings import Settings
from moorage.scheduler.state.cluster import Cluster
from moorage.scheduler.state.pending import PendingPod
from moorage.scheduler.state.waiters import Waiter, claimant_of, heir_of, may_preempt, requests_of, title_of

log = logging.getLogger(__name__)

REVIEW_SECONDS = 2
_REVIEWS_PER_SLICE = 16


@dataclass(frozen=True, slots=True, eq=False)
class Preemption:
    promise: Promise
    victims: tuple[Occupant, ...]  # Doomed already.
    gangs: tuple[Gang, ...]  # Those that go whole.

    @property
    def title(self) -> str:
        return title_of(self.promise.waiter)


class Preemptor(Remedy):
    def __init__(self, cluster: Cluster, lines: Lines, settings: Settings, stirred: Callable[[], None]) -> None:
        self.preemptions: deque[Preemption] = deque()
        self.nominations: dict[str, str] = {}  # Nominees to write, by uid. An empty one clears.
        self.on_news: Callable[[], None] = lambda: None  # Hears when either of those gains something.
        self._cluster = cluster
        self._lines = lines
        self._stirred = stirred
        self._planner = Planner(cluster.ledger, settings.device_policy)
        self._promises = Promises(cluster, self._nominate)
        self._nominees = Nominees(cluster)
        self._nominated: dict[str, str] = {}  # The nominees that this leader has taken charge of, by uid.
        self._unsettled: set[Heir] = set()  # Heirs whose last preemption has yet to be begun.
        self._docket = Docket(cluster, lines, stirred, enabled=settings.preempt)
        self._to_review: deque[Promise] = deque()
        self._review_at = -math.inf
        self._search: Search | None = None
        self._steps: Steps[None] | None = None
        cluster.occupants.on_nominated = self._nominee_changed

    def resume_gangs(self) -> None:
        """Before a new leader's first decision: until this, nothing keeps others from a nominated gang's room."""
        self._cluster.keeper.tidy()
        found = filter(None, map(self._cluster.roster.find, self._cluster.occupants.nominated))
        for gang in sorted(dict.fromkeys(gang for gang, _ in found), key=lambda gang: gang.order):
            self._resume_gang(gang)

    def occupant(self, uid: str) -> Occupant | None:
        """A pod that still waits for a node."""
        pod = self._cluster.pending.get(uid)
        return self._cluster.occupants.by_uid.get(uid) if pod and self._cluster.is_waiting(pod) else None

    def has_budget(self, pod: Occupant) -> bool:
        return bool(self._cluster.occupants.budgets.covering(pod))

    def is_helped(self, waiter: Waiter) -> bool:
        """Whether room is being made for it already, by any remedy."""
        heir = heir_of(waiter)
        hold = self._cluster.holds.by_heir.get(heir)
        return bool(hold and not hold.tentative) or heir in self._unsettled

    def act(self, terms: PreemptionTerms, clearance: Clearance) -> None:
        """Doom the victims, and hold their room for the waiter whose terms these are."""
        victims, gangs = terms.victims(clearance.loss), terms.gangs_ended_by(clearance.loss)
        for pod in victims:
            self._cluster.occupants.doom(pod)
        promise = self._promises.make(terms.waiter, clearance.places)
        if self._search:
            self._search.look_at(sorted(clearance.loss.keys))
        if victims:
            self._unsettled.add(heir_of(terms.waiter))
            self.preemptions.append(Preemption(promise, tuple(victims), tuple(gangs)))
            self.on_news()
        self._stirred()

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
        self._reopen(waiter, pause=True)
        self._stirred()

    def line_stuck(self, line: Line) -> None:
        self._docket.file(line)

    def gang_stuck(self, gang: Gang) -> None:
        if promise := self._promises.by_heir.get(gang.key):
            self._promises.restate(promise)
        self._resume_gang(gang)
        self._docket.file(gang)

    def pod_pending(self, pod: PendingPod) -> None:
        self._correct_nominee(pod.ref.uid)

    def pod_left(self, pod: PendingPod) -> None:
        uid = pod.ref.uid
        if promise := self._promises.by_heir.get(uid):
            self._promises.end(promise)
        if uid not in self._cluster.pending:
            self._nominated.pop(uid, None)
            self.nominations.pop(uid, None)
        self._correct_nominee(uid)

    def node_gained(self, name: str) -> None:
        self._nominees.node_gained(name)
        if self._search:
            self._search.node_gained(name)

    def due_at(self) -> float:
        if self._steps or self._to_review or self._nominees.unsettled:
            return -math.inf
        return min(self._docket.due_at(), self._review_at if self._promises.by_heir else math.inf)

    def work(self) -> None:
        now = self._cluster.now()
        if self._nominees.unsettled:
            self._settle_nominee(self._nominees.next_unsettled())
        elif self._to_review or (self._promises.by_heir and now >= self._review_at):
            self._review(now)
        elif self._steps:
            self._go_on(self._steps)
        elif case := self._docket.begin():
            self._steps = self._take_turn(case)
            self._go_on(self._steps)

    # One line's or gang's turn.

    def _go_on(self, steps: Steps[None]) -> None:
        try:
            next(steps)
        except StopIteration:
            self._steps = self._search = None

    def _take_turn(self, case: Case) -> Steps[None]:
        try:
            again = yield from self._hear(case)
        except Exception:  # One case must not stop the others.
            log.exception("failed to look for victims")
            again = True
        self._docket.end(case, again=again)

    def _hear(self, case: Case) -> Steps[bool]:
        """Returns whether time alone might help some of it."""
        cluster = self._cluster
        waiters: list[Waiter] = [case] if isinstance(case, Gang) else [*case.in_order()]
        hopeless: set[Claimant] = set()
        again, last = False, None
        for waiter in waiters:
            if not self._wants_room(waiter, case):
                # Another remedy's hold may end with no word to this one.
                again |= (heir := heir_of(waiter)) in cluster.holds.by_heir and heir not in self._promises.by_heir
            elif (claimant := claimant_of(waiter)) in hopeless:
                continue
            elif claimant.priority <= cluster.occupants.lowest_priority() and not cluster.queues.may_reclaim(claimant):
                hopeless.add(claimant)
                self._docket.pass_over(claimant.priority)
                again |= bool(cluster.queues)
            else:
                if claimant != last or not self._search:
                    self._search, last = Search(cluster, self._planner, waiter, claimant), claimant
                if clearance := (yield from self._find(self._search, waiter, case)):
                    self.act(self._search.terms, clearance)
                elif self._wants_room(waiter, case):
                    hopeless.add(claimant)
                    again = True
                yield
        return again

    def _reopen(self, waiter: Waiter, *, pause: bool = False) -> None:
        if case := waiter if isinstance(waiter, Gang) else self._lines.line_of(waiter):
            self._docket.file(case, pause=pause)

    def _wants_room(self, waiter: Waiter, case: Case) -> bool:
        if self.is_helped(waiter) or not self._docket.is_stuck(case):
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
        if uid in self._cluster.pending:
            self._nominated[uid] = node
        if self.occupant(uid):
            self.nominations[uid] = node
            self.on_news()

    def _correct_nominee(self, uid: str) -> None:
        """An earlier write may have landed after the latest, and none is made during a bind, which may fail."""
        if uid in self._nominated and (pod := self.occupant(uid)) and pod.nominee != self._nominated[uid]:
            self._nominate(uid, self._nominated[uid])

    def _nominee_changed(self, uid: str) -> None:
        if uid not in self._nominated:
            self._nominees.follow(uid)
            self._stirred()
        self._correct_nominee(uid)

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
        elif (
            self._lines.line_of(pod) or uid in cluster.queues.demand
        ):  # A limit keeps it out until its victims have gone.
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
