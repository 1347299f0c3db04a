"""Reads a Kubernetes node."""

import sys
from collections.abc import Collection, Mapping

from msgspec import Struct

from moorage.dialects import native, objects, quantity
from moorage.dialects.catalog import DEFAULT_CATALOG, Catalog
from moorage.dialects.hami import registers as hami
from moorage.dialects.vendors import Protocol, Vendor
from moorage.dialects.wiring import joined
from moorage.dialects.xpu import registers as xpu
from moorage.model.devices import MAX_DEVICES, Device
from moorage.model.errors import InvalidInput
from moorage.model.nodes import MAX_AMOUNT, Node
from moorage.model.rules import Taint
from moorage.model.wiring import Wiring

MAX_RESOURCES = 512  # Each becomes a column of the ledger, for every node.

_Count = tuple[str, int]  # A resource, and how much of it is allocatable.


class _Stock(Struct, frozen=True, gc=False):
    """What a node says of its devices, from all of its sources."""

    devices: tuple[Device, ...] = ()
    wirings: tuple[Wiring, ...] = ()
    fault: str = ""
    slots: tuple[_Count, ...] = ()  # The counts that are known to be of slots, and not of whole devices.


class NodeReader:
    """Reads nodes as they change, and remembers whose allocatable counts slots in case an inventory is lost."""

    def __init__(self, catalog: Catalog = DEFAULT_CATALOG) -> None:
        self._catalog = catalog
        self._keys = catalog.node_keys | {native.INVENTORY}
        self._last: dict[str, tuple[str, int, _Stock]] = {}  # By name: the uid, a hash of the sources, the result.

    def read(self, node: objects.Node) -> Node:
        metadata, allocatable = node.metadata, _allocatable(node)
        # Every lock and unlock changes the node. The hash stands in for texts that run to kilobytes a node.
        texts = [item for item in metadata.annotations.items() if item[0] in self._keys]
        sources = hash((*texts, None, *allocatable.items(), None, *metadata.labels.items()))
        uid, last_sources, stock = self._last.get(metadata.name, (None, 0, _Stock()))
        if (uid, last_sources) != (metadata.uid, sources):
            stock = _read_stock(metadata, allocatable, stock.slots if uid == metadata.uid else (), self._catalog)
            self._last[metadata.name] = (metadata.uid, sources, stock)
        return _node(node, allocatable, stock, self._catalog)

    def forget(self, name: str) -> None:
        self._last.pop(name, None)


def read_node(node: objects.Node, catalog: Catalog = DEFAULT_CATALOG) -> Node:
    """Devices whose record is unreadable or lost are left out, and the node says why. Raises only for bad resources."""
    allocatable = _allocatable(node)
    return _node(node, allocatable, _read_stock(node.metadata, allocatable, (), catalog), catalog)


def _allocatable(node: objects.Node) -> dict[str, int]:
    if (count := len(node.status.allocatable)) > MAX_RESOURCES:
        raise InvalidInput(f"status.allocatable has {count:,} resources, and a node may have {MAX_RESOURCES:,}")
    return {
        sys.intern(name): min(quantity.amount(name, text), MAX_AMOUNT) for name, text in node.status.allocatable.items()
    }


def _node(node: objects.Node, allocatable: dict[str, int], stock: _Stock, catalog: Catalog) -> Node:
    return Node(
        name=node.metadata.name,
        allocatable=allocatable,
        devices=stock.devices,
        wirings=stock.wirings,
        kinds_by_resource=catalog.kinds_by_resource,
        labels=node.metadata.labels,
        taints=tuple(Taint(t.key, t.value, t.effect) for t in node.spec.taints if t.effect != "PreferNoSchedule"),
        soft_taints=tuple(Taint(t.key, t.value, t.effect) for t in node.spec.taints if t.effect == "PreferNoSchedule"),
        cordoned=node.spec.unschedulable,
        device_fault=stock.fault,
        notice=node.metadata.annotations.get(native.AGENT_NOTICE, ""),
    )


def _read_stock(
    metadata: objects.Metadata, allocatable: dict[str, int], known_slots: Collection[_Count], catalog: Catalog
) -> _Stock:
    annotations = metadata.annotations
    # A plugin that has died, or whose devices have all failed, leaves its register behind and its count at 0.
    vendors = [vendor for vendor in catalog.vendors_of(allocatable) if allocatable.get(vendor.count)]
    registered = [vendor for vendor in vendors if vendor.register in annotations]
    inventory = annotations.get(native.INVENTORY)
    try:
        devices, wirings = ((), ()) if inventory is None else native.read_inventory(inventory)
    except InvalidInput as error:  # It might have listed any kind.
        return _Stock(fault=str(error), slots=tuple((vendor.count, allocatable[vendor.count]) for vendor in vendors))
    native_kinds, registered_kinds = {device.kind for device in devices}, {vendor.kind for vendor in registered}
    faults, slots = [], []
    for vendor in vendors:
        count = allocatable[vendor.count]
        described = inventory is not None or vendor.kind in registered_kinds
        try:
            if vendor in registered and vendor.kind not in native_kinds:
                listed = _read_register(annotations, vendor, catalog)
                devices, wirings = _add(devices, wirings, *listed, f"annotation {vendor.register}")
            elif vendor.model_label and not described:
                counted = _counted(vendor, count, len(devices), metadata.labels, known_slots)
                devices, wirings = _add(devices, wirings, counted, (), f"allocatable {vendor.count}")
        except InvalidInput as error:
            faults.append(str(error))
        if count > sum(d.kind == vendor.kind for d in devices) if described else (vendor.count, count) in known_slots:
            slots.append((vendor.count, count))
    return _Stock(devices, wirings, "; ".join(faults), tuple(slots))


def _read_register(
    annotations: Mapping[str, str], vendor: Vendor, catalog: Catalog
) -> tuple[tuple[Device, ...], tuple[Wiring, ...]]:
    if vendor.protocol is Protocol.XPU:
        return xpu.read_register(annotations[vendor.register], vendor, catalog.xpu_chips), ()
    return hami.read_register(annotations, vendor, catalog.soft_vnpus)


def _add(
    devices: tuple[Device, ...],
    wirings: tuple[Wiring, ...],
    more: tuple[Device, ...],
    more_wirings: tuple[Wiring, ...],
    source: str,
) -> tuple[tuple[Device, ...], tuple[Wiring, ...]]:
    ids = {device.id for device in devices}
    for device in more:
        if device.id in ids and not device.anonymous:
            raise InvalidInput(f"{source} lists the device {device.id!r}, which is listed already")
        ids.add(device.id)
    if (total := len(devices) + len(more)) > MAX_DEVICES:
        raise InvalidInput(f"{source} brings its devices to {total:,}, and a node may have {MAX_DEVICES:,}")
    if not devices:
        return more, more_wirings
    try:
        kinds = tuple(device.kind for device in (*devices, *more))
        return devices + more, joined(wirings, more_wirings, len(devices), kinds)
    except InvalidInput as error:
        raise InvalidInput(f"{source} {error}") from None


def _counted(
    vendor: Vendor, count: int, others: int, labels: dict[str, str], known_slots: Collection[_Count]
) -> tuple[Device, ...]:
    if sign := _sign_of_slots(vendor, count, labels, known_slots):
        keys = " or ".join(filter(None, (native.INVENTORY, vendor.register)))
        raise InvalidInput(
            f"it has no inventory, and allocatable {vendor.count} is {count:,}, {sign}. "
            f"Restore the annotation {keys}, or run a device plugin that counts whole devices"
        )
    if others + count > MAX_DEVICES:
        raise InvalidInput(f"allocatable {vendor.count} is {count:,}, and a node may have {MAX_DEVICES:,} devices")
    model = labels.get(vendor.model_label, "")
    # Their size is unknown and never matters, since they are given only whole.
    return tuple(
        Device(id="", index=index, kind=vendor.kind, model=model, memory_mib=1, slots=1, anonymous=True)
        for index in range(count)
    )


def _sign_of_slots(vendor: Vendor, count: int, labels: dict[str, str], known_slots: Collection[_Count]) -> str:
    """What shows that a count is of slots and not of whole devices, if anything does."""
    present, replicas = (_number(labels.get(label, "")) for label in (vendor.count_label, vendor.replicas_label))
    if present is not None and present * (replicas or 1) < count:
        return f"though the label {vendor.count_label} is {present:,}"
    return "as it was when that counted slots" if (vendor.count, count) in known_slots else ""


def _number(label: str) -> int | None:
    return int(label) if label.isdecimal() and len(label) < 20 else None
