"""The simulated fleet and the pending pods that the rig puts on an API server."""

import random
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from moorage.sandbox.fleet import RACK, NodeSpec

GPUS_PER_NODE, NODES_PER_RACK = 8, 16
POD_CPU_MILLI, POD_MEMORY_MIB = 1000, 4096
BLOCK = "example.com/block"
SHARED_FRACTION = 0.6  # Of the pods in the mixed workload.

_WHOLE_COUNTS, _WHOLE_WEIGHTS = (1, 2, 4), (7, 2, 1)
_SHARES = ((8192, 10), (20480, 25), (40960, 50))  # MiB and cores.
_SEED = 1


class Job(Struct, frozen=True):
    """One pod's wish for GPUs."""

    name: str
    gpus: int = 1
    memory_mib: int = 0  # Of each GPU. 0 takes all of it.
    cores: int = 0


def uniform_fleet(nodes: int, *, slots: int = 10) -> list[NodeSpec]:
    return [
        NodeSpec(
            name=f"node-{index:05}",
            cpu_milli=192_000,
            memory_mib=2**21,
            device_count=GPUS_PER_NODE,
            slots=slots,
            labels={RACK: f"rack-{index // NODES_PER_RACK:04}"},
        )
        for index in range(nodes)
    ]


def fleet_in_blocks(nodes: int, *, nodes_per_block: int) -> list[NodeSpec]:
    return [
        replace(node, labels={**node.labels, BLOCK: f"block-{index // nodes_per_block:03}"})
        for index, node in enumerate(uniform_fleet(nodes))
    ]


def draw_jobs(count: int, *, shared_fraction: float = SHARED_FRACTION) -> list[Job]:
    """The same jobs at every call. Those that share no GPU take one, two or four whole."""
    rng = random.Random(_SEED)

    def draw(name: str) -> Job:
        if rng.random() < shared_fraction:
            memory_mib, cores = rng.choice(_SHARES)
            return Job(name, memory_mib=memory_mib, cores=cores)
        return Job(name, gpus=rng.choices(_WHOLE_COUNTS, _WHOLE_WEIGHTS)[0])

    return [draw(f"pod-{index:06}") for index in range(count)]


def pod_manifest(job: Job, scheduler: str = "moorage") -> dict[str, Any]:
    limits = {"cpu": f"{POD_CPU_MILLI}m", "memory": f"{POD_MEMORY_MIB}Mi", "nvidia.com/gpu": str(job.gpus)}
    if job.memory_mib:
        limits |= {"nvidia.com/gpumem": str(job.memory_mib), "nvidia.com/gpucores": str(job.cores)}
    spec = {"containers": [{"name": "main", "image": "pause", "resources": {"limits": limits}}]}
    return {"metadata": {"name": job.name}, "spec": {"schedulerName": scheduler, **spec}}


def member_manifest(job: Job, rank: int, size: int, topology: str) -> dict[str, Any]:
    pod = pod_manifest(job)
    pod["metadata"]["labels"] = {"moorage.dev/gang": "train"}
    pod["metadata"]["annotations"] = {
        "moorage.dev/gang-size": str(size),
        "moorage.dev/topology": topology,
        "moorage.dev/rank": str(rank),
    }
    return pod
