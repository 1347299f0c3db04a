"""How long the scheduler's heavy work keeps its event loop from the lease, and small pods from their nodes."""

import asyncio
import functools
import itertools

from msgspec import Struct

from bench.findings import Figure, Findings, Target
from bench.memory_api import Manifest
from bench.stage import Stage, in_own_process, perform
from bench.stalls_scenes import HAVE_LONG_STEPS, SCENES, FullCluster
from bench.suite import Suite, announce
from moorage.kube.resources import PODS
from moorage.scheduler.settings import Settings

# Milliseconds: for the longest turn, and for a small pod's longest wait.
IN_SLICES = Target("<=", 250), Target("<=", 500)
WITH_LONG_STEPS = Target("<=", 1000, "a tenth of the renew deadline"), Target("<=", 1500)

_MEMBERS, _SMALL_PODS_PER_SECOND = 1024, 10
_SMALL_SPEC = {"schedulerName": "moorage", "containers": [{"name": "main", "resources": {"requests": {"cpu": "100m"}}}]}


class _Stall(Struct, frozen=True):
    scene: str
    seconds: float
    turn_seconds: float
    wait_seconds: float


class _SmallPods:
    """They ask for no GPU, so there is always room for them. Each is deleted once it is bound."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._due_at: dict[str, float] = {}
        self._longest = 0.0
        stage.api.on_bound = self._bound

    async def run(self) -> None:
        clock, began = self._stage.clock, self._stage.clock.monotonic()
        for number in itertools.count():
            # Its wait counts from when it was due, since a stall holds up this task too.
            await clock.sleep((due_at := began + number / _SMALL_PODS_PER_SECOND) - clock.monotonic())
            self._due_at[name := f"small-{number}"] = due_at
            self._stage.api.put(PODS, {"metadata": {"name": name, "namespace": "small"}, "spec": _SMALL_SPEC})

    def take_longest_wait(self) -> float:
        now = self._stage.clock.monotonic()
        longest, self._longest = max(self._longest, now - min(self._due_at.values(), default=now)), 0
        return longest

    def _bound(self, pod: Manifest) -> None:
        if (due_at := self._due_at.pop(name := pod["metadata"]["name"], None)) is not None:
            self._longest = max(self._longest, self._stage.clock.monotonic() - due_at)
            self._stage.api.remove(PODS, name, "small")


def run(suite: Suite) -> Findings:
    announce("stalls")
    nodes, members = suite.sizes.stall_nodes, min(_MEMBERS, suite.sizes.stall_nodes // 4)
    play = functools.partial(_play, nodes, members)
    stalls, faults = in_own_process(perform, play, Settings(auto_defrag=True), work_takes_time=True)
    findings = Findings(faults=faults)
    for stall in stalls:
        turn, wait = WITH_LONG_STEPS if stall.scene in HAVE_LONG_STEPS else IN_SLICES
        findings.figures += [
            Figure(f"{stall.scene}: longest turn", 1000 * stall.turn_seconds, "ms", turn),
            Figure(f"{stall.scene}: a small pod's longest wait", 1000 * stall.wait_seconds, "ms", wait),
        ]
    findings.notes = [
        f"The real scheduler on {nodes:,} full nodes, with a simulated API server in its process. Gangs have "
        f"{members:,} members. Time is that thread's CPU time, and idle time is skipped.",
        "A turn is one pass of the event loop, which is how long the lease and the webhook may have to wait.",
        f"The scenes lasted: {', '.join(f'{stall.scene} {stall.seconds:.1f} s' for stall in stalls)}.",
    ]
    return findings


async def _play(nodes: int, members: int, stage: Stage) -> tuple[list[_Stall], list[str]]:
    cluster, stalls, clock = FullCluster(stage, nodes, members), [], stage.clock
    term = await stage.start()
    small_pods = _SmallPods(stage)
    arriving = asyncio.create_task(small_pods.run())
    for title, scene in SCENES.items():
        began, stage.timeline.longest_turn = clock.monotonic(), 0
        if not await scene(cluster):
            stage.api.faults.append(f"{title}: it did not end as it should")
        seconds = clock.monotonic() - began
        await cluster.clear()
        stalls.append(_Stall(title, seconds, stage.timeline.longest_turn, small_pods.take_longest_wait()))
    arriving.cancel()
    if stage.scheduler.current_term() is not term:
        stage.api.faults.append("the scheduler lost its lease")
    return stalls, stage.api.faults
