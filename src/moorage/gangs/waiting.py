"""The gangs that need a plan, and which of them gets the next try."""

import heapq
import itertools
from collections.abc import Callable, Iterable

from moorage.gangs.gang import Gang, Order
from moorage.model.requests import Request
from moorage.placement.fit import fit
from moorage.placement.ledger import Ledger
from moorage.placement.preferences import tightest
from moorage.queues.turns import Rank

_FEW = 8  # Up to this many nodes and requests, asking each node is cheaper than planning.
_NOTHING = Request()


class Waiting:
    def __init__(self, ledger: Ledger, rank: Callable[[str, Request], Rank]) -> None:
        self.gangs: dict[Gang, set[Request]] = {}
        self._ledger = ledger
        self._rank = rank
        self._queue_of: dict[Gang, str] = {}
        self._due: dict[Gang, int] = {}  # Each one's current entry in the heap.
        self._turns: dict[str, list[tuple[bool, Order, int, Gang]]] = {}  # A heap for each queue.
        self._entries = itertools.count()

    def add(self, gang: Gang, queue: str) -> None:
        self._queue_of[gang] = queue
        self.gangs[gang] = {request for problem in gang.problems for request in problem.wanted.values()}
        self._due.pop(gang, None)
        self.retry([gang])

    def remove(self, gang: Gang) -> None:
        self.gangs.pop(gang, None)
        self._queue_of.pop(gang, None)
        self._due.pop(gang, None)

    def retry(self, gangs: Iterable[Gang]) -> None:
        for gang in gangs:
            if gang in self.gangs and gang not in self._due:
                self._due[gang] = next(self._entries)
                turns = self._turns.setdefault(self._queue_of[gang], [])
                heapq.heappush(turns, (not gang.urgent, gang.place_in_line, self._due[gang], gang))

    def retry_helped(self, nodes: set[str]) -> None:
        """Retry the gangs that could use any of these nodes, which have gained room."""
        if len(nodes) > _FEW:
            self.retry(self.gangs)
            return
        books = [book.unclaimed() for node in nodes if (book := self._ledger.nodes.get(node))]
        fits: dict[Request, bool] = {}

        def helps(request: Request) -> bool:
            if request not in fits:
                fits[request] = any(fit(book, request, tightest) for book in books)
            return fits[request]

        self.retry(gang for gang, wanted in self.gangs.items() if len(wanted) > _FEW or any(map(helps, wanted)))

    def due(self) -> list[Gang]:
        return list(self._due)

    def first_due(self) -> Gang | None:
        """Repairs come first, then the rank of the queue, then the gang's own order."""
        if not self._turns:
            return None
        heads = filter(None, map(self._head, list(self._turns)))
        return min(heads, key=lambda gang: (not gang.urgent, self.precedence(gang)), default=None)

    def precedence(self, gang: Gang) -> tuple[Rank, Order]:
        requests = (request for problem in gang.problems[-1:] for request in problem.wanted.values())
        telling = next((request for request in requests if request.asks), _NOTHING)
        return self._rank(self._queue_of[gang], telling), gang.place_in_line

    def tried(self, gang: Gang) -> None:
        self._due.pop(gang, None)

    def _head(self, queue: str) -> Gang | None:
        turns = self._turns[queue]
        while turns:
            *_, entry, gang = turns[0]
            if self._due.get(gang) == entry:
                return gang
            heapq.heappop(turns)
        del self._turns[queue]
        return None
