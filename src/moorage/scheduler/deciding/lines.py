"""The order in which waiting pods get their turn.

Pods of one queue with equal requests stand in one line. If the first fits nowhere, none does, so the whole line is
parked until a node gains something. That keeps a backlog cheap: the work is per distinct request, not per pod.
"""

import bisect
import copy
import heapq
import itertools
from collections.abc import Callable, Hashable

from moorage.gangs.gang import Order
from moorage.model.queues import NO_QUEUE
from moorage.model.requests import Request
from moorage.queues.turns import Rank
from moorage.scheduler.state.pending import PendingPod


class Line:
    def __init__(self, request: Request, queue: str = NO_QUEUE) -> None:
        self.request = request  # Without any models that its queue may have no more of.
        self.queue = queue
        self.key = _key(request, queue)
        self.pods: dict[Order, PendingPod] = {}
        self._orders: list[Order] = []  # Sorted. Shifting it costs less than a heap's comparisons.

    def add(self, pod: PendingPod) -> None:
        self.pods[pod.order] = pod
        bisect.insort(self._orders, pod.order)

    def remove(self, pod: PendingPod) -> None:
        del self.pods[pod.order]
        del self._orders[0 if self._orders[0] is pod.order else bisect.bisect_left(self._orders, pod.order)]

    def first(self) -> PendingPod:
        return self.pods[self._orders[0]]

    def in_order(self, most: int | None = None) -> list[PendingPod]:
        return [self.pods[order] for order in self._orders[:most]]


class Lines:
    def __init__(self, rank: Callable[[str, Request], Rank] = lambda _queue, _request: ()) -> None:
        self.parked: dict[Hashable, Line] = {}
        self._rank = rank
        self._ready: dict[Hashable, Line] = {}
        self._aside: dict[Line, None] = {}  # Ready, but given no turn for now.
        self._line_of: dict[str, Line] = {}
        # A heap for each queue. Every ready line has an entry that is no later than its first pod. Others are skipped.
        self._turns: dict[str, list[tuple[Order, int, Line]]] = {}
        self._ties = itertools.count()

    def __len__(self) -> int:
        return len(self._line_of)

    def add(self, pod: PendingPod, request: Request, queue: str = NO_QUEUE) -> Line:
        self.remove(pod)
        key = _key(request, queue)
        line = self.parked.get(key) or self._ready.get(key)
        if line is None:
            line = self._ready[key] = Line(request, queue)
        line.add(pod)
        self._line_of[pod.ref.uid] = line
        if key in self._ready and line.first() is pod:
            self._offer_turn(line)
        return line

    def remove(self, pod: PendingPod) -> None:
        if line := self._line_of.pop(pod.ref.uid, None):
            line.remove(pod)
            if not line.pods:
                self.parked.pop(line.key, None)
                self._ready.pop(line.key, None)

    def line_of(self, pod: PendingPod) -> Line | None:
        return self._line_of.get(pod.ref.uid)

    def next_line(self) -> Line | None:
        """The ready line whose first pod goes next: by the rank of its queue, then by its own order."""
        if len(self._turns) == 1:
            return self._head(next(iter(self._turns)))
        return min(filter(None, map(self._head, list(self._turns))), key=self.precedence, default=None)

    def precedence(self, line: Line) -> tuple[Rank, Order]:
        return self._rank(line.queue, line.request), line.first().order

    def narrow(self, line: Line, request: Request) -> Line:
        """Put in a ready line's place one whose pods ask for this. It is new, so nothing known of the old applies."""
        new = self._ready[line.key] = copy.copy(line)
        new.request = request
        self._line_of.update((pod.ref.uid, new) for pod in line.pods.values())
        self._offer_turn(new)
        return new

    def park(self, line: Line) -> None:
        self.parked[line.key] = self._ready.pop(line.key)

    def unpark(self, line: Line) -> None:
        self._ready[line.key] = self.parked.pop(line.key)
        self._offer_turn(line)

    def set_aside(self, line: Line) -> None:
        """Let the lines behind a ready one pass, until `take_back`."""
        self._aside[line] = None

    def take_back(self) -> None:
        lines, self._aside = self._aside, {}
        for line in lines:
            if self._ready.get(line.key) is line:
                self._offer_turn(line)

    def is_parked(self, line: Line) -> bool:
        return self.parked.get(line.key) is line

    def _head(self, queue: str) -> Line | None:
        turns = self._turns[queue]
        while turns:
            order, _, line = turns[0]
            if self._ready.get(line.key) is not line or line in self._aside:
                heapq.heappop(turns)
            elif (current := line.first().order) != order:
                heapq.heapreplace(turns, (current, next(self._ties), line))
            else:
                return line
        del self._turns[queue]
        return None

    def _offer_turn(self, line: Line) -> None:
        turns = self._turns.setdefault(line.queue, [])
        if len(turns) > 2 * len(self._ready) + 16:
            fellows = (other for other in self._ready.values() if other.queue == line.queue)
            turns[:] = sorted((other.first().order, next(self._ties), other) for other in fellows)
        else:
            heapq.heappush(turns, (line.first().order, next(self._ties), line))


def _key(request: Request, queue: str) -> Hashable:
    return (queue, request) if queue else request
