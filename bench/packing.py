"""How tightly Moorage packs GPUs, beside Fragmentation Gradient Descent (FGD; Weng et al., USENIX ATC 2023)."""

import random
import statistics
from collections.abc import Callable, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from bench import openb
from bench.audit import audit_replay
from bench.findings import Figure, Findings, Target
from bench.machine import Bystanders
from bench.suite import Suite, announce
from moorage.model.requests import Policy
from moorage.replay.arrivals import arrivals
from moorage.replay.generated import generate_trace
from moorage.replay.offline import replay_offline
from moorage.replay.result import Result
from moorage.replay.trace import WHOLE_GPU, TraceNode, TracePod, capacity_of


class Measure(Struct, frozen=True):
    name: str
    read: Callable[[Result], float | None]
    fgd: Mapping[str, float]  # By trace.
    margin: float  # The target, in points over FGD.
    fgd_source: str


MEASURES = (
    Measure(
        "allocation at 100% arrived",
        lambda result: result.allocation_at_100_percent,
        {"default": 95.23, "gpushare60": 91.25, "multigpu30": 96.36, "gpuspec20": 94.66, "cpu100": 95.21},
        margin=0.6,
        fgd_source="published",
    ),
    Measure(
        "allocation at 130% arrived",
        lambda result: result.allocation_percent,
        {"default": 95.39, "gpushare60": 91.40, "multigpu30": 96.46, "gpuspec20": 94.84, "cpu100": 95.35},
        margin=0.6,
        fgd_source="published",
    ),
    Measure(
        "multi-GPU pods placed",
        lambda result: result.multi_gpu_placed_percent,
        {"default": 75.1, "gpushare60": 69.8, "multigpu30": 74.4, "gpuspec20": 69.4, "cpu100": 73.5},
        margin=-2,
        fgd_source="re-implemented",
    ),
)
# The shares, in thousandths, that the generated trace's sharing pods draw from.
MIXES: dict[str, Sequence[int]] = {
    "eighths": range(125, WHOLE_GPU, 125),
    "eighths and thirds": (*range(125, WHOLE_GPU, 125), 333, 666),
    "random shares": range(1, WHOLE_GPU),
}

_LOAD, _FIRST_SEED = 1.3, 42
_FGD_NOTES = (
    "FGD is not run here. Its allocations are the published ones. Its multi-GPU shares are not published: "
    "they come from a re-implementation.",
    "The arrivals follow FGD's protocol but are not the same orders, and the multi-GPU share moves by several "
    "points from one order to another.",
)


def run(suite: Suite) -> Findings:
    seeds = range(_FIRST_SEED, _FIRST_SEED + suite.sizes.seeds)
    findings, bystanders = Findings(notes=[f"Means over seeds {seeds[0]} to {seeds[-1]}."]), Bystanders()

    def pack(name: str, nodes: Sequence[TraceNode], pods: Sequence[TracePod], policies: Sequence[Policy]) -> None:
        announce(f"packing on {name}")
        orders = [arrivals(pods, capacity_of(nodes), load=_LOAD, seed=seed) for seed in seeds]
        for policy in policies:
            results = [replay_offline(nodes, order, policy) for order in orders]
            findings.figures += _figures(name, policy, results)
            for order, result in zip(orders, results, strict=True):
                findings.faults += [f"{name}, {policy}: {f}" for f in audit_replay(nodes, order, result.placements)]

    if suite.traces:
        findings.notes += _FGD_NOTES
        for trace in openb.TRACES:
            pack(trace, *openb.load(suite.traces, trace), list(Policy) if suite.all_policies else [Policy.PRICED])
    else:
        findings.not_run.append(f"the openb traces, and so the comparison with FGD. {openb.HOW_TO_GET}")
    policies = list(Policy) if suite.all_policies else [Policy.PRICED, Policy.BINPACK]
    for mix, shares in MIXES.items():
        pack(f"generated {mix}", *_generate_mix(shares), policies)
    findings.notes.append(bystanders.describe())
    return findings


def _figures(trace: str, policy: Policy, results: Sequence[Result]) -> list[Figure]:
    figures = []
    for measure in MEASURES:
        target = None
        if policy is Policy.PRICED and (fgd := measure.fgd.get(trace)):
            target = Target(">=", round(fgd + measure.margin, 2), f"FGD {fgd:.2f}, {measure.fgd_source}")
        mean = statistics.fmean(measure.read(result) or 0 for result in results)
        figures.append(Figure(f"{trace}, {policy}: {measure.name}", mean, "%", target))
    return figures


def _generate_mix(shares: Sequence[int]) -> tuple[list[TraceNode], list[TracePod]]:
    rng = random.Random(_FIRST_SEED)
    nodes, pods = generate_trace(seed=_FIRST_SEED)

    def redrawn(pod: TracePod) -> TracePod:
        return TracePod(pod.name, replace(pod.shape, gpu_milli=rng.choice(shares)))

    return nodes, [redrawn(pod) if 0 < pod.shape.gpu_milli < WHOLE_GPU else pod for pod in pods]
