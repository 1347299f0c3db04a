"""Whether the engine's time and memory grow faster than the cluster, over two tenfold steps."""

import gc
import itertools
import time
from pathlib import Path

from msgspec import Struct

from bench import machine
from bench.audit import audit_replay
from bench.engine import LOAD, scaled_trace
from bench.findings import Figure, Findings, Target
from bench.stage import in_own_process
from bench.suite import Suite, announce
from moorage.placement.engine import warm_up
from moorage.replay.offline import replay_offline

STEP = 10
_NEARLY_CONSTANT = Target("<=", 2, "there are also ten times as many")
# Work that is the same for each node comes out near 10, on either side, as less of it fits the processor's caches.
_IN_PROPORTION = Target("<=", 1.5 * STEP, "the cluster's growth, and half as much for noise")


class _Cost(Struct, frozen=True):
    nodes: int
    pods: int
    placed: int
    load_seconds: float
    decision_seconds: float
    memory_mib: float
    faults: list[str]


def run(suite: Suite) -> Findings:
    machine.require_usage()
    costs = []
    for nodes in (suite.sizes.growth_nodes // STEP**power for power in (2, 1, 0)):
        announce(f"growth: {nodes:,} nodes")
        costs.append(in_own_process(_measure, suite.traces, nodes))
    findings = Findings(faults=[f"{cost.nodes:,} nodes: {fault}" for cost in costs for fault in cost.faults])
    for cost in costs:
        findings.figures += [
            Figure(f"{cost.nodes:,} nodes: loading them", cost.load_seconds, "s"),
            Figure(f"{cost.nodes:,} nodes: a decision", 1e6 * cost.decision_seconds, "µs"),
            Figure(f"{cost.nodes:,} nodes: memory", cost.memory_mib, "MiB"),
        ]
        findings.notes.append(f"{cost.nodes:,} nodes took {cost.placed:,} of {cost.pods:,} pods.")
    for small, large in itertools.pairwise(costs):
        step = f"{large.nodes:,} against {small.nodes:,}"
        findings.figures += [
            Figure(f"{step}: loading", large.load_seconds / small.load_seconds, "x", _IN_PROPORTION),
            Figure(f"{step}: a decision", large.decision_seconds / small.decision_seconds, "x", _NEARLY_CONSTANT),
            Figure(f"{step}: memory", large.memory_mib / max(small.memory_mib, 1), "x", _IN_PROPORTION),
        ]
    findings.notes.append(
        f"The engine benchmark's trace, run to {LOAD:.0%} arrived, in a fresh process for each size. Times are CPU "
        "time. A decision is the mean, with price refreshes. Memory is what the process gained by the last pod."
    )
    return findings


def _measure(traces: Path | None, node_count: int) -> _Cost:
    _, nodes, pods = scaled_trace(traces, node_count)
    warm_up()
    gc.collect()
    gc.freeze()  # The trace is not the engine's to collect.
    marks: list[tuple[float, float]] = []
    settled = itertools.count(1)

    def mark() -> None:
        marks.append((time.process_time(), machine.resident_mib()))

    def mark_first_and_last() -> None:
        if next(settled) in (1, len(pods)):
            mark()

    mark()
    result = replay_offline(nodes, pods, on_settled=mark_first_and_last)
    (began, mib_before), (loaded, _), (ended, mib_after) = marks
    return _Cost(
        nodes=node_count,
        pods=len(pods),
        placed=result.placed,
        load_seconds=loaded - began,
        decision_seconds=(ended - loaded) / (len(pods) - 1),
        memory_mib=mib_after - mib_before,
        faults=audit_replay(nodes, pods, result.placements),
    )
