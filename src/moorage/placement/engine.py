"""Chooses a node and devices for each request. The scheduler and `replay` both decide through this class."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from moorage.model.devices import Ask, Device, Kind
from moorage.model.nodes import Node
from moorage.model.requests import Booking, DevicePolicy, Policy, Request
from moorage.placement.books import NodeBook
from moorage.placement.demand import Demand
from moorage.placement.effort import PER_NODE, Effort
from moorage.placement.fit import fit
from moorage.placement.gaps import GapMarket
from moorage.placement.kernel import NO_FIT, PriceList, Shape
from moorage.placement.ledger import Ledger
from moorage.placement.liking import Liking, liking
from moorage.placement.preferences import PREFERENCES, Preference, device_order
from moorage.placement.prices import quote
from moorage.placement.reach import Reach
from moorage.placement.scores import Scores

# New prices void every cached cost, so a larger cluster waits for more decisions between refreshes.
_REFRESH_INTERVAL, _REFRESH_INTERVAL_PER_NODE = 500, 0.4


class Engine:
    def __init__(self, policy: Policy = Policy.PRICED, device_policy: DevicePolicy | None = None) -> None:
        self.policy = policy
        self.device_policy = device_policy
        self.ledger = Ledger()
        self._scores = Scores(self.ledger, policy)
        self._demand = Demand(Reach(self.ledger))
        self._market = GapMarket()
        self._prices: PriceList | None = None
        self._decisions = self._refresh_at = 0

    def set_node(self, node: Node) -> bool:
        """Add or update a node. Returns whether anything changed."""
        return self.ledger.set_node(node)

    def remove_node(self, name: str) -> None:
        self.ledger.remove_node(name)

    def observe(self, request: Request) -> None:
        """Learn from an arrival. Call once per pod, whether or not it is placed."""
        self._demand.observe(request.anonymous())

    def book(self, key: str, booking: Booking) -> None:
        self.ledger.book(key, booking)

    def release(self, key: str) -> Booking | None:
        return self.ledger.release(key)

    def choose(
        self, request: Request, among: NDArray[np.intp] | None = None, effort: Effort | None = None
    ) -> Booking | None:
        """The best place for a request, on any node or one of the rows `among`. Books nothing.

        None means that it fits nowhere: a request that fits is never refused. Given an `effort`, it also
        gives None once that is exhausted, which leaves the question open for the rows not yet refused.
        """
        self._decisions += 1
        anonymous = request.anonymous()
        shape = self._scores.current(anonymous, self.prices())
        costs, prefer, likes = shape.costs, self.preference(request), None
        if among is not None and not len(among):
            return None
        if anonymous is not request:
            costs = self._own_costs(request, costs)
        if request.rules.preferred or request.presence:
            likes = liking(self.ledger.survey(), request, costs != NO_FIT)
        while True:
            if likes is not None:
                row = _best_liked(costs, likes, among)
            elif self.ledger.labels.softly_tainted:
                row = self._least_tainted(request, costs, among)
            else:
                row = _cheapest(costs, among)
            if costs[row] == NO_FIT:
                return None
            if booking := fit(self.ledger.rows[row], request, prefer, shape.first_picks.item(row), effort):
                return booking
            costs[row] = NO_FIT
            if effort:
                effort.spent += PER_NODE
                effort.refused.append(row)
                if effort.exhausted:
                    return None

    def has_room(self, request: Request, books: Iterable[NodeBook], effort: Effort | None = None) -> bool:
        """Whether any of a few nodes has the resources and devices for a request, its node rules aside.

        If the `effort` is exhausted with nodes left to try, the answer is that they may.
        """
        prefer = self.preference(request)
        return any((effort and effort.exhausted) or fit(book, request, prefer, effort=effort) for book in books)

    def preference(self, request: Request) -> Preference:
        """The order in which a request tries a node's devices."""
        if device_policy := request.device_policy or self.device_policy:
            return device_order(device_policy, self.device_policy)
        return PREFERENCES[request.policy or self.policy]

    def score(self, request: Request) -> Shape:
        """The request's current cost on every row of the ledger."""
        return self._scores.current(request, self.prices())

    def prices(self) -> PriceList:
        prices, models = self._prices, self.ledger.table.models
        if prices is None or self._decisions >= self._refresh_at or len(prices.scarcity) != len(models):
            prices = self._prices = self._refresh()
        return prices

    def _own_costs(self, request: Request, shared: NDArray[np.float32]) -> NDArray[np.float32]:
        """A copy of the costs that it shares with others of its shape, less the nodes that are barred to it alone."""
        costs = shared.copy()
        if request.rules.volumes:
            costs[self.ledger.labels.verdicts(request.rules, len(costs)) != 0] = NO_FIT
        for _, barred in self.ledger.survey().bars(request) if request.minds_others else ():
            costs[barred] = NO_FIT
        return costs

    def _least_tainted(self, request: Request, costs: NDArray[np.float32], among: NDArray[np.intp] | None) -> int:
        """Nearly always some node has no soft taint that it minds, and then none need be counted."""
        labels, untainted = self.ledger.labels, costs.copy()
        untainted[labels.shunned(request.rules)] = NO_FIT
        if untainted[row := _cheapest(untainted, among)] != NO_FIT:
            return row
        return _best_liked(costs, -labels.soft_taints(request.rules, len(costs)), among)

    def _refresh(self) -> PriceList:
        longest = max(_REFRESH_INTERVAL, int(_REFRESH_INTERVAL_PER_NODE * len(self.ledger.nodes)))
        self._refresh_at = self._decisions + min(longest, max(1, self._decisions // 2))
        self.ledger.table.arrays.nodes["valued_at"] = -1
        return quote(self.ledger.table, self._demand, self._market, self.ledger.take_churn())


def _cheapest(costs: NDArray[np.float32], among: NDArray[np.intp] | None) -> int:
    return int(costs.argmin() if among is None else among[costs[among].argmin()])


def _best_liked(costs: NDArray[np.float32], likes: Liking, among: NDArray[np.intp] | None) -> int:
    """A stated preference wins over any gain in packing, which only breaks ties."""
    rows = np.flatnonzero(costs != NO_FIT) if among is None else among[costs[among] != NO_FIT]
    if not len(rows):
        return 0 if among is None else int(among[0])
    rows = rows[likes[rows] == likes[rows].max()]
    return int(rows[costs[rows].argmin()])


def warm_up() -> None:
    """Compile the scorer, or load it from its cache, by making one decision."""
    kind, engine = Kind("", ""), Engine()
    device = Device(id="", index=0, kind=kind, model="", memory_mib=2, slots=2)
    engine.set_node(Node(name="", allocatable={}, devices=(device,)))
    request = Request(asks=(Ask(kind=kind, memory_mib=1),))
    engine.observe(request)
    engine.choose(request)
