"""The answer to `moorage why`: where one pod, gang or instance stands, worked out by the scheduler's own engine."""

from msgspec import Struct
from msgspec.structs import replace

from moorage.dialects import objects, writes
from moorage.dialects.handover import outline_of
from moorage.dialects.instances.members import instance_name
from moorage.dialects.pods import read_booking
from moorage.dialects.writes import Waiting
from moorage.gangs.gang import Gang, Member
from moorage.kube.client import Client
from moorage.kube.errors import NotFound
from moorage.kube.resources import PODS
from moorage.model.errors import NoSuchObject
from moorage.model.gangs import State
from moorage.model.wording import counted
from moorage.placement.reasons import Reason, explain
from moorage.placement.steps import finish
from moorage.scheduler.advice import Advice
from moorage.scheduler.advice.queues import obstacle
from moorage.scheduler.advice.whatif import what_would_help
from moorage.scheduler.gangs.verdicts import waiting_of
from moorage.scheduler.reporting import held_room
from moorage.scheduler.settings import Settings
from moorage.scheduler.state.pending import PendingPod
from moorage.scheduler.views.instances import InstanceDiagnosis, explain_instance
from moorage.scheduler.views.overview import GangView, gang_view
from moorage.scheduler.views.snapshot import Snapshot, take_snapshot

_AWAITS_ITS_TURN = "awaits its turn. If that lasts, check that `moorage scheduler` is running."
_NO_INSTANCE = "does not exist, or may not be listed"
_STATES = {
    writes.INVALID_REQUEST: "invalid",
    writes.UNSCHEDULABLE: "unschedulable",
    writes.QUOTA_EXCEEDED: "over-quota",
    writes.WAITING_FOR_GANG: "waiting-for-gang",
    writes.SCHEDULER_ERROR: "waiting-for-gang",
}


class HeldShare(Struct, rename={"memory_mib": "memoryMiB"}):
    container: str
    device: str
    memory_mib: int
    cores: int


class Diagnosis(Struct, kw_only=True, rename="camel"):
    pod: str
    state: str  # bound, finished, deleting, gated, other-scheduler, invalid, over-quota, waiting-for-gang,
    # unschedulable or fits.
    summary: str
    node: str | None = None
    shares: tuple[HeldShare, ...] = ()
    nodes: int | None = None
    fitting_nodes: int | None = None
    reasons: tuple[Reason, ...] = ()
    nearest_miss: str | None = None
    gang: GangView | None = None
    instance: InstanceDiagnosis | None = None
    advice: tuple[Advice, ...] = ()


class GangDiagnosis(Struct, kw_only=True):
    summary: str
    gang: GangView
    advice: tuple[Advice, ...] = ()


async def diagnose(client: Client, namespace: str, name: str, settings: Settings) -> Diagnosis:
    try:
        pod = await client.get(PODS, name, type=objects.Pod, namespace=namespace)
    except NotFound:
        raise NoSuchObject(f"there is no pod {name} in the namespace {namespace}. Use -n to name another.") from None
    title = f"{namespace}/{name}"
    if settled := _without_the_engine(title, pod, settings):
        if settled.state == "bound" and (instance := instance_name(pod.metadata)):
            snapshot = await take_snapshot(client, settings)
            if (namespace, instance) in snapshot.instances:
                settled.instance = await explain_instance(client, snapshot, (namespace, instance))
            else:
                settled.summary += f" It cannot start, because the Instance {instance} {_NO_INSTANCE}."
        return settled
    snapshot = await take_snapshot(client, settings)
    cluster = snapshot.cluster
    if (pending := cluster.pending.get(pod.metadata.uid)) is None:
        return await diagnose(client, namespace, name, settings)  # It moved on while the cluster was listed.
    if isinstance(pending.need, Waiting):
        if pending.need.reason not in (writes.INVALID_REQUEST, writes.UNSUPPORTED_RULE):
            return Diagnosis(pod=title, state="unschedulable", summary=f"is waiting: {pending.need.message}")
        return Diagnosis(pod=title, state="invalid", summary=f"cannot be placed as written: {pending.need.message}")
    if found := cluster.roster.find(pending.ref.uid):
        return _diagnose_member(snapshot, pending, *found)
    if excess := cluster.ledger.quotas.least_excess(pending.account, pending.need):
        return Diagnosis(pod=title, state="over-quota", summary=f"is waiting: {excess}.")
    held = held_room.as_written(cluster, [pending.ref.uid])
    if why := obstacle(cluster, pending):
        if held:
            return Diagnosis(pod=title, state="over-quota", summary=f"is {held}")
        advice = what_would_help(snapshot, pending)
        return Diagnosis(pod=title, state="over-quota", summary=f"is waiting: {why}.", advice=advice)
    snapshot.plan_gangs(up_to=pending.order)
    for heir in cluster.holds.open_to(pending.priority, pending.ref.uid):
        cluster.holds.drop(heir)
    explanation = finish(explain(cluster.ledger, pending.need))
    if not explanation.fitting:
        summary = f"is {held}" if held else f"is waiting: 0 of {explanation.nodes:,} nodes fit."
    elif pending.shown and pending.shown.reason == writes.QUOTA_EXCEEDED:
        return Diagnosis(pod=title, state="over-quota", summary=f"is waiting: {pending.shown.message}")
    elif pending.shown and pending.shown.reason == writes.SCHEDULER_ERROR:
        summary = f"fits, but {pending.shown.message}"
    else:
        summary = f"fits on {explanation.fitting:,} of {explanation.nodes:,} nodes and {_AWAITS_ITS_TURN}"
    return Diagnosis(
        pod=title,
        state="fits" if explanation.fitting else "unschedulable",
        summary=summary,
        nodes=explanation.nodes,
        fitting_nodes=explanation.fitting,
        reasons=explanation.reasons,
        nearest_miss=explanation.reasons[0].example if explanation.reasons and not explanation.fitting else None,
        advice=() if explanation.fitting or held else what_would_help(snapshot, pending),
    )


async def diagnose_gang(client: Client, namespace: str, name: str, settings: Settings) -> GangDiagnosis:
    snapshot = await take_snapshot(client, settings)
    gang = snapshot.find_gang(namespace, name)
    view = gang_view(gang, snapshot.cluster.ledger)
    snapshot.plan_gangs(up_to=gang.order)
    if held := gang.verdict.obstacle and held_room.as_written(snapshot.cluster, gang.members):
        summary = f"is {held}"
    elif gang.verdict.obstacle:
        summary = f"{gang.verdict.message.rstrip('.')}."
    elif view.state is State.CREATED:
        summary = f"is whole, on {counted(len(view.nodes), 'node')}."
    else:
        summary = f"fits and {_AWAITS_ITS_TURN}"
    advice = what_would_help(snapshot, gang) if gang.problems and not held else ()
    view = replace(view, message=gang.verdict.message)
    return GangDiagnosis(summary=f"{gang.title} {summary}", gang=view, advice=advice)


async def diagnose_instance(client: Client, namespace: str, name: str, settings: Settings) -> InstanceDiagnosis:
    snapshot = await take_snapshot(client, settings)
    if (key := (namespace, name)) not in snapshot.instances:
        pods = len(snapshot.members.get(key, ()))
        cure = f"Pods that wait for it: {pods:,}" if pods else "`moorage status` lists the instances"
        raise NoSuchObject(f"the Instance {name} in the namespace {namespace} {_NO_INSTANCE}. {cure}.")
    return await explain_instance(client, snapshot, key)


def _diagnose_member(snapshot: Snapshot, pod: PendingPod, gang: Gang, member: Member) -> Diagnosis:
    cluster, title = snapshot.cluster, str(pod.ref)
    view = gang_view(gang, cluster.ledger)
    snapshot.plan_gangs(up_to=gang.order)
    view = replace(view, message=gang.verdict.message)
    waiting = None if member.node else waiting_of(gang, member)
    if waiting is None:
        refused = pod.shown and pod.shown.reason == writes.SCHEDULER_ERROR and pod.shown.message
        summary = f"fits, but {refused}" if refused else f"fits with {gang.title} and {_AWAITS_ITS_TURN}"
        return Diagnosis(pod=title, state="fits", summary=summary, gang=view)
    diagnosis = Diagnosis(pod=title, state=_STATES[waiting.reason], summary=f"is waiting: {waiting.message}", gang=view)
    if held := held_room.as_written(cluster, gang.members):
        diagnosis.summary = f"is {held}"
    elif gang.problems:
        diagnosis.advice = what_would_help(snapshot, gang)
    if waiting.reason == writes.UNSCHEDULABLE and member.request and not gang.group_uid:
        if cluster.keeper.claim.gang is gang:
            cluster.keeper.claim.give_up()
        explanation = finish(explain(cluster.ledger, member.request))
        diagnosis.nodes, diagnosis.fitting_nodes = explanation.nodes, explanation.fitting
        diagnosis.reasons = explanation.reasons
    return diagnosis


def _without_the_engine(title: str, pod: objects.Pod, settings: Settings) -> Diagnosis | None:
    spec = pod.spec
    if pod.finished:
        summary = f"has finished ({pod.status.phase}) and holds nothing."
        return Diagnosis(pod=title, state="finished", summary=summary, node=spec.node_name or None)
    if spec.node_name:
        booking = read_booking(pod, settings.catalog)
        shares = tuple(
            HeldShare(grant.container, share.device, share.memory_mib, share.cores)
            for grant in booking.grants
            for share in grant.shares
        )
        summary = f"is bound to {spec.node_name}."
        if booking.closes_node or (booking.doubt and outline_of(pod, settings.catalog).stale):
            summary += f" That node gives out no more devices: {booking.doubt}."
        return Diagnosis(pod=title, state="bound", summary=summary, node=spec.node_name, shares=shares)
    if pod.metadata.deletion_timestamp:
        return Diagnosis(pod=title, state="deleting", summary="is being deleted, so it will not be placed.")
    if spec.scheduler_name not in settings.names:
        summary = (
            f"waits for the scheduler {spec.scheduler_name!r}. Give it schedulerName: {settings.names[0]}, "
            "or pass --scheduler-name if Moorage runs under that name."
        )
        return Diagnosis(pod=title, state="other-scheduler", summary=summary)
    if spec.scheduling_gates:
        gates = ", ".join(gate.name for gate in spec.scheduling_gates)
        return Diagnosis(pod=title, state="gated", summary=f"is held back by its scheduling gates: {gates}.")
    return None
