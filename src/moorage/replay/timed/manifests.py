"""A trace's nodes and pods as the scheduler would decode them. Pods that are alike share their parts."""

import functools
import math

from moorage.dialects import native, objects
from moorage.dialects.asks import DEVICE_MODELS
from moorage.dialects.disruption import MOVABLE
from moorage.dialects.gangs.native import GANG, SIZE
from moorage.dialects.quotas import QUEUE
from moorage.replay.devices import DEVICE_MIB, DEVICE_SLOTS, device_id, share_mib
from moorage.replay.trace import WHOLE_GPU, Shape, Standing, TraceNode

NAMESPACE = "default"
_HOSTNAME = "kubernetes.io/hostname"
_GPU = "nvidia.com/gpu"
_NO_POD_LIMIT = 10**6


def node_object(node: TraceNode) -> objects.Node:
    devices = (
        native.DeviceRecord(
            id=device_id(node.name, index),
            index=index,
            vendor="nvidia",
            model=_listable(node.model),
            memory_mib=DEVICE_MIB,
            slots=DEVICE_SLOTS,
            healthy=True,
        )
        for index in range(node.gpus)
    )
    metadata = objects.Metadata(
        name=node.name,
        uid=node.name,
        labels={_HOSTNAME: node.name},
        annotations={native.INVENTORY: native.write_inventory(devices)},
    )
    allocatable: objects.Quantities = {
        "cpu": f"{node.cpu_milli}m",
        "memory": f"{node.memory_mib}Mi",
        "pods": _NO_POD_LIMIT,
        _GPU: node.gpus * DEVICE_SLOTS,
    }
    return objects.Node(metadata, status=objects.NodeStatus(allocatable))


class PodMaker:
    def __init__(self, scheduler_name: str, *, real_devices: bool = False) -> None:
        """Real devices differ in size, so a share of one is asked for as a percentage, rounded up."""
        self._scheduler_name = scheduler_name
        self._real_devices = real_devices
        self._parts = functools.cache(self._make_parts)

    def pod(self, name: str, shape: Shape, standing: Standing) -> objects.Pod:
        labels, annotations, spec = self._parts(shape, standing)
        owner = f"gang {standing.gang}" if standing.gang else f"pod {name}"
        metadata = objects.Metadata(
            name=name,
            namespace=standing.namespace or NAMESPACE,
            labels=labels,
            annotations=annotations,
            owner_references=(objects.OwnerReference("apps/v1", "ReplicaSet", owner, owner, controller=True),),
        )
        return objects.Pod(metadata, spec)

    def _make_parts(self, shape: Shape, standing: Standing) -> tuple[dict[str, str], dict[str, str], objects.PodSpec]:
        labels = _given({GANG: standing.gang, QUEUE: standing.queue})
        annotations = _given(
            {
                SIZE: str(standing.gang_size) if standing.gang else "",
                MOVABLE: "true" if standing.movable else "",
                DEVICE_MODELS: ",".join(map(_listable, sorted(shape.models))),
            }
        )
        amounts: objects.Quantities = {"cpu": f"{shape.cpu_milli}m", "memory": f"{shape.memory_mib}Mi"}
        if shape.gpus:
            amounts[_GPU] = shape.gpus
        if 0 < shape.gpu_milli < WHOLE_GPU and self._real_devices:
            amounts["nvidia.com/gpumem-percentage"] = math.ceil(100 * shape.gpu_milli / WHOLE_GPU)
        elif 0 < shape.gpu_milli < WHOLE_GPU:
            amounts["nvidia.com/gpumem"] = share_mib(shape.gpu_milli)
        container = objects.Container(name="main", resources=objects.Resources(requests=amounts, limits=amounts))
        spec = objects.PodSpec(containers=(container,), scheduler_name=self._scheduler_name, priority=standing.priority)
        return labels, annotations, spec


def _given(marks: dict[str, str]) -> dict[str, str]:
    return {key: value for key, value in marks.items() if value}


def _listable(model: str) -> str:
    """A model's name as it can stand in a list that commas separate."""
    return model.replace(",", "%2C")
