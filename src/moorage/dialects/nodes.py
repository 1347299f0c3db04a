"""Reads a Kubernetes node."""

import sys

from moorage.dialects import native, objects, quantity
from moorage.dialects.vendors import VENDORS
from moorage.model.devices import MAX_DEVICES, Device
from moorage.model.errors import InvalidInput
from moorage.model.nodes import MAX_AMOUNT, Node
from moorage.model.rules import Taint
from moorage.model.wiring import Wiring


def read_node(node: objects.Node) -> Node:
    """A node whose inventory cannot be read has no devices and says why. Raises only for unreadable resources."""
    allocatable = {
        sys.intern(name): min(quantity.amount(name, text), MAX_AMOUNT) for name, text in node.status.allocatable.items()
    }
    try:
        (devices, wirings), fault = _read_devices(node.metadata, allocatable), ""
    except InvalidInput as error:
        devices, wirings, fault = (), (), str(error)
    return Node(
        name=node.metadata.name,
        allocatable=allocatable,
        devices=devices,
        wirings=wirings,
        labels=node.metadata.labels,
        taints=tuple(Taint(t.key, t.value, t.effect) for t in node.spec.taints if t.effect != "PreferNoSchedule"),
        cordoned=node.spec.unschedulable,
        device_fault=fault,
    )


def _read_devices(
    metadata: objects.Metadata, allocatable: dict[str, int]
) -> tuple[tuple[Device, ...], tuple[Wiring, ...]]:
    if (inventory := metadata.annotations.get(native.INVENTORY)) is not None:
        return native.read_inventory(inventory)
    devices: list[Device] = []
    for vendor in VENDORS:
        count = allocatable.get(vendor.count, 0)
        if len(devices) + count > MAX_DEVICES:
            raise InvalidInput(f"allocatable {vendor.count} is {count:,}, and a node may have {MAX_DEVICES:,} devices")
        model = metadata.labels.get(vendor.model_label, "")
        # Their size is unknown and never matters, since they are given only whole.
        devices += [
            Device(id="", index=index, kind=vendor.kind, model=model, memory_mib=1, slots=1, anonymous=True)
            for index in range(count)
        ]
    return tuple(devices), ()
