"""Each request's cost on every node, kept between decisions and redone only for nodes that changed."""

from collections import OrderedDict

import numpy as np

from moorage.model.devices import MAX_DEVICES, Ask, Role
from moorage.model.nodes import CPU, MEMORY
from moorage.model.requests import Policy, Request
from moorage.placement import kernel
from moorage.placement.compiled import unchecked
from moorage.placement.ledger import Ledger
from moorage.placement.table import CPU_COLUMN, DEVICE, Model

_POLICY_CODES = {Policy.PRICED: kernel.PRICED, Policy.BINPACK: kernel.BINPACK, Policy.SPREAD: kernel.SPREAD}
_MAX_CELLS = 4_000_000  # Requests times nodes, at 7 bytes each.
# With fewer, an ordinary mix would not fit in a large cluster's cache, and each decision would score every node.
_MIN_REQUESTS, _MAX_REQUESTS = 400, 2048
_MORE_THAN_ANY_NODE_HAS = np.iinfo(np.int64).max


class _Entry:
    __slots__ = ("labels_version", "prices_version", "scored_until", "shape")

    def __init__(self, shape: kernel.Shape, labels_version: int) -> None:
        self.shape = shape
        self.labels_version = labels_version
        self.prices_version = -1  # Not the list itself, which is larger than a small cluster's costs.
        self.scored_until = -1


class Scores:
    def __init__(self, ledger: Ledger, default_policy: Policy) -> None:
        self._ledger = ledger
        self._default_policy = default_policy
        self._entries: OrderedDict[Request, _Entry] = OrderedDict()  # Least recently used first.
        self._layout = ledger.table.layout
        self._prices: kernel.PriceList | None = None
        self._prices_version = 0
        self._rescore = kernel.rescore
        self._scratch = kernel.Scratch(np.zeros(MAX_DEVICES, DEVICE), np.zeros(kernel.TWIN_SLOTS, np.int32))

    def current(self, request: Request, prices: kernel.PriceList) -> kernel.Shape:
        """The request's costs as of now. A caller may set a cost to NO_FIT, which stands until that node changes."""
        table, labels = self._ledger.table, self._ledger.labels
        if self._layout != table.layout:
            self._entries.clear()
            self._layout = table.layout
        entry = self._entries.get(request) or self._add(request)
        self._entries.move_to_end(request)
        shape = entry.shape
        if entry.labels_version != labels.version:
            shape.verdicts[:] = labels.verdicts(request.rules, len(shape.verdicts))
            entry.labels_version = labels.version
        if self._prices is not prices:
            self._prices, self._prices_version = prices, self._prices_version + 1
        if entry.prices_version != self._prices_version and shape.policy == kernel.PRICED:
            entry.prices_version, entry.scored_until = self._prices_version, -1
        if entry.scored_until != table.clock:
            arguments = (shape, table.arrays, prices, self._scratch, entry.scored_until, table.clock)
            if entry.scored_until < 0:  # A new shape or new prices, so their types are checked.
                kernel.rescore(*arguments)
                self._rescore = unchecked(kernel.rescore)
            else:
                self._rescore(*arguments)
            entry.scored_until = table.clock
        return shape

    def _add(self, request: Request) -> _Entry:
        rows = len(self._ledger.table.arrays.nodes)
        while len(self._entries) >= min(_MAX_REQUESTS, max(_MAX_CELLS // rows, _MIN_REQUESTS)):
            self._entries.popitem(last=False)
        entry = self._entries[request] = _Entry(self._shape(request, rows), self._ledger.labels.version)
        return entry

    def _shape(self, request: Request, rows: int) -> kernel.Shape:
        table, amounts = self._ledger.table, dict(request.resources)
        resources = [
            (CPU_COLUMN, _MORE_THAN_ANY_NODE_HAS) if (column := table.column(name)) is None else (column, amount)
            for name, amount in request.resources
        ]
        asks = [(ask.count, ask.role is not Role.INIT) for ask in request.asks]
        sizes = [_size(ask, model) for ask in request.asks for model in table.models]
        return kernel.Shape(
            policy=_POLICY_CODES[request.policy or self._default_policy],
            cpu=amounts.get(CPU, 0),
            memory=amounts.get(MEMORY, 0),
            resources=np.array(resources, np.int64).reshape(-1, 2),
            asks=np.array(asks, kernel.ASK),
            sizes=np.array(sizes, kernel.SIZE).reshape(len(asks), len(table.models)),
            verdicts=self._ledger.labels.verdicts(request.rules, rows),
            costs=np.empty(rows, np.float32),
            first_picks=np.full(rows, -1, np.int16),
        )


def _size(ask: Ask, model: Model) -> tuple[int, int, int, bool, bool, bool]:
    if not model.suits(ask):
        return 0, 0, 0, False, False, False
    size = model.size(ask)
    return size.memory_mib, model.cores if size.sole else size.cores, size.free_cores, True, size.sole, size.repeats
