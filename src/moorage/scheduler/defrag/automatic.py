"""Automatic mode: which waiting work gets a search for moves, and the limits that keep it from thrashing."""

import dataclasses
import math
from collections import deque
from collections.abc import Callable

from msgspec import Struct

from moorage.dialects.defrag import Spec
from moorage.dialects.disruption import seconds_of
from moorage.eviction.moves.trial import Moves
from moorage.gangs.gang import Gang
from moorage.model.occupants import Occupant
from moorage.model.requests import Request
from moorage.placement.steps import Steps
from moorage.scheduler.deciding.lines import Line
from moorage.scheduler.defrag.proposals import Proposer
from moorage.scheduler.state.cluster import Cluster
from moorage.scheduler.state.waiters import Waiter, heir_of

_HOUR = 3600
_BREADTH = 8
_LONGEST_PAUSE = 16  # Times the first.


class Restraint(Struct, frozen=True, kw_only=True):
    patience_seconds: float = 60  # How long work waits before its first search, and at least between two.
    moves_per_plan: int = 4
    plans_at_once: int = 4
    owner_rest_seconds: float = 600  # After one of a controller's pods has been moved.
    moves_per_placement: float


@dataclasses.dataclass(slots=True)
class _Turn:
    at: float
    failures: int = 0


class Automatic:
    def __init__(self, cluster: Cluster, proposer: Proposer, restraint: Restraint, stirred: Callable[[], None]) -> None:
        self._restraint = restraint
        self.due_at = math.inf
        self._cluster = cluster
        self._proposer = proposer
        self._stirred = stirred
        self._turns: dict[Line | Gang, _Turn] = {}
        self._moved: deque[float] = deque()  # When, within the last hour.
        self._placed: deque[float] = deque()
        self._resting: dict[str, float] = {}  # Until when, by owner.
        self._search: Steps[Spec | None] | None = None

    def stuck(self, waiter: Line | Gang) -> None:
        if waiter not in self._turns:
            self._turns[waiter] = _Turn(-math.inf)
        self._wake(self._turns[waiter].at)

    def room_changed(self) -> None:
        if self._turns and self.due_at == math.inf:
            self._wake(self._cluster.now() + self._restraint.patience_seconds)

    def note_placement(self) -> None:
        self._placed.append(now := self._cluster.now())
        _forget_old(self._placed, now)

    def note_move(self, owner: str, moment: float) -> None:
        """Of any plan, so that a person's moves and an earlier leader's count too."""
        self._moved.append(moment)
        self._resting[owner] = max(self._resting.get(owner, 0), moment + self._restraint.owner_rest_seconds)
        _forget_old(self._moved, moment)
        self._resting = {owner: until for owner, until in self._resting.items() if until > moment}

    def work(self, plans_under_way: int) -> Spec | None:
        """One step of a search, which may end with a plan."""
        if self._search is None:
            self.due_at = math.inf
            if plans_under_way >= self._restraint.plans_at_once or (waiter := self._next_turn()) is None:
                return None
            self._search = self._look(waiter)
        self.due_at = -math.inf
        try:
            next(self._search)
        except StopIteration as stop:
            self._search = None
            spec: Spec | None = stop.value
            return spec
        return None

    def _wake(self, moment: float) -> None:
        if moment < self.due_at:
            self.due_at = moment
            self._stirred()

    def _next_turn(self) -> Line | Gang | None:
        """The first in line whose turn has come. If there is none, it notes when to ask again."""
        now, due = self._cluster.now(), []
        for waiter, turn in list(self._turns.items()):
            if not (waiter.problems if isinstance(waiter, Gang) else waiter.pods):
                del self._turns[waiter]
            elif work := self._work_of(waiter):
                since = work.first_seen if isinstance(work, Gang) else seconds_of(work.order[1]) or 0
                if (at := max(turn.at, since + self._restraint.patience_seconds)) <= now:
                    due.append((work.order, waiter))
                else:
                    self.due_at = min(self.due_at, at)
        if due and not self._allowance(now):
            self.due_at = self._moved[0] + _HOUR
            return None
        return min(due, key=lambda entry: entry[0])[1] if due else None

    def _work_of(self, waiter: Line | Gang) -> Waiter | None:
        """The first for whom no room is being made."""
        holds = self._cluster.holds.by_heir
        candidates: list[Waiter] = [waiter] if isinstance(waiter, Gang) else list(waiter.pods.values())
        free = (work for work in candidates if (hold := holds.get(heir_of(work))) is None or hold.tentative)
        return min(free, key=lambda work: work.order, default=None)

    def _allowance(self, now: float) -> int:
        _forget_old(self._moved, now)
        _forget_old(self._placed, now)
        restraint = self._restraint
        hourly = max(int(restraint.moves_per_placement * len(self._placed)), restraint.moves_per_plan)
        return max(min(hourly - len(self._moved), restraint.moves_per_plan), 0)

    def _look(self, waiter: Line | Gang) -> Steps[Spec | None]:
        proposer, now, turn = self._proposer, self._cluster.now(), self._turns[waiter]
        if (work := self._work_of(waiter)) is None:
            return None
        may_help = proposer.movables.manifests and not self._cluster.queues.hinders_an_owner(heir_of(work))
        requests = work.problems[-1].wanted.values() if isinstance(work, Gang) else [work.need]
        wanted = sum(_devices(request) for request in requests if isinstance(request, Request))

        def may_move(key: str) -> Occupant | None:
            pod = proposer.movables.find(key)
            return pod if pod and pod.priority <= work.priority and self._resting.get(pod.owner, 0) <= now else None

        def request_of(pod: Occupant) -> Request | None:
            """Only what is smaller makes way, so no chain of moves can return to its start."""
            request = proposer.movables.request_of(pod)
            return request if request and _devices(request) < wanted else None

        terms = proposer.terms(self._allowance(now))
        terms = dataclasses.replace(terms, may_move=may_move, request_of=request_of, breadth=_BREADTH)
        found = (yield from proposer.search(work, terms)) if wanted and may_help else None
        if isinstance(found, Moves):
            turn.failures = 0
            spec = proposer.spec_of(work, found, automatic=True)
            yield  # The mover checks it afresh, which for a large gang takes as long as the search's last step.
            return spec
        turn.at = self._cluster.now() + self._restraint.patience_seconds * min(2**turn.failures, _LONGEST_PAUSE)
        turn.failures += 1
        return None

    def refused(self) -> None:
        """The plan that `work` gave was not started, so the same search must not follow at once."""
        later = self._cluster.now() + self._restraint.patience_seconds
        for turn in self._turns.values():
            turn.at = max(turn.at, later)


def _forget_old(moments: deque[float], now: float) -> None:
    while moments and moments[0] + _HOUR <= now:
        moments.popleft()


def _devices(request: Request) -> float:
    """An amount of memory is measured against a device of 80 GiB, since only the order of sizes matters."""
    return sum(ask.count * min(ask.memory_on(81920) / 81920, 1) for ask in request.asks)
