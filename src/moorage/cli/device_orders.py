"""What `moorage device` reads from nodes, and writes to them."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from moorage.dialects import health, native, objects
from moorage.kube.client import Client
from moorage.kube.errors import Conflict, KubeError, NotFound
from moorage.kube.resources import NODES
from moorage.model.devices import Device
from moorage.model.errors import InvalidInput, NoSuchObject
from moorage.model.health import Action, DeviceReport, Fault, Happening, Order, Orders, Phase, Report

_ATTEMPTS = 10
_LONGEST_REASON = 200  # It is copied into the inventory, and a node's annotations are limited in size.


class Row(Struct, kw_only=True, rename="camel"):
    node: str
    id: str
    index: int | None  # None for one that has left the inventory.
    phase: Phase
    reason: str
    networked: bool
    faults: tuple[Fault, ...]
    orders: list[str]
    resets_left: int | None


class Listing(Struct):
    devices: list[Row] = []
    history: tuple[Happening, ...] = ()
    problems: list[str] = []


class _Records(Struct):
    devices: dict[str, Device]
    report: Report
    orders: Orders  # Without those that have been carried out.
    last_number: int


async def survey(client: Client, node: str | None, *, everything: bool) -> Listing:
    listing = Listing()
    if node is not None:
        records = _read(await _fetch(client, node))
        return Listing(list(_rows(node, records, everything=everything)), records.report.history)
    async for found in client.list_each(
        NODES, type=objects.Node, on_unreadable=lambda ref, _raw, error: listing.problems.append(f"node {ref}: {error}")
    ):
        if native.INVENTORY in found.metadata.annotations:
            try:
                listing.devices += _rows(found.metadata.name, _read(found.metadata), everything=everything)
            except InvalidInput as error:
                listing.problems.append(str(error))
    return listing


async def give_order(client: Client, node: str, which: str, verb: str, reason: str) -> str:
    """Returns the device's id."""
    if len(reason) > _LONGEST_REASON or not reason.isprintable():
        raise InvalidInput(f"--reason must be one line of at most {_LONGEST_REASON} printable characters.")
    for _ in range(_ATTEMPTS):
        metadata = await _fetch(client, node)
        if health.REPORT not in metadata.annotations:
            raise InvalidInput(f"node {node} has no Moorage agent that reports health, so nobody would take the order.")
        records = _read(metadata)
        id = _find(node, records, which)
        annotations = {health.ORDERS: health.write(_amended(records, id, verb, reason))}
        try:
            await client.patch(
                NODES, node, {"metadata": {"resourceVersion": metadata.resource_version, "annotations": annotations}}
            )
        except Conflict:
            continue
        return id
    raise KubeError(f"node {node} changed under each of {_ATTEMPTS} attempts, and no order was given. Try again.")


def _amended(records: _Records, id: str, verb: str, reason: str) -> Orders:
    orders = records.orders
    if verb in ("reset", "clear"):
        # A repeat takes the place of an order that still waits, so the list stays short while the agent is away.
        kept = (order for order in orders.once if (order.device, order.action) != (id, verb))
        order = Order(number=records.last_number + 1, device=id, action=Action(verb), reason=reason)
        return replace(orders, once=(*kept, order))
    cordoned, drained = dict(orders.cordoned), dict(orders.drained)
    earlier = cordoned.pop(id, ""), drained.pop(id, "")
    if verb != "uncordon":
        (drained if verb == "drain" else cordoned)[id] = reason or max(earlier)
    return replace(orders, cordoned=cordoned, drained=drained)


def _ids(records: _Records) -> list[str]:
    """A device that has dropped out of the inventory may still have faults and orders."""
    return list(
        dict.fromkeys((*records.devices, *records.report.devices, *records.orders.cordoned, *records.orders.drained))
    )


def _find(node: str, records: _Records, which: str) -> str:
    if which and which in _ids(records):
        return which
    matches = [device.id for device in records.devices.values() if str(device.index) == which]
    if len(matches) == 1:
        return matches[0]
    problem = f"several devices with the index {which}" if matches else f"no device with the id or index {which!r}"
    raise InvalidInput(f"node {node} has {problem}. `moorage device list {node} --all` shows their ids.")


def _rows(node: str, records: _Records, *, everything: bool) -> Iterator[Row]:
    orders = records.orders
    for id in _ids(records):
        device, told = records.devices.get(id), records.report.devices.get(id)
        standing = [("cordoned", orders.cordoned.get(id)), ("drained", orders.drained.get(id))]
        standing += [(f"{order.action} pending", order.reason) for order in orders.once if order.device == id]
        given = [f"{word}: {why}" if why else word for word, why in standing if why is not None]
        reason = _trouble(device, told)
        if everything or reason or told or given:
            is_open = device and device.healthy and not device.closed
            told = told or DeviceReport(phase=Phase.IN_SERVICE if is_open else Phase.OUT)
            yield Row(
                node=node,
                id=id,
                index=device.index if device else None,
                phase=told.phase,
                reason=reason,
                networked=bool(device and device.networked),
                faults=told.faults,
                orders=given,
                resets_left=told.resets_left,
            )


def _trouble(device: Device | None, told: DeviceReport | None) -> str:
    if reason := (device.closed if device else "") or (told.verdict.reason if told else ""):
        return reason
    if not device:
        return "is not in the inventory"
    return "is unhealthy" if not device.healthy else "" if device.networked else "has a network fault"


async def _fetch(client: Client, node: str) -> objects.Metadata:
    try:
        metadata = (await client.get(NODES, node, type=objects.Node)).metadata
    except NotFound:
        raise NoSuchObject(f"there is no node {node!r}. `moorage status` lists the nodes.") from None
    if native.INVENTORY not in metadata.annotations:
        raise InvalidInput(f"node {node} has no Moorage agent: it lacks the annotation {native.INVENTORY}.")
    return metadata


def _read(metadata: objects.Metadata) -> _Records:
    annotations = metadata.annotations
    try:
        devices, _ = native.read_inventory(annotations[native.INVENTORY])
        report = health.read_report(annotations.get(health.REPORT, ""))
        orders = health.read_orders(annotations.get(health.ORDERS, ""))
    except InvalidInput as error:
        raise InvalidInput(f"node {metadata.name}: {error}") from None
    waiting = tuple(order for order in orders.once if order.number > report.last_order)
    last_number = max([report.last_order, *(order.number for order in waiting)])
    return _Records({device.id: device for device in devices}, report, replace(orders, once=waiting), last_number)
