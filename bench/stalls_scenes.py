"""A full cluster, and the heavy work that the stalls benchmark gives its scheduler. Each scene says if it worked."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from typing import TypeVar

from msgspec.json import encode

from bench.memory_api import Manifest
from bench.stage import Stage
from bench.stage_objects import MOVABLE, apart_from, gang, pod, queue
from bench.workload import BLOCK, Job, fleet_in_blocks
from moorage.kube.resources import NODES, PODS, QUEUES, Resource
from moorage.sandbox.fleet import RACK, NodeSpec, node_manifest

_Item = TypeVar("_Item")

_TEAM = "newcomers"
_RESIDENT_TEAMS, _NODES_PER_BLOCK = 100, 2048
_WHOLE_MIB = 81920
# What runs on each node: a name, the indexes of its GPUs, and its MiB of each.
_RESIDENTS = (
    ("four", (0, 1, 2, 3), _WHOLE_MIB),
    ("two", (4, 5), _WHOLE_MIB),
    ("one", (6,), _WHOLE_MIB),
    ("half", (7,), _WHOLE_MIB // 2),
    ("other-half", (7,), _WHOLE_MIB // 2),
)
_TOPOLOGY = f"{BLOCK}=STRICT_PACK,{RACK}=PACK"
_WRITES_PER_TURN, _WRITES_PER_SECOND = 32, 1000
_PATIENCE_SECONDS = 300
_MOVES = 4


class FullCluster:
    def __init__(self, stage: Stage, nodes: int, members: int) -> None:
        self.stage, self.api, self.members = stage, stage.api, members
        *self.fleet, self.spare = fleet_in_blocks(nodes + 1, nodes_per_block=_NODES_PER_BLOCK)
        self.emptied: list[NodeSpec] = []  # By a gang that has come and gone.
        self._added: list[tuple[Resource, Manifest]] = []
        for number, node in enumerate(self.fleet):
            self.api.put(NODES, node_manifest(node))
            for manifest in _residents(number, node):
                self.api.put(PODS, manifest)

    async def add(self, resource: Resource, manifests: Iterable[Manifest]) -> None:
        """They stay until `clear`."""
        async for manifest in _paced(manifests):
            self.api.put(resource, manifest)
            self._added.append((resource, manifest))

    async def clear(self) -> None:
        added, self._added = self._added, []
        async for resource, manifest in _paced(added):
            self.api.remove(resource, *_name_of(manifest))
        await self.stage.clock.sleep(1)

    def free_four_gpus(self) -> None:
        """On a node that keeps its other pods."""
        for number, node in reversed(list(enumerate(self.fleet))):
            if self.api.get(PODS, *(name := _name_of(next(_residents(number, node))))):
                self.api.remove(PODS, *name)
                return

    def nodes_of(self, pods: list[Manifest]) -> list[NodeSpec]:
        stored = filter(None, (self.api.get(PODS, *_name_of(manifest)) for manifest in pods))
        names = {manifest["spec"].get("nodeName") for manifest in stored}
        return [node for node in self.fleet if node.name in names]

    async def are_bound(self, pods: list[Manifest]) -> bool:
        await self.add(PODS, pods)
        return await self._until_all(pods, lambda stored: "nodeName" in stored["spec"])

    async def are_told_why(self, pods: list[Manifest]) -> bool:
        await self.add(PODS, pods)
        return await self._until_all(pods, lambda stored: "Unschedulable" in str(stored.get("status")))

    def gang(self, name: str, **spec: object) -> list[Manifest]:
        return gang(name, _TEAM, self.members, 8, topology=_TOPOLOGY, **spec)

    async def _until_all(self, pods: list[Manifest], test: Callable[[Manifest], bool]) -> bool:
        left = list(pods)

        def done() -> bool:
            while left and test(self.api.get(PODS, *_name_of(left[-1])) or left[-1]):
                left.pop()
            return not left

        return await self.stage.until(done, within=_PATIENCE_SECONDS)


async def _explanations(cluster: FullCluster) -> bool:
    return await cluster.are_told_why([pod(Job(f"told-{gpus}", gpus), _TEAM) for gpus in (1, 2, 4, 8)])


async def _parked_pods(cluster: FullCluster) -> bool:
    """Twice as many pods as a gang has, of 256 different requests, wait when a node comes."""
    jobs = (Job(f"parked-{number}", memory_mib=20_000 + number % 256) for number in range(2 * cluster.members))
    await cluster.add(PODS, pods := [pod(job, _TEAM) for job in jobs])
    await cluster.stage.clock.sleep(1)
    binds = cluster.api.binds
    await cluster.add(NODES, [node_manifest(cluster.spare)])
    await cluster.stage.clock.sleep(1)
    return cluster.api.binds > binds and "nodeName" in (cluster.api.get(PODS, *_name_of(pods[0])) or pods[0])["spec"]


async def _queues(cluster: FullCluster) -> bool:
    """Queues come, and one changes, while pods wait at its limit."""
    teams = [_TEAM, *(f"team-{number}" for number in range(_RESIDENT_TEAMS))]
    await cluster.add(QUEUES, [queue(team, team, limit=0) if team == _TEAM else queue(team, team) for team in teams])
    await cluster.add(PODS, [pod(Job(f"limited-{number}"), _TEAM) for number in range(2 * cluster.members)])
    await cluster.stage.clock.sleep(3)
    evictions, stored = cluster.api.evictions, cluster.api.get(QUEUES, _TEAM) or {}
    cluster.api.put(QUEUES, stored | {"spec": queue(_TEAM, _TEAM, guarantee=2, limit=2)["spec"]})
    return await cluster.stage.until(lambda: cluster.api.evictions > evictions, within=_PATIENCE_SECONDS)


async def _pod_affinity(cluster: FullCluster) -> bool:
    """The first rule between pods arrives, and it selects a pod on every node."""
    return await cluster.are_told_why([pod(Job("aloof", 0), _TEAM, affinity=apart_from("four"))])


async def _pod_preemption(cluster: FullCluster) -> bool:
    return await cluster.are_bound([pod(Job(f"urgent-{number}", 8), _TEAM, priority=1) for number in range(2)])


async def _gang_without_room(cluster: FullCluster) -> bool:
    return await cluster.are_told_why(cluster.gang("patient"))


async def _gang_preemption(cluster: FullCluster) -> bool:
    return await cluster.are_bound(cluster.gang("pushy", priority=1))


async def _gang_with_room(cluster: FullCluster) -> bool:
    """It takes the room that the last scene made."""
    return await cluster.are_bound(cluster.gang("lucky"))


async def _gang_with_rules(cluster: FullCluster) -> bool:
    bound = await cluster.are_bound(pods := cluster.gang("choosy", affinity=apart_from("choosy")))
    cluster.emptied = cluster.nodes_of(pods)
    return bound and len(cluster.emptied) == len(pods)


async def _gang_with_launcher(cluster: FullCluster) -> bool:
    """One more member asks for no GPU, so the gang has a use for every node. Its rule makes the plan a long one."""
    *workers, last = gang("led", _TEAM, cluster.members + 1, 8, topology=_TOPOLOGY, affinity=apart_from("led"))
    launcher = pod(Job("led-launcher", 0), _TEAM, annotations=last["metadata"]["annotations"], cpu_milli=1000)
    launcher["metadata"]["labels"] = last["metadata"]["labels"] | {"app": "launcher"}
    return await cluster.are_bound([*workers, launcher])


async def _moves(cluster: FullCluster) -> bool:
    """A pod that may be moved stands on a few of those nodes, and there is room for them on one more."""
    pins = [pod(Job(f"pin-{number}"), _TEAM, annotations=MOVABLE) for number in range(_MOVES)]
    for manifest, node in zip(pins, cluster.emptied, strict=False):
        _seat(manifest, node, (0,), _WHOLE_MIB)
    await cluster.add(PODS, pins)
    cluster.free_four_gpus()
    evictions = cluster.api.evictions
    return await cluster.are_bound(cluster.gang("mover")) and cluster.api.evictions > evictions


SCENES: dict[str, Callable[[FullCluster], Awaitable[bool]]] = {
    "explanations": _explanations,
    "parked pods": _parked_pods,
    "queues": _queues,
    "pod affinity": _pod_affinity,
    "pods preempt": _pod_preemption,
    "a gang without room": _gang_without_room,
    "a gang preempts": _gang_preemption,
    "a gang with room": _gang_with_room,
    "a gang with anti-affinity": _gang_with_rules,
    "a gang with a launcher": _gang_with_launcher,
    "moves for a gang": _moves,
}
# The first queue counts every pod, a new rule visits every pod, and a gang's trial plan needs its victims lifted.
HAVE_LONG_STEPS = ("queues", "pod affinity", "a gang preempts", "moves for a gang")


def _residents(number: int, node: NodeSpec) -> Iterator[Manifest]:
    for size, indexes, mib in _RESIDENTS:
        job = Job(f"{size}-{number}", len(indexes), 0 if mib == _WHOLE_MIB else mib)
        manifest = pod(job, f"team-{number % _RESIDENT_TEAMS}", labels={"app": size})
        _seat(manifest, node, indexes, mib)
        yield manifest


def _seat(manifest: Manifest, node: NodeSpec, indexes: Iterable[int], mib: int) -> None:
    ids = node.device_ids()
    grant = {"version": 1, "containers": {"main": [{"id": ids[at], "memoryMiB": mib, "cores": 0} for at in indexes]}}
    manifest["metadata"]["annotations"]["moorage.dev/grant"] = encode(grant).decode()
    manifest["spec"]["nodeName"] = node.name


def _name_of(manifest: Manifest) -> tuple[str, str]:
    return manifest["metadata"]["name"], manifest["metadata"].get("namespace", "")


async def _paced(items: Iterable[_Item]) -> AsyncIterator[_Item]:
    """At about the rate of a real API server, so that a pod does not wait merely for those that came with it."""
    for count, item in enumerate(items, 1):
        yield item
        if count % _WRITES_PER_TURN == 0:
            await asyncio.sleep(_WRITES_PER_TURN / _WRITES_PER_SECOND)
