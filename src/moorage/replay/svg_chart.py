"""Draws charts as one SVG image."""

from collections.abc import Iterator, Sequence

from moorage.model.requests import Policy
from moorage.replay.chart import X_TITLE, Chart

# Colours that stay apart for colour-blind readers, and dashes for print.
_STROKES = {
    Policy.PRICED: 'stroke="#009e73"',
    Policy.BINPACK: 'stroke="#0072b2" stroke-dasharray="8 4"',
    Policy.SPREAD: 'stroke="#d55e00" stroke-dasharray="2 3"',
}
_WIDTH, _HEIGHT = 380, 260  # Of one plot.
_LEFT, _RIGHT, _TOP, _BOTTOM = 50, 30, 45, 85  # Margins around it.
_LEGEND_PITCH = 120


def draw_svg(charts: Sequence[Chart]) -> str:
    pitch = _LEFT + _WIDTH + _RIGHT
    width, height = pitch * len(charts), _TOP + _HEIGHT + _BOTTOM
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
        ' font-family="sans-serif" font-size="12" fill="#333" role="img">',
        "<title>GPU allocation against arrived load</title>",
        f'<rect width="{width}" height="{height}" fill="#fff"/>',
    ]
    for position, chart in enumerate(charts):
        lines += [f'<g transform="translate({position * pitch + _LEFT} {_TOP})">', *_axes(chart), *_plot(chart), "</g>"]
    for position, policy in enumerate(charts[0].curves):
        x, y = _LEFT + position * _LEGEND_PITCH, height - 20
        lines.append(f'<path d="M{x} {y}h30" stroke-width="2" {_STROKES[policy]}/>')
        lines.append(f'<text x="{x + 38}" y="{y + 4}">{policy}</text>')
    return "\n".join([*lines, "</svg>", ""])


def _axes(chart: Chart) -> Iterator[str]:
    yield f'<text y="-18" font-size="14" font-weight="bold">{chart.title}</text>'
    for tick in chart.x.ticks:
        x = _x(chart, tick)
        yield f'<path d="M{x} 0v{_HEIGHT}" stroke="#e4e4e4"/>'
        yield f'<text x="{x}" y="{_HEIGHT + 18}" text-anchor="middle">{tick:g}</text>'
    for tick in chart.y.ticks:
        y = _y(chart, tick)
        yield f'<path d="M0 {y}h{_WIDTH}" stroke="#e4e4e4"/>'
        yield f'<text x="-8" y="{y}" dy="4" text-anchor="end">{tick:g}</text>'
    yield f'<text x="{_WIDTH // 2}" y="{_HEIGHT + 38}" text-anchor="middle">{X_TITLE}</text>'


def _plot(chart: Chart) -> Iterator[str]:
    yield f'<svg width="{_WIDTH}" height="{_HEIGHT}">'  # A nested image clips what runs beyond the axes.
    for policy, curve in reversed(list(chart.curves.items())):
        points = " ".join(f"{_x(chart, x)},{_y(chart, y)}" for x, y in curve)
        yield f'<polyline class="{policy}" points="{points}" fill="none" stroke-width="2" {_STROKES[policy]}/>'
    yield "</svg>"


def _x(chart: Chart, value: float) -> float:
    return round(_WIDTH * chart.x.fraction(value), 1)


def _y(chart: Chart, value: float) -> float:
    return round(_HEIGHT * (1 - chart.y.fraction(value)), 1)
