"""Simulated nodes: Node objects with no machine behind them."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
from msgspec import Struct

from moorage.agent.nvidia import NvidiaSettings
from moorage.agent.platform import Host
from moorage.agent.settings import Settings
from moorage.agent.stock import Known, Stock, take_stock
from moorage.dialects import health
from moorage.dialects.native import INVENTORY
from moorage.drivers.protocol import Survey
from moorage.drivers.simulated import Description, survey_of
from moorage.kube.client import Client
from moorage.kube.resources import NODES
from moorage.model.health import Report
from moorage.sandbox.fleet_names import Fleet
from moorage.sandbox.tasks import run_together

SIMULATED = "moorage.dev/simulated"  # A node label. Where it is "true", the simulated kubelet runs the pods.
ZONE = "topology.kubernetes.io/zone"
RACK = "topology.kubernetes.io/rack"
READY = {"type": "Ready", "status": "True", "reason": "KubeletReady", "message": "the node is simulated"}
_CONCURRENT_CREATES = 32
_NO_HOST_FILES = NvidiaSettings(cdi_spec_dirs=(), hami_core="/nonexistent")


class NodeSpec(Struct, frozen=True, kw_only=True):
    """A node whose devices are all alike."""

    name: str
    cpu_milli: int
    memory_mib: int
    device_count: int = 0
    model: str = "NVIDIA H100 80GB HBM3"
    device_memory_mib: int = 81920
    slots: int = 10  # For each device.
    pod_limit: int = 110
    labels: Mapping[str, str] = {}
    # With this, the agent's own code describes the node. Without, it has plain GPUs, as a trace or benchmark needs.
    survey: Survey | None = None

    def device_ids(self) -> list[str]:
        if self.survey:
            return [found.id for found in self.survey.devices]
        return [f"GPU-{self.name}-{index}" for index in range(self.device_count)]


# The simulated driver's machine, CPU cores and GiB of memory. Racks take a fleet's in turn.
_NVIDIA = (("h100", 192, 2048), ("a100", 64, 512), ("l4", 32, 128))
_ASCEND = (("910b", 192, 1536), ("a3", 320, 2048), ("310p", 64, 256))
_FLEETS = {
    Fleet.NVIDIA: _NVIDIA,
    Fleet.MIG: (("a100-mig", 64, 512),),
    Fleet.ASCEND: _ASCEND,
    Fleet.MIXED: tuple(machine for pair in zip(_NVIDIA, _ASCEND, strict=True) for machine in pair),
}


def racked_fleet(
    nodes: int, kind: Fleet = Fleet.NVIDIA, *, nodes_per_rack: int = 2, racks_per_zone: int = 3
) -> list[NodeSpec]:
    """A fleet in which each rack holds one kind of machine."""
    digits, machines = max(2, len(str(nodes))), _FLEETS[kind]
    fleet = []
    for index in range(nodes):
        name, rack = f"node-{index + 1:0{digits}}", index // nodes_per_rack
        machine, cores, memory_gib = machines[rack % len(machines)]
        survey = survey_of(Description(machine=machine, rack=rack + 1), name)
        fleet.append(
            NodeSpec(
                name=name,
                cpu_milli=cores * 1000,
                memory_mib=memory_gib * 1024,
                device_count=len(survey.devices),
                model=survey.devices[0].model,
                device_memory_mib=survey.devices[0].memory_mib,
                labels={ZONE: f"zone-{rack // racks_per_zone + 1}", RACK: f"rack-{rack + 1}"},
                survey=survey,
            )
        )
    return fleet


def stock_of(survey: Survey, slots: int) -> Stock:
    return take_stock(Known(survey), Settings(slots=slots, nvidia=_NO_HOST_FILES), Host())


def node_manifest(spec: NodeSpec) -> dict[str, Any]:
    """A Ready node with its inventory published. It has no address, so the API server never dials one for it."""
    resources = {"cpu": f"{spec.cpu_milli}m", "memory": f"{spec.memory_mib}Mi", "pods": str(spec.pod_limit)}
    annotations, labels = {}, {"kubernetes.io/hostname": spec.name, "kubernetes.io/os": "linux", SIMULATED: "true"}
    if spec.survey:
        stock = stock_of(spec.survey, spec.slots)
        resources |= {name: str(slots) for name, slots in stock.slots().items()}
        labels |= _without_absent(stock.platform.labels(spec.survey))
        annotations = _without_absent(stock.platform.annotations(spec.survey)) | {INVENTORY: stock.inventory()}
        annotations[health.REPORT] = health.write(Report())
    elif spec.device_count:
        resources["nvidia.com/gpu"] = str(spec.device_count * spec.slots)
        annotations[INVENTORY] = _inventory(spec)
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": spec.name, "labels": {**labels, **spec.labels}, "annotations": annotations},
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


def _without_absent(keys: Mapping[str, str | None]) -> dict[str, str]:
    return {key: value for key, value in keys.items() if value is not None}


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
