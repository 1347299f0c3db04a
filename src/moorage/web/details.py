"""What the page of one node, pod, gang or instance shows. Each function returns None if there is no such thing."""

from collections.abc import Callable, Mapping

from msgspec import Struct

from moorage.dialects.writes import Waiting
from moorage.model.health import DeviceReport, Happening
from moorage.model.natural import natural
from moorage.model.wording import counted
from moorage.scheduler.views.instances import InstanceDiagnosis, describe_instance
from moorage.scheduler.views.overview import NodeView, node_view
from moorage.web.board import Board, GangRow, Health, gang_row, gang_status, health_of, percent, waiting_row
from moorage.web.mirror import PodFacts


class _Detail(Struct, rename="camel"):
    pass


class DeviceState(_Detail):
    fill: int
    health: Health
    reason: str


class NodeDetail(_Detail):
    view: NodeView
    rack: str
    states: list[DeviceState]  # In the order of the view's devices.
    reports: Mapping[str, DeviceReport]  # By id, also of devices that have left the inventory.
    history: tuple[Happening, ...]
    pods: list[str]


class ShareDetail(_Detail, rename={"memory_mib": "memoryMiB"}):
    container: str
    device: str
    model: str
    memory_mib: int
    cores: int
    health: Health | None  # None if the node does not list the device.


class PodDetail(_Detail):
    facts: PodFacts
    rack: str
    shares: list[ShareDetail]
    unnamed: list[str]  # Devices that it holds with no record of which: "2 GPUs".
    gang: str
    instance: str
    queue: str
    waiting: Waiting | None


class MemberDetail(Struct, array_like=True):
    rank: int | None  # None until it has a seat.
    pod: str
    phase: str
    node: str
    rack: str
    devices: tuple[int, ...]


class GangDetail(_Detail):
    row: GangRow
    topology: list[str]
    instances: list[str]
    members: list[MemberDetail]


class InstanceDetail(_Detail):
    diagnosis: InstanceDiagnosis
    gangs: list[str]
    members: list[MemberDetail]


def _node(board: Board, name: str) -> NodeDetail | None:
    snapshot = board.mirror.snapshot
    if (book := snapshot.cluster.ledger.nodes.get(name)) is None:
        return None
    view, (report, problem) = node_view(book, snapshot), board.mirror.report(name)
    view.notes += filter(None, [problem])
    states = []
    for used in book.devices:
        device, told = used.device, report.devices.get(used.device.id, DeviceReport())
        reason = device.closed or told.verdict.reason or book.faults.get(device.id, "")
        states.append(DeviceState(percent(used.share_taken), health_of(book, device, report), reason))
    pods = sorted((str(snapshot.pods[uid]) for uid in book.bookings if uid in snapshot.pods), key=natural)
    return NodeDetail(view, board.rack_of(name), states, report.devices, report.history, pods)


def _pod(board: Board, name: str) -> PodDetail | None:
    cluster = board.mirror.snapshot.cluster
    if (facts := board.mirror.pods.get(name)) is None:
        return None
    booking, pending = cluster.ledger.bookings.get(facts.uid), cluster.pending.get(facts.uid)
    book, report = cluster.ledger.nodes.get(facts.node), board.mirror.report(facts.node)[0]
    shares = []
    for grant in booking.grants if booking else ():
        for share in grant.shares:
            used = book.device_named(share.device) if book else None
            model, health = (used.device.model, health_of(book, used.device, report)) if book and used else ("", None)
            shares.append(ShareDetail(grant.container, share.device, model, share.memory_mib, share.cores, health))
    waiting = None
    if pending:
        row = waiting_row(cluster, pending)
        waiting = Waiting(row.reason, row.message)
    elif facts.gates:
        waiting = Waiting("SchedulingGated", f"It is held back by the scheduling gates {', '.join(facts.gates)}.")
    elif not facts.node and facts.phase == "Pending":
        waiting = Waiting("", f"It is left to the scheduler {facts.scheduler}.")
    found, payer = cluster.roster.find(facts.uid), pending or booking
    return PodDetail(
        facts=facts,
        rack=board.rack_of(facts.node),
        shares=shares,
        unnamed=[counted(count, kind.noun) for kind, count in (booking.unnamed if booking else ())],
        gang="/".join(found[0].key) if found else "",
        instance=f"{_key(name)[0]}/{facts.instance}" if facts.instance else "",
        queue=cluster.queues.queue_of(payer.account) if payer and payer.account else "",
        waiting=waiting,
    )


def _gang(board: Board, name: str) -> GangDetail | None:
    cluster, key = board.mirror.snapshot.cluster, _key(name)
    if (gang := cluster.keeper.gangs.get(key)) is None:
        return None
    seats = gang_status(cluster, gang).seats
    members = [_member(board, seat.rank, key[0], seat.pod, seat.node, seat.devices) for seat in seats]
    unseated = {member.name for member in gang.members.values()} - {seat.pod for seat in seats}
    members += [_member(board, None, key[0], pod) for pod in sorted(unseated, key=natural)]
    return GangDetail(
        row=gang_row(cluster, gang),
        topology=[str(level) for level in gang.spec.topology.levels] if gang.spec else [],
        instances=sorted({f"{key[0]}/{member.instance}" for member in gang.members.values() if member.instance}),
        members=members,
    )


def _instance(board: Board, name: str) -> InstanceDetail | None:
    snapshot, key = board.mirror.snapshot, _key(name)
    if key not in snapshot.instances:
        return None
    diagnosis, pods = describe_instance(snapshot, key), snapshot.members.get(key, [])
    members = [_member(board, rank.rank, key[0], rank.pod) for rank in diagnosis.ranks]
    unranked = {pod.metadata.name for pod in pods} - {rank.pod for rank in diagnosis.ranks}
    members += [_member(board, None, key[0], pod) for pod in sorted(unranked, key=natural)]
    diagnosis.ranks = []  # The members say the same, and more.
    gangs = {"/".join(found[0].key) for pod in pods if (found := snapshot.cluster.roster.find(pod.metadata.uid))}
    return InstanceDetail(diagnosis, sorted(gangs), members)


def _member(
    board: Board, rank: int | None, namespace: str, pod: str, node: str = "", devices: tuple[int, ...] = ()
) -> MemberDetail:
    """A bound pod's own node and devices count for more than those that were planned for it."""
    name, ledger = f"{namespace}/{pod}" if pod else "", board.mirror.snapshot.cluster.ledger
    facts = board.mirror.pods.get(name)
    node = facts.node if facts and facts.node else node
    if facts and (booking := ledger.bookings.get(facts.uid)) and (book := ledger.nodes.get(node)):
        held = (book.device_named(share.device) for grant in booking.grants for share in grant.shares)
        devices = tuple(sorted({used.device.index for used in held if used}))
    phase = facts.phase if facts else "Gone" if pod else "Reserved" if node else "No place"
    return MemberDetail(rank, name, phase, node, board.rack_of(node), devices)


def _key(name: str) -> tuple[str, str]:
    namespace, _, rest = name.partition("/")
    return namespace, rest


DETAILS: Mapping[str, Callable[[Board, str], Struct | None]] = {
    "node": _node,
    "pod": _pod,
    "gang": _gang,
    "instance": _instance,
}
