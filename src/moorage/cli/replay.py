"""`moorage replay`."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from moorage.cli.options import Format, Output
from moorage.cli.sandbox import BinariesDirectory
from moorage.model.errors import MoorageError
from moorage.model.requests import Policy
from moorage.replay import files, report
from moorage.replay.chart import plan_charts
from moorage.replay.result import Result
from moorage.replay.svg_chart import draw_svg
from moorage.replay.workload import DEFAULT_LOAD, DEFAULT_SEED, Workload, load_workload
from moorage.sandbox.binaries import Binaries, find_binaries


def replay(
    *,
    nodes: Annotated[Path | None, typer.Option(help="CSV of sn, cpu_milli, memory_mib, gpu and model.")] = None,
    pods: Annotated[
        Path | None, typer.Option(help="CSV of name, cpu_milli, memory_mib, num_gpu, gpu_milli and maybe gpu_spec.")
    ] = None,
    load: Annotated[
        float | None,
        typer.Option(help=f"Shuffle, then drop or repeat pods to this load. Default with --seed: {DEFAULT_LOAD}."),
    ] = None,
    seed: Annotated[int | None, typer.Option(help=f"For the shuffle. Default with --load: {DEFAULT_SEED}.")] = None,
    policy: Annotated[list[Policy] | None, typer.Option(help="Repeat it to compare several. Default: priced.")] = None,
    compare: Annotated[bool, typer.Option("--compare", help="Run every policy.")] = False,
    placements: Annotated[Path | None, typer.Option(help="Write the first policy's name,node,gpus here.")] = None,
    arrivals: Annotated[Path | None, typer.Option(help="Write the pods here, in the order of arrival.")] = None,
    chart: Annotated[Path | None, typer.Option(help="Draw the chart in this SVG file.")] = None,
    live: Annotated[bool, typer.Option("--live", help="Create real pods on a sandbox cluster.")] = False,
    binaries: BinariesDirectory = None,
    output: Output = Format.TEXT,
) -> None:
    """Run a trace of pods through the placement engine, and show how tightly it packs the GPUs.

    Without --nodes and --pods, the trace is a generated one.
    """
    files.check_outputs(_given(placements, arrivals, chart), _given(nodes, pods))
    workload = load_workload(nodes, pods, load=load, seed=seed, warn=_warn)
    policies = dict.fromkeys([*(policy or [Policy.PRICED]), *(Policy if compare else ())])
    if live:
        results = _run_live(workload, policies, find_binaries(binaries))
    else:
        results = [_run_offline(workload, each) for each in policies]

    if placements:
        files.write_file(placements, files.placements_csv(results[0].placements, workload.skipped_pods))
    if arrivals:
        files.write_file(arrivals, files.pods_csv(workload.pods))
    if chart:
        files.write_file(chart, draw_svg(plan_charts(results)))
    if output is Format.JSON:
        print(report.as_json(workload, results, live=live))
    else:
        report.print_text(Console(), workload, results, live=live)
    if count := len(workload.skipped):
        raise MoorageError(f"the results leave out {count:,} bad {'row' if count == 1 else 'rows'}, named above")


def _given(*paths: Path | None) -> list[Path]:
    return [path for path in paths if path]


def _warn(message: str) -> None:
    print(f"moorage: {message}", file=sys.stderr)


@contextmanager
def _progress_bar(policy: Policy, total: int) -> Iterator[Callable[[], None]]:
    """Yield a function that counts one pod. Only a terminal sees the bar."""
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task(policy, total=total)
        yield lambda: progress.advance(task)


def _run_offline(workload: Workload, policy: Policy) -> Result:
    from moorage.replay.offline import replay_offline

    with _progress_bar(policy, len(workload.pods)) as advance:
        return replay_offline(workload.nodes, workload.pods, policy, on_settled=advance)


def _run_live(workload: Workload, policies: Iterable[Policy], binaries: Binaries) -> list[Result]:
    from moorage.replay.live import replay_live
    from moorage.sandbox.tasks import run_interruptibly

    results = []

    async def run_each() -> None:
        for policy in policies:
            with _progress_bar(policy, len(workload.pods)) as advance:
                results.append(await replay_live(binaries, workload.nodes, workload.pods, policy, on_settled=advance))

    if interruption := run_interruptibly(run_each()):
        raise typer.Exit(128 + interruption)
    return results
