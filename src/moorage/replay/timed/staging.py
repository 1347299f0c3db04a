"""Puts a scenario together from a trace, a snapshot and queues."""

import math
import random
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from moorage.dialects import objects
from moorage.dialects.disruption import MOVABLE
from moorage.dialects.gangs.native import GANG
from moorage.dialects.lists import quoted
from moorage.dialects.nodes import read_node
from moorage.dialects.vendors import NVIDIA
from moorage.inputs.json_text import MALFORMED
from moorage.kube import decoding
from moorage.kube.decoding import Unreadable
from moorage.kube.resources import NODES, PODS, QUEUES
from moorage.model.errors import InvalidInput
from moorage.model.wording import counted, listed
from moorage.replay.generated import generate_trace
from moorage.replay.timed.capture import Capture, Casualty, read_queues, unread_kinds
from moorage.replay.timed.churn import DEFAULT_LIFETIME_SECONDS, DEFAULT_LIFETIMES, churn
from moorage.replay.timed.manifests import PodMaker, node_object
from moorage.replay.timed.scenario import DEFAULT_TERMINATION_SECONDS, Job, Scenario
from moorage.replay.timed.timeline import read_timed_pods
from moorage.replay.trace import WHOLE_GPU, SkippedRow, TimedPod, TraceNode, read_nodes
from moorage.replay.workload import DEFAULT_SEED
from moorage.scheduler.settings import Settings

DEFAULT_CHURN_LOAD = 0.9
_KINDS_SHOWN = 10
_SERVICE_OWNERS = frozenset({"ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet", "Node"})


class _Head(Struct):
    metadata: decoding.Metadata

    def __post_init__(self) -> None:
        if not self.metadata.name:
            raise ValueError("it has no metadata.name")


class Wishes(Struct, frozen=True, kw_only=True):
    nodes: Path | None = None
    pods: Path | None = None
    queues: Path | None = None
    departures: bool = False
    churn: bool = False
    load: float = DEFAULT_CHURN_LOAD
    seed: int = DEFAULT_SEED
    lifetime: float = DEFAULT_LIFETIME_SECONDS
    duration: float | None = None
    termination: float = DEFAULT_TERMINATION_SECONDS
    restart: bool = False
    all_movable: bool = False


def stage(
    wishes: Wishes, capture: Capture | None, settings: Settings, warn: Callable[[str], None]
) -> tuple[Scenario, list[SkippedRow]]:
    """Also returns the bad rows of the trace, which it has warned of."""
    trace_nodes, pods, skipped = _trace(wishes, has_snapshot=capture is not None)
    for row in skipped:
        warn(row.message)
    if capture:
        if unread := unread_kinds(capture, settings):
            warn(_passed_over(unread))
        scenario = _from_capture(capture, wishes, settings)
    else:
        scenario = Scenario(nodes=list(map(node_object, trace_nodes)), jobs=[])
        if not any(node.gpus for node in trace_nodes):
            raise InvalidInput(f"{wishes.nodes} has no usable node with a GPU, so there is nothing to allocate")
    duration, warm_up = wishes.duration or (wishes.lifetime if capture and not wishes.departures else math.inf), 0.0
    if wishes.churn:
        duration = wishes.duration or DEFAULT_LIFETIMES * wishes.lifetime
        warm_up = 0 if capture else duration / 2
        pods = churn(
            pods,
            WHOLE_GPU * sum(_gpus_of(node, settings) for node in scenario.nodes),
            load=wishes.load,
            lifetime=wishes.lifetime,
            duration=duration,
            seed=wishes.seed,
            head_start=not capture,
        )
    maker = PodMaker(settings.names[0], real_devices=capture is not None)
    jobs = [*scenario.jobs, *(Job(maker.pod(p.name, p.shape, p.standing), p.arrival, p.seconds) for p in pods)]
    queues = {str(QUEUES): _encoded(read_queues(wishes.queues))} if wishes.queues else {}
    return replace(
        scenario,
        jobs=list(map(_made_movable, jobs)) if wishes.all_movable else jobs,
        others={**scenario.others, **queues},
        duration=duration,
        warm_up=warm_up,
        termination=wishes.termination,
        restart=wishes.restart,
    ), skipped


def _trace(wishes: Wishes, *, has_snapshot: bool) -> tuple[list[TraceNode], list[TimedPod], list[SkippedRow]]:
    if has_snapshot and wishes.nodes:
        raise InvalidInput("a snapshot has its own nodes. Leave out --nodes")
    if not has_snapshot and bool(wishes.nodes) != bool(wishes.pods):
        raise InvalidInput("--nodes and --pods go together. Give both, or neither for a generated trace")
    if wishes.departures and not wishes.pods:
        raise InvalidInput("--departures takes its times from --pods. Name a file, or use --churn to generate times")
    if wishes.pods:
        nodes, bad_nodes = read_nodes(wishes.nodes) if wishes.nodes else ([], [])
        pods, bad_pods = read_timed_pods(wishes.pods, needs_times=wishes.departures)
        return nodes, pods, [*bad_nodes, *bad_pods]
    nodes, generated = generate_trace(seed=wishes.seed)
    return nodes, [TimedPod(pod.name, pod.shape) for pod in generated] if wishes.churn else [], []


def _passed_over(unread: Counter[str]) -> str:
    kinds = listed([f"{count:,} of {quoted(kind)}" for kind, count in unread.most_common()], _KINDS_SHOWN)
    return (
        f"passed over {counted(unread.total(), 'object')} of kinds that a replay does not read: {kinds}. "
        "If they matter, check their spelling"
    )


def _from_capture(capture: Capture, wishes: Wishes, settings: Settings) -> Scenario:
    others: dict[str, list[bytes | Unreadable]] = {name: [*_encoded(items)] for name, items in capture.objects.items()}
    for casualty in capture.unreadable:
        others.setdefault(casualty.resource, []).append(_unreadable(casualty))
    nodes: list[objects.Node] = _take_readable(others.setdefault(str(NODES), []), objects.Node)
    pods: list[objects.Pod] = _take_readable(others.setdefault(str(PODS), []), objects.Pod)
    if not nodes:
        raise InvalidInput("the snapshot has no node. With kubectl, list nodes as well as pods")
    jobs = list(_jobs_of(pods, wishes, settings))
    return Scenario(nodes=nodes, jobs=jobs, others=others, start=int(capture.taken_at.timestamp()))


def _take_readable(items: list[bytes | Unreadable], type: type[Any]) -> list[Any]:
    """Only the unreadable stay in `items`."""
    reader = decoding.reader_for(type)
    decoded = [item if isinstance(item, Unreadable) else reader.item(item) for item in items]
    items[:] = [item for item in decoded if isinstance(item, Unreadable)]
    return [item for item in decoded if not isinstance(item, Unreadable)]


def _jobs_of(pods: Sequence[objects.Pod], wishes: Wishes, settings: Settings) -> Iterator[Job]:
    """Nothing says how long a pod has left. A service's never ends, and the pods of one batch end together."""
    rng, drawn = random.Random(wishes.seed), dict[Hashable, float]()
    for pod in sorted(pods, key=lambda pod: (pod.metadata.namespace, pod.metadata.name, pod.metadata.uid)):
        metadata, spec = pod.metadata, pod.spec
        waits = spec.scheduler_name in settings.names and not (spec.scheduling_gates or metadata.deletion_timestamp)
        if pod.status.phase == "Failed" or not (spec.node_name or waits):
            continue
        owner = next((owner for owner in metadata.owner_references if owner.controller), None)
        batch = (metadata.namespace, metadata.labels.get(GANG) or (owner.uid if owner else metadata.uid))
        if batch not in drawn:
            drawn[batch] = rng.expovariate(1 / wishes.lifetime)
        yield Job(pod, 0, math.inf if owner and owner.kind in _SERVICE_OWNERS else drawn[batch])


def _gpus_of(node: objects.Node, settings: Settings) -> int:
    try:
        return sum(device.kind == NVIDIA for device in read_node(node, catalog=settings.catalog).devices)
    except InvalidInput:
        return 0  # The scheduler says what is wrong with it.


def _made_movable(job: Job) -> Job:
    metadata = replace(job.pod.metadata, annotations={MOVABLE: "true", **job.pod.metadata.annotations})
    return replace(job, pod=replace(job.pod, metadata=metadata))


def _encoded(items: Sequence[Any]) -> list[bytes | Unreadable]:
    try:
        return [_identified(msgspec.json.encode(item), number) for number, item in enumerate(items, start=1)]
    except (TypeError, UnicodeError, RecursionError) as error:
        raise InvalidInput(f"an object holds something that Kubernetes could not store ({error}). Remove it") from None


def _identified(raw: bytes, number: int) -> bytes | Unreadable:
    """An API server sends nothing that lacks readable metadata, but a file may."""
    try:
        msgspec.json.decode(raw, type=_Head)
    except MALFORMED as error:
        return Unreadable(decoding.Metadata(name=f"number {number}", uid=f"number {number}"), raw, str(error))
    return raw


def _unreadable(casualty: Casualty) -> Unreadable:
    ref, raw = casualty.ref, msgspec.json.encode({"spec": {"nodeName": casualty.node}})
    return Unreadable(decoding.Metadata(ref.name, ref.namespace, ref.uid), raw, casualty.error)
