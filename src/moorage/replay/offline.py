"""Replays a trace straight through the scheduler's engine, with no Kubernetes in between."""

import functools
import time
from collections.abc import Callable, Iterable, Sequence

from moorage.dialects.vendors import NVIDIA
from moorage.model.devices import Ask, Device, DeviceSelector
from moorage.model.nodes import CPU, MEMORY, MIB, Node
from moorage.model.requests import Policy, Request
from moorage.placement.engine import Engine
from moorage.replay.devices import DEVICE_MIB, DEVICE_SLOTS, device_id, device_index, share_mib
from moorage.replay.result import Placement, Result, summarize
from moorage.replay.trace import WHOLE_GPU, Shape, TraceNode, TracePod, capacity_of


def replay_offline(
    nodes: Sequence[TraceNode],
    pods: Sequence[TracePod],
    policy: Policy = Policy.PRICED,
    *,
    on_settled: Callable[[], None] = lambda: None,
) -> Result:
    """Place `pods` one at a time. One that fits nowhere is dropped for good, and nothing leaves."""
    engine = build_engine(nodes, policy)
    placements = []
    started = time.perf_counter()
    for pod in pods:
        placements.append(_place(engine, pod))
        on_settled()
    return summarize(policy, pods, placements, capacity=capacity_of(nodes), seconds=time.perf_counter() - started)


def build_engine(nodes: Iterable[TraceNode], policy: Policy = Policy.PRICED) -> Engine:
    """Return an engine that knows `nodes`, all empty."""
    engine = Engine(policy=policy)
    for node in nodes:
        devices = tuple(_device(node, index) for index in range(node.gpus))
        allocatable = {CPU: node.cpu_milli, MEMORY: node.memory_mib * MIB}
        engine.set_node(Node(name=node.name, allocatable=allocatable, devices=devices))
    return engine


def request_for(pod: TracePod) -> Request:
    """Pods of one shape get the same object, which the engine's caches then find by identity."""
    return _request(pod.shape)


def _place(engine: Engine, pod: TracePod) -> Placement:
    request = request_for(pod)
    engine.observe(request)
    booking = engine.choose(request)
    if booking is None:
        return Placement(pod.name)
    engine.book(pod.name, booking)
    indices = sorted(device_index(share.device) for grant in booking.grants for share in grant.shares)
    return Placement(pod.name, booking.node, tuple(indices))


def _device(node: TraceNode, index: int) -> Device:
    return Device(
        id=device_id(node.name, index),
        index=index,
        kind=NVIDIA,
        model=node.model,
        memory_mib=DEVICE_MIB,
        slots=DEVICE_SLOTS,
    )


@functools.lru_cache(maxsize=65536)
def _request(shape: Shape) -> Request:
    amounts = ((CPU, shape.cpu_milli), (MEMORY, shape.memory_mib * MIB))
    resources = tuple((name, amount) for name, amount in amounts if amount)
    if not shape.gpus:
        return Request(resources=resources)
    ask = Ask(
        kind=NVIDIA,
        count=shape.gpus,
        memory_mib=0 if shape.gpu_milli == WHOLE_GPU else share_mib(shape.gpu_milli),
        selector=DeviceSelector(models=shape.models),
    )
    return Request(resources=resources, asks=(ask,))
