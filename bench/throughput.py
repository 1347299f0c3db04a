"""How fast Moorage binds a backlog of pods, beside the API server's ceiling and kube-scheduler."""

import sys
from collections.abc import Sequence
from functools import partial

import yaml

from bench.audit import audit_counts
from bench.ceiling import IN_FLIGHT, ceiling_subject
from bench.findings import Figure, Findings, Target
from bench.rig import Rig, Subject, Trial
from bench.suite import Sizes, Suite, median, median_rate
from bench.workload import GPUS_PER_NODE, SHARED_FRACTION, draw_jobs, pod_manifest, uniform_fleet
from moorage.placement.engine import warm_up

PERCENT_OF_CEILING = Target(">=", 75)
TIMES_KUBE_SCHEDULER = Target(">=", 3)
PEAK_MIB = Target("<=", 400)

_MOORAGE, _KUBE_SCHEDULER = "moorage", "kube-scheduler"
_UNREACHABLE_QPS = 1_000_000


def run(suite: Suite) -> Findings:
    sizes = suite.sizes
    subjects = (
        ceiling_subject(sizes.nodes, sizes.pods),
        _kube_scheduler(sizes),
        _moorage(sizes, _MOORAGE, cold=False),
        _moorage(sizes, f"{_MOORAGE} (cold cache)", cold=True),
    )
    warm_up()  # Fills the cache on disk that the warm subject reads.
    ceiling, kube, warm, cold = everyone = suite.trials(*subjects)
    sooner = Target("<", _start_to_last(kube).value, "kube-scheduler's")
    figures = [
        *(Figure(f"{each[0].subject}: first to last binding", median_rate(each), "pods/s") for each in everyone),
        Figure("moorage against the ceiling", 100 * median_rate(warm) / median_rate(ceiling), "%", PERCENT_OF_CEILING),
        Figure("moorage against kube-scheduler", median_rate(warm) / median_rate(kube), "x", TIMES_KUBE_SCHEDULER),
        _start_to_last(kube),
        _start_to_last(warm, sooner),
        _start_to_last(cold, sooner),
        _peak_memory(kube, _KUBE_SCHEDULER),
        _peak_memory(warm, _MOORAGE, PEAK_MIB),
        _peak_memory(cold, _MOORAGE, PEAK_MIB),
        *(figure for each in (ceiling, kube, warm) for figure in writes_per_pod(each)),
    ]
    notes = [
        f"{sizes.nodes:,} simulated nodes of {GPUS_PER_NODE} GPUs and {sizes.pods:,} waiting pods, on a fresh etcd "
        f"(without fsync) and kube-apiserver for each trial. Figures are medians; rounds: {suite.rounds}.",
        f"For Moorage and the ceiling, {SHARED_FRACTION:.0%} of the pods share a GPU. The ceiling sends ready-made "
        f"Bindings, {IN_FLIGHT} at a time. kube-scheduler cannot share, so all its pods take whole GPUs; it runs "
        "with no client rate limit and no leader election.",
        "With a cold cache, Moorage first compiles its scorer, as on the first start after an install.",
        "Writes are the API server's own count, and include the few that it makes itself.",
    ]
    return Findings(figures=figures, notes=notes)


def _moorage(sizes: Sizes, name: str, *, cold: bool) -> Subject:
    async def start(rig: Rig) -> None:
        env = {"NUMBA_CACHE_DIR": str(rig.plane.directory / "empty-cache")} if cold else {}
        rig.start(_MOORAGE, [sys.executable, "-m", "moorage", "scheduler", "--kubeconfig", rig.plane.kubeconfig], env)

    return Subject(name=name, fleet=uniform_fleet(sizes.nodes), jobs=draw_jobs(sizes.pods), start=start)


def start_kube_scheduler(rig: Rig, **more_settings: object) -> None:
    connection = {"kubeconfig": str(rig.plane.kubeconfig), "qps": _UNREACHABLE_QPS, "burst": _UNREACHABLE_QPS}
    settings = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "leaderElection": {"leaderElect": False},
        "clientConnection": connection,
    }
    config = rig.plane.directory / "kube-scheduler.yaml"
    config.write_text(yaml.safe_dump(settings | more_settings))
    rig.start(_KUBE_SCHEDULER, [rig.binaries.path(_KUBE_SCHEDULER), "--secure-port=0", "--config", config])


def _kube_scheduler(sizes: Sizes) -> Subject:
    async def start(rig: Rig) -> None:
        start_kube_scheduler(rig)

    return Subject(
        name=_KUBE_SCHEDULER,
        fleet=uniform_fleet(sizes.nodes, slots=1),
        jobs=draw_jobs(sizes.pods, shared_fraction=0),
        start=start,
        pod_manifest=partial(pod_manifest, scheduler="default-scheduler"),
        audit=audit_counts,
    )


def _start_to_last(trials: Sequence[Trial], target: Target | None = None) -> Figure:
    seconds = median(trials, lambda trial: trial.start_to_last_seconds)
    return Figure(f"{trials[0].subject}: process start to last binding", seconds, "s", target)


def _peak_memory(trials: Sequence[Trial], process: str, target: Target | None = None) -> Figure:
    mib = median(trials, lambda trial: trial.usage[process].peak_mib)
    return Figure(f"{trials[0].subject}: peak resident memory", mib, "MiB", target)


def writes_per_pod(trials: Sequence[Trial]) -> list[Figure]:
    def figure(kind: str) -> Figure:
        per_pod = median(trials, lambda trial: trial.writes.get(kind, 0) / trial.bound)
        return Figure(f"{trials[0].subject}: {kind}", per_pod, "per pod")

    return [figure(kind) for kind in dict.fromkeys(kind for trial in trials for kind in trial.writes)]
