"""The cheapest room for one request, anywhere in the cluster."""

import heapq
from collections import deque
from collections.abc import Iterable

import numpy as np

from moorage.eviction.prospects import Prospect, possible_rows
from moorage.eviction.terms import FREE, Cost, Terms
from moorage.eviction.victims import Clearance, clear_node, confirm
from moorage.model.requests import Request
from moorage.placement.ledger import Ledger
from moorage.placement.steps import Steps

ENOUGH_PROSPECTS = 200  # Of the lowest rank that there can be. Other nodes are then left unseen.
NODES_COMPARED = 8  # Searched exactly for each result, beyond those that may have a lower rank.
_NODES_PER_STEP = 16


class Survey:
    """Estimates each node's cost once, so that one survey can serve a line of equal pods."""

    def __init__(self, ledger: Ledger, request: Request, terms: Terms, lowest_rank: float = 0) -> None:
        self._ledger = ledger
        self._request = request
        self._terms = terms
        self._lowest_rank = lowest_rank
        rows = np.flatnonzero(possible_rows(ledger, request))
        rows = rows[np.argsort(-ledger.table.idle_devices().round(3)[rows], kind="stable")]
        self._unseen = deque(ledger.rows[row].node.name for row in rows.tolist())
        self._possible = set(self._unseen)
        self._stale: dict[str, None] = {}
        self._costs: dict[str, Cost] = {}  # Estimated, or exact for those in `_found`.
        self._found: dict[str, Clearance] = {}
        self._lowest: set[str] = set()

    def look_again(self, nodes: Iterable[str]) -> None:
        """These may be cheaper than they were, or than any other."""
        self._stale |= dict.fromkeys(node for node in nodes if node in self._possible)

    def cheapest(self) -> Steps[Clearance | None]:
        """There is no pause between checking the result and returning it."""
        searched = 0
        while True:
            yield from self._estimate()
            if not self._costs:
                return None
            shortlist = heapq.nsmallest(NODES_COMPARED, self._costs, key=lambda node: (self._costs[node], node))
            best = min(self._found, key=lambda node: (self._costs[node], node), default="")
            node = next((node for node in shortlist if node not in self._found), "")
            if best and node and (searched >= NODES_COMPARED or self._costs[best] == FREE):
                node = node if self._costs[node].rank < self._costs[best].rank else ""
            if node:
                searched += 1
                found = yield from clear_node(self._ledger, node, self._request, self._terms)
                self._note(node, found and found.loss.cost, found)
                yield
                continue
            keys = self._found[best].loss.keys
            self.look_again([best])
            if (clearance := confirm(self._ledger, best, self._request, self._terms, keys)) and (
                clearance.loss.keys == keys
            ):
                return clearance
            yield

    def _estimate(self) -> Steps[None]:
        done = 0
        while self._stale or (self._unseen and len(self._lowest) < ENOUGH_PROSPECTS):
            node = self._stale.popitem()[0] if self._stale else self._unseen.popleft()
            book = self._ledger.nodes.get(node)
            self._note(node, Prospect(book, self._terms).estimate(self._request) if book else None)
            if (done := done + 1) % _NODES_PER_STEP == 0:
                yield

    def _note(self, node: str, cost: Cost | None, found: Clearance | None = None) -> None:
        self._costs.pop(node, None)
        self._found.pop(node, None)
        self._lowest.discard(node)
        if cost:
            self._costs[node] = cost
            if cost.rank <= self._lowest_rank:
                self._lowest.add(node)
        if found:
            self._found[node] = found
