"""Instances, as `moorage status` lists them and `moorage why` explains them."""

from collections.abc import Iterator

from msgspec import Struct

from moorage.assembly.specs import check_spec, misfit
from moorage.dialects import objects
from moorage.dialects.instances.keys import INSTANCE
from moorage.dialects.instances.members import read_member
from moorage.dialects.instances.objects import read_spec, read_status
from moorage.dialects.leases import ASSEMBLER_LEASE, LEASE_NAMESPACE, Lease, LeaseSpec
from moorage.dialects.writes import Waiting
from moorage.gangs.gang import Key
from moorage.kube.client import Client
from moorage.kube.errors import ApiError
from moorage.kube.resources import LEASES
from moorage.model.errors import InvalidInput
from moorage.model.instances import InstanceSpec, InstanceStatus, Phase
from moorage.model.wording import counted, listed
from moorage.scheduler.gangs.verdicts import waiting_of
from moorage.scheduler.views.snapshot import Snapshot

_SKEW_SECONDS = 30  # Between this machine's clock and the assembler's.
_PODS_NAMED = 3


class InstanceView(Struct, kw_only=True, rename="camel"):
    name: str
    role: str  # Empty, like the model, if the spec cannot be read.
    model: str
    phase: Phase
    generation: int
    members: int  # Pods that have its label, and have not ended.
    pods: int
    restarts: int
    message: str


class RankView(Struct):
    rank: int
    pod: str
    node: str | None  # None once the pod is gone.


class InstanceDiagnosis(Struct, kw_only=True, rename="camel"):
    summary: str
    instance: InstanceView
    findings: list[str]
    last_failure: str
    ranks: list[RankView]


class _Reading:
    """As much of one Instance as can be read."""

    def __init__(self, snapshot: Snapshot, key: Key) -> None:
        self.key, self.pods = key, snapshot.members.get(key, [])
        self.spec: InstanceSpec | None = None
        self.status, self.status_problem, self.spec_problem = InstanceStatus(), "", ""
        try:
            self.spec = read_spec(snapshot.instances[key])
            check_spec(self.spec)
        except InvalidInput as error:
            self.spec_problem = str(error)
        try:
            self.status = read_status(snapshot.instances[key]) or self.status
        except InvalidInput as error:
            self.status_problem = str(error)

    def view(self) -> InstanceView:
        spec, status = self.spec, self.status
        return InstanceView(
            name="/".join(self.key),
            role=spec.role.value if spec else "",
            model=spec.model if spec else "",
            phase=Phase.INVALID if self.spec_problem and status.phase is Phase.PENDING else status.phase,
            generation=status.generation,
            members=len(self.pods),
            pods=spec.pods if spec else 0,
            restarts=status.restarts,
            message=self.spec_problem or self.status_problem or status.message,
        )


def instance_views(snapshot: Snapshot) -> list[InstanceView]:
    return [_Reading(snapshot, key).view() for key in sorted(snapshot.instances)]


def describe_instance(snapshot: Snapshot, key: Key) -> InstanceDiagnosis:
    """What can be said with no planning and no request, so the snapshot stays as it is."""
    reading = _Reading(snapshot, key)
    ended = reading.status.phase.ended
    return _diagnosis(reading, [] if ended else list(_about_pods(snapshot, reading)))


async def explain_instance(client: Client, snapshot: Snapshot, key: Key) -> InstanceDiagnosis:
    reading = _Reading(snapshot, key)
    status = reading.status
    findings = []
    if not status.phase.ended:
        findings += [*_about_pods(snapshot, reading), *_about_gangs(snapshot, reading)]
        if (seconds := status.not_before - client.clock.now().timestamp()) > 0:
            findings.append(f"It backs off for {seconds:,.0f} more seconds.")
        findings += filter(None, [await _about_the_assembler(client)])
    return _diagnosis(reading, findings)


def _diagnosis(reading: _Reading, findings: list[str]) -> InstanceDiagnosis:
    view, status = reading.view(), reading.status
    summary = f"instance {view.name} is {view.phase}"
    if view.generation:
        summary += f", in generation {view.generation:,} after {counted(view.restarts, 'restart')}"
    nodes = {pod.metadata.uid: pod.spec.node_name for pod in reading.pods}
    return InstanceDiagnosis(
        summary=f"{summary}: {view.message.rstrip('.')}." if view.message else f"{summary}.",
        instance=view,
        findings=findings,
        last_failure=status.last_failure,
        ranks=[RankView(rank, seat.pod, nodes.get(seat.uid)) for rank, seat in enumerate(status.seats)],
    )


async def _about_the_assembler(client: Client) -> str:
    """Empty if one is at work."""
    lease_name = f"the Lease {LEASE_NAMESPACE}/{ASSEMBLER_LEASE}"
    try:
        lease = (await client.get(LEASES, ASSEMBLER_LEASE, type=Lease, namespace=LEASE_NAMESPACE)).spec
    except ApiError as error:
        if error.status != 404:
            return f"Whether an assembler runs is not known, since {lease_name} cannot be read (HTTP {error.status})."
        lease = LeaseSpec()
    age = (client.clock.now() - lease.renew_time).total_seconds() if lease.renew_time else 0
    if lease.holder_identity and age <= lease.lease_duration_seconds + _SKEW_SECONDS:
        return ""
    return f"No assembler holds {lease_name}, so nothing starts or restarts. Check that `moorage assembler` is running."


def _about_pods(snapshot: Snapshot, reading: _Reading) -> Iterator[str]:
    spec, pods = reading.spec, reading.pods
    if spec is None or reading.spec_problem:
        return
    if len(pods) != spec.pods:
        cure = f"Check that their owner makes that many, with the label {INSTANCE}"
        yield f"It has {counted(len(pods), 'pod')}, and spec.pods is {spec.pods:,}. {cure}."
    misfits: list[str] = []
    for pod in pods:
        try:
            misfits += filter(None, [misfit(spec, read_member(pod, {}, snapshot.cluster.catalog))])
        except InvalidInput as error:
            misfits.append(f"in pod {pod.metadata.name}, {error}")
    if misfits:
        others = f" Pods that do not fit: {len(misfits):,}." if len(misfits) > 1 else ""
        yield f"It cannot start, because {min(misfits).rstrip('.')}.{others}"


def _about_gangs(snapshot: Snapshot, reading: _Reading) -> Iterator[str]:
    unbound = [pod for pod in reading.pods if not pod.spec.node_name]
    if orders := [found[0].order for pod in unbound if (found := snapshot.cluster.roster.find(pod.metadata.uid))]:
        snapshot.plan_gangs(up_to=max(orders))
    by_reason: dict[str, list[str]] = {}
    for pod in unbound:
        by_reason.setdefault(_why_unbound(snapshot, pod), []).append(pod.metadata.name)
    for reason, names in list(by_reason.items())[:_PODS_NAMED]:
        yield f"Not scheduled: {listed(sorted(names), _PODS_NAMED)}: {reason}"


def _why_unbound(snapshot: Snapshot, pod: objects.Pod) -> str:
    cluster, uid = snapshot.cluster, pod.metadata.uid
    if pod.spec.scheduling_gates:
        return f"held back by the scheduling gates {', '.join(gate.name for gate in pod.spec.scheduling_gates)}."
    if (pending := cluster.pending.get(uid)) is None:
        return f"left to the scheduler {pod.spec.scheduler_name!r}."
    if isinstance(pending.need, Waiting):
        return pending.need.message
    if (found := cluster.roster.find(uid)) and (waiting := waiting_of(*found)):
        return waiting.message
    return "there is room. If that lasts, check that `moorage scheduler` is running."
