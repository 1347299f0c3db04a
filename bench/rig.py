"""One trial: a fresh control plane, a simulated fleet, pending pods, and a subject that is timed as it binds them.

etcd and kube-apiserver are real. No kubelet runs, so pods are bound and never start.
"""

import asyncio
import contextlib
import gc
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from msgspec import Struct

from bench import machine
from bench.audit import audit_grants
from bench.machine import Usage
from bench.workload import Job, pod_manifest
from bench.writes import settled_writes
from moorage.dialects.objects import Pod
from moorage.kube.client import Client, connect
from moorage.kube.decoding import Metadata
from moorage.kube.informer import Informer
from moorage.kube.resources import NODES, PODS
from moorage.model.errors import MoorageError
from moorage.sandbox.binaries import Binaries
from moorage.sandbox.control_plane import POLL_SECONDS, START_SECONDS, ControlPlane
from moorage.sandbox.fleet import NodeSpec, node_manifest
from moorage.sandbox.tasks import run_together

_CREATES_IN_FLIGHT = 32
_STALL_SECONDS = 120  # With no new binding.

_Item = TypeVar("_Item")


class Rig:
    """What a subject has to work with. All that it starts ends with the trial."""

    def __init__(self, binaries: Binaries, plane: ControlPlane, client: Client) -> None:
        self.binaries = binaries
        self.plane = plane
        self.client = client
        self._pids = {name: plane.processes[name].pid for name in ("etcd", "kube-apiserver")} | {"bench": os.getpid()}

    def start(self, name: str, argv: Sequence[str | Path], env: Mapping[str, str] | None = None) -> None:
        """Start a process whose usage the trial reports under `name`."""
        self._pids[name] = self.plane.processes.start(name, argv, env).pid

    def usage(self) -> dict[str, Usage]:
        self.plane.processes.check()
        return {name: machine.usage(pid) for name, pid in self._pids.items()}


async def create_pods(rig: Rig, subject: "Subject") -> None:
    await for_each(subject.jobs, lambda job: rig.client.create(PODS, subject.pod_manifest(job)))


@dataclass(frozen=True, slots=True, kw_only=True)
class Subject:
    """Something that binds pods, and the cluster to try it on."""

    name: str
    fleet: Sequence[NodeSpec]
    jobs: Sequence[Job]
    start: Callable[[Rig], Coroutine[Any, Any, None]]  # The clock runs from this call. It need not return.
    prepare: Callable[[Rig, "Subject"], Awaitable[None]] = create_pods  # After the nodes, and off the clock.
    node_manifest: Callable[[NodeSpec], object] = node_manifest
    pod_manifest: Callable[[Job], object] = pod_manifest
    audit: Callable[[Sequence[NodeSpec], Sequence[Job], Sequence[Pod]], list[str]] = audit_grants
    afterwards: Callable[[Rig, "Subject"], Awaitable[None]] | None = None  # On the same cluster, once it is audited.


class Trial(Struct, frozen=True, kw_only=True):
    subject: str
    bound: int
    nodes_used: int
    pods_per_second: float  # From the first binding to the last. A stall counts, until the rig gives up.
    start_to_first_seconds: float
    start_to_last_seconds: float
    usage: dict[str, Usage]  # CPU time is from the start to the last binding.
    other_cpu_seconds: float  # Of the rest of the machine, over the same time.
    writes: dict[str, int]  # By verb and resource.
    faults: list[str]


async def run_trial(binaries: Binaries, subject: Subject) -> Trial:
    async with ControlPlane(binaries, controllers=False) as plane, connect(plane.kubeconfig) as client:
        rig = Rig(binaries, plane, client)
        await for_each(subject.fleet, lambda node: client.create(NODES, subject.node_manifest(node)))
        await subject.prepare(rig, subject)
        stopwatch = _Stopwatch(client, len(subject.jobs))
        async with running(stopwatch.informer.run()):
            await stopwatch.informer.synced.wait()
            trial = await _measure(rig, subject, stopwatch)
        if subject.afterwards:
            await subject.afterwards(rig, subject)
        return trial


async def for_each(
    items: Iterable[_Item], send: Callable[[_Item], Awaitable[object]], *, in_flight: int = _CREATES_IN_FLIGHT
) -> None:
    remaining = iter(items)

    async def send_remaining() -> None:
        for item in remaining:
            await send(item)

    await run_together(send_remaining() for _ in range(in_flight))


async def until(rig: Rig, failure: str, condition: Callable[[], Awaitable[object]]) -> None:
    deadline = time.monotonic() + START_SECONDS
    while not await condition():
        rig.plane.processes.check()
        if time.monotonic() > deadline:
            raise MoorageError(f"{failure} in {START_SECONDS} seconds.")
        await asyncio.sleep(POLL_SECONDS)


class Identity(Struct):
    """All that the watch decodes of a pod, so that timing takes little CPU from the subject."""

    metadata: Metadata


class _Stopwatch:
    """Notes when a watch first shows each pod with a node."""

    def __init__(self, client: Client, expected: int) -> None:
        self.seen: dict[str, float] = {}
        self.informer = Informer(
            client,
            PODS,
            Identity,
            on_change=lambda pod: self._note(pod.metadata.name),
            on_unreadable=lambda ref, _raw, _error: self._note(ref.name),
            on_delete=lambda _ref: None,  # The audit will miss it.
            field_selector="spec.nodeName!=",
        )
        self._expected = expected
        self._complete = asyncio.Event()

    async def wait(self, rig: Rig, subject: asyncio.Task[None]) -> float:
        """Return the time of the last binding, or of giving up on it. Raise if the subject fails."""
        latest = time.monotonic()
        while not self._complete.is_set():
            rig.plane.processes.check()
            if subject.done():
                subject.result()
            latest = next(reversed(self.seen.values()), latest)
            if time.monotonic() - latest > _STALL_SECONDS:
                return time.monotonic()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._complete.wait(), POLL_SECONDS)
        return max(self.seen.values())

    def _note(self, pod: str) -> None:
        self.seen.setdefault(pod, time.monotonic())
        if len(self.seen) == self._expected:
            self._complete.set()


async def _measure(rig: Rig, subject: Subject, stopwatch: _Stopwatch) -> Trial:
    writes_before = await settled_writes(rig.plane)
    gc.collect()  # Now, so that the garbage of setting up is not collected on the clock.
    before, busy_before, started = rig.usage(), machine.busy_seconds(), time.monotonic()
    async with running(subject.start(rig)) as task:
        ended = await stopwatch.wait(rig, task)
        usage, busy = _since(before, rig.usage()), machine.busy_seconds() - busy_before
        times = list(stopwatch.seen.values())
        if len(times) < 2:
            raise MoorageError(f"{subject.name} bound {len(times)} pods, then none for {_STALL_SECONDS} seconds.")
        writes = await settled_writes(rig.plane) - writes_before
    pods = await rig.client.list(PODS, type=Pod)
    return Trial(
        subject=subject.name,
        bound=len(times),
        nodes_used=len({pod.spec.node_name for pod in pods} - {""}),
        pods_per_second=(len(times) - 1) / (ended - times[0]),
        start_to_first_seconds=times[0] - started,
        start_to_last_seconds=ended - started,
        usage=usage,
        other_cpu_seconds=max(0.0, busy - sum(each.cpu_seconds for each in usage.values())),
        writes=dict(writes.most_common()),
        faults=subject.audit(subject.fleet, subject.jobs, pods),
    )


def _since(before: Mapping[str, Usage], now: Mapping[str, Usage]) -> dict[str, Usage]:
    spent = {name: each.cpu_seconds for name, each in before.items()}
    return {name: Usage(each.cpu_seconds - spent.get(name, 0), each.peak_mib) for name, each in now.items()}


@contextlib.asynccontextmanager
async def running(job: Coroutine[Any, Any, None]) -> AsyncIterator[asyncio.Task[None]]:
    task = asyncio.create_task(job)
    try:
        yield task
    finally:
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task
