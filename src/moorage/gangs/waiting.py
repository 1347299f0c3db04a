"""The gangs that need a plan, and which of them gets the next try."""

import heapq
import itertools
from collections.abc import Iterable

from moorage.gangs.gang import Gang, Order
from moorage.model.requests import Request
from moorage.placement.fit import fit
from moorage.placement.ledger import Ledger
from moorage.placement.preferences import tightest

_FEW = 8  # Up to this many nodes and requests, asking each node is cheaper than planning.


class Waiting:
    def __init__(self, ledger: Ledger) -> None:
        self.gangs: dict[Gang, set[Request]] = {}
        self._ledger = ledger
        self._due: dict[Gang, int] = {}  # Each one's current entry in the heap.
        self._turns: list[tuple[bool, Order, int, Gang]] = []
        self._entries = itertools.count()

    def add(self, gang: Gang) -> None:
        self.gangs[gang] = {request for problem in gang.problems for request in problem.wanted.values()}
        self._due.pop(gang, None)
        self.retry([gang])

    def remove(self, gang: Gang) -> None:
        self.gangs.pop(gang, None)
        self._due.pop(gang, None)

    def retry(self, gangs: Iterable[Gang]) -> None:
        for gang in gangs:
            if gang in self.gangs and gang not in self._due:
                self._due[gang] = next(self._entries)
                heapq.heappush(self._turns, (not gang.urgent, gang.place_in_line, self._due[gang], gang))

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

    def first_due(self) -> Gang | None:
        while self._turns:
            *_, entry, gang = self._turns[0]
            if self._due.get(gang) == entry:
                return gang
            heapq.heappop(self._turns)
        return None

    def tried(self, gang: Gang) -> None:
        self._due.pop(gang, None)
