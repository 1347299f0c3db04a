"""Checks the demo's outcome from the stored pods alone. It shares no code with the scheduler that it checks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import msgspec
from msgspec import Struct, field

from moorage.dialects import health
from moorage.kube.resources import GANGS, NODES, PODS
from moorage.model.errors import MoorageError
from moorage.model.health import Phase
from moorage.sandbox.fleet import RACK, NodeSpec
from moorage.sandbox.kubelet import Node
from moorage.sandbox.lifecycle import Pod
from moorage.sandbox.sandbox import Sandbox
from moorage.sandbox.workload import ITEM, Fate, Item

_SETTLE_SECONDS = 120


class Share(Struct):
    id: str
    memory_mib: int = field(name="memoryMiB")
    cores: int = 0


class _Grant(Struct):
    containers: dict[str, list[Share]] = {}


class _GangStatus(Struct):
    state: str = ""
    obstacle: str = ""


class _Gang(Struct):
    status: _GangStatus = field(default_factory=_GangStatus)


async def settled_pods(box: Sandbox, items: Sequence[Item]) -> list[Pod]:
    """Wait until every item's pods have met their fate, and return them."""
    pods: list[Pod] = []

    async def all_settled() -> bool:
        pods[:] = await box.client.list(PODS, type=Pod)
        return not unsettled(items, pods)

    if not await box.wait_for(all_settled, seconds=_SETTLE_SECONDS):
        raise MoorageError(f"after {_SETTLE_SECONDS} seconds:\n  " + "\n  ".join(unsettled(items, pods)))
    return pods


async def settle_gangs(box: Sandbox, items: Sequence[Item]) -> None:
    """Wait until each item's Gang object is whole or says that it cannot fit. It is written apart from the pods."""

    async def all_settled() -> bool:
        statuses = [gang.status for gang in await box.client.list(GANGS, type=_Gang)]
        return sum(each.state == "CREATED" or each.obstacle == "Infeasible" for each in statuses) == len(items)

    await settled_pods(box, items)
    if not await box.wait_for(all_settled, seconds=_SETTLE_SECONDS):
        raise MoorageError(f"after {_SETTLE_SECONDS} seconds, the Gang objects do not say what became of their pods.")


async def await_healing(box: Sandbox, before: Sequence[Pod], member: Pod) -> Pod:
    """Wait until the member's device is reset and in service, and a new pod alone has taken its place. Return that."""
    device, name, pods = device_of(member), member.metadata.name, list[Pod]()
    kept = {pod.metadata.uid for pod in before} - {member.metadata.uid}

    def successors() -> list[Pod]:
        return [pod for pod in pods if pod.metadata.uid not in kept]

    async def healed() -> bool:
        node = await box.client.get(NODES, member.spec.node_name, type=Node)
        report = health.read_report(node.metadata.annotations.get(health.REPORT, ""))
        was_reset = any((each.device, each.kind) == (device, "DeviceResetSucceeded") for each in report.history)
        serves = device not in report.devices or report.devices[device].phase is Phase.IN_SERVICE
        pods[:] = await box.client.list(PODS, type=Pod)
        new = [(pod.metadata.uid != member.metadata.uid, pod.status.phase) for pod in successors()]
        return was_reset and serves and new == [(True, "Running")]

    if not await box.wait_for(healed, seconds=_SETTLE_SECONDS):
        raise MoorageError(f"after {_SETTLE_SECONDS} seconds, {device} is not back in service or {name} not replaced.")
    if kept - {pod.metadata.uid for pod in pods if not pod.metadata.deletion_timestamp}:
        raise MoorageError(f"the fault of {device} ended other pods than {name}.")
    return successors()[0]


def device_of(pod: Pod) -> str:
    return _shares(pod)[0].id


def unsettled(items: Sequence[Item], pods: Sequence[Pod]) -> list[str]:
    """A line for each item whose pods have not all met their fate yet."""
    lines = []
    for item in items:
        settled = sum(_has_met(item.fate, pod) for pod in pods if pod.metadata.labels.get(ITEM) == item.name)
        if settled != item.replicas:
            lines.append(f"{item.name} has {settled} pods {item.fate}, and should have {item.replicas}")
    return lines


def violations(items: Sequence[Item], fleet: Sequence[NodeSpec], pods: Sequence[Pod]) -> list[str]:
    """A line for each grant that differs from its request, each over-committed GPU and each broken gang."""
    requests = {item.name: item for item in items}
    homes = {device: node for node in fleet for device in node.device_ids()}
    lines = []
    for pod in pods:
        if pod.spec.node_name:
            faults = _grant_faults(requests[pod.metadata.labels[ITEM]], pod, homes)
            lines += [f"{pod.metadata.name} {fault}" for fault in faults]
    for device, shares in shares_by_device(pods).items():
        if device in homes:
            lines += [f"{device} {fault}" for fault in _overcommits(homes[device], shares)]
    for item in items:
        if item.gang:
            lines += [f"{item.name} {fault}" for fault in _gang_faults(item, fleet, pods)]
    return lines


def shares_by_device(pods: Sequence[Pod]) -> dict[str, list[Share]]:
    """What the running pods hold."""
    held = defaultdict(list)
    for pod in pods:
        if pod.status.phase == "Running":
            for share in _shares(pod):
                held[share.id].append(share)
    return held


def _has_met(fate: Fate, pod: Pod) -> bool:
    if fate is Fate.WAITS:
        return any(c.type == "PodScheduled" and c.status == "False" and c.message for c in pod.status.conditions)
    return pod.status.phase == fate


def _shares(pod: Pod) -> list[Share]:
    grant = msgspec.json.decode(pod.metadata.annotations.get("moorage.dev/grant", "{}"), type=_Grant)
    return [share for shares in grant.containers.values() for share in shares]


def _grant_faults(item: Item, pod: Pod, homes: dict[str, NodeSpec]) -> Iterator[str]:
    shares = _shares(pod)
    if (count := len({share.id for share in shares})) != item.gpus:
        yield f"asked for {item.gpus} GPUs and got {count}"
    for share in shares:
        home = homes.get(share.id)
        if home is None or home.name != pod.spec.node_name:
            yield f"got {share.id}, which is not on {pod.spec.node_name}"
        elif share.memory_mib != (wanted := item.gpu_memory_mib or home.device_memory_mib):
            yield f"asked for {wanted} MiB and got {share.memory_mib}"
        elif item.gpu_cores and share.cores != item.gpu_cores:
            yield f"asked for {item.gpu_cores} cores and got {share.cores}"


def _gang_faults(item: Item, fleet: Sequence[NodeSpec], pods: Sequence[Pod]) -> Iterator[str]:
    nodes = [pod.spec.node_name for pod in pods if pod.spec.node_name and pod.metadata.labels[ITEM] == item.name]
    if len(nodes) != (expected := 0 if item.fate is Fate.WAITS else item.replicas):
        yield f"has {len(nodes)} pods bound, and should have {expected}"
    if len(racks := {node.labels[RACK] for node in fleet if node.name in nodes}) > 1:
        yield f"should lie in one rack, and lies in {', '.join(sorted(racks))}"


def _overcommits(node: NodeSpec, shares: Sequence[Share]) -> Iterator[str]:
    for unit, used, limit in (
        ("MiB", sum(share.memory_mib for share in shares), node.device_memory_mib),
        ("cores", sum(share.cores for share in shares), 100),
        ("slots", len(shares), node.slots),
    ):
        if used > limit:
            yield f"has {used} of its {limit} {unit} granted"
