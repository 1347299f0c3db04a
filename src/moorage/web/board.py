"""The tables that every browser holds: a short row for each node, waiting pod, gang, instance and queue."""

import math
from collections import Counter
from enum import StrEnum

from msgspec import Struct

from moorage.gangs.gang import Gang
from moorage.gangs.status import status_of
from moorage.kube.clock import Clock
from moorage.kube.resources import GANGS, INSTANCES, NODES, PODS, QUEUES
from moorage.model.devices import Device
from moorage.model.gangs import GangStatus, State
from moorage.model.health import Report
from moorage.placement.books import NodeBook
from moorage.scheduler.state.cluster import Cluster
from moorage.scheduler.state.pending import PendingPod
from moorage.scheduler.views.instances import instance_views
from moorage.scheduler.views.overview import node_view
from moorage.scheduler.views.queues import views as queue_views
from moorage.web.journal import Changes, Journal
from moorage.web.mirror import Mirror

REFRESH_SECONDS = 0.5
_FAULTS_SHOWN = 5
_WITHOUT = {
    NODES: "the map is empty",
    PODS: "use and the waiting line are unknown: devices that look free may be taken",
    GANGS: "gangs' plans and reservations are not shown",
    INSTANCES: "instances are not shown",
    QUEUES: "queues are not shown",
}


class Health(StrEnum):
    """One letter each, so that a node's devices make one short string."""

    WELL = "."
    WARNED = "!"  # It has a fault, and still takes work.
    CLOSED = "-"  # It takes no work, and has no fault.
    FAULTY = "x"


class NodeRow(Struct, array_like=True):
    rack: str
    model: str
    fills: list[int]  # Percent, for each device.
    healths: str
    closed: bool
    noted: bool


class WaitingRow(Struct, array_like=True):
    priority: int
    created: str
    arrival: int
    reason: str
    message: str
    gang: str
    queue: str


class GangRow(Struct, kw_only=True, rename="camel"):
    placement_group: bool
    state: State
    placed: int
    size: int
    domains: dict[str, str]
    message: str


class About(Struct, kw_only=True, rename="camel"):
    cluster: str
    rack_label: str
    synced: bool
    outage: str
    notices: list[str]


class Board:
    def __init__(self, mirror: Mirror, clock: Clock, *, cluster_name: str, rack_label: str) -> None:
        self.mirror = mirror
        self._clock = clock
        self._cluster_name = cluster_name
        self._rack_label = rack_label
        self._journal = Journal()
        self._refreshed_at = -math.inf
        self._events_seen = -1

    def changes(self, since: int) -> Changes:
        """Rows are worked out only when asked for, and no oftener however many browsers ask."""
        if self._clock.monotonic() - self._refreshed_at >= REFRESH_SECONDS:
            self._refresh()
            self._refreshed_at = self._clock.monotonic()
        return self._journal.since(since)

    def rack_of(self, node: str) -> str:
        book = self.mirror.snapshot.cluster.ledger.nodes.get(node)
        return book.node.labels.get(self._rack_label, "") if book else ""

    def _refresh(self) -> None:
        mirror, journal, cluster = self.mirror, self._journal, self.mirror.snapshot.cluster
        if mirror.synced:
            for name in mirror.settle():
                book = cluster.ledger.nodes.get(name)
                journal.put("nodes", name, self._node_row(book) if book else None)
        if mirror.synced and mirror.events != self._events_seen:
            self._events_seen = mirror.events
            journal.replace("waiting", {str(pod.ref): waiting_row(cluster, pod) for pod in cluster.pending.values()})
            journal.replace("gangs", {"/".join(key): gang_row(cluster, g) for key, g in cluster.keeper.gangs.items()})
            journal.replace("instances", {view.name: view for view in instance_views(mirror.snapshot)})
            journal.replace("queues", {view.name: (at, view) for at, view in enumerate(queue_views(cluster))})
        about = About(
            cluster=self._cluster_name,
            rack_label=self._rack_label,
            synced=mirror.synced,
            outage=mirror.outage,
            notices=self._notices(),
        )
        journal.put("about", "", about)

    def _node_row(self, book: NodeBook) -> NodeRow:
        node, view = book.node, node_view(book, self.mirror.snapshot)
        report, problem = self.mirror.report(node.name)
        models = Counter(device.model or device.vendor for device in view.devices)
        return NodeRow(
            rack=self.rack_of(node.name),
            model=", ".join(models),
            fills=[percent(device.fullness) for device in view.devices],
            healths="".join(health_of(book, used.device, report) for used in book.devices),
            closed=bool(node.cordoned or book.closed),
            noted=bool(node.device_fault or node.notice or problem or report.devices.keys() - _ids(book)),
        )

    def _notices(self) -> list[str]:
        forbidden, missing = self.mirror.absent(403), self.mirror.absent(404)
        notices = [f"You may not list {each}, so {_WITHOUT[each]}." for each in forbidden if each in _WITHOUT]
        if others := sorted(str(each) for each in forbidden if each not in _WITHOUT):
            notices.append(f"You may not list {', '.join(others)}. The dashboard does without them.")
        if ours := [str(each) for each in missing if each in _WITHOUT]:
            notices.append(f"Not installed: {', '.join(ours)}. Run: moorage crds | kubectl apply -f -")
        faults = list(self.mirror.snapshot.cluster.faults.values()) if self.mirror.synced else []
        notices += [f"Fault: {fault}" for fault in faults[:_FAULTS_SHOWN]]
        if len(faults) > _FAULTS_SHOWN:
            notices.append(f"`moorage status` lists all {len(faults):,} faults.")
        return notices


def percent(fullness: float) -> int:
    """Only an empty device is 0, and only a full one 100."""
    return 100 if fullness >= 1 else max(1, min(99, round(100 * fullness))) if fullness > 0 else 0


def health_of(book: NodeBook, device: Device, report: Report) -> Health:
    told = report.devices.get(device.id)
    troubled = bool(told and told.faults) or not (device.healthy and device.networked)
    if book.is_open(device):
        return Health.WARNED if troubled else Health.WELL
    return Health.FAULTY if troubled else Health.CLOSED


def waiting_row(cluster: Cluster, pod: PendingPod) -> WaitingRow:
    found = cluster.roster.find(pod.ref.uid)
    return WaitingRow(
        priority=pod.priority,
        created=pod.order[1],
        arrival=pod.order[2],
        reason=pod.shown.reason if pod.shown else "",
        message=pod.shown.message if pod.shown else "not tried yet",
        gang="/".join(found[0].key) if found else "",
        queue=cluster.queues.queue_of(pod.account),
    )


def gang_status(cluster: Cluster, gang: Gang) -> GangStatus:
    """As the scheduler stored it, or else as far as its pods show."""
    record = cluster.records.stored.get(gang.key)
    return record.status if record and record.status else status_of(gang, cluster.ledger)


def gang_row(cluster: Cluster, gang: Gang) -> GangRow:
    status = gang_status(cluster, gang)
    return GangRow(
        placement_group=bool(gang.group_uid),
        state=status.state,
        placed=status.placed,
        size=status.size,
        domains=dict(status.domains),
        message=status.message,
    )


def _ids(book: NodeBook) -> set[str]:
    return {device.id for device in book.node.devices}
