"""Rough figures for every node at once, to say which few are worth an exact look."""

import numpy as np
from numpy.typing import NDArray

from moorage.model.devices import Ask
from moorage.model.requests import Request
from moorage.placement.ledger import Ledger
from moorage.placement.table import CPU_COLUMN

Rows = NDArray[np.intp]

PER_TENANT = 0.5  # What a pod in the way weighs, beside the share of a device that it holds.


class Survey:
    """It may list a node that will not do, and never leaves out one that would."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._as_of = (-1, -1)
        self._devices = self._rows = np.zeros(0, np.intp)  # Each device's place in the table, and its node's row.

    def nearest(self, request: Request) -> tuple[Rows, NDArray[np.float64]]:
        """The nodes that could take a request if they were empty, and how much is in its way there, least first."""
        table = self._ledger.table
        able = self._allowed(request, table.allocatable)
        distance = np.zeros(len(able))
        for name, amount in request.resources:
            if (column := table.column(name)) is not None:
                distance += np.maximum(amount - table.arrays.free[:, column], 0) / max(amount, 1)
        for ask in request.asks:
            suits, fits, spare = self._judge(ask)
            busy, tenants = suits & ~fits, table.arrays.devices["tenants"][self._devices]
            able &= self._by_row(suits) >= self._least(ask)
            each = self._by_row(busy * (1 - spare + PER_TENANT * tenants)) / np.maximum(self._by_row(busy), 1)
            distance += each * np.maximum(ask.count - self._by_row(fits), 0)
        rows = np.flatnonzero(able)
        rows = rows[distance[rows].argsort(kind="stable")]
        return rows, distance[rows]

    def tightest(self, request: Request) -> Rows:
        """The nodes that may have room now. First come the smallest gaps, then nodes with the fewest idle devices."""
        table = self._ledger.table
        able = self._allowed(request, table.arrays.free)
        gap = np.ones(len(able))
        for ask in request.asks:
            _, fits, spare = self._judge(ask)
            able &= self._by_row(fits) >= self._least(ask)
            np.minimum.at(gap, self._rows[fits], spare[fits])
        rows = np.flatnonzero(able)
        idle = self._by_row(table.arrays.devices["tenants"][self._devices] == 0)
        return rows[np.lexsort((table.arrays.free[rows, CPU_COLUMN], idle[rows], gap[rows]))]

    def device_count(self) -> int:
        self._catch_up()
        return len(self._devices)

    def _allowed(self, request: Request, amounts: NDArray[np.int64]) -> NDArray[np.bool_]:
        self._catch_up()
        table = self._ledger.table
        able: NDArray[np.bool_] = table.arrays.nodes["open"] & self._ledger.could_admit(request)
        return able & table.covers(request, amounts)

    def _judge(self, ask: Ask) -> tuple[NDArray[np.bool_], NDArray[np.bool_], NDArray[np.float64]]:
        """For each device: whether it would do if it were idle, whether it will now, and its free share."""
        table = self._ledger.table
        devices = table.arrays.devices.take(self._devices)
        sizes = [model.size(ask) if model.suits(ask) else None for model in table.models]
        wanted = np.array([(size.memory_mib, size.cores) if size else (-1, 0) for size in sizes], np.int64)
        memory, cores = (column.take(devices["model"]) for column in wanted.reshape(-1, 2).T)
        suits = (memory >= 0) & (memory <= devices["memory"]) & (devices["slots"] > 0)
        fits = suits & (devices["tenants"] < devices["slots"]) & (memory <= devices["free_memory"])
        if not any(model.partitioning for model in table.models):  # Profiles' cores are rounded up.
            fits &= cores <= devices["free_cores"]
        spare = np.minimum(devices["free_memory"] / devices["memory"], devices["free_cores"] / devices["cores"])
        return suits, fits, spare

    def _least(self, ask: Ask) -> int:
        """One device may give an ask several partitions."""
        return 1 if any(model.partitioning for model in self._ledger.table.models) else ask.count

    def _by_row(self, values: NDArray[np.bool_] | NDArray[np.float64]) -> NDArray[np.float64]:
        return np.bincount(self._rows, values, len(self._ledger.table.arrays.nodes)).astype(np.float64)

    def _catch_up(self) -> None:
        ledger = self._ledger
        if self._as_of != (as_of := (ledger.node_changes, len(ledger.nodes))):
            nodes = ledger.table.arrays.nodes
            counts = nodes["device_count"].astype(np.intp)
            self._rows = np.repeat(np.arange(len(nodes)), counts)
            offsets = nodes["first_device"] - (counts.cumsum() - counts)
            self._devices, self._as_of = np.arange(len(self._rows)) + offsets[self._rows], as_of
