"""What a large cluster's leader is put through once it has bound every pod, ending with its death."""

import time
from functools import partial

from msgspec import Struct

from bench.audit import audit_grants
from bench.rig import Rig, Subject, for_each, until
from bench.scale_probes import Probes, Replica, Strain
from bench.scale_relay import Relay
from bench.suite import announce
from bench.workload import GPUS_PER_NODE, Job, member_manifest, pod_manifest
from moorage.dialects.objects import Pod
from moorage.kube.resources import NODES, PODS, Resource
from moorage.sandbox.fleet import RACK

PODS_PER_WAITER = 10

_PRIORITY_CLASSES = Resource("scheduling.k8s.io", "v1", "priorityclasses", namespaced=False)
_URGENT = "urgent"


class Endurance(Struct, frozen=True, kw_only=True):
    strains: dict[str, Strain]  # By ordeal.
    failover_seconds: float
    leader_mib: float
    standby_mib: float  # Before it took over.
    successor_mib: float  # The same process, at the end.
    faults: list[str]


async def put_through(rig: Rig, subject: Subject, leader: Replica, gang_pods: int) -> Endurance:
    probes, relay, standby = Probes(rig), Relay(rig.plane), Replica(rig, "standby")
    async with probes.watching(), relay.serving():
        announce("a scrape, a gang and a preemption")
        strains = {"a scrape": await probes.during(leader, partial(_scrape, leader))}
        strains["a gang"] = await _gang(probes, leader, gang_pods)
        strains["a preemption"] = await _preemption(rig, subject, probes, leader)

        announce("a failover and a relist")
        await _add_backlog(rig, subject)
        standby.start(relay.kubeconfig)
        await standby.until("/readyz")
        leader_mib, standby_mib = leader.usage().peak_mib, standby.usage().peak_mib
        await probes.next_renewal()
        killed_at = time.monotonic()
        rig.plane.processes[leader.name].kill()
        resumed_at = await probes.binding(await probes.submit_small_pod())
        strains["a relist"] = await probes.during(standby, partial(_relist, rig, relay, subject))
        successor_mib = standby.usage().peak_mib
        rig.plane.processes[standby.name].stop()
    return Endurance(
        strains=strains,
        failover_seconds=resumed_at - killed_at,
        leader_mib=leader_mib,
        standby_mib=standby_mib,
        successor_mib=successor_mib,
        faults=audit_grants(subject.fleet, [*subject.jobs, *probes.jobs], await rig.client.list(PODS, type=Pod)),
    )


async def _scrape(leader: Replica) -> None:
    await leader.until("/metrics")


async def _gang(probes: Probes, leader: Replica, size: int) -> Strain:
    """From the creation of the last member to the binding of all."""
    ranks = {Job(f"member-{rank:04}", gpus=GPUS_PER_NODE): rank for rank in range(size)}
    *early, last = ranks

    async def submit(job: Job) -> None:
        await probes.submit(job, member_manifest(job, ranks[job], size, f"{RACK}=PACK"))

    async def complete() -> None:
        await submit(last)
        for job in ranks:
            await probes.binding(job)

    await for_each(early, submit)
    return await probes.during(leader, complete)


async def _preemption(rig: Rig, subject: Subject, probes: Probes, leader: Replica) -> Strain:
    """A pod wants all of a node's CPU when no node is empty, so any node may be the one. Until a node is named."""
    client = rig.client
    used = {pod.spec.node_name for pod in await client.list(PODS, type=Pod)}
    empty = [node.name for node in subject.fleet if node.name not in used]
    await for_each(empty, lambda node: client.create(PODS, _cpu_pod(f"on-{node}", 1000, nodeName=node)))
    await client.create(_PRIORITY_CLASSES, {"metadata": {"name": _URGENT}, "value": 1000})
    await probes.binding(await probes.submit_small_pod())  # So the leader has seen those.

    async def nominee() -> str:
        return (await client.get(PODS, _URGENT, type=Pod)).status.nominated_node_name

    async def preempt() -> None:
        await client.create(PODS, _cpu_pod(_URGENT, subject.fleet[0].cpu_milli, priorityClassName=_URGENT))
        await until(rig, "no node was nominated", nominee)

    return await probes.during(leader, preempt)


async def _add_backlog(rig: Rig, subject: Subject) -> None:
    """A standby puts waiting pods aside, so taking over costs it time for each."""
    too_much = subject.fleet[0].cpu_milli + 1
    numbers = range(len(subject.jobs) // PODS_PER_WAITER)
    await for_each(numbers, lambda number: rig.client.create(PODS, _cpu_pod(f"waiter-{number}", too_much)))


async def _relist(rig: Rig, relay: Relay, subject: Subject) -> None:
    """Until nodes and pods are both listed, and watched from there."""

    async def is_over() -> bool:
        return relay.has_relisted(NODES, len(subject.fleet)) and relay.has_relisted(PODS, len(subject.jobs))

    relay.expire_watches()
    await until(rig, "the scheduler did not list again", is_over)


def _cpu_pod(name: str, cpu_milli: int, **spec: str) -> object:
    pod = pod_manifest(Job(name))
    pod["spec"]["containers"][0]["resources"] = {"limits": {"cpu": f"{cpu_milli}m"}}
    pod["spec"] |= spec
    return pod
