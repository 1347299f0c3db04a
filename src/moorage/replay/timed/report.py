"""Presents the figures of simulations, for people or for programs."""

from collections.abc import Mapping, Sequence

import msgspec
from rich import box
from rich.console import Console
from rich.table import Table

from moorage.model.requests import Policy
from moorage.replay.table import quoted
from moorage.replay.timed.measures import Measures
from moorage.replay.trace import SkippedRow

_UNITS = ((2 * 86400, 86400, "d"), (2 * 3600, 3600, "h"), (120, 60, "min"))  # From, in, and called.


def as_json(results: Mapping[Policy, Measures], *, nodes: int, seed: int, skipped: Sequence[SkippedRow]) -> str:
    document = {
        "seed": seed,
        "nodes": nodes,
        "skippedRows": [row.message for row in skipped],
        "results": [{"policy": policy, **msgspec.to_builtins(each)} for policy, each in results.items()],
    }
    return msgspec.json.format(msgspec.json.encode(document)).decode()


def print_text(console: Console, results: Mapping[Policy, Measures], *, nodes: int, seed: int) -> None:
    for position, (policy, measures) in enumerate(results.items()):
        if not position:
            console.print(
                f"Nodes: {nodes:,}   Devices: {measures.devices:,}   Pods: {measures.pods:,}   Seed: {seed}\n"
            )
        console.print(f"{policy}, over {_span(measures.seconds)}", style="bold")
        console.print(
            f"Allocated: {measures.allocation_percent:.2f}%   Evictions: {measures.evictions:,}   "
            f"Moves: {measures.moves:,} ({measures.moved_percent:.2f}% of pods)"
        )
        waits = _table("Devices", "Jobs", "Median wait", "95th percentile", "Never placed")
        for row in measures.waits:
            median, p95 = _span(row.median_seconds), _span(row.p95_seconds)
            waits.add_row(row.size, f"{row.jobs:,}", median, p95, f"{row.never_placed:,}")
        console.print(waits if measures.waits else "No pod had to be placed.")
        if measures.queues:
            queues = _table("Queue", "Used", "Share", "Used of share")
            for queue in measures.queues:
                ratio = f"{100 * queue.used / queue.share:.1f}%" if queue.share else "-"
                name = queue.name if queue.name.isprintable() else quoted(queue.name)
                queues.add_row(name or "(in no queue)", f"{queue.used:,.2f}", f"{queue.share:,.2f}", ratio)
            console.print(queues)
        if measures.fairness_index is not None:
            console.print(f"Fairness index: {measures.fairness_index:.3f}\n")


def _table(first: str, *numbers: str) -> Table:
    table = Table(first, box=box.SIMPLE_HEAD)
    for title in numbers:
        table.add_column(title, justify="right")
    return table


def _span(seconds: float) -> str:
    return next(
        (f"{seconds / unit:.1f} {name}" for least, unit, name in _UNITS if seconds >= least), f"{seconds:.0f} s"
    )
