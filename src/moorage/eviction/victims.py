"""The cheapest bookings on one node whose leaving lets a request fit.

Take out all that could go and put back what can be spared, dearest first: that gives one minimal set. Any other keeps
one of its members, so the search branches on which, and cuts off a branch that already costs more than the best.
`fit` is the only test of room, so devices, partitions, links and ports need no code here.
"""

import heapq
import itertools
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from moorage.eviction.terms import FREE, Cost, Loss, Terms, total
from moorage.model.requests import Booking, Request
from moorage.placement.books import NodeBook, peak_loads
from moorage.placement.fit import fit
from moorage.placement.ledger import Ledger
from moorage.placement.preferences import tightest
from moorage.placement.steps import Steps

MOST_TRIALS = 1000  # Then no new branch is begun. The result is still minimal, but may not be the cheapest.
_TRIALS_PER_STEP = 32


class Clearance(NamedTuple):
    places: tuple[Booking, ...]  # For a gang, in the order of its problem's ranks.
    loss: Loss


class Sketch:
    """A copy of a node, from which any bookings can be left out."""

    def __init__(self, book: NodeBook) -> None:
        self._bookings = dict(book.bookings)
        self._draft = book.draft()
        self._out: set[str] = set()

    def without(self, keys: Collection[str]) -> NodeBook:
        """Good until the next call."""
        draft, out = self._draft, {key for key in self._bookings if key in keys}
        for key in out - self._out:
            draft.remove(key)
        for key in self._out - out:
            draft.add(key, self._bookings[key])
        self._out = out
        return draft


def victims_of(keys: Iterable[str], terms: Terms) -> list[Loss]:
    """The distinct losses that these would each be alone, dearest first."""
    losses: list[Loss] = []
    seen: set[str] = set()
    for key in keys:
        if key not in seen and (loss := terms.loss([key])) and loss.keys:  # It has none once it goes anyway.
            losses.append(loss)
            seen |= loss.keys
    return sorted(losses, key=lambda loss: (loss.cost, min(loss.keys)), reverse=True)


def keys_of(victims: Iterable[Loss]) -> set[str]:
    return {key for victim in victims for key in victim.keys}


def place_after(ledger: Ledger, node: str, request: Request, terms: Terms, keys: Collection[str]) -> Booking | None:
    """Where the request would lie on a node, by every rule, once these have gone with those that go anyway."""
    if (book := ledger.nodes.get(node)) is None:
        return None
    going = {key for key in book.bookings if terms.toll(key) == FREE}.union(keys)
    with ledger.without(sorted(key for key in going if key in ledger.bookings)):
        return fit(book, request, tightest) if ledger.admits(request, book) else None


def confirm(ledger: Ledger, node: str, request: Request, terms: Terms, keys: Collection[str]) -> Clearance | None:
    """The clearance that these victims give, as things stand now."""
    loss = terms.loss([key for key in keys if key in ledger.bookings and terms.toll(key) != FREE])
    place = loss and place_after(ledger, node, request, terms, loss.keys)
    return Clearance((place,), loss) if loss and place and terms.allows([place], loss) else None


def clear_node(ledger: Ledger, node: str, request: Request, terms: Terms) -> Steps[Clearance | None]:
    """Leaves no trial in the ledger between steps. If that changes meanwhile, `confirm` the result."""
    book = ledger.nodes.get(node)
    return (yield from _Search(ledger, book, request, terms).run()) if book else None


class _Search:
    def __init__(self, ledger: Ledger, book: NodeBook, request: Request, terms: Terms) -> None:
        self._ledger = ledger
        self._node = book.node.name
        self._request = request
        self._terms = terms
        self._sketch = Sketch(book)
        tolls = {key: toll for key in book.bookings if (toll := terms.toll(key))}
        self._free = {key for key, toll in tolls.items() if toll == FREE}
        self._victims = victims_of((key for key in tolls if key not in self._free), terms)
        self._bookings = dict(book.bookings)
        self._repelled = not ledger.admits(request, book)  # Then a copy of the node cannot tell.
        self._trials = 0
        self._best: Clearance | None = None

    def run(self) -> Steps[Clearance | None]:
        if not self._fits(self._victims):
            return None
        if (by_device := self._by_device()) != self._victims:
            yield from self._consider((yield from self._reprieve(by_device, [])))
        ties = itertools.count()
        # Each has the least that it can cost, the victims that go, and those that are undecided.
        branches: list[tuple[Cost, int, list[Loss], list[Loss]]] = [(FREE, next(ties), [], self._victims)]
        while branches and self._trials < MOST_TRIALS:
            least, _, going, undecided = heapq.heappop(branches)
            if self._best and least >= self._best.loss.cost:
                break
            if not self._fits([*going, *undecided]):
                yield
                continue
            needed = yield from self._reprieve(undecided, going)
            yield from self._consider([*going, *needed])
            for kept in needed:
                undecided = [victim for victim in undecided if victim is not kept]
                if (loss := self._terms.loss(keys_of(going))) is None:
                    break
                heapq.heappush(branches, (loss.cost, next(ties), going, undecided))
                going = [*going, kept]
        return self._best

    def _by_device(self) -> list[Loss]:
        """The tenants of the device that is dearest to empty come first, so whole devices are spared together."""
        victim_of = {key: victim for victim in self._victims for key in victim.keys}
        tenants: dict[str, dict[Loss, None]] = {}
        for key, booking in self._bookings.items():
            for device in peak_loads(booking.grants) if key in victim_of else ():
                tenants.setdefault(device, {})[victim_of[key]] = None
        groups = sorted(tenants.values(), key=lambda group: total(victim.cost for victim in group), reverse=True)
        return list(dict.fromkeys(itertools.chain(*groups, self._victims)))

    def _reprieve(self, undecided: Sequence[Loss], going: Sequence[Loss]) -> Steps[list[Loss]]:
        needed: list[Loss] = []
        for index, victim in enumerate(undecided):
            if not self._fits([*going, *needed, *undecided[index + 1 :]]):
                needed.append(victim)
            if self._trials % _TRIALS_PER_STEP == 0:
                yield
        return needed

    def _consider(self, victims: list[Loss]) -> Steps[None]:
        ledger, terms = self._ledger, self._terms
        loss = terms.loss(keys_of(victims))
        if loss is None or (self._best and loss.cost >= self._best.loss.cost):
            return
        # What goes with them, such as the rest of a gang, may make some of them needless.
        for victim in list(victims):
            fewer = [other for other in victims if other is not victim]
            if (smaller := terms.loss(keys_of(fewer))) and smaller != loss and self._fits([smaller]):
                victims, loss = fewer, smaller
        self._best = confirm(ledger, self._node, self._request, terms, loss.keys) or self._best
        yield

    def _fits(self, victims: Iterable[Loss]) -> bool:
        self._trials += 1
        keys = keys_of(victims)
        if not fit(self._sketch.without(keys | self._free), self._request, tightest):
            return False
        return not self._repelled or bool(place_after(self._ledger, self._node, self._request, self._terms, keys))
