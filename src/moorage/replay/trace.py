"""The nodes and pods of a trace, and their readers for the columns of Alibaba's openb trace."""

import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from msgspec import Struct

from moorage.model.errors import InvalidInput
from moorage.replay.table import Row, quoted, read_table

WHOLE_GPU = 1000  # Shares, demand and capacity are all in thousandths of a GPU.
NODE_COLUMNS = ("sn", "cpu_milli", "memory_mib", "gpu", "model")
POD_COLUMNS = ("name", "cpu_milli", "memory_mib", "num_gpu", "gpu_milli")
MODELS_COLUMN = "gpu_spec"

# Far beyond any real machine, so that an amount above one is a slip or the wrong unit.
_MOST_CPU_MILLI = 10**8
_MOST_MEMORY_MIB = 2**28
_MOST_GPUS = 256
MISSING_VALUES = frozenset({"", "-", "na", "n/a", "#n/a", "nan", "none", "null"})  # As data tools write them.
_TOTALS = frozenset({"total", "totals", "grand total", "sum"})

_Item = TypeVar("_Item")


class TraceNode(Struct, frozen=True, kw_only=True):
    name: str
    cpu_milli: int
    memory_mib: int
    gpus: int
    model: str


class Shape(Struct, frozen=True, kw_only=True, cache_hash=True):
    """What a pod asks for: CPU, memory, and `gpu_milli` thousandths of each of `gpus` devices on one node."""

    cpu_milli: int
    memory_mib: int
    gpus: int = 0
    gpu_milli: int = 0
    models: frozenset[str] = frozenset()  # Empty takes any.

    @property
    def demand(self) -> int:
        return self.gpus * self.gpu_milli


class TracePod(Struct, frozen=True):
    name: str
    shape: Shape


class Standing(Struct, frozen=True, kw_only=True, cache_hash=True):
    """What decides whom a pod yields to."""

    priority: int = 0
    gang: str = ""
    gang_size: int = 0
    queue: str = ""
    namespace: str = ""
    movable: bool = False


class TimedPod(Struct, frozen=True, gc=False):
    name: str
    shape: Shape
    standing: Standing = Standing()
    arrival: float = 0  # In seconds.
    seconds: float = math.inf  # How long it runs.


class SkippedRow(Struct, frozen=True):
    name: str  # Empty if the row has none.
    position: int  # How many good rows came before it.
    message: str


def capacity_of(nodes: Iterable[TraceNode]) -> int:
    return WHOLE_GPU * sum(node.gpus for node in nodes)


def read_nodes(path: Path) -> tuple[list[TraceNode], list[SkippedRow]]:
    """Return the good rows and the bad ones. Raise `InvalidInput` only if the file as a whole is of no use."""
    return read_rows(path, "node", _parse_node, NODE_COLUMNS)


def read_pods(path: Path) -> tuple[list[TracePod], list[SkippedRow]]:
    """Return the good rows and the bad ones. Raise `InvalidInput` only if the file as a whole is of no use."""
    return read_rows(path, "pod", parse_pod, POD_COLUMNS, [MODELS_COLUMN])


def read_rows(
    path: Path, noun: str, parse: Callable[[Row], _Item], columns: Sequence[str], optional: Sequence[str] = ()
) -> tuple[list[_Item], list[SkippedRow]]:
    """Parse each row on its own. The first of `columns` holds a unique name."""
    items: list[_Item] = []
    skipped: list[SkippedRow] = []
    first_lines: dict[str, int] = {}
    for row in read_table(path, columns, optional):
        name = row.cells.get(columns[0], "")
        first_line = first_lines.setdefault(name, row.line)
        try:
            if row.fault:
                raise InvalidInput(row.fault)
            if not name:
                raise InvalidInput(f"{columns[0]} is empty. Give the {noun} a name")
            if name.lower() in _TOTALS:
                raise InvalidInput(f"this looks like a row of totals. Remove it, or rename the {noun}")
            if first_line != row.line:
                raise InvalidInput(f"line {first_line} has the same name. Rename one")
            items.append(parse(row))
        except InvalidInput as error:
            subject = f"{noun} {quoted(name)}: " if name else ""
            skipped.append(SkippedRow(name, len(items), f"{path}, line {row.line}: {subject}{error}"))
    return items, skipped


def _parse_node(row: Row) -> TraceNode:
    return TraceNode(
        name=row.cells["sn"],
        cpu_milli=row.amount("cpu_milli", most=_MOST_CPU_MILLI),
        memory_mib=row.amount("memory_mib", most=_MOST_MEMORY_MIB),
        gpus=row.amount("gpu", most=_MOST_GPUS),
        model=row.cells["model"],
    )


def parse_pod(row: Row) -> TracePod:
    cpu_milli = row.amount("cpu_milli", most=_MOST_CPU_MILLI)
    memory_mib = row.amount("memory_mib", most=_MOST_MEMORY_MIB)
    gpus = row.amount("num_gpu", most=_MOST_GPUS)
    gpu_milli = row.amount("gpu_milli", most=WHOLE_GPU)
    if gpu_milli and not gpus:
        raise InvalidInput(f"gpu_milli is {gpu_milli}, but num_gpu is 0. Say how many GPUs, or set both to 0")
    if gpus and not gpu_milli:
        raise InvalidInput(f"num_gpu is {gpus}, but gpu_milli is 0. Write {WHOLE_GPU} for whole GPUs, or set both to 0")
    models = _parse_models(row.cells.get(MODELS_COLUMN, "")) if gpus else frozenset()
    shape = Shape(cpu_milli=cpu_milli, memory_mib=memory_mib, gpus=gpus, gpu_milli=gpu_milli, models=models)
    return TracePod(row.cells["name"], shape)


def _parse_models(text: str) -> frozenset[str]:
    if text.lower() in MISSING_VALUES:
        return frozenset()
    return frozenset(model.strip() for model in text.split("|")) - {""}
