"""`moorage replay`."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

from moorage.cli.device_config import DeviceConfig
from moorage.cli.options import Context, Format, Kubeconfig, Output, SchedulerNames, XpuTemplates
from moorage.cli.output import print_json_as, warn
from moorage.cli.progress import progress_bar
from moorage.cli.sandbox import BinariesDirectory
from moorage.model.errors import InvalidInput, MoorageError
from moorage.model.requests import Policy
from moorage.model.wording import counted
from moorage.replay import files, report
from moorage.replay.chart import plan_charts
from moorage.replay.result import Result
from moorage.replay.svg_chart import draw_svg
from moorage.replay.trace import SkippedRow
from moorage.replay.workload import DEFAULT_LOAD, DEFAULT_SEED, Workload, load_workload
from moorage.sandbox.binaries import Binaries, find_binaries

_OVER_TIME = "Over time"
_SECONDS_IN = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


def _seconds(text: str) -> float:
    if not (match := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?)([smhd]?)", text.strip())):
        raise typer.BadParameter(f"{text!r} is not a time. Write seconds, or a number with s, m, h or d, such as 12h")
    return float(match[1]) * _SECONDS_IN[match[2]]


def _time_option(help: str) -> Any:
    return typer.Option(parser=_seconds, metavar="TIME", help=help, rich_help_panel=_OVER_TIME)


def _option(*names: str, help: str) -> Any:
    return typer.Option(*names, help=help, rich_help_panel=_OVER_TIME, show_default=False)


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
    departures: Annotated[bool, _option("--departures", help="Follow creation_time and deletion_time.")] = False,
    churn: Annotated[bool, _option("--churn", help="Draw pods at random, at --load. Default load: 0.9.")] = False,
    snapshot: Annotated[Path | None, _option(help="Start from this file of `moorage snapshot` or kubectl.")] = None,
    from_cluster: Annotated[bool, _option("--from-cluster", help="Start from your cluster. It only reads.")] = False,
    queues: Annotated[Path | None, _option(help="Queue manifests, in place of any in the snapshot.")] = None,
    lifetime: Annotated[float | None, _time_option("The mean of drawn run times. Default: 7h.")] = None,
    duration: Annotated[float | None, _time_option("Stop after so long.")] = None,
    termination: Annotated[float | None, _time_option("How long an evicted pod takes to leave. Default: 30s.")] = None,
    restart: Annotated[bool, _option("--restart", help="An evicted pod starts its run time again.")] = False,
    preempt: Annotated[bool | None, _option("--preempt/--no-preempt", help="Preempt and reclaim. Default: on.")] = None,
    reserve: Annotated[
        bool | None, _option("--reserve/--no-reserve", help="Keep room for large pods. Default: off.")
    ] = None,
    moves: Annotated[bool | None, _option("--moves/--no-moves", help="Defragment automatically. Default: off.")] = None,
    all_movable: Annotated[bool, _option("--all-movable", help="Take every pod to allow moves.")] = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    scheduler_name: SchedulerNames = None,
    device_config: DeviceConfig = None,
    xpu_templates: XpuTemplates = None,
) -> None:
    """Run a trace of pods through the placement engine, and show how tightly it packs the GPUs.

    Without --nodes and --pods, the trace is a generated one. Pods never leave, and one that does not fit is dropped,
    unless --departures, --churn or a snapshot runs the whole scheduler over time.
    """
    policies = dict.fromkeys([*(policy or [Policy.PRICED]), *(Policy if compare else ())])
    from_cluster = from_cluster or bool(kubeconfig or context)
    times = {"lifetime": lifetime, "duration": duration, "termination": termination}
    if departures or churn or snapshot or from_cluster:
        from moorage.cli.replay_timed import replay_timed
        from moorage.cli.settings import cluster_settings
        from moorage.cli.snapshot import take
        from moorage.replay.timed.capture import read_capture
        from moorage.replay.timed.staging import Wishes

        why = "is for a replay in which pods never leave. Leave it out"
        _refuse(why, placements=placements, arrivals=arrivals, chart=chart, live=live, binaries=binaries)
        _refuse("draws its own times, so it does not go with --departures", churn=churn and departures)
        _refuse("is for --churn. Add that, or leave it out", load=None if churn else load)
        _refuse("does not go with a cluster to read. Choose one", snapshot=snapshot if from_cluster else None)
        _refuse("must be more than 0", lifetime=lifetime == 0, duration=duration == 0)
        given: dict[str, Any] = {"nodes": nodes, "pods": pods, "queues": queues, "load": load, "seed": seed, **times}
        given |= {"departures": departures, "churn": churn, "restart": restart, "all_movable": all_movable}
        wishes = Wishes(**{name: value for name, value in given.items() if value is not None})
        settings = cluster_settings(scheduler_name, device_config, xpu_templates, "")
        settings = replace(settings, preempt=preempt is not False, reserve=bool(reserve), auto_defrag=bool(moves))
        capture = take(kubeconfig, context, settings) if from_cluster else read_capture(snapshot) if snapshot else None
        _fail_for(replay_timed(wishes, capture, settings, policies, output))
        return
    why = "needs a replay over time. Add --departures, --churn, --snapshot or --from-cluster"
    _refuse(why, queues=queues, restart=restart, all_movable=all_movable, **times)
    _refuse(why, preempt=preempt, no_preempt=preempt is False, reserve=reserve, no_reserve=reserve is False)
    _refuse(why, moves=moves, no_moves=moves is False, scheduler_name=scheduler_name or None)
    _refuse(why, device_config=device_config, xpu_templates=xpu_templates)
    files.check_outputs(_given(placements, arrivals, chart), _given(nodes, pods))
    workload = load_workload(nodes, pods, load=load, seed=seed, warn=warn)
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
    if output is not Format.TEXT:
        print_json_as(report.as_json(workload, results, live=live), output)
    else:
        report.print_text(Console(), workload, results, live=live)
    _fail_for(workload.skipped)


def _refuse(why: str, **options: object) -> None:
    for name, value in options.items():
        if value is not None and value is not False:
            raise InvalidInput(f"--{name.replace('_', '-')} {why}")


def _fail_for(skipped: Sequence[SkippedRow]) -> None:
    if count := len(skipped):
        raise MoorageError(f"the results leave out {counted(count, 'bad row')}, named above")


def _given(*paths: Path | None) -> list[Path]:
    return [path for path in paths if path]


def _run_offline(workload: Workload, policy: Policy) -> Result:
    from moorage.replay.offline import replay_offline

    with progress_bar(policy, len(workload.pods)) as advance:
        return replay_offline(workload.nodes, workload.pods, policy, on_settled=advance)


def _run_live(workload: Workload, policies: Iterable[Policy], binaries: Binaries) -> list[Result]:
    from moorage.replay.live import replay_live
    from moorage.sandbox.tasks import run_interruptibly

    results = []

    async def run_each() -> None:
        for policy in policies:
            with progress_bar(policy, len(workload.pods)) as advance:
                results.append(await replay_live(binaries, workload.nodes, workload.pods, policy, on_settled=advance))

    if interruption := run_interruptibly(run_each()):
        raise typer.Exit(128 + interruption)
    return results
