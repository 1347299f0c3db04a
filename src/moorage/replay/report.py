"""Presents the results of a replay, for people or for programs."""

from collections.abc import Sequence

import msgspec
from rich import box
from rich.console import Console
from rich.table import Table

from moorage.replay.chart import plan_charts
from moorage.replay.result import Result
from moorage.replay.terminal_chart import draw_charts
from moorage.replay.workload import Workload


def print_text(console: Console, workload: Workload, results: Sequence[Result], *, live: bool) -> None:
    source = "a generated trace" if workload.generated else "the trace"
    order = "file order" if workload.seed is None else f"seed {workload.seed}"
    console.print(
        f"Replayed {source} {'on a sandbox' if live else 'offline'} ({order}).\n"
        f"Nodes: {len(workload.nodes):,}   GPUs: {workload.gpus:,}   Pods: {len(workload.pods):,}   "
        f"Arrived load: {results[0].curve[-1].arrived_percent:.1f}%",
        highlight=False,
    )
    console.print(_table(results))
    if results[0].curve[-1].arrived_percent:
        console.print(draw_charts(plan_charts(results), width=console.width))


def as_json(workload: Workload, results: Sequence[Result], *, live: bool) -> str:
    document = {
        "live": live,
        "generated": workload.generated,
        "seed": workload.seed,
        "nodes": len(workload.nodes),
        "gpus": workload.gpus,
        "pods": len(workload.pods),
        "arrivedPercent": results[0].curve[-1].arrived_percent,
        "skippedRows": [row.message for row in workload.skipped],
        "results": [
            {
                "policy": result.policy,
                "placed": result.placed,
                "allocationAt100Percent": result.allocation_at_100_percent,
                "allocationPercent": result.allocation_percent,
                "multiGpuPlacedPercent": result.multi_gpu_placed_percent,
                "seconds": round(result.seconds, 3),
                "curve": result.curve,
            }
            for result in results
        ],
    }
    return msgspec.json.format(msgspec.json.encode(document)).decode()


def _table(results: Sequence[Result]) -> Table:
    table = Table("Policy", box=box.SIMPLE_HEAD)
    for title in ("Pods\nplaced", "Allocated at\n100% load", "Allocated\nat the end", "Multi-GPU\npods placed", "Time"):
        table.add_column(title, justify="right")
    for result in results:
        table.add_row(
            result.policy,
            f"{result.placed:,}",
            _percent(result.allocation_at_100_percent),
            _percent(result.allocation_percent),
            _percent(result.multi_gpu_placed_percent),
            f"{result.seconds:.1f} s",
        )
    return table


def _percent(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}%"
