"""Simulated nodes: Node objects with no machine behind them."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
from msgspec import Struct

from moorage.kube.client import Client
from moorage.kube.resources import NODES
from moorage.sandbox.tasks import run_together

SIMULATED = "moorage.dev/simulated"  # A node label. Where it is "true", the simulated kubelet runs the pods.
ZONE = "topology.kubernetes.io/zone"
RACK = "topology.kubernetes.io/rack"
PRODUCT = "nvidia.com/gpu.product"
READY = {"type": "Ready", "status": "True", "reason": "KubeletReady", "message": "the node is simulated"}
_CONCURRENT_CREATES = 32


class NodeSpec(Struct, frozen=True, kw_only=True):
    """A node whose GPUs are all alike."""

    name: str
    cpu_milli: int
    memory_mib: int
    device_count: int = 0
    model: str = "NVIDIA H100 80GB HBM3"
    device_memory_mib: int = 81920
    slots: int = 10  # For each device.
    pod_limit: int = 110
    labels: Mapping[str, str] = {}

    def device_ids(self) -> list[str]:
        return [f"GPU-{self.name}-{index}" for index in range(self.device_count)]


# Model, MiB on each GPU, GPUs, CPU cores, GiB of memory. Racks take these in turn.
_MACHINES = (
    ("NVIDIA H100 80GB HBM3", 81920, 8, 192, 2048),
    ("NVIDIA A100-SXM4-40GB", 40960, 4, 64, 512),
    ("NVIDIA L4", 23034, 2, 32, 128),
)


def racked_fleet(nodes: int, *, nodes_per_rack: int = 2, racks_per_zone: int = 3) -> list[NodeSpec]:
    """A mixed fleet in which each rack holds one kind of machine."""
    digits = max(2, len(str(nodes)))
    fleet = []
    for index in range(nodes):
        rack = index // nodes_per_rack
        model, device_memory_mib, device_count, cores, memory_gib = _MACHINES[rack % len(_MACHINES)]
        fleet.append(
            NodeSpec(
                name=f"node-{index + 1:0{digits}}",
                cpu_milli=cores * 1000,
                memory_mib=memory_gib * 1024,
                device_count=device_count,
                model=model,
                device_memory_mib=device_memory_mib,
                labels={
                    ZONE: f"zone-{rack // racks_per_zone + 1}",
                    RACK: f"rack-{rack + 1}",
                    PRODUCT: model.replace(" ", "-"),
                },
            )
        )
    return fleet


def node_manifest(spec: NodeSpec) -> dict[str, Any]:
    """A Ready node with its inventory published. It has no address, so the API server never dials one for it."""
    resources = {"cpu": f"{spec.cpu_milli}m", "memory": f"{spec.memory_mib}Mi", "pods": str(spec.pod_limit)}
    annotations = {}
    if spec.device_count:
        resources["nvidia.com/gpu"] = str(spec.device_count * spec.slots)
        annotations["moorage.dev/devices"] = _inventory(spec)
    labels = {"kubernetes.io/hostname": spec.name, "kubernetes.io/os": "linux", SIMULATED: "true", **spec.labels}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": spec.name, "labels": labels, "annotations": annotations},
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "conditions": [READY],
            "nodeInfo": {"kubeletVersion": "simulated"},
        },
    }


async def create_nodes(client: Client, specs: Iterable[NodeSpec]) -> None:
    """Create the nodes, many at a time. The first failure stops the rest and is raised as it is."""
    remaining = iter(specs)

    async def create_remaining() -> None:
        for spec in remaining:
            await client.create(NODES, node_manifest(spec))

    await run_together(create_remaining() for _ in range(_CONCURRENT_CREATES))


def _inventory(spec: NodeSpec) -> str:
    devices = [
        {
            "id": device_id,
            "index": index,
            "vendor": "nvidia",
            "model": spec.model,
            "memoryMiB": spec.device_memory_mib,
            "slots": spec.slots,
            "numa": 2 * index // spec.device_count,  # Two sockets, with half of the GPUs each.
            "healthy": True,
        }
        for index, device_id in enumerate(spec.device_ids())
    ]
    return msgspec.json.encode({"version": 1, "devices": devices}).decode()
