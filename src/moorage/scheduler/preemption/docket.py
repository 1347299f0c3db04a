"""Which stuck lines and gangs might preempt something, and when each is next looked at."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from moorage.gangs.gang import Gang, Order
from moorage.model.gangs import Obstacle
from moorage.scheduler.deciding.lines import Line, Lines
from moorage.scheduler.state.cluster import Cluster
from moorage.scheduler.state.waiters import requests_of

_RETRY_SECONDS = 5  # Budgets and run times change with no event that says so.
_SOONEST_AGAIN_SECONDS = 1
_REST_PER_SECOND = 9  # So that searches which keep finding nothing take a tenth of the time, all together.

Case = Line | Gang


@dataclass(slots=True)
class _File:
    due_at: float = -math.inf
    rests_until: float = -math.inf
    reopened: bool = False  # Since its latest turn began.


class Docket:
    """Work that outranks no running pod is not filed at all, unless there are queues."""

    def __init__(self, cluster: Cluster, lines: Lines, stirred: Callable[[], None], *, enabled: bool) -> None:
        self._cluster = cluster
        self._lines = lines
        self._stirred = stirred
        self._enabled = enabled
        self._files: dict[Case, _File] = {}
        self._turns: list[Case] = []  # Those that are due, the most urgent last.
        self._next_due = math.inf
        self._quiet_until = self._began = -math.inf
        self._passed_over = -math.inf  # The highest priority that was not filed.
        self._queues_version = 0

    def is_stuck(self, case: Case) -> bool:
        if isinstance(case, Line):
            return self._lines.is_parked(case)
        return bool(requests_of(case)) and not case.optional and case.verdict.obstacle is Obstacle.NO_ROOM

    def file(self, case: Case, *, pause: bool = False) -> None:
        if not (self._enabled and self.is_stuck(case)):
            return
        priority = -_order_of(case)[0]
        if priority <= self._cluster.occupants.lowest_priority() and not self._cluster.queues:
            self.pass_over(priority)
            return
        file = self._files.setdefault(case, _File())
        if pause:
            file.rests_until = self._cluster.now() + _SOONEST_AGAIN_SECONDS
        file.due_at, file.reopened = file.rests_until, True
        if self._turns and self.is_stuck(next_up := self._turns[-1]) and _order_of(case) < _order_of(next_up):
            self._turns = []
        if file.due_at < self._next_due:
            self._next_due = file.due_at
            self._stirred()

    def pass_over(self, priority: int) -> None:
        """Everything is looked at again if a pod of a lower priority than this starts."""
        self._passed_over = max(self._passed_over, priority)

    def due_at(self) -> float:
        return -math.inf if self._is_outdated() else self._next_due

    def begin(self) -> Case | None:
        """The most urgent case that is due. Call `end` before the next."""
        now = self._began = self._cluster.now()
        if self._is_outdated():
            self._passed_over, self._queues_version = -math.inf, self._cluster.queues.version
            cases: list[Case] = [*self._lines.parked.values(), *self._cluster.keeper.gangs.values()]
            for each in cases:
                self.file(each)
        if not self._turns:
            due = [case for case, file in self._files.items() if file.due_at <= now]
            self._turns = sorted(filter(self.is_stuck, due), key=_order_of, reverse=True)
            for case in set(due).difference(self._turns):
                del self._files[case]
            self._next_due = min((file.due_at for file in self._files.values()), default=math.inf)
        if not self._turns:
            return None
        self._files[case := self._turns.pop()].reopened = False
        return case

    def end(self, case: Case, *, again: bool) -> None:
        file, now = self._files[case], self._cluster.now()
        if not (again or file.reopened):
            del self._files[case]
            return
        rest = _REST_PER_SECOND * (now - self._began) * again
        self._quiet_until = max(self._quiet_until, now) + rest
        file.rests_until = max(file.rests_until, now + max(_SOONEST_AGAIN_SECONDS, rest) * again)
        file.due_at = file.rests_until if file.reopened else max(now + _RETRY_SECONDS, self._quiet_until)

    def _is_outdated(self) -> bool:
        cluster = self._cluster
        return self._passed_over > -math.inf and (
            cluster.occupants.lowest_priority() < self._passed_over or cluster.queues.version != self._queues_version
        )


def _order_of(case: Case) -> Order:
    return case.place_in_line if isinstance(case, Gang) else case.first().order
