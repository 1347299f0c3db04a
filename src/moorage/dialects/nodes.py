"""Reads a Kubernetes node."""

import sys
from collections.abc import Collection

from moorage.dialects import native, objects, quantity
from moorage.dialects.catalog import DEFAULT_CATALOG, Catalog
from moorage.dialects.vendors import Vendor
from moorage.model.devices import MAX_DEVICES, Device
from moorage.model.errors import InvalidInput
from moorage.model.nodes import MAX_AMOUNT, Node
from moorage.model.rules import Taint
from moorage.model.wiring import Wiring

_KINDS_BY_RESOURCE = {vendor.count: vendor.kind for vendor in DEFAULT_CATALOG.vendors}
_CURE = f"Restore the annotation {native.INVENTORY}, or run a device plugin that counts whole devices"

_Count = tuple[str, int]  # A resource, and how much of it is allocatable.


class NodeReader:
    """Reads nodes as they change, and remembers whose allocatable counts slots in case an inventory is lost."""

    def __init__(self, catalog: Catalog = DEFAULT_CATALOG) -> None:
        self._slots: dict[str, tuple[str, list[_Count]]] = {}  # By name, with the uid.

    def read(self, node: objects.Node) -> Node:
        metadata = node.metadata
        uid, slots = self._slots.get(metadata.name, ("", []))
        slots = slots if uid == metadata.uid else []
        model = read_node(node, slots)
        if native.INVENTORY in metadata.annotations:
            slots = [
                (name, model.allocatable[name])
                for name, kind in _KINDS_BY_RESOURCE.items()
                if name in model.allocatable and model.allocatable[name] > sum(d.kind == kind for d in model.devices)
            ]
        else:
            slots = [(name, count) for name, count in slots if model.allocatable.get(name) == count]
        self._slots[metadata.name] = (metadata.uid, slots)
        return model

    def forget(self, name: str) -> None:
        self._slots.pop(name, None)


def read_node(node: objects.Node, known_slots: Collection[_Count] = (), catalog: Catalog = DEFAULT_CATALOG) -> Node:
    """A node whose inventory is unreadable or lost has no devices and says why. Raises only for bad resources."""
    allocatable = {
        sys.intern(name): min(quantity.amount(name, text), MAX_AMOUNT) for name, text in node.status.allocatable.items()
    }
    try:
        (devices, wirings), fault = _read_devices(node.metadata, allocatable, known_slots), ""
    except InvalidInput as error:
        devices, wirings, fault = (), (), str(error)
    return Node(
        name=node.metadata.name,
        allocatable=allocatable,
        devices=devices,
        wirings=wirings,
        kinds_by_resource=_KINDS_BY_RESOURCE,
        labels=node.metadata.labels,
        taints=tuple(Taint(t.key, t.value, t.effect) for t in node.spec.taints if t.effect != "PreferNoSchedule"),
        cordoned=node.spec.unschedulable,
        device_fault=fault,
    )


def _read_devices(
    metadata: objects.Metadata, allocatable: dict[str, int], known_slots: Collection[_Count]
) -> tuple[tuple[Device, ...], tuple[Wiring, ...]]:
    if (inventory := metadata.annotations.get(native.INVENTORY)) is not None:
        return native.read_inventory(inventory)
    devices: list[Device] = []
    for vendor in filter(lambda vendor: vendor.model_label, DEFAULT_CATALOG.vendors):
        count = allocatable.get(vendor.count, 0)
        if sign := _sign_of_slots(vendor, count, metadata.labels, known_slots):
            raise InvalidInput(f"it has no inventory, and allocatable {vendor.count} is {count:,}, {sign}. {_CURE}")
        if len(devices) + count > MAX_DEVICES:
            raise InvalidInput(f"allocatable {vendor.count} is {count:,}, and a node may have {MAX_DEVICES:,} devices")
        model = metadata.labels.get(vendor.model_label, "")
        # Their size is unknown and never matters, since they are given only whole.
        devices += [
            Device(id="", index=index, kind=vendor.kind, model=model, memory_mib=1, slots=1, anonymous=True)
            for index in range(count)
        ]
    return tuple(devices), ()


def _sign_of_slots(vendor: Vendor, count: int, labels: dict[str, str], known_slots: Collection[_Count]) -> str:
    """What shows that a count is of slots and not of whole devices, if anything does."""
    present, replicas = (_number(labels.get(label, "")) for label in (vendor.count_label, vendor.replicas_label))
    if present is not None and present * (replicas or 1) < count:
        return f"though the label {vendor.count_label} is {present:,}"
    return "as it was when that counted slots" if (vendor.count, count) in known_slots else ""


def _number(label: str) -> int | None:
    return int(label) if label.isdecimal() and len(label) < 20 else None
