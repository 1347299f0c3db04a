"""The order in which waiting pods get their turn.

Pods with equal requests stand in one line. If the first fits nowhere, none does, so the whole line is parked until
a node gains something. That keeps a long queue cheap: the work is per distinct request, not per pod.
"""

import heapq
import itertools

from moorage.gangs.gang import Order
from moorage.model.requests import Request
from moorage.scheduler.cluster import PendingPod


class Line:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.pods: dict[Order, PendingPod] = {}
        self._orders: list[Order] = []  # A heap that may also hold pods that have left.

    def add(self, pod: PendingPod) -> None:
        self.pods[pod.order] = pod
        if len(self._orders) > 2 * len(self.pods):
            self._orders = sorted(self.pods)
        else:
            heapq.heappush(self._orders, pod.order)

    def first(self) -> PendingPod:
        while self._orders[0] not in self.pods:
            heapq.heappop(self._orders)
        return self.pods[self._orders[0]]


class Lines:
    def __init__(self) -> None:
        self.parked: dict[Request, Line] = {}
        self._ready: dict[Request, Line] = {}
        self._line_of: dict[str, Line] = {}
        # Every ready line has an entry here that is no later than its first pod. Others are skipped when they surface.
        self._turns: list[tuple[Order, int, Line]] = []
        self._ties = itertools.count()

    def __len__(self) -> int:
        return len(self._line_of)

    def add(self, pod: PendingPod, request: Request) -> Line:
        self.remove(pod)
        line = self.parked.get(request) or self._ready.get(request)
        if line is None:
            line = self._ready[request] = Line(request)
        line.add(pod)
        self._line_of[pod.ref.uid] = line
        if request in self._ready and line.first() is pod:
            self._offer_turn(line)
        return line

    def remove(self, pod: PendingPod) -> None:
        if line := self._line_of.pop(pod.ref.uid, None):
            del line.pods[pod.order]
            if not line.pods:
                self.parked.pop(line.request, None)
                self._ready.pop(line.request, None)

    def line_of(self, pod: PendingPod) -> Line | None:
        return self._line_of.get(pod.ref.uid)

    def next_line(self) -> Line | None:
        """The ready line whose first pod goes next."""
        while self._turns:
            order, _, line = self._turns[0]
            if self._ready.get(line.request) is not line:
                heapq.heappop(self._turns)
            elif (current := line.first().order) != order:
                heapq.heapreplace(self._turns, (current, next(self._ties), line))
            else:
                return line
        return None

    def park(self, line: Line) -> None:
        self.parked[line.request] = self._ready.pop(line.request)

    def unpark(self, line: Line) -> None:
        self._ready[line.request] = self.parked.pop(line.request)
        self._offer_turn(line)

    def is_parked(self, line: Line) -> bool:
        return self.parked.get(line.request) is line

    def _offer_turn(self, line: Line) -> None:
        if len(self._turns) > 2 * len(self._ready) + 16:
            self._turns = sorted((other.first().order, next(self._ties), other) for other in self._ready.values())
        else:
            heapq.heappush(self._turns, (line.first().order, next(self._ties), line))
