"""What the charts of a replay show. `terminal_chart` and `svg_chart` draw them."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from moorage.model.requests import Policy
from moorage.replay.result import Result

Curve = Sequence[tuple[float, float]]  # In order of x.

X_TITLE = "Arrived load, % of capacity"
_SATURATED_PERCENT = 1  # A cluster that has turned away this much of its capacity is worth a closer look.


@dataclass(frozen=True, slots=True)
class Axis:
    """Runs from its first tick to its last."""

    ticks: tuple[float, ...]

    @classmethod
    def covering(cls, low: float, high: float, *, intervals: int) -> "Axis":
        """Return the finest axis with round ticks that needs at most `intervals`, which must be 2 or more."""
        steps = (digit * 10.0**power for power in itertools.count(-1) for digit in (1, 2, 5))
        step = next(step for step in steps if math.ceil(high / step) - math.floor(low / step) <= intervals)
        first = math.floor(low / step)
        last = max(math.ceil(high / step), first + 1)
        return cls(tuple(round(multiple * step, 1) for multiple in range(first, last + 1)))

    @property
    def low(self) -> float:
        return self.ticks[0]

    @property
    def high(self) -> float:
        return self.ticks[-1]

    def fraction(self, value: float) -> float:
        return (value - self.low) / (self.high - self.low)


@dataclass(frozen=True, slots=True)
class Chart:
    title: str
    x: Axis
    y: Axis
    curves: Mapping[Policy, Curve]  # They may run beyond the axes.


def plan_charts(results: Sequence[Result]) -> list[Chart]:
    """Allocation against arrived load and, if the cluster fills up, a close view of what stays unallocated.

    Policies end a few points apart, which a scale of 0 to 100 hides.
    """
    allocated = {
        result.policy: [(point.arrived_percent, point.allocation_percent) for point in result.curve]
        for result in results
    }
    arrived = results[0].curve[-1].arrived_percent
    best = max(result.allocation_percent for result in results)
    worst = min(result.allocation_percent for result in results)
    x, y = Axis.covering(0, arrived, intervals=7), Axis.covering(0, best, intervals=5)
    charts = [Chart("GPUs allocated, %", x, y, allocated)]
    if arrived - worst >= _SATURATED_PERCENT:
        x = Axis.covering(max(0, worst - 5), arrived, intervals=7)
        y = Axis.covering(max(0, 99.5 - best), min(100, 102 - worst), intervals=7)
        left = {policy: [(load, 100 - used) for load, used in curve] for policy, curve in allocated.items()}
        charts.append(Chart("Unallocated near saturation, %", x, y, left))
    return charts
