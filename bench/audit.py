"""Checks outcomes with none of the scheduler's code, since a fast or tight result that is wrong counts for nothing.

Each audit returns a line for each fault.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter

import msgspec
from msgspec import Struct

from bench.workload import BLOCK, NODES_PER_RACK, POD_CPU_MILLI, POD_MEMORY_MIB, Job
from moorage.dialects.objects import Pod
from moorage.replay.devices import device_id
from moorage.replay.result import Placement
from moorage.replay.timed.scenario import Life
from moorage.replay.trace import WHOLE_GPU, Shape, TimedPod, TraceNode, TracePod
from moorage.sandbox.audit import Share
from moorage.sandbox.fleet import RACK, NodeSpec

_ROUNDING = 1e-3  # Seconds.
_HAMI_CARD = re.compile(r"([^,:;]+),NVIDIA,(\d+),(\d+):")
_HAMI_LIST = re.compile(f"(?:{_HAMI_CARD.pattern})+;")


class _Grant(Struct):
    containers: dict[str, list[Share]]


class Group(Struct, frozen=True):
    """A placement group, as its library's table shows it."""

    id: str
    state: str
    nodes: list[str]  # By bundle.


class _Tally:
    """Adds up what is given out, and remembers what passed its limit."""

    def __init__(self) -> None:
        self._used: Counter[tuple[str, str]] = Counter()
        self._excess: dict[tuple[str, str], str] = {}

    def add(self, holder: str, unit: str, amount: int, limit: int) -> None:
        self._used[holder, unit] += amount
        if (used := self._used[holder, unit]) > limit:
            self._excess[holder, unit] = f"{holder} gave out {used} of its {limit} {unit}"

    def faults(self) -> list[str]:
        return list(self._excess.values())


def native_shares(pod: Pod) -> list[Share]:
    text = pod.metadata.annotations.get("moorage.dev/grant")
    containers = msgspec.json.decode(text, type=_Grant).containers if text else {}
    return containers.get("main", [])


def hami_shares(pod: Pod) -> list[Share]:
    """For a pod of one container that no device plugin has served yet."""
    annotations = pod.metadata.annotations
    text = annotations.get("hami.io/vgpu-devices-allocated", "")
    if not _HAMI_LIST.fullmatch(text):
        raise ValueError(f"its list of devices is {text!r}")
    expected = {"vgpu-devices-to-allocate": text, "vgpu-node": pod.spec.node_name, "bind-phase": "allocating"}
    for key, value in expected.items():
        if (found := annotations.get(f"hami.io/{key}")) != value:
            raise ValueError(f"its hami.io/{key} is {found!r}")
    return [Share(id, int(mib), int(cores)) for id, mib, cores in _HAMI_CARD.findall(text)]


def audit_counts(fleet: Sequence[NodeSpec], jobs: Sequence[Job], pods: Sequence[Pod]) -> list[str]:
    """Every job has a node, and no node gave out more than it advertises. Enough where no device is named."""
    bound = list(_bound(fleet, jobs, pods))
    placed = {job.name for job, _, _ in bound}
    tally = _Tally()
    for job, _, node in bound:
        tally.add(node.name, "nvidia.com/gpu", job.gpus, node.device_count * node.slots)
        tally.add(node.name, "millicores", POD_CPU_MILLI, node.cpu_milli)
        tally.add(node.name, "MiB", POD_MEMORY_MIB, node.memory_mib)
        tally.add(node.name, "pods", 1, node.pod_limit)
    return [f"{job.name} is on no node of the fleet" for job in jobs if job.name not in placed] + tally.faults()


def audit_grants(
    fleet: Sequence[NodeSpec],
    jobs: Sequence[Job],
    pods: Sequence[Pod],
    read_shares: Callable[[Pod], list[Share]] = native_shares,
) -> list[str]:
    """Besides `audit_counts`: each job got what it asked for on its own node, and no GPU is over-committed."""
    faults, tally = audit_counts(fleet, jobs, pods), _Tally()
    for job, pod, node in _bound(fleet, jobs, pods):
        try:
            shares = read_shares(pod)
        except ValueError as error:
            faults.append(f"{job.name} has a grant that cannot be read: {error}")
            continue
        faults += [f"{job.name} {fault}" for fault in _grant_faults(job, node, shares)]
        for share in shares:
            tally.add(share.id, "MiB", share.memory_mib, node.device_memory_mib)
            tally.add(share.id, "cores", share.cores, 100)
            tally.add(share.id, "slots", 1, node.slots)
    return faults + tally.faults()


def audit_hami(fleet: Sequence[NodeSpec], jobs: Sequence[Job], pods: Sequence[Pod]) -> list[str]:
    """`audit_grants`, on the annotations that HAMi's device plugin reads."""
    return audit_grants(fleet, jobs, pods, hami_shares)


def audit_gang(fleet: Sequence[NodeSpec], jobs: Sequence[Job], pods: Sequence[Pod]) -> list[str]:
    """Besides `audit_grants`, for jobs in rank order that each fill a node: one block, and the fewest racks."""
    faults = audit_grants(fleet, jobs, pods)
    nodes = [node for _, _, node in _bound(fleet, jobs, pods)]
    racks = [node.labels[RACK] for node in nodes]
    if (blocks := len({node.labels[BLOCK] for node in nodes})) > 1:
        faults.append(f"the gang lies in {blocks} blocks")
    if (used := len(set(racks))) > (enough := -(-len(jobs) // NODES_PER_RACK)):
        faults.append(f"the gang lies in {used} racks, where {enough} would hold it")
    if (runs := len(list(groupby(racks)))) > used:
        faults.append(f"the gang's ranks make {runs} runs in {used} racks")
    return faults


def audit_groups(
    groups: Sequence[Group], *, count: int, bundles: int, bundle_cpus: int, cpus_by_node: dict[str, int]
) -> list[str]:
    """There are `count` groups, each is whole on one node, and no node gave out more CPUs than it has."""
    faults, tally = [], _Tally()
    if (distinct := len({group.id for group in groups})) != count:
        faults.append(f"there are {distinct} groups of the {count} that were made")
    for group in groups:
        placed = [node for node in group.nodes if node in cpus_by_node]
        if group.state != "CREATED" or len(placed) != bundles:
            faults.append(f"group {group.id} is {group.state}, with {len(placed)} of its {bundles} bundles placed")
        if len(set(placed)) > 1:
            faults.append(f"group {group.id} lies on {len(set(placed))} nodes")
        for node in placed:
            tally.add(node, "CPUs", bundle_cpus, cpus_by_node[node])
    return faults + tally.faults()


def audit_replay(nodes: Sequence[TraceNode], pods: Sequence[TracePod], placements: Sequence[Placement]) -> list[str]:
    """Each placed pod has the GPUs that it asked for, and no node or GPU is over-committed."""
    by_name = {node.name: node for node in nodes}
    faults, tally = [], _Tally()
    for pod, placement in zip(pods, placements, strict=True):
        if not placement.node:
            continue
        node = by_name[placement.node]
        faults += _placement_faults(pod.name, pod.shape, node, placement.gpus)
        _charge(tally, pod.shape, node, placement.gpus)
    return faults + tally.faults()


def audit_history(nodes: Sequence[TraceNode], pods: Sequence[TimedPod], lives: Sequence[Life]) -> list[str]:
    """`audit_replay` at every moment, with terminating pods counted. Also, no pod ran early, twice over or too long."""
    by_name = {node.name: node for node in nodes}
    faults, changes = [], []
    for pod, life in zip(pods, lives, strict=True):
        free_from = pod.arrival
        for stay in life.stays:
            node = by_name[stay.booking.node]
            named = {share.device for grant in stay.booking.grants for share in grant.shares}
            gpus = [index for index in range(node.gpus) if device_id(node.name, index) in named]
            faults += _placement_faults(pod.name, pod.shape, node, gpus)
            if stay.began < free_from:
                faults.append(f"{pod.name} started on {node.name} before it arrived, or left its last node")
            free_from = stay.left
            if stay.left > stay.began:
                changes += [(stay.began, 1, pod.shape, node, gpus), (stay.left, -1, pod.shape, node, gpus)]
        if (ran := sum(s.stopped - s.began for s in life.stays if s.stopped < math.inf)) > pod.seconds + _ROUNDING:
            faults.append(f"{pod.name} ran for {ran:.0f} of its {pod.seconds:.0f} seconds")
    tally = _Tally()
    for _, sign, shape, node, gpus in sorted(changes, key=itemgetter(0, 1)):
        _charge(tally, shape, node, gpus, sign)
    return faults + tally.faults()


def _placement_faults(name: str, shape: Shape, node: TraceNode, gpus: Sequence[int]) -> Iterator[str]:
    if (count := len(set(gpus) & set(range(node.gpus)))) != shape.gpus:
        yield f"{name} asked for {shape.gpus} GPUs and got {count} of {node.name}'s"
    if shape.models and node.model not in shape.models:
        yield f"{name} does not accept the {node.model} of {node.name}"


def _charge(tally: _Tally, shape: Shape, node: TraceNode, gpus: Sequence[int], sign: int = 1) -> None:
    tally.add(node.name, "millicores", sign * shape.cpu_milli, node.cpu_milli)
    tally.add(node.name, "MiB", sign * shape.memory_mib, node.memory_mib)
    for index in gpus:
        tally.add(f"GPU {index} of {node.name}", "thousandths", sign * shape.gpu_milli, WHOLE_GPU)


def _bound(fleet: Sequence[NodeSpec], jobs: Sequence[Job], pods: Sequence[Pod]) -> Iterator[tuple[Job, Pod, NodeSpec]]:
    nodes = {node.name: node for node in fleet}
    stored = {pod.metadata.name: pod for pod in pods}
    for job in jobs:
        if (pod := stored.get(job.name)) and (node := nodes.get(pod.spec.node_name)):
            yield job, pod, node


def _grant_faults(job: Job, node: NodeSpec, shares: Sequence[Share]) -> Iterator[str]:
    if not len(shares) == len({share.id for share in shares}) == job.gpus:
        yield f"asked for {job.gpus} GPUs and got {[share.id for share in shares]}"
    wanted_mib = job.memory_mib or node.device_memory_mib
    for share in shares:
        if share.id not in node.device_ids():
            yield f"got {share.id}, which is not on {node.name}"
        if share.memory_mib != wanted_mib:
            yield f"asked for {wanted_mib} MiB and got {share.memory_mib}"
        if job.cores and share.cores != job.cores:
            yield f"asked for {job.cores} cores and got {share.cores}"
