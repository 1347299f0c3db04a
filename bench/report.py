"""The outcome of a run, for people and as JSON."""

import msgspec
from msgspec import Struct

from bench.findings import Figure, Findings
from bench.rig import Trial
from bench.suite import Sizes
from moorage.cli.output import console, table

_MOST_FAILURES_SHOWN = 20
_VERDICTS = {None: "", True: "met", False: "MISSED"}


class Outcome(Struct, kw_only=True):
    hardware: str
    sizes: Sizes
    rounds: int
    trials: list[Trial]
    benchmarks: dict[str, Findings] = {}

    def failures(self) -> list[str]:
        """A line for each missed target, then for each fault that an audit found."""
        named = self.benchmarks.items()
        return [
            *(f"missed: {name}: {each.name}" for name, found in named for each in found.figures if each.met is False),
            *(f"audit: {name}: {fault}" for name, found in named for fault in found.faults),
            *(f"audit: {trial.subject}: {fault}" for trial in self.trials for fault in trial.faults),
        ]


def as_json(outcome: Outcome) -> str:
    document = msgspec.to_builtins(outcome) | {"failures": outcome.failures()}
    for name, findings in outcome.benchmarks.items():
        for entry, figure in zip(document["benchmarks"][name]["figures"], findings.figures, strict=True):
            entry["met"] = figure.met
    return msgspec.json.format(msgspec.json.encode(document)).decode() + "\n"


def print_heading(outcome: Outcome) -> None:
    print(f"Hardware: {outcome.hardware}", flush=True)
    if outcome.sizes != Sizes():
        print("The targets are set for the default sizes, and this run has others.", flush=True)


def print_findings(name: str, findings: Findings) -> None:
    out = console()
    out.print(f"\n{name}", style="bold")
    if findings.figures:
        figures = table("FIGURE", "MEASURED", "TARGET", "")
        for figure in findings.figures:
            figures.add_row(figure.name, _amount(figure.value, figure.unit), _target(figure), _VERDICTS[figure.met])
        out.print(figures)
    for note in findings.notes:
        out.print(f"- {note}")
    for part in findings.not_run:
        out.print(f"- Not run: {part}")


def print_ending(outcome: Outcome) -> None:
    out = console()
    if outcome.trials:
        out.print("\nEach trial on the API server, from the subject's start to its last binding", style="bold")
        trials = table("SUBJECT", "PODS/S", "SECONDS", "AUDIT", "OTHER CPU S", "CPU S (PEAK MIB) BY PROCESS")
        for trial in outcome.trials:
            trials.add_row(
                trial.subject,
                f"{trial.pods_per_second:,.0f}",
                f"{trial.start_to_last_seconds:.2f}",
                "FAILED" if trial.faults else "passed",
                f"{trial.other_cpu_seconds:.1f}",
                ", ".join(f"{name} {use.cpu_seconds:.1f} ({use.peak_mib:,.0f})" for name, use in trial.usage.items()),
            )
        out.print(trials)
    failures = outcome.failures()
    out.print()
    for line in failures[:_MOST_FAILURES_SHOWN]:
        out.print(line)
    if len(failures) > _MOST_FAILURES_SHOWN:
        out.print(f"and {len(failures) - _MOST_FAILURES_SHOWN:,} more")
    if not failures:
        judged = sum(bool(figure.target) for found in outcome.benchmarks.values() for figure in found.figures)
        out.print(f"Targets met: {judged} of the {judged} that were measured. No audit failed.")


def _target(figure: Figure) -> str:
    if (target := figure.target) is None:
        return ""
    return f"{target.relation} {_amount(target.bound, figure.unit)}" + (f" ({target.basis})" if target.basis else "")


def _amount(value: float, unit: str) -> str:
    decimals = 0 if value >= 200 else 4 if 0 < value < 0.01 else 2
    return f"{value:,.{decimals}f} {unit}"
