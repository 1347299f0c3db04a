"""How many pods of one request each node could hold. Never too few, and exact for a plain single container."""

from collections import OrderedDict
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from moorage.model.devices import Ask
from moorage.model.gangs import MAX_GANG_SIZE
from moorage.model.requests import Request
from moorage.placement.ledger import Ledger
from moorage.placement.table import Table

Counts = NDArray[np.int64]
Rows = NDArray[np.intp]

REQUESTS_KEPT = 64
_MOST = 2**10 * MAX_GANG_SIZE  # Stands for no limit.


@dataclass(slots=True)
class _Entry:
    versions: tuple[int, int]
    allowed: NDArray[np.bool_]
    counts: Counts
    counted_until: int = 0


class Room:
    """Keeps recent requests' counts, and redoes them only for nodes that changed."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._entries: OrderedDict[Request, _Entry] = OrderedDict()

    def of(self, request: Request) -> Counts:
        """By row of the ledger. The caller may change the result."""
        table, labels = self._ledger.table, self._ledger.labels
        rows, versions = len(table.arrays.nodes), (table.layout, labels.version)
        entry = self._entries.pop(request, None)
        if entry is None or entry.versions[0] != table.layout:
            entry = _Entry(versions, labels.verdicts(request.rules, rows) == 0, np.zeros(rows, np.int64))
        elif entry.versions != versions:
            entry.versions, entry.allowed = versions, labels.verdicts(request.rules, rows) == 0
        if entry.counted_until != table.clock:
            changed = np.flatnonzero(table.arrays.nodes["changed_at"] >= entry.counted_until)
            entry.counts[changed] = _count(table, request, changed)
            entry.counted_until = table.clock
        self._entries[request] = entry
        if len(self._entries) > REQUESTS_KEPT:
            self._entries.popitem(last=False)
        return entry.counts * entry.allowed


def _count(table: Table, request: Request, rows: Rows) -> Counts:
    counts: Counts = table.arrays.nodes["open"][rows] * (1 if request.ports else _MOST)
    for name, amount in request.resources:
        column = table.column(name)
        counts = np.minimum(counts, 0 if column is None else table.arrays.free[rows, column] // amount)
    for ask in request.asks:
        some = np.flatnonzero(counts)
        counts[some] = np.minimum(counts[some], _count_by_devices(table, ask, rows[some]))
    return counts


def _count_by_devices(table: Table, ask: Ask, rows: Rows) -> Counts:
    lengths = table.arrays.nodes["device_count"][rows]
    owner = np.repeat(np.arange(len(rows)), lengths)
    starts = table.arrays.nodes["first_device"][rows] - (lengths.cumsum() - lengths)
    devices = table.arrays.devices.take(starts[owner] + np.arange(len(owner)))
    sizes = [model.size(ask) for model in table.models]
    models = devices["model"]
    each = (devices["slots"] - devices["tenants"]).astype(np.int64)
    each = np.minimum(each, _times(devices["free_memory"], [size.memory_mib for size in sizes], models))
    if ask.alone:
        each = np.minimum(each, devices["tenants"] == 0)
    elif ask.cores:
        each = np.minimum(each, _times(devices["free_cores"], [size.counted_cores for size in sizes], models))
    suits = np.array([model.suits(ask) for model in table.models], np.bool_)
    free_cores = np.array([size.free_cores for size in sizes], np.int64)
    each = np.maximum(each, 0) * (suits[models] & (devices["free_cores"] >= free_cores[models]))
    counts = np.bincount(owner, each, len(rows)).astype(np.int64) // ask.count
    if ask.count == 1:
        return counts
    # One pod's devices are distinct, so a device serves each pod at most once, unless its partitions may repeat.
    per_pod = np.array([ask.count if size.repeats else 1 for size in sizes], np.int64)[models]
    while (each > (most := counts[owner] * per_pod)).any():
        each = np.minimum(each, most)
        counts = np.bincount(owner, each, len(rows)).astype(np.int64) // ask.count
    return counts


def _times(free: NDArray[np.int32], by_model: list[int], models: NDArray[np.int32]) -> Counts:
    """How often each device's free amount holds its model's."""
    amounts = np.array(by_model, np.int64)[models]
    return free // amounts if all(by_model) else np.where(amounts, free // np.maximum(amounts, 1), _MOST)
