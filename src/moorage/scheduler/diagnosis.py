"""The answer to `moorage why`: where one pod stands, worked out by the scheduler's own engine."""

from msgspec import Struct

from moorage.dialects import objects, writes
from moorage.dialects.pods import read_booking
from moorage.dialects.writes import Waiting
from moorage.kube.client import Client
from moorage.kube.errors import KubeError, NotFound
from moorage.kube.resources import PODS
from moorage.placement.reasons import Reason, explain
from moorage.placement.steps import finish
from moorage.scheduler.snapshot import take_snapshot


class HeldShare(Struct, rename={"memory_mib": "memoryMiB"}):
    container: str
    device: str
    memory_mib: int
    cores: int


class Diagnosis(Struct, kw_only=True, rename="camel"):
    pod: str
    state: str  # bound, finished, deleting, gated, other-scheduler, invalid, unschedulable or fits.
    summary: str
    node: str | None = None
    shares: tuple[HeldShare, ...] = ()
    nodes: int | None = None
    fitting_nodes: int | None = None
    reasons: tuple[Reason, ...] = ()
    nearest_miss: str | None = None


async def diagnose(client: Client, namespace: str, name: str, scheduler_names: tuple[str, ...]) -> Diagnosis:
    try:
        pod = await client.get(PODS, name, type=objects.Pod, namespace=namespace)
    except NotFound:
        raise KubeError(f"there is no pod {name} in the namespace {namespace}. Use -n to name another.") from None
    title = f"{namespace}/{name}"
    if settled := _without_the_engine(title, pod, scheduler_names):
        return settled
    cluster = (await take_snapshot(client, scheduler_names)).cluster
    if (pending := cluster.pending.get(pod.metadata.uid)) is None:
        return await diagnose(client, namespace, name, scheduler_names)  # It moved on while the cluster was listed.
    if isinstance(pending.need, Waiting):
        return Diagnosis(pod=title, state="invalid", summary=f"cannot be placed as written: {pending.need.message}")
    explanation = finish(explain(cluster.ledger, pending.need))
    if not explanation.fitting:
        summary = f"is waiting: 0 of {explanation.nodes:,} nodes fit."
    elif pending.shown and pending.shown.reason == writes.SCHEDULER_ERROR:
        summary = f"fits, but {pending.shown.message}"
    else:
        summary = (
            f"fits on {explanation.fitting:,} of {explanation.nodes:,} nodes and awaits its turn. "
            "If that lasts, check that `moorage scheduler` is running."
        )
    return Diagnosis(
        pod=title,
        state="fits" if explanation.fitting else "unschedulable",
        summary=summary,
        nodes=explanation.nodes,
        fitting_nodes=explanation.fitting,
        reasons=explanation.reasons,
        nearest_miss=explanation.reasons[0].example if explanation.reasons and not explanation.fitting else None,
    )


def _without_the_engine(title: str, pod: objects.Pod, scheduler_names: tuple[str, ...]) -> Diagnosis | None:
    spec = pod.spec
    if pod.finished:
        summary = f"has finished ({pod.status.phase}) and holds nothing."
        return Diagnosis(pod=title, state="finished", summary=summary, node=spec.node_name or None)
    if spec.node_name:
        shares = tuple(
            HeldShare(grant.container, share.device, share.memory_mib, share.cores)
            for grant in read_booking(pod).grants
            for share in grant.shares
        )
        summary = f"is bound to {spec.node_name}."
        return Diagnosis(pod=title, state="bound", summary=summary, node=spec.node_name, shares=shares)
    if pod.metadata.deletion_timestamp:
        return Diagnosis(pod=title, state="deleting", summary="is being deleted, so it will not be placed.")
    if spec.scheduler_name not in scheduler_names:
        summary = (
            f"waits for the scheduler {spec.scheduler_name!r}. Give it schedulerName: {scheduler_names[0]}, "
            "or pass --scheduler-name if Moorage runs under that name."
        )
        return Diagnosis(pod=title, state="other-scheduler", summary=summary)
    if spec.scheduling_gates:
        gates = ", ".join(gate.name for gate in spec.scheduling_gates)
        return Diagnosis(pod=title, state="gated", summary=f"is held back by its scheduling gates: {gates}.")
    return None
