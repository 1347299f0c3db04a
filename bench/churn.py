"""How long large pods wait on a full cluster where pods come and go, and what each remedy contributes."""

import gc
import itertools
import os
import statistics
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import lru_cache, partial
from pathlib import Path

from msgspec import Struct

from bench import openb
from bench.audit import audit_history
from bench.findings import Figure, Findings, Target
from bench.suite import ChurnChoice, Suite, announce
from moorage.model.errors import InvalidInput
from moorage.model.requests import Policy
from moorage.replay.timed.churn import DEFAULT_LIFETIME_SECONDS, churn
from moorage.replay.timed.manifests import PodMaker, node_object
from moorage.replay.timed.measures import Measures, Waits, measure, summarize_waits, waits_by_size
from moorage.replay.timed.scenario import DEFAULT_TERMINATION_SECONDS, Job, Scenario
from moorage.replay.timed.simulation import simulate
from moorage.replay.trace import Standing, TimedPod, TraceNode, capacity_of
from moorage.scheduler.settings import DEFAULT_NAME, Settings

VARIANTS = {
    "baseline": Settings(policy=Policy.BINPACK),
    "priced": Settings(),
    "reservations": Settings(reserve=True),
    "moves": Settings(auto_defrag=True),
    "both": Settings(reserve=True, auto_defrag=True),
}
_PROTOCOL = ChurnChoice(traces=("default", "multigpu30"), seeds=(42, 43, 44), loads=(0.9, 0.95), variants=(*VARIANTS,))
_LARGE = "8"
_MOST_MOVED_PERCENT = 2


class _Run(Struct, frozen=True):
    trace: str
    load: float
    seed: int
    variant: str

    def __str__(self) -> str:
        return f"{self.trace} at {self.load:.0%}, {self.variant}, seed {self.seed}"


class _Outcome(Struct, frozen=True):
    measures: Measures
    waits: dict[str, list[tuple[float, bool]]]
    faults: list[str]
    cpu_seconds: float


class _Pooled(Struct, frozen=True):
    """One variant over all seeds."""

    large: Waits | None
    others: Waits | None
    allocation_percent: float
    moved_percent: float


def check_choice(choice: ChurnChoice) -> None:
    for noun, chosen, known in ("trace", choice.traces, openb.TRACES), ("variant", choice.variants, VARIANTS):
        if unknown := [name for name in chosen if name not in known]:
            raise InvalidInput(f"there is no {noun} named {unknown[0]!r}. Choose from {', '.join(known)}.")


def run(suite: Suite) -> Findings:
    if not suite.traces:
        return Findings(not_run=[f"churn, which needs the openb traces. {openb.HOW_TO_GET}"])
    choice, lifetimes = suite.churn, suite.sizes.lifetimes
    traces, loads = choice.traces or _PROTOCOL.traces, choice.loads or _PROTOCOL.loads
    variants, seeds = choice.variants or _PROTOCOL.variants, choice.seeds or _PROTOCOL.seeds
    runs = list(itertools.starmap(_Run, itertools.product(traces, loads, seeds, variants)))
    outcomes: dict[_Run, _Outcome] = {}
    with ProcessPoolExecutor(min(len(runs), os.cpu_count() or 1)) as pool:
        for each, outcome in zip(runs, pool.map(partial(_simulate, suite.traces, lifetimes), runs), strict=True):
            announce(f"churn: finished {each} in {outcome.cpu_seconds:.0f} s")
            outcomes[each] = outcome

    findings = Findings(notes=[_protocol_note(lifetimes, seeds)])
    findings.faults = [f"{each}: {fault}" for each, outcome in outcomes.items() for fault in outcome.faults]
    for trace, load in itertools.product(traces, loads):
        title = f"{trace} at {load:.0%}"
        pooled = {name: _pool([outcomes[_Run(trace, load, seed, name)] for seed in seeds]) for name in variants}
        for name in variants:
            findings.figures += _figures(title, name, pooled)
        findings.notes += _notes(title, pooled)
    return findings


def _simulate(directory: Path, lifetimes: int, run: _Run) -> _Outcome:
    gc.collect()
    gc.disable()  # A run keeps nearly all that it makes, so collections would only take time.
    started = time.process_time()
    nodes, pods, scenario = _stage(directory, lifetimes, run.trace, run.load, run.seed)
    history = simulate(scenario, VARIANTS[run.variant])
    faults = audit_history(nodes, pods, history.lives)
    return _Outcome(measure(history), waits_by_size(history), faults, time.process_time() - started)


@lru_cache(maxsize=1)
def _stage(
    directory: Path, lifetimes: int, trace: str, load: float, seed: int
) -> tuple[list[TraceNode], list[TimedPod], Scenario]:
    nodes, shapes = openb.load(directory, trace)
    duration, movable, maker = lifetimes * DEFAULT_LIFETIME_SECONDS, Standing(movable=True), PodMaker(DEFAULT_NAME)
    pods = churn(
        [TimedPod(pod.name, pod.shape, movable) for pod in shapes],
        capacity_of(nodes),
        load=load,
        lifetime=DEFAULT_LIFETIME_SECONDS,
        duration=duration,
        seed=seed,
    )
    jobs = [Job(maker.pod(pod.name, pod.shape, pod.standing), pod.arrival, pod.seconds) for pod in pods]
    scenario = Scenario(nodes=list(map(node_object, nodes)), jobs=jobs, duration=duration, warm_up=duration / 2)
    return nodes, pods, scenario


def _pool(outcomes: Sequence[_Outcome]) -> _Pooled:
    large = [wait for outcome in outcomes for wait in outcome.waits.get(_LARGE, ())]
    others = [wait for outcome in outcomes for size, waits in outcome.waits.items() if size != _LARGE for wait in waits]
    return _Pooled(
        summarize_waits(_LARGE, large) if large else None,
        summarize_waits("others", others) if others else None,
        statistics.fmean(outcome.measures.allocation_percent for outcome in outcomes),
        statistics.fmean(outcome.measures.moved_percent for outcome in outcomes),
    )


def _figures(title: str, variant: str, pooled: Mapping[str, _Pooled]) -> Iterator[Figure]:
    own, name, judged = pooled[variant], f"{title}, {variant}", variant == "both"
    baseline = pooled.get("baseline") if judged else None
    if own.large:
        bound = baseline.large.p95_seconds / 120 if baseline and baseline.large else 0
        target = Target("<=", bound, "half the baseline's") if bound else None
        yield Figure(f"{name}: 8-GPU wait, 95th percentile", own.large.p95_seconds / 60, "min", target)
        yield Figure(f"{name}: 8-GPU wait, median", own.large.median_seconds / 60, "min")
        yield Figure(f"{name}: 8-GPU pods never placed", 100 * own.large.never_placed / own.large.jobs, "%")
    if own.others:
        yield Figure(f"{name}: others' wait, 95th percentile", own.others.p95_seconds / 60, "min")
    target = Target(">=", baseline.allocation_percent, "the baseline's") if baseline else None
    yield Figure(f"{name}: allocation", own.allocation_percent, "%", target)
    if VARIANTS[variant].auto_defrag:
        yield Figure(
            f"{name}: pods moved", own.moved_percent, "%", Target("<", _MOST_MOVED_PERCENT) if judged else None
        )


def _protocol_note(lifetimes: int, seeds: Sequence[int]) -> str:
    hours = DEFAULT_LIFETIME_SECONDS / 3600
    return (
        f"Simulated. Pods run for {hours:g} h on average. Every one allows moves, and a moved one takes "
        f"{DEFAULT_TERMINATION_SECONDS} s to leave and keeps its progress. A run starts at its full load and lasts "
        f"{lifetimes * hours:g} h, of which the second half is measured. Waits are pooled over seeds "
        f"{', '.join(map(str, seeds))}, and the rest are means."
    )


def _notes(title: str, pooled: Mapping[str, _Pooled]) -> Iterator[str]:
    large = next(iter(pooled.values())).large
    yield f"{title}: {large.jobs if large else 0:,} pods of 8 GPUs arrived in the measured time."
    if not (baseline := pooled.get("baseline")) or not (waits := baseline.large):
        return
    if not waits.p95_seconds:
        yield f"{title}: the baseline's 95th-percentile wait is 0, so the target of half of it is not judged."
    elif waits.never_placed > 0.05 * waits.jobs:
        yield (
            f"{title}: the baseline never placed {waits.never_placed:,} of them. Their waits are cut short by the "
            "end of the run, so its 95th percentile is a lower bound and may grow with the run's length."
        )
