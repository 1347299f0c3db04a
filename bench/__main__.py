"""`python -m bench`"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from bench import (
    assembly,
    churn,
    engine,
    gangs,
    groups,
    growth,
    hami,
    healing,
    lifetimes,
    machine,
    openb,
    packing,
    report,
    scale,
    stalls,
    throughput,
)
from bench.findings import Findings
from bench.suite import ChurnChoice, Sizes, Suite
from moorage.cli.sandbox import BinariesDirectory
from moorage.model.errors import InvalidInput, MoorageError
from moorage.model.gangs import MAX_GANG_SIZE
from moorage.replay.files import check_outputs, write_file
from moorage.sandbox.binaries import UnsupportedPlatform

# In running order. Throughput comes first so that the ceiling's rounds alternate with those of its rivals.
BENCHMARKS: dict[str, Callable[[Suite], Findings]] = {
    "throughput": throughput.run,
    "gangs": gangs.run,
    "hami": hami.run,
    "healing": healing.run,
    "assembly": assembly.run,
    "engine": engine.run,
    "growth": growth.run,
    "lifetimes": lifetimes.run,
    "stalls": stalls.run,
    "packing": packing.run,
    "churn": churn.run,
    "scale": scale.run,
}
_ONLY_BY_NAME = ("scale",)  # They take minutes and gigabytes.
_FULL = Sizes()


def bench(
    names: Annotated[
        list[str] | None, typer.Argument(help=f"Any of {', '.join(BENCHMARKS)}. Default: all but the largest.")
    ] = None,
    *,
    nodes: Annotated[int, typer.Option(min=1, help="Simulated nodes on the API server.")] = _FULL.nodes,
    pods: Annotated[int, typer.Option(min=2, help="Pods that wait there.")] = _FULL.pods,
    extender_pods: Annotated[int, typer.Option(min=2, help="At most so many for the extender.")] = _FULL.extender_pods,
    engine_nodes: Annotated[int, typer.Option(min=1, help="Nodes for the engine alone.")] = _FULL.engine_nodes,
    scale_nodes: Annotated[int, typer.Option(min=8, help="Nodes for scale.")] = _FULL.scale_nodes,
    scale_pods: Annotated[int, typer.Option(min=2, help="Pods for scale.")] = _FULL.scale_pods,
    growth_nodes: Annotated[int, typer.Option(min=1000, help="The largest of growth's sizes.")] = _FULL.growth_nodes,
    pod_lifetimes: Annotated[int, typer.Option(min=10, help="Pods that come and go.")] = _FULL.pod_lifetimes,
    stall_nodes: Annotated[int, typer.Option(min=32, help="Full nodes for the stalls.")] = _FULL.stall_nodes,
    seeds: Annotated[int, typer.Option(min=1, help="Arrival orders for each packing figure.")] = _FULL.seeds,
    gang_pods: Annotated[int, typer.Option(min=2, max=MAX_GANG_SIZE, help="Pods in the gang.")] = _FULL.gang_pods,
    group_count: Annotated[int, typer.Option("--groups", min=1, help="Placement groups in the burst.")] = _FULL.groups,
    members: Annotated[int, typer.Option(min=16, max=MAX_GANG_SIZE, help="In the largest instance.")] = _FULL.members,
    steady_seconds: Annotated[int, typer.Option(min=1, help="How long to count its writes.")] = _FULL.steady_seconds,
    churn_lifetimes: Annotated[
        int, typer.Option("--lifetimes", min=1, help="A churn run's length, in mean lifetimes.")
    ] = _FULL.lifetimes,
    trace: Annotated[list[str] | None, typer.Option(help="Churn on this trace only. Repeatable.")] = None,
    seed: Annotated[list[int] | None, typer.Option(help="Churn with this seed only. Repeatable.")] = None,
    load: Annotated[
        list[float] | None, typer.Option(min=0.01, max=2, help="Churn at this load only, such as 0.9. Repeatable.")
    ] = None,
    variant: Annotated[
        list[str] | None, typer.Option(help=f"Churn with only this of {', '.join(churn.VARIANTS)}. Repeatable.")
    ] = None,
    rounds: Annotated[int, typer.Option(min=1, help="Time each subject this often, in turns, for a median.")] = 1,
    all_policies: Annotated[bool, typer.Option("--all-policies", help="Pack with binpack and spread too.")] = False,
    traces: Annotated[
        Path | None, typer.Option(metavar="DIR", envvar=openb.DIRECTORY_VARIABLE, help="The openb trace's CSV files.")
    ] = None,
    ray_python: Annotated[
        Path | None, typer.Option(metavar="FILE", envvar=groups.RAY_VARIABLE, help="A Python that can import Ray.")
    ] = None,
    binaries: BinariesDirectory = None,
    json: Annotated[Path | None, typer.Option(metavar="FILE", help="Write every measurement here.")] = None,
) -> None:
    """Measure Moorage against its targets. Exits with 1 if one is missed or an audit fails."""
    if unknown := [name for name in names or () if name not in BENCHMARKS]:
        raise InvalidInput(f"there is no benchmark named {unknown[0]!r}. Choose from {', '.join(BENCHMARKS)}.")
    choice = ChurnChoice(traces=trace or (), seeds=seed or (), loads=load or (), variants=variant or ())
    churn.check_choice(choice)
    if traces:
        openb.check_directory(traces)
    if json:
        check_outputs([json], openb.files(traces) if traces else [])
    sizes = Sizes(
        nodes=nodes,
        pods=pods,
        extender_pods=extender_pods,
        engine_nodes=engine_nodes,
        scale_nodes=scale_nodes,
        scale_pods=scale_pods,
        seeds=seeds,
        gang_pods=gang_pods,
        groups=group_count,
        members=members,
        steady_seconds=steady_seconds,
        lifetimes=churn_lifetimes,
        growth_nodes=growth_nodes,
        pod_lifetimes=pod_lifetimes,
        stall_nodes=stall_nodes,
    )
    suite = Suite(
        sizes,
        rounds=rounds,
        all_policies=all_policies,
        traces=traces,
        binaries=binaries,
        ray_python=ray_python,
        churn=choice,
    )

    outcome = report.Outcome(hardware=machine.hardware(), sizes=sizes, rounds=rounds, trials=suite.finished)
    report.print_heading(outcome)
    for name in BENCHMARKS:
        if name in names if names else name not in _ONLY_BY_NAME:
            outcome.benchmarks[name] = _run(name, suite, required=bool(names))
            report.print_findings(name, outcome.benchmarks[name])
    report.print_ending(outcome)
    if json:
        write_file(json, report.as_json(outcome))
    if outcome.failures():
        raise typer.Exit(1)


def _run(name: str, suite: Suite, *, required: bool) -> Findings:
    try:
        return BENCHMARKS[name](suite)
    except UnsupportedPlatform as error:
        if required:
            raise
        return Findings(not_run=[f"{name}: {error}"])


def main() -> None:
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.command()(bench)
    try:
        app(prog_name="python -m bench")
    except MoorageError as error:
        sys.exit(f"bench: {error}")


if __name__ == "__main__":
    main()
