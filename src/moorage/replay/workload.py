"""Puts together what a replay runs: the nodes, and the pods in the order in which they arrive."""

from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from moorage.model.errors import InvalidInput
from moorage.replay.arrivals import arrivals
from moorage.replay.generated import generate_trace
from moorage.replay.table import quoted
from moorage.replay.trace import WHOLE_GPU, SkippedRow, TraceNode, TracePod, capacity_of, read_nodes, read_pods

DEFAULT_LOAD = 1.3
DEFAULT_SEED = 42


class Workload(Struct, frozen=True, kw_only=True):
    nodes: Sequence[TraceNode]
    pods: Sequence[TracePod]
    skipped_nodes: Sequence[SkippedRow] = ()
    skipped_pods: Sequence[SkippedRow] = ()
    generated: bool = False
    seed: int | None = None  # None if the pods are in file order.

    @property
    def gpus(self) -> int:
        return capacity_of(self.nodes) // WHOLE_GPU

    @property
    def skipped(self) -> list[SkippedRow]:
        return [*self.skipped_nodes, *self.skipped_pods]


def load_workload(
    nodes_file: Path | None,
    pods_file: Path | None,
    *,
    load: float | None,
    seed: int | None,
    warn: Callable[[str], None],
) -> Workload:
    """Read the two files, or generate a trace if neither is named. Files keep their order without a load or a seed."""
    chosen_seed = DEFAULT_SEED if seed is None else seed
    if nodes_file and pods_file:
        workload = _read(nodes_file, pods_file, warn)
        if load is None and seed is None:
            return workload
    elif nodes_file or pods_file:
        raise InvalidInput("--nodes and --pods go together. Give both, or neither for a generated trace")
    else:
        nodes, pods = generate_trace(seed=chosen_seed)
        workload = Workload(nodes=nodes, pods=pods, generated=True)
    chosen_load = DEFAULT_LOAD if load is None else load
    arriving = arrivals(workload.pods, capacity_of(workload.nodes), load=chosen_load, seed=chosen_seed)
    return replace(workload, pods=arriving, seed=chosen_seed)


def _read(nodes_file: Path, pods_file: Path, warn: Callable[[str], None]) -> Workload:
    nodes, skipped_nodes = read_nodes(nodes_file)
    pods, skipped_pods = read_pods(pods_file)
    workload = Workload(nodes=nodes, pods=pods, skipped_nodes=skipped_nodes, skipped_pods=skipped_pods)
    for row in workload.skipped:
        warn(row.message)
    if not workload.gpus:
        raise InvalidInput(f"{nodes_file} has no usable node with a GPU, so there is nothing to allocate")
    present = {node.model for node in nodes if node.gpus}
    if stranded := [pod for pod in pods if pod.shape.models and not pod.shape.models & present]:
        first = stranded[0]
        warn(
            f"{pods_file}: {len(stranded):,} of the pods can never be placed, because no node has a model that they "
            f"accept. The first is {quoted(first.name)}, which wants {quoted('|'.join(sorted(first.shape.models)))}"
        )
    return workload
