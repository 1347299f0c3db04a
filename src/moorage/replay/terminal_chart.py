"""Draws charts in text. Each policy has a mark of its own, so they read without colour too."""

import bisect
import math
from collections.abc import Sequence

from rich.columns import Columns
from rich.console import Group
from rich.text import Text

from moorage.model.requests import Policy
from moorage.replay.chart import X_TITLE, Axis, Chart, Curve

_MARKS = {Policy.PRICED: ("*", "bold green"), Policy.BINPACK: ("o", "blue"), Policy.SPREAD: ("x", "magenta")}
_LEAST_ROWS = 14
_LABEL_WIDTH = 4
_MARGIN = 10  # The columns that a chart needs beside its plot: labels, axis and the gap to the next chart.


def draw_charts(charts: Sequence[Chart], *, width: int) -> Group:
    """Put the charts side by side if `width` allows, with one legend."""
    plot_width = min(max(width // len(charts) - _MARGIN, 29), 57)
    legend = Text("   ").join(Text(f"{_MARKS[policy][0]} {policy}", _MARKS[policy][1]) for policy in charts[0].curves)
    return Group(Columns([_draw(chart, plot_width) for chart in charts], padding=(1, 2)), legend)


def _draw(chart: Chart, width: int) -> Text:
    # A whole number of rows between ticks puts each label on the row of its value.
    intervals = len(chart.y.ticks) - 1
    rows_per_tick = math.ceil(_LEAST_ROWS / intervals)
    top = rows_per_tick * intervals
    cells = [[(" ", "")] * width for _ in range(top + 1)]
    for policy, curve in reversed(list(chart.curves.items())):  # The first policy stays visible where curves meet.
        for column in range(width):
            value = _value_at(curve, chart.x.low + (chart.x.high - chart.x.low) * column / (width - 1))
            if value is not None and 0 <= (row := round(chart.y.fraction(value) * top)) <= top:
                cells[row][column] = _MARKS[policy]

    indent = " " * (_LABEL_WIDTH + 2)
    lines = [Text.assemble(indent, (chart.title, "bold"))]
    for row in range(top, -1, -1):
        tick, between = divmod(row, rows_per_tick)
        label = "" if between else f"{chart.y.ticks[tick]:g}"
        lines.append(Text.assemble((f"{label:>{_LABEL_WIDTH}} |", "dim"), *cells[row]))
    rule, labels = _x_axis(chart.x, width)
    lines += [Text(indent + line, "dim") for line in (rule, labels, X_TITLE.center(width))]
    return Text("\n", no_wrap=True).join(lines)


def _x_axis(axis: Axis, width: int) -> tuple[str, str]:
    rule, labels = ["-"] * width, ""
    for tick in axis.ticks:
        column, label = round(axis.fraction(tick) * (width - 1)), f"{tick:g}"
        rule[column] = "+"
        start = max(0, column - len(label) // 2)
        if not labels or start > len(labels):
            labels = labels.ljust(start) + label
    return "".join(rule), labels


def _value_at(curve: Curve, x: float) -> float | None:
    """Interpolate, or return None beyond the curve's end."""
    after = bisect.bisect_left(curve, x, key=lambda point: point[0])
    if after == len(curve):
        return None
    (x0, y0), (x1, y1) = curve[max(0, after - 1)], curve[after]
    return y1 if x1 == x0 else y0 + (y1 - y0) * (x - x0) / (x1 - x0)
