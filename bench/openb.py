"""Finds and reads Alibaba's openb trace, which is third-party data and not part of this project."""

from pathlib import Path

from moorage.model.errors import InvalidInput
from moorage.replay.trace import TraceNode, TracePod, capacity_of, read_nodes, read_pods

DIRECTORY_VARIABLE = "OPENB_DIR"
TRACES = ("default", "gpushare60", "multigpu30", "gpuspec20", "cpu100")
HOW_TO_GET = (
    "Clone hkust-adsl/kubernetes-scheduler-simulator from GitHub, "
    f"and name its data/csv folder with --traces or ${DIRECTORY_VARIABLE}."
)
_NODES_FILE = "openb_node_list_gpu_node.csv"


def files(directory: Path) -> list[Path]:
    return [directory / _NODES_FILE, *(_pods_file(directory, trace) for trace in TRACES)]


def check_directory(directory: Path) -> None:
    """Find out now, not after a long run, whether every trace can be used."""
    if missing := [path.name for path in files(directory) if not path.is_file()]:
        raise InvalidInput(f"{directory} lacks {', '.join(missing)}. {HOW_TO_GET}")
    for trace in TRACES:
        load(directory, trace)


def load(directory: Path, trace: str) -> tuple[list[TraceNode], list[TracePod]]:
    """A bad row is an error here, since figures from part of a trace compare with nothing."""
    nodes, bad_nodes = read_nodes(directory / _NODES_FILE)
    pods, bad_pods = read_pods(_pods_file(directory, trace))
    if bad := [*bad_nodes, *bad_pods]:
        raise InvalidInput(f"{bad[0].message}. The benchmarks need the trace as it was published.")
    if not capacity_of(nodes):
        raise InvalidInput(f"{directory / _NODES_FILE} has no node with a GPU. {HOW_TO_GET}")
    if not any(pod.shape.demand for pod in pods):
        raise InvalidInput(f"{_pods_file(directory, trace)} has no pod that asks for a GPU. {HOW_TO_GET}")
    return nodes, pods


def _pods_file(directory: Path, trace: str) -> Path:
    return directory / f"openb_pod_list_{trace}.csv"
