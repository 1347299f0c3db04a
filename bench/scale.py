"""A very large cluster on the real API server: throughput, memory, failover, and staying responsive."""

import math
import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TypeVar

from msgspec import Struct

from bench.ceiling import IN_FLIGHT, ceiling_subject
from bench.findings import Figure, Findings, Target
from bench.rig import Rig, Subject, create_pods
from bench.scale_ordeals import PODS_PER_WAITER, Endurance, put_through
from bench.scale_probes import REVIEW_SECONDS, SMALL_POD_SECONDS, Replica, Strain
from bench.suite import Sizes, Suite, median_rate
from bench.throughput import PERCENT_OF_CEILING
from bench.workload import GPUS_PER_NODE
from moorage.model.errors import InvalidInput
from moorage.model.wording import counted
from moorage.placement.engine import warm_up
from moorage.sandbox.crds import install_crds

PEAK_MIB = Target("<=", 1024)
FAILOVER_SECONDS = Target("<=", 17, "the lease and 2 s")
RENEWAL_GAP_SECONDS = Target("<=", 3, "the period and 1 s")
WEBHOOK_MS = Target("<=", 250)
SMALL_POD_WAIT_SECONDS = Target("<=", 2)
_TIMES_SMALLER = 4
_STARTS = 3  # At each size. Growth divides two differences, which one noisy start would swamp.
GROWTH = Target("<=", 1.25 * _TIMES_SMALLER, f"{_TIMES_SMALLER} is linear")

_Round = TypeVar("_Round")


class _Start(Struct, frozen=True):
    """From a process's start until it has caught up with a cluster whose pods are all bound."""

    seconds: float
    cpu_seconds: float
    peak_mib: float


def run(suite: Suite) -> Findings:
    sizes = suite.sizes
    nodes, pods = sizes.scale_nodes, sizes.scale_pods
    fewer_nodes, fewer_pods = math.ceil(nodes / _TIMES_SMALLER), max(2, pods // _TIMES_SMALLER)
    starts: tuple[list[_Start], ...] = ([], [], [])
    endurances: list[Endurance] = []
    rival = _ceiling(nodes, pods, starts[2])
    _check_room(rival, sizes)
    warm_up()
    *_, ceiling, moorage = suite.trials(
        _ceiling(1, 2, starts[0]),
        _ceiling(fewer_nodes, fewer_pods, starts[1]),
        rival,
        _moorage(rival, sizes.gang_pods, endurances),
    )
    figures = [
        Figure("ceiling: first to last binding", median_rate(ceiling), "pods/s"),
        Figure("moorage: first to last binding", median_rate(moorage), "pods/s"),
        Figure(
            "moorage against the ceiling", 100 * median_rate(moorage) / median_rate(ceiling), "%", PERCENT_OF_CEILING
        ),
        *_endurance_figures(endurances),
        *_start_figures(starts, (1, fewer_nodes, nodes)),
    ]
    notes = [
        f"{nodes:,} simulated nodes of {GPUS_PER_NODE} GPUs and {pods:,} waiting pods, as in the throughput "
        f"benchmark. All of them are timed: once by ready-made Bindings, {IN_FLIGHT} at a time, and once by a lone "
        f"Moorage, each on a fresh etcd and kube-apiserver. Figures are medians, or the worst where they say so; "
        f"rounds: {suite.rounds}.",
        f"That leader then serves a scrape, places a gang of {sizes.gang_pods:,} whole nodes, and preempts for a pod "
        f"that could use any node. Meanwhile a small pod is created every {SMALL_POD_SECONDS:g} s, and the webhook is "
        f"called every {REVIEW_SECONDS:g} s.",
        f"Then {pods // PODS_PER_WAITER:,} pods come that fit nowhere. A standby is started, the leader gets SIGKILL "
        "just after a renewal, and one pod is created. The standby reaches the server through a relay in the "
        "benchmark's process, which then refuses to resume its watches, so that it lists everything again. Few "
        "objects have changed by then.",
        f"Growth compares the two larger starts, each less the start on one node. Each is a median of {_STARTS}.",
    ]
    return Findings(figures=figures, notes=notes, faults=[fault for each in endurances for fault in each.faults])


def _check_room(subject: Subject, sizes: Sizes) -> None:
    whole = subject.fleet[0].device_memory_mib
    taken = sum(job.gpus * (job.memory_mib or whole) for job in subject.jobs) / (whole * GPUS_PER_NODE)
    if 1.25 * taken + sizes.gang_pods + 2 > sizes.scale_nodes:
        raise InvalidInput(
            f"{sizes.scale_nodes:,} nodes may not hold {sizes.scale_pods:,} pods and a gang of {sizes.gang_pods:,}. "
            "Raise --scale-nodes."
        )


def _ceiling(nodes: int, pods: int, starts: list[_Start]) -> Subject:
    async def time_starts(rig: Rig, _subject: Subject) -> None:
        for number in range(_STARTS):
            replica, began = Replica(rig, f"start-{number}"), time.monotonic()
            replica.start(rig.plane.kubeconfig)
            await replica.until("/leader")
            usage = replica.usage()
            starts.append(_Start(time.monotonic() - began, usage.cpu_seconds, usage.peak_mib))
            rig.plane.processes[replica.name].stop()

    name = f"ceiling on {counted(nodes, 'node')}"
    return replace(ceiling_subject(nodes, pods), name=name, prepare=_prepare, afterwards=time_starts)


def _moorage(ceiling: Subject, gang_pods: int, endurances: list[Endurance]) -> Subject:
    leaders: list[Replica] = []

    async def start(rig: Rig) -> None:
        leaders.append(Replica(rig, "moorage"))
        leaders[-1].start(rig.plane.kubeconfig)

    async def afterwards(rig: Rig, subject: Subject) -> None:
        endurances.append(await put_through(rig, subject, leaders[-1], gang_pods))

    return replace(ceiling, name=ceiling.name.replace("ceiling", "moorage"), start=start, afterwards=afterwards)


async def _prepare(rig: Rig, subject: Subject) -> None:
    await install_crds(rig.client)
    await create_pods(rig, subject)


def _endurance_figures(rounds: list[Endurance]) -> Iterable[Figure]:
    yield Figure("leader: peak resident memory", _median(rounds, lambda each: each.leader_mib), "MiB", PEAK_MIB)
    yield Figure("standby: peak resident memory", _median(rounds, lambda each: each.standby_mib), "MiB", PEAK_MIB)
    yield Figure("the same, once it has led", _median(rounds, lambda each: each.successor_mib), "MiB", PEAK_MIB)
    failover = _median(rounds, lambda each: each.failover_seconds)
    yield Figure("SIGKILL to the next binding", failover, "s", FAILOVER_SECONDS)
    for ordeal in rounds[0].strains:
        yield from _strain_figures(ordeal, [each.strains[ordeal] for each in rounds])


def _strain_figures(ordeal: str, rounds: list[Strain]) -> Iterable[Figure]:
    yield Figure(f"{ordeal} took", _median(rounds, lambda each: each.took), "s")
    gap, webhook = max(each.renewal_gap for each in rounds), max(each.webhook for each in rounds)
    yield Figure(f"{ordeal}: longest gap between renewals", gap, "s", RENEWAL_GAP_SECONDS)
    yield Figure(f"{ordeal}: slowest answer of the webhook", 1000 * webhook, "ms", WEBHOOK_MS)
    wait = max(each.small_pod for each in rounds)
    yield Figure(f"{ordeal}: a small pod's longest wait", wait, "s", SMALL_POD_WAIT_SECONDS)


def _start_figures(starts: Iterable[list[_Start]], nodes: Iterable[int]) -> Iterable[Figure]:
    cpu, mib = [], []
    for rounds, count in zip(starts, nodes, strict=True):
        cpu.append(_median(rounds, lambda each: each.cpu_seconds))
        mib.append(_median(rounds, lambda each: each.peak_mib))
        title = f"start on {counted(count, 'node')}"
        yield Figure(f"{title}: time to catch up", _median(rounds, lambda each: each.seconds), "s")
        yield Figure(f"{title}: CPU time", cpu[-1], "s")
        yield Figure(f"{title}: peak resident memory", mib[-1], "MiB")
    for what, (least, fewer, most) in (("CPU time", cpu), ("memory", mib)):
        if fewer > least:  # Or else the sizes are too small to tell apart.
            yield Figure(f"growth of a start's {what}", (most - least) / (fewer - least), "x", GROWTH)


def _median(rounds: Iterable[_Round], measure: Callable[[_Round], float]) -> float:
    return statistics.median(map(measure, rounds))
