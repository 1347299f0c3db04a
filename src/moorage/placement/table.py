"""The ledger's numbers as arrays, for the compiled scorer and for whole-fleet sums."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from moorage.model.devices import Ask, Device, Kind
from moorage.model.nodes import CPU, MEMORY, Node
from moorage.model.partitions import Partitioning
from moorage.model.requests import Request
from moorage.placement.books import DeviceBook, NodeBook
from moorage.placement.serving import is_cut_up
from moorage.placement.sizes import Size, size_of

# A device's free share is priced in this many steps: thousandths, thirds and sixteenths are all exact.
GRID = 6000
LOG_SIZE = 2**14
CPU_COLUMN, MEMORY_COLUMN = 0, 1

Records = NDArray[Any]

NODE = np.dtype(
    [
        ("open", "?"),
        ("first_device", "i4"),
        ("device_count", "i4"),
        ("changed_at", "i8"),  # Position of its latest entry in the log.
        ("cpu", "i8"),
        ("memory", "i8"),
        # The scorer's notes. Each group is good while its stamp equals changed_at.
        ("fingerprinted_at", "i8"),
        ("fingerprint", "i8"),
        ("valued_at", "i8"),
        ("room", "f8"),
        ("cpu_need", "f8"),
        ("memory_need", "f8"),
        ("idle", "i8"),
        ("value", "f8"),
    ],
    align=True,
)
DEVICE = np.dtype(
    [
        ("model", "i4"),
        ("memory", "i4"),
        ("cores", "i4"),
        ("slots", "i4"),  # 0 while it may not be given out, and its tenants while no partition has room.
        ("free_memory", "i4"),
        ("free_cores", "i4"),
        ("tenants", "i4"),
        ("level", "i4"),  # The scorer's note: its free share in GRID steps.
    ]
)


class Arrays(NamedTuple):
    nodes: Records
    devices: Records
    free: NDArray[np.int64]  # Node by resource.
    log: NDArray[np.int32]  # A ring of the rows that changed.


class Model(Struct, frozen=True):
    """What decides whether a device will do for an ask, and how large a share the ask is of it."""

    kind: Kind
    name: str
    memory_mib: int
    cores: int
    whole_only: bool
    mode: str = ""
    partitioning: Partitioning | None = None

    def suits(self, ask: Ask) -> bool:
        selector = ask.selector
        return (
            self.kind == ask.kind
            and selector.accepts(self.name)
            and selector.accepts_mode(self.mode)
            and (self.name, self.memory_mib) not in selector.barred_builds
            and (ask.wants_whole or not self.whole_only)
            and (self.partitioning is None or self.size(ask).profiles != ())
        )

    def size(self, ask: Ask) -> Size:
        return size_of(ask, self.memory_mib, self.cores, self.partitioning)


_Scalar = TypeVar("_Scalar", bound=np.generic)


def grown(array: NDArray[_Scalar], length: int) -> NDArray[_Scalar]:
    """`array` itself if it has `length` rows, or else a zero-padded copy with room to spare."""
    if length <= len(array):
        return array
    larger = np.zeros((max(length, len(array) * 5 // 4), *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger


class Table:
    def __init__(self) -> None:
        self.models: list[Model] = []
        self.clock = 0  # Entries ever logged.
        self.layout = 0  # Rises when rows or models are added, which outdates arrays that are sized by them.
        # What each row would offer if it were empty. Nodes with like devices and wiring share a build. 0 is no node.
        self.allocatable: NDArray[np.int64] = np.zeros((16, 2), np.int64)
        self.build_ids: NDArray[np.int32] = np.zeros(16, np.int32)
        self.idle_builds: dict[int, NodeBook] = {}
        self._build_ids: dict[object, int] = {}
        self._model_ids: dict[Model, int] = {}
        self._columns = {CPU: CPU_COLUMN, MEMORY: MEMORY_COLUMN}
        self._rows_used = self._devices_used = 0
        self._spare_rows: list[int] = []
        self._spare_spans: defaultdict[int, list[int]] = defaultdict(list)  # Length to first devices.
        self._first_device: dict[int, int] = {}
        nodes, free = np.zeros(16, NODE), np.zeros((16, 2), np.int64)
        self._adopt(Arrays(nodes, np.zeros(16, DEVICE), free, np.zeros(LOG_SIZE, np.int32)))

    def column(self, resource: str) -> int | None:
        """None for a resource that no node has ever offered."""
        return self._columns.get(resource)

    def covers(self, request: Request, amounts: NDArray[np.int64]) -> NDArray[np.bool_]:
        """By row: whether `amounts`, which has this table's columns, are enough for the request's resources."""
        covered = np.ones(len(amounts), np.bool_)
        for name, amount in request.resources:
            column = self.column(name)
            covered &= False if column is None else amounts[:, column] >= amount
        return covered

    def idle_devices(self) -> NDArray[np.float64]:
        """By row: the free parts of its devices' memory, added up."""
        nodes, devices = self.arrays.nodes, self.arrays.devices
        free = np.append(0, (devices["free_memory"] / np.maximum(devices["memory"], 1)).cumsum())
        return np.asarray(free[nodes["first_device"] + nodes["device_count"]] - free[nodes["first_device"]])

    def rows_but(self, rows: Iterable[int]) -> NDArray[np.intp]:
        return np.delete(np.arange(len(self.arrays.nodes)), list(rows))

    def take_row(self) -> int:
        if self._spare_rows:
            return self._spare_rows.pop()
        self._rows_used += 1
        if self._rows_used > len(self.arrays.nodes):
            nodes = grown(self.arrays.nodes, self._rows_used)
            self._adopt(self.arrays._replace(nodes=nodes, free=grown(self.arrays.free, len(nodes))))
            self.allocatable, self.build_ids = grown(self.allocatable, len(nodes)), grown(self.build_ids, len(nodes))
            self.layout += 1
        return self._rows_used - 1

    def free_row(self, row: int) -> None:
        self._clear(row)
        self._spare_rows.append(row)
        self._log(row)

    def write_node(self, book: NodeBook) -> None:
        node, row = book.node, book.row
        self._clear(row)
        self._add_columns([name for name in node.allocatable if name not in self._columns])
        first = self._first_device[row] = self._take_span(len(node.devices))
        cpu, memory = node.allocatable.get(CPU, 0), node.allocatable.get(MEMORY, 0)
        self.arrays.nodes[row] = (True, first, len(node.devices), 0, cpu, memory, -1, 0, -1, 0, 0, 0, 0, 0)
        models = tuple(map(self._model_id, node.devices))
        self.arrays.devices[first : first + len(node.devices)] = [
            (model, device.memory_mib, device.cores, 0, 0, 0, 0, 0)
            for model, device in zip(models, node.devices, strict=True)
        ]
        self.build_ids[row] = self._build_id(node, models)
        for name, amount in node.allocatable.items():
            self.allocatable[row, self._columns[name]] = amount
        self.write_usage(book, book.free.items(), book.devices)

    def write_usage(self, book: NodeBook, resources: Iterable[tuple[str, int]], devices: Iterable[DeviceBook]) -> None:
        """Copy what is now free of the named resources and devices."""
        row, free = book.row, self.arrays.free
        # This runs for every booking, and a call to `max` costs more than the write.
        for name, _ in resources:
            if (column := self._columns.get(name)) is not None:
                free[row, column] = left if (left := book.free[name]) > 0 else 0
        first = self._first_device[row]
        for used in devices:
            at, device = first + used.position, used.device
            slots = used.tenants if device.partitioning and is_cut_up(used) else device.slots
            self._slots[at] = slots if book.is_open(device) else 0
            self._free_memory[at] = left if (left := device.memory_mib - used.memory_mib) > 0 else 0
            self._free_cores[at] = 0 if used.sole_tenants or used.cores > device.cores else device.cores - used.cores
            self._tenants[at] = used.tenants
        self._open[row] = not book.closed
        self._log(row)

    def _log(self, row: int) -> None:
        self.arrays.log[self.clock % LOG_SIZE] = row
        self._changed_at[row] = self.clock
        self.clock += 1

    def _clear(self, row: int) -> None:
        if (first := self._first_device.pop(row, None)) is None:
            return
        count = int(self.arrays.nodes[row]["device_count"])
        self.arrays.devices[first : first + count] = 0
        self._spare_spans[count].append(first)
        self.arrays.nodes[row] = 0
        self.arrays.free[row] = self.allocatable[row] = self.build_ids[row] = 0

    def _take_span(self, count: int) -> int:
        if self._spare_spans[count]:
            return self._spare_spans[count].pop()
        self._devices_used += count
        if self._devices_used > len(self.arrays.devices):
            self._adopt(self.arrays._replace(devices=grown(self.arrays.devices, self._devices_used)))
        return self._devices_used - count

    def _add_columns(self, names: list[str]) -> None:
        if names:
            self._columns |= {name: len(self._columns) + offset for offset, name in enumerate(names)}
            self._adopt(self.arrays._replace(free=np.pad(self.arrays.free, ((0, 0), (0, len(names))))))
            self.allocatable = np.pad(self.allocatable, ((0, 0), (0, len(names))))
            self.layout += 1

    def _model_id(self, device: Device) -> int:
        model = Model(
            device.kind,
            device.model,
            device.memory_mib,
            device.cores,
            device.anonymous or device.dedicated,
            device.mode,
            device.partitioning,
        )
        if model not in self._model_ids:
            self._model_ids[model] = len(self.models)
            self.models.append(model)
            self.layout += 1
        return self._model_ids[model]

    def _build_id(self, node: Node, models: tuple[int, ...]) -> int:
        build = (models, tuple((device.slots, device.numa) for device in node.devices), node.wirings)
        if build not in self._build_ids:
            number = self._build_ids[build] = len(self._build_ids) + 1
            mended = tuple(replace(device, healthy=True, closed="") for device in node.devices)
            self.idle_builds[number] = NodeBook(replace(node, devices=mended), -1, {})
        return self._build_ids[build]

    def _adopt(self, arrays: Arrays) -> None:
        self.arrays = arrays
        # Writing through a field's view is several times faster than through a record.
        self._open, self._changed_at = arrays.nodes["open"], arrays.nodes["changed_at"]
        self._slots, self._tenants = arrays.devices["slots"], arrays.devices["tenants"]
        self._free_memory, self._free_cores = arrays.devices["free_memory"], arrays.devices["free_cores"]
