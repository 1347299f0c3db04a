"""How fast pods are bound to nodes that HAMi's device plugin serves, by Moorage alone and as an extender."""

import asyncio
import contextlib
import sys
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

import aiohttp
import msgspec
from msgspec import Struct

from bench.audit import audit_hami
from bench.ceiling import ceiling_subject
from bench.findings import Figure, Findings, Target
from bench.rig import Rig, Subject, Trial, create_pods
from bench.suite import Sizes, Suite, median, median_rate
from bench.throughput import start_kube_scheduler, writes_per_pod
from bench.workload import GPUS_PER_NODE, draw_jobs, pod_manifest, uniform_fleet
from moorage.kube.decoding import Metadata
from moorage.kube.informer import Informer
from moorage.kube.resources import NODES, PODS
from moorage.placement.engine import warm_up
from moorage.sandbox.control_plane import POLL_SECONDS, START_SECONDS
from moorage.sandbox.fleet import NodeSpec, node_manifest
from moorage.sandbox.processes import LOOPBACK, free_port

PERCENT_OF_CEILING = Target(">=", 15)
NODES_USED = Target("<=", 350)

_MOORAGE, _SCHEDULER_NAME = "moorage", "hami-scheduler"
_RESOURCES = ("nvidia.com/gpu", "nvidia.com/gpumem", "nvidia.com/gpucores")
_UNLOCK = {"metadata": {"annotations": {"hami.io/mutex.lock": None}}}


def run(suite: Suite) -> Findings:
    sizes = suite.sizes
    subjects = (ceiling_subject(sizes.nodes, sizes.pods), native_subject(sizes), extender_subject(sizes))
    warm_up()
    ceiling, native, extender = suite.trials(*subjects)
    figures = [
        Figure("ceiling: first to last binding", median_rate(ceiling), "pods/s"),
        *_figures(native, ceiling, PERCENT_OF_CEILING, NODES_USED),
        *_figures(extender, ceiling),
    ]
    notes = [
        f"{sizes.nodes:,} simulated nodes of {GPUS_PER_NODE} GPUs, registered as HAMi's device plugin does it. "
        f"{sizes.pods:,} pods wait for Moorage alone, and {len(subjects[2].jobs):,} for kube-scheduler with Moorage as "
        f"its extender. All name {_SCHEDULER_NAME}. Figures are medians; rounds: {suite.rounds}.",
        "A stand-in for the plugin clears a node's lock as soon as it sees the bind, which is one of the PATCH nodes "
        "for each pod. A real plugin waits for the kubelet. The ceiling takes no locks.",
        "kube-scheduler has no client rate limit. In a large cluster it offers the extender only some of the nodes, "
        "and others each time, so more are used.",
    ]
    return Findings(figures=figures, notes=notes)


def native_subject(sizes: Sizes) -> Subject:
    async def start(rig: Rig) -> None:
        _start_moorage(rig, f"{LOOPBACK}:0", "--scheduler-name", _SCHEDULER_NAME)
        await _release_locks(rig)

    return _subject("hami native", sizes.nodes, sizes.pods, start=start)


def extender_subject(sizes: Sizes) -> Subject:
    extender: dict[str, object] = {
        "filterVerb": "filter",
        "bindVerb": "bind",
        "nodeCacheCapable": True,
        "httpTimeout": "30s",
        "managedResources": [{"name": name, "ignoredByScheduler": True} for name in _RESOURCES],
    }

    async def prepare(rig: Rig, subject: Subject) -> None:
        """Until it leads it refuses every call, and kube-scheduler's back-off would be timed."""
        await create_pods(rig, subject)
        probes, address = f"{LOOPBACK}:{free_port()}", f"{LOOPBACK}:{free_port()}"
        extender["urlPrefix"] = f"http://{address}"
        _start_moorage(rig, probes, "--extender-listen", address)
        await _until_leading(rig, probes)

    async def start(rig: Rig) -> None:
        start_kube_scheduler(rig, profiles=[{"schedulerName": _SCHEDULER_NAME}], extenders=[extender])
        await _release_locks(rig)

    return _subject("hami extender", sizes.nodes, min(sizes.pods, sizes.extender_pods), start=start, prepare=prepare)


def registered_node(spec: NodeSpec) -> dict[str, Any]:
    card = {"count": spec.slots, "devmem": spec.device_memory_mib, "devcore": 100, "type": spec.model}
    cards = [
        {"id": id, "index": index, "numa": 2 * index // spec.device_count, "mode": "hami-core", "health": True} | card
        for index, id in enumerate(spec.device_ids())
    ]
    manifest = node_manifest(spec)
    manifest["metadata"]["annotations"] = {"hami.io/node-nvidia-register": msgspec.json.encode(cards).decode()}
    return manifest


def _subject(name: str, nodes: int, pods: int, **steps: Any) -> Subject:
    return Subject(
        name=name,
        fleet=uniform_fleet(nodes),
        jobs=draw_jobs(pods),
        node_manifest=registered_node,
        pod_manifest=partial(pod_manifest, scheduler=_SCHEDULER_NAME),
        audit=audit_hami,
        **steps,
    )


def _figures(
    trials: Sequence[Trial], ceiling: Sequence[Trial], percent: Target | None = None, nodes: Target | None = None
) -> list[Figure]:
    name = trials[0].subject
    return [
        Figure(f"{name}: first to last binding", median_rate(trials), "pods/s"),
        Figure(f"{name} against the ceiling", 100 * median_rate(trials) / median_rate(ceiling), "%", percent),
        Figure(f"{name}: nodes used", median(trials, lambda trial: trial.nodes_used), "nodes", nodes),
        *writes_per_pod(trials),
    ]


def _start_moorage(rig: Rig, probes: str, *flags: str) -> None:
    command = ["scheduler", "--kubeconfig", str(rig.plane.kubeconfig), "--listen", probes, *flags]
    rig.start(_MOORAGE, [sys.executable, "-m", "moorage", *command])


async def _until_leading(rig: Rig, probes: str) -> None:
    deadline = time.monotonic() + START_SECONDS
    async with aiohttp.ClientSession() as http:
        while time.monotonic() < deadline:
            rig.plane.processes.check()
            with contextlib.suppress(aiohttp.ClientConnectionError):
                async with http.get(f"http://{probes}/leader") as reply:
                    if reply.ok:
                        return
            await asyncio.sleep(POLL_SECONDS)
    raise rig.plane.processes[_MOORAGE].failure(f"did not lead after {START_SECONDS} seconds")


class _Place(Struct, rename="camel"):
    node_name: str


class _BoundPod(Struct):
    metadata: Metadata
    spec: _Place


async def _release_locks(rig: Rig) -> None:
    """Stand in for every node's device plugin, until cancelled."""
    served: set[str] = set()
    async with asyncio.TaskGroup() as tasks:

        def serve(pod: _BoundPod) -> None:
            if pod.metadata.uid not in served:  # By its next change, the lock is another pod's.
                served.add(pod.metadata.uid)
                tasks.create_task(rig.client.patch(NODES, pod.spec.node_name, _UNLOCK))

        await Informer(
            rig.client,
            PODS,
            _BoundPod,
            on_change=serve,
            on_unreadable=lambda _ref, _raw, _error: None,
            on_delete=lambda _ref: None,
            field_selector="spec.nodeName!=",
        ).run()
