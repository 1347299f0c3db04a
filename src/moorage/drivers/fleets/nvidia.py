"""NVIDIA machines for the simulated driver."""

from collections.abc import Callable

from moorage.drivers.mig import MigProfile, partitioning_of
from moorage.drivers.protocol import Found, Survey
from moorage.model.partitions import Partitioning, Span

_CLUSTER = "6d6f6f72-6167-4500-8000-000000000001"
_A100 = "NVIDIA A100-SXM4-40GB"
_A100_MIG = partitioning_of(
    [
        MigProfile(name, memory_mib, multiprocessors, tuple(Span(start, size) for start in starts))
        for name, memory_mib, multiprocessors, size, starts in (
            ("1g.5gb", 4864, 14, 1, range(7)),
            ("2g.10gb", 9984, 28, 2, (0, 2, 4)),
            ("3g.20gb", 20096, 42, 4, (0, 4)),
            ("4g.20gb", 20096, 56, 4, (0,)),
            ("7g.40gb", 40320, 98, 8, (0,)),
        )
    ]
)
_SAME_NUMA, _ACROSS_NUMA, _PER_NVLINK = 20, 10, 100


def _machine(
    count: int,
    model: str,
    memory_mib: int,
    *,
    numa_nodes: int = 1,
    nvlinks: int = 0,
    partitioning: Partitioning | None = None,
    rack_fabric: bool = False,
) -> Callable[[str, int], Survey]:
    numa = [index * numa_nodes // count for index in range(count)]

    def score(a: int, b: int) -> int:
        return 0 if a == b else _PER_NVLINK * nvlinks + (_SAME_NUMA if numa[a] == numa[b] else _ACROSS_NUMA)

    def survey(node: str, rack: int) -> Survey:
        return Survey(
            vendor="nvidia",
            driver_version="simulated",
            devices=tuple(
                Found(
                    id=f"GPU-{node}-{index}",
                    index=index,
                    model=model,
                    memory_mib=memory_mib,
                    numa=numa[index],
                    partitioning=partitioning,
                )
                for index in range(count)
            ),
            links=tuple(tuple(score(a, b) for b in range(count)) for a in range(count)),
            clique=f"{_CLUSTER}.{rack}" if rack_fabric else "",
        )

    return survey


# Each takes a node's name and its rack's number.
MACHINES: dict[str, Callable[[str, int], Survey]] = {
    "h100": _machine(8, "NVIDIA H100 80GB HBM3", 81920, numa_nodes=2, nvlinks=18),
    "a100": _machine(4, _A100, 40960, nvlinks=4),
    "l4": _machine(2, "NVIDIA L4", 23034),
    "a100-mig": _machine(4, _A100, 40960, partitioning=_A100_MIG),
    "gb200": _machine(4, "NVIDIA GB200", 189471, numa_nodes=2, nvlinks=18, rack_fabric=True),
}
