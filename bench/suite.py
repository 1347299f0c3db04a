"""What the benchmarks of one run share: its settings, and the trials made so far."""

import statistics
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import uvloop
from msgspec import Struct

from bench import machine
from bench.ceiling import ceiling_subject
from bench.rig import Subject, Trial, run_trial
from moorage.replay.timed.churn import DEFAULT_LIFETIMES
from moorage.sandbox.binaries import find_binaries


class Sizes(Struct, frozen=True, kw_only=True):
    """The defaults are the sizes that the targets are set for."""

    nodes: int = 5000
    pods: int = 3000
    extender_pods: int = 2000
    engine_nodes: int = 10_000
    seeds: int = 10
    gang_pods: int = 1024
    groups: int = 200
    members: int = 1000
    steady_seconds: int = 30
    lifetimes: int = DEFAULT_LIFETIMES
    growth_nodes: int = 100_000
    pod_lifetimes: int = 200_000
    stall_nodes: int = 10_000
    scale_nodes: int = 10_000
    scale_pods: int = 50_000


class ChurnChoice(Struct, frozen=True, kw_only=True):
    """Which runs of the churn benchmark to make. An empty field takes the protocol's."""

    traces: Sequence[str] = ()
    seeds: Sequence[int] = ()
    loads: Sequence[float] = ()
    variants: Sequence[str] = ()


@dataclass(slots=True)
class Suite:
    sizes: Sizes
    rounds: int = 1
    all_policies: bool = False
    traces: Path | None = None
    binaries: Path | None = None
    ray_python: Path | None = None
    churn: ChurnChoice = field(default_factory=ChurnChoice)
    finished: list[Trial] = field(default_factory=list)

    def trials(self, *subjects: Subject) -> list[list[Trial]]:
        """Each subject's trials. They take turns, so that a slow spell of the machine falls on all of them.

        A subject that this run has already measured is not measured again.
        """
        machine.require_usage()
        binaries = find_binaries(self.binaries)
        fresh = [subject for subject in subjects if not self._trials_of(subject)]
        for number in range(1, self.rounds + 1):
            for subject in fresh:
                announce(f"{subject.name}, round {number} of {self.rounds}")
                self.finished.append(uvloop.run(run_trial(binaries, subject)))
        return [self._trials_of(subject) for subject in subjects]

    def ceiling(self) -> float:
        """The pods per second that the API server can bind, as measured in this run."""
        [trials] = self.trials(ceiling_subject(self.sizes.nodes, self.sizes.pods))
        return median_rate(trials)

    def _trials_of(self, subject: Subject) -> list[Trial]:
        return [trial for trial in self.finished if trial.subject == subject.name]


def median(trials: Iterable[Trial], measure: Callable[[Trial], float]) -> float:
    return statistics.median(map(measure, trials))


def median_rate(trials: Iterable[Trial]) -> float:
    return median(trials, lambda trial: trial.pods_per_second)


def announce(step: str) -> None:
    print(f"running {step}", file=sys.stderr, flush=True)
