"""The answer to `moorage status`: every node, how full each device is, and what waits."""

from collections import Counter

from msgspec import Struct, field
from msgspec.structs import replace

from moorage.gangs.gang import Gang
from moorage.gangs.status import status_of
from moorage.model.devices import Device
from moorage.model.gangs import State
from moorage.model.nodes import CPU, MEMORY, MIB
from moorage.placement.books import DeviceBook, NodeBook
from moorage.placement.ledger import Ledger
from moorage.scheduler.views.instances import InstanceView, instance_views
from moorage.scheduler.views.queues import QueueView
from moorage.scheduler.views.queues import views as queue_views
from moorage.scheduler.views.snapshot import Snapshot


class Usage(Struct):
    used: int
    total: int


class DeviceView(Struct, kw_only=True, rename="camel"):
    id: str | None  # None, like its memory, on a node that only counts its devices.
    index: int
    vendor: str
    model: str
    healthy: bool
    usable: bool
    enforced: bool  # Whether anything on the node holds a container to its share.
    fullness: float
    memory_mib: Usage | None = field(name="memoryMiB")
    cores: Usage
    slots: Usage
    pods: list[str]


class NodeView(Struct, kw_only=True, rename="camel"):
    name: str
    notes: list[str]
    cpu_milli: Usage
    memory_mib: Usage = field(name="memoryMiB")
    pods: int
    devices: list[DeviceView]


class WaitingPod(Struct):
    pod: str
    reason: str
    message: str


class GangView(Struct, kw_only=True, rename="camel"):
    name: str
    placement_group: bool
    state: State
    placed: int
    size: int
    domains: dict[str, str]
    nodes: list[str]
    message: str


class Overview(Struct, kw_only=True, rename="camel"):
    devices: int
    devices_allocated: float
    nodes: list[NodeView]
    gangs: list[GangView]
    instances: list[InstanceView]
    queues: list[QueueView]
    waiting: list[WaitingPod]
    faults: list[str]


def overview(snapshot: Snapshot) -> Overview:
    cluster = snapshot.cluster
    nodes = [node_view(book, snapshot) for _, book in sorted(cluster.ledger.nodes.items())]
    devices = [device for node in nodes for device in node.devices]
    return Overview(
        devices=len(devices),
        devices_allocated=round(sum(device.fullness for device in devices), 3),
        nodes=nodes,
        gangs=[
            replace(gang_view(gang, cluster.ledger), message=record.status.message if record.status else "")
            for key, gang in sorted(cluster.keeper.gangs.items())
            if (record := cluster.records.stored.get(key))
        ],
        instances=instance_views(snapshot),
        queues=queue_views(cluster),
        waiting=[
            WaitingPod(str(pod.ref), *((pod.shown.reason, pod.shown.message) if pod.shown else ("", "not tried yet")))
            for pod in sorted(cluster.pending.values(), key=lambda pod: pod.order)
        ],
        faults=list(cluster.faults.values()),
    )


def gang_view(gang: Gang, ledger: Ledger) -> GangView:
    status = status_of(gang, ledger)
    return GangView(
        name="/".join(gang.key),
        placement_group=bool(gang.group_uid),
        state=status.state,
        placed=status.placed,
        size=status.size,
        domains=dict(status.domains),
        nodes=list(dict.fromkeys(seat.node for seat in status.seats if seat.node)),
        message=status.message,
    )


def node_view(book: NodeBook, snapshot: Snapshot) -> NodeView:
    node = book.node
    tenants: dict[str, set[str]] = {}
    for uid, booking in book.bookings.items():
        for grant in booking.grants:
            for share in grant.shares:
                tenants.setdefault(share.device, set()).add(booking.holder or str(snapshot.pods.get(uid, uid)))
    notes = ["cordoned"] * node.cordoned + [f"tainted {taint}" for taint in node.taints]
    notes += filter(None, [node.device_fault, book.closed])
    notes += [f"its agent says: {node.notice}"] if node.notice else []
    closed = Counter((device.kind.noun, device.closed) for device in node.devices if device.closed)
    notes += [
        f"a {noun} {why}" if count == 1 else f"each of {count} {noun}s {why}" for (noun, why), count in closed.items()
    ]
    if _has_unenforced_share(book):
        notes.append("shares are only booked: nothing on the node enforces them")
    notes += [f"{kind.noun}s closed: {why}" for kind, why in book.closed_kinds.items()]
    if lost := tenants.keys() - {device.id for device in node.devices}:
        notes.append(f"pods hold devices that it does not list: {', '.join(sorted(lost))}")

    def usage(resource: str, unit: int) -> Usage:
        total = node.allocatable.get(resource, 0)
        return Usage((total - book.free.get(resource, 0)) // unit, total // unit)

    return NodeView(
        name=node.name,
        notes=notes,
        cpu_milli=usage(CPU, 1),
        memory_mib=usage(MEMORY, MIB),
        pods=sum(not booking.holder for booking in book.bookings.values()),
        devices=[_device_view(book, used, sorted(tenants.get(used.device.id, ()))) for used in book.devices],
    )


def _is_enforced(device: Device) -> bool:
    """Another vendor's plugin is taken to do its job."""
    return device.enforced or bool(device.plugin) or device.anonymous


def _has_unenforced_share(book: NodeBook) -> bool:
    shares = (s for b in book.bookings.values() if not b.holder for grant in b.grants for s in grant.shares)
    held = ((share, book.device_named(share.device)) for share in shares if not (share.partition or share.sole))
    return any(
        used and share.memory_mib < used.device.memory_mib and not _is_enforced(used.device) for share, used in held
    )


def _device_view(book: NodeBook, used: DeviceBook, pods: list[str]) -> DeviceView:
    device = used.device
    return DeviceView(
        id=None if device.anonymous else device.id,
        index=device.index,
        vendor=device.kind.name,
        model=device.model,
        healthy=device.healthy,
        usable=book.is_open(device),
        enforced=_is_enforced(device),
        fullness=round(used.share_taken, 4),
        memory_mib=None if device.anonymous else Usage(used.memory_mib, device.memory_mib),
        cores=Usage(used.cores, device.cores),
        slots=Usage(used.tenants, device.slots),
        pods=pods,
    )
