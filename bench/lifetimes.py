"""Whether the scheduler's memory stays flat while pods come and go, and none is like an earlier one."""

import asyncio
import functools
import gc
import itertools
import random
from collections import deque

from msgspec import Struct
from msgspec.structs import replace

from bench import machine
from bench.findings import Figure, Findings, Target
from bench.memory_api import Manifest
from bench.stage import Stage, in_own_process, perform
from bench.stage_objects import MOVABLE, apart_from, gang, pod, queue
from bench.suite import Suite, announce
from bench.workload import Job, draw_jobs, uniform_fleet
from moorage.kube.resources import BUDGETS, NAMESPACES, NODES, PODS, QUEUES, QUOTAS, Resource
from moorage.sandbox.fleet import RACK, node_manifest
from moorage.scheduler.settings import Settings

LATE_AGAINST_EARLY = Target("<=", 1.03)
SETTINGS = Settings(reserve=True, auto_defrag=True, hami_metrics=True)

_NODES, _SEED = 64, 1
_PODS_PER_SECOND, _LONGEST_LIFE_SECONDS = 25, 36
_SECONDS_PER_RUSH, _RUSH_SECONDS = 800, 35  # In a rush, pods live longer and the cluster overflows.
_SECONDS_PER_TEAM, _TEAMS_KEPT = 10, 6
_SAMPLES, _EARLY = 10, 4  # By the fifth, the bounded caches are full and so is the scheduler's hour of history.


class Tally(Struct):
    pods: int = 0
    bound: int = 0
    evicted: int = 0
    gangs: int = 0
    nodes_replaced: int = 0


class Turnover:
    """A cluster that is full now and then, in which every name, label and request is used for a short while."""

    def __init__(self, stage: Stage) -> None:
        self.tally = Tally()
        self._stage, self._api = stage, stage.api
        self._rng = random.Random(_SEED)
        self._jobs = itertools.cycle(draw_jobs(1000))
        self._nodes = deque(uniform_fleet(_NODES))
        self._teams: deque[str] = deque()
        self._seconds = 0
        for node in self._nodes:
            self._api.put(NODES, node_manifest(node))

    async def run_until(self, pods: int) -> None:
        tally = self.tally
        while tally.pods < pods:
            if self._seconds % _SECONDS_PER_TEAM == 0:
                self._replace_team()
                self._replace_node()
            if self._seconds % 60 == 0:
                deque(self._stage.scheduler.scrape(), maxlen=0)
            self._seconds += 1
            goal = tally.pods + _PODS_PER_SECOND
            while tally.pods < goal:
                self._submit(self._draw(f"job-{tally.pods}", self._teams[-1]))
            await self._stage.clock.sleep(1)
        tally.bound, tally.evicted = self._api.binds, self._api.evictions

    async def drain(self) -> None:
        """Until every pod has gone."""
        await self._stage.clock.sleep(3 * _LONGEST_LIFE_SECONDS)

    def _draw(self, name: str, team: str) -> list[Manifest]:
        rng, job = self._rng, replace(next(self._jobs), name=name)
        labels, kind = {"app": name, f"{team}/run": name}, rng.randrange(1000)
        if kind < 5:
            self.tally.gangs += 1
            return gang(name, team, rng.randint(2, 6), rng.choice((1, 4)), topology=f"{RACK}=PACK")
        if kind < 8:
            return [pod(Job(name, 8), team, labels=labels, priority=rng.randint(1, 10**6))]
        if kind < 10:  # It waits until it is deleted.
            return [pod(job, team, labels=labels, nodeSelector={f"{team}/pool": name})]
        if kind < 12:
            return [pod(Job(name, memory_mib=8192, cores=101 + self.tally.pods), team)]  # It is invalid.
        if kind < 20:
            return [pod(job, team, labels=labels, affinity=apart_from(name))]
        if kind < 25:
            term = {"topologyKey": RACK, "labelSelector": {"matchLabels": {f"{team}/run": name}}}
            spread = term | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
            return [pod(job, team, labels=labels, topologySpreadConstraints=[spread])]
        if kind < 75:
            return [pod(replace(job, gpus=1, memory_mib=rng.randint(1, 40_000)), team, cpu_milli=rng.randint(1, 4000))]
        return [pod(job, team, labels=labels, annotations=MOVABLE if kind < 200 else {})]

    def _submit(self, pods: list[Manifest]) -> None:
        in_rush = self._seconds % _SECONDS_PER_RUSH < _RUSH_SECONDS
        seconds = self._rng.randint(_LONGEST_LIFE_SECONDS // 2 if in_rush else 1, _LONGEST_LIFE_SECONDS)
        loop = asyncio.get_running_loop()
        for manifest in pods:
            metadata = manifest["metadata"]
            self._api.put(PODS, manifest)
            loop.call_later(seconds, self._api.remove, PODS, metadata["name"], metadata["namespace"])
        self.tally.pods += len(pods)

    def _replace_team(self) -> None:
        self._teams.append(team := f"team-{self._seconds}")
        for resource, manifest in _belongings(team):
            self._api.put(resource, manifest)
        if len(self._teams) > _TEAMS_KEPT:
            for resource, manifest in _belongings(self._teams.popleft()):
                self._api.remove(resource, manifest["metadata"]["name"], manifest["metadata"].get("namespace", ""))

    def _replace_node(self) -> None:
        """Its successor has a name, devices, a rack, a label and a taint of its own."""
        old, name = self._nodes.popleft(), f"spare-{self._seconds}"
        self._api.remove(NODES, old.name)
        self._nodes.append(node := replace(old, name=name, labels={RACK: f"rack-{self._seconds // 40}", name: "true"}))
        manifest = node_manifest(node)
        self._api.put(
            NODES, manifest | {"spec": {"taints": [{"key": "starting", "value": name, "effect": "NoSchedule"}]}}
        )
        self._api.put(NODES, manifest)
        self.tally.nodes_replaced += 1


def _belongings(team: str) -> list[tuple[Resource, Manifest]]:
    metadata = {"name": team, "namespace": team}
    budget = {"spec": {"selector": {"matchLabels": {"app": team}}}, "status": {"disruptionsAllowed": 1}}
    quota = {"spec": {"hard": {"limits.nvidia.com/gpucores": "3000"}}}
    return [
        (NAMESPACES, {"metadata": {"name": team, "labels": {"team": team}}}),
        (QUEUES, queue(team, team, guarantee=_NODES // 2)),
        *[(QUOTAS, {"metadata": dict(metadata)} | quota)] * team.endswith("00"),
        (BUDGETS, {"metadata": dict(metadata)} | budget),
    ]


class _Outcome(Struct):
    resident_mib: list[float]
    tally: Tally
    hours: float
    faults: list[str]


def run(suite: Suite) -> Findings:
    machine.require_usage()
    announce("lifetimes")
    outcome = in_own_process(perform, functools.partial(_play, suite.sizes.pod_lifetimes), SETTINGS)
    tally, (early, *_, late) = outcome.tally, outcome.resident_mib[_EARLY:]
    figures = [
        Figure("resident memory, half way", early, "MiB"),
        Figure("resident memory, at the end", late, "MiB"),
        Figure("the end against half way", late / early, "x", LATE_AGAINST_EARLY),
    ]
    notes = [
        f"The real scheduler, with a simulated API server in its process, for {outcome.hours:.1f} simulated hours.",
        f"Of {tally.pods:,} pods, {tally.bound:,} were bound and {tally.evicted:,} evicted. The others were deleted "
        f"as they waited. There were {tally.gangs:,} gangs, and {tally.nodes_replaced:,} new nodes and teams.",
        f"MiB after each tenth: {', '.join(f'{mib:.1f}' for mib in outcome.resident_mib)}.",
    ]
    return Findings(figures=figures, notes=notes, faults=outcome.faults)


async def _play(pods: int, stage: Stage) -> _Outcome:
    turnover = Turnover(stage)
    outcome = _Outcome([], turnover.tally, 0, stage.api.faults)
    term = await stage.start()
    for sample in range(1, _SAMPLES + 1):
        await turnover.run_until(pods * sample // _SAMPLES)
        gc.collect()
        outcome.resident_mib.append(machine.resident_mib())
    outcome.hours = stage.clock.monotonic() / 3600
    await turnover.drain()
    if stage.scheduler.current_term() is not term:
        outcome.faults.append("the scheduler began a new term, which frees all that it held")
    if left := term.engine.ledger.bookings:
        outcome.faults.append(f"{len(left):,} bookings outlived every pod")
    return outcome
