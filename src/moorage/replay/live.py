"""Replays a trace as real pods, which the scheduler places through a real API server."""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import quote

from moorage.dialects import native, objects
from moorage.dialects.asks import DEVICE_MODELS
from moorage.dialects.writes import SCHEDULER_ERROR
from moorage.kube.client import Client
from moorage.kube.informer import Informer
from moorage.kube.resources import PODS, Ref
from moorage.model.errors import MoorageError
from moorage.model.requests import Policy
from moorage.replay.devices import DEVICE_MIB, DEVICE_SLOTS, device_index, share_mib
from moorage.replay.result import Placement, Result, summarize
from moorage.replay.table import quoted
from moorage.replay.trace import WHOLE_GPU, Shape, TraceNode, TracePod, capacity_of
from moorage.sandbox.binaries import Binaries
from moorage.sandbox.fleet import NodeSpec
from moorage.sandbox.sandbox import Sandbox
from moorage.sandbox.tasks import run_together

_PATIENCE_SECONDS = 60
_POLL_SECONDS = 0.1


async def replay_live(
    binaries: Binaries,
    nodes: Sequence[TraceNode],
    pods: Sequence[TracePod],
    policy: Policy = Policy.PRICED,
    *,
    on_settled: Callable[[], None] = lambda: None,
) -> Result:
    """Start a sandbox, run the trace on it, and remove it."""
    replay = LiveReplay(nodes, pods, on_settled=on_settled)
    async with replay.sandbox(binaries, policy) as box:
        started = time.perf_counter()
        placements = await replay.run(box)
        return summarize(policy, pods, placements, capacity=capacity_of(nodes), seconds=time.perf_counter() - started)


class LiveReplay:
    """One run. A trace's names need not suit Kubernetes, so its objects are named by position, which sorts in order."""

    def __init__(self, nodes: Sequence[TraceNode], pods: Sequence[TracePod], *, on_settled: Callable[[], None]) -> None:
        self._nodes = {f"node-{position:06d}": node for position, node in enumerate(nodes)}
        self._pods = {f"pod-{position:08d}": pod for position, pod in enumerate(pods)}
        self._on_settled = on_settled
        self._settled: dict[str, objects.Pod] = {}  # Those that are bound or refused, as last seen.
        self._last_progress = 0.0
        self._fault = ""

    def sandbox(self, binaries: Binaries, policy: Policy) -> Sandbox:
        """A cluster of the trace's nodes, on which pods neither start nor end."""
        fleet = [_node_spec(name, node, pod_limit=len(self._pods)) for name, node in self._nodes.items()]
        arguments = ("--policy", policy.value)
        return Sandbox(binaries, fleet, controllers=False, simulate_pods=False, scheduler_args=arguments)

    async def run(self, box: Sandbox, *, patience_seconds: float = _PATIENCE_SECONDS) -> list[Placement]:
        """Create every pod, and return where each went once all are settled."""
        informer = Informer(
            box.client,
            PODS,
            objects.Pod,
            on_change=self._on_change,
            on_delete=self._on_delete,
            on_unreadable=self._on_unreadable,
        )
        self._last_progress = time.monotonic()
        watching = asyncio.create_task(informer.run())
        try:
            await run_together([self._create_pods(box.client), self._wait_until_settled(box, patience_seconds)])
        finally:
            watching.cancel()
            await asyncio.wait([watching])
        return [self._placement(pod, self._settled[name]) for name, pod in self._pods.items()]

    async def _create_pods(self, client: Client) -> None:
        # One at a time: the scheduler takes pods in the order in which the API server stored them.
        for name, pod in self._pods.items():
            await client.create(PODS, _pod_manifest(name, pod.shape))

    async def _wait_until_settled(self, box: Sandbox, patience_seconds: float) -> None:
        while len(self._settled) < len(self._pods):
            box.check()
            if self._fault:
                raise MoorageError(f"the replay cannot go on: {self._fault}")
            if time.monotonic() - self._last_progress > patience_seconds:
                first = next(pod for name, pod in self._pods.items() if name not in self._settled)
                raise box.scheduler.failure(
                    f"has decided nothing for {patience_seconds:g} seconds, with {len(self._settled):,} of "
                    f"{len(self._pods):,} pods settled and {quoted(first.name)} next"
                )
            await asyncio.sleep(_POLL_SECONDS)

    def _on_change(self, pod: objects.Pod) -> None:
        name = pod.metadata.name
        if name in self._pods and (pod.spec.node_name or _is_refused(pod)):
            if name not in self._settled:
                self._last_progress = time.monotonic()
                self._on_settled()
            self._settled[name] = pod

    def _on_delete(self, ref: Ref) -> None:
        self._fault = f"something deleted pod {ref}, and a replay has no departures"

    def _on_unreadable(self, ref: Ref, _raw: bytes, error: str) -> None:
        self._fault = f"pod {ref} cannot be read: {error}"

    def _placement(self, pod: TracePod, stored: objects.Pod) -> Placement:
        if not stored.spec.node_name:
            return Placement(pod.name)
        grant = stored.metadata.annotations.get(native.GRANT)
        shares = [share for shares in native.read_grant(grant).values() for share in shares] if grant else []
        if len(shares) != pod.shape.gpus:
            raise MoorageError(f"pod {quoted(pod.name)} asked for {pod.shape.gpus} GPUs but was granted {len(shares)}")
        indices = sorted(device_index(share.device) for share in shares)
        return Placement(pod.name, self._nodes[stored.spec.node_name].name, tuple(indices))


def _is_refused(pod: objects.Pod) -> bool:
    scheduled = pod.condition("PodScheduled")
    # A bind that failed is tried again, so it settles nothing.
    return scheduled is not None and scheduled.status == "False" and scheduled.reason != SCHEDULER_ERROR


def _node_spec(name: str, node: TraceNode, *, pod_limit: int) -> NodeSpec:
    return NodeSpec(
        name=name,
        cpu_milli=node.cpu_milli,
        memory_mib=node.memory_mib,
        device_count=node.gpus,
        model=_listable(node.model),
        device_memory_mib=DEVICE_MIB,
        slots=DEVICE_SLOTS,
        pod_limit=pod_limit,
    )


def _pod_manifest(name: str, shape: Shape) -> dict[str, Any]:
    limits = {"cpu": f"{shape.cpu_milli}m", "memory": f"{shape.memory_mib}Mi"}  # Requests default to these.
    if shape.gpus:
        limits["nvidia.com/gpu"] = str(shape.gpus)
        if shape.gpu_milli < WHOLE_GPU:
            limits["nvidia.com/gpumem"] = str(share_mib(shape.gpu_milli))
    annotations = {DEVICE_MODELS: ",".join(map(_listable, sorted(shape.models)))} if shape.models else {}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "annotations": annotations},
        "spec": {
            "schedulerName": "moorage",
            "containers": [{"name": "main", "image": "never-started", "resources": {"limits": limits}}],
        },
    }


def _listable(model: str) -> str:
    """A model's name as it can stand in a list that commas separate."""
    return quote(model, safe="")
