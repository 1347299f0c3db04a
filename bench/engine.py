"""How fast the placement engine decides with no Kubernetes around it, beside the API server's ceiling."""

import gc
import itertools
import statistics
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from bench import openb
from bench.audit import audit_replay
from bench.findings import Figure, Findings, Target
from bench.machine import Bystanders
from bench.suite import Suite, announce
from moorage.placement.engine import warm_up
from moorage.replay.arrivals import arrivals
from moorage.replay.generated import generate_trace
from moorage.replay.offline import replay_offline
from moorage.replay.trace import TraceNode, TracePod, capacity_of
from moorage.sandbox.binaries import UnsupportedPlatform

TIMES_CEILING = Target(">=", 15)

LOAD, _SEED = 0.95, 42


def run(suite: Suite) -> Findings:
    findings = _measure(suite)
    try:
        ceiling = suite.ceiling()
    except UnsupportedPlatform as error:
        findings.not_run.append(f"the comparison with the ceiling: {error}")
        return findings
    rate = findings.figures[0].value
    findings.figures.append(Figure("ceiling", ceiling, "pods/s"))
    findings.figures.append(Figure("engine against the ceiling", rate / ceiling, "x", TIMES_CEILING))
    return findings


def scaled_trace(traces: Path | None, node_count: int) -> tuple[str, list[TraceNode], list[TracePod]]:
    """Its name, its nodes repeated to that count, and enough pods to nearly fill them."""
    if traces:
        source, (nodes, pods) = "The openb default trace", openb.load(traces, "default")
    else:
        source, (nodes, pods) = "A generated trace (not openb, which needs --traces)", generate_trace(seed=_SEED)
    nodes = _repeated(nodes, node_count)
    return source, nodes, arrivals(pods, capacity_of(nodes), load=LOAD, seed=_SEED)


def _measure(suite: Suite) -> Findings:
    source, nodes, pods = scaled_trace(suite.traces, suite.sizes.engine_nodes)
    warm_up()
    rates, faults, bystanders = [], [], Bystanders()
    for number in range(1, suite.rounds + 1):
        announce(f"the engine, round {number} of {suite.rounds}")
        gc.collect()
        result = replay_offline(nodes, pods)
        rates.append(len(pods) / result.seconds)
        faults += audit_replay(nodes, pods, result.placements)
    notes = [
        f"{source}, with its nodes repeated to {len(nodes):,}: {len(pods):,} pods, or {LOAD:.0%} of capacity, "
        f"of which {result.placed:,} were placed.",
        "Elapsed time on one thread to observe, choose and book, with price refreshes and without compilation.",
        bystanders.describe(),
    ]
    return Findings(figures=[Figure("engine", statistics.median(rates), "decisions/s")], notes=notes, faults=faults)


def _repeated(nodes: Sequence[TraceNode], count: int) -> list[TraceNode]:
    copies = itertools.islice(itertools.cycle(nodes), count)
    return [replace(node, name=f"node-{index:05}") for index, node in enumerate(copies)]
