"""What a partly used device is worth, given the shares that are expected to arrive.

The worth of a gap is a smoothed dual price of this problem: pack the coming shares into today's gaps, opening as
few idle devices as possible. A size that many gaps can hold becomes cheap, and a size that few can hold becomes
dear. docs/packing.md has the recurrences.
"""

import math

import numpy as np
from numpy.typing import NDArray

from moorage.placement.compiled import compiled
from moorage.placement.kernel import GAP
from moorage.placement.table import GRID, Records

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

_SMOOTHING = 0.01
_ROUNDS = 20
_STEP, _STEP_PER_SHARE = 0.3, 2
# Smaller shares are priced as this one, and none above this many times its size, so that sums stay within float64.
SMALLEST_SHARE = GRID // 100
_HIGHEST_MARKUP = 4.0
# Levels times distinct sizes. Past this the grid is coarsened to keep a refresh within milliseconds.
_WORK_LIMIT = 60_000
_STRIDES = [stride for stride in range(1, SMALLEST_SHARE + 1) if GRID % stride == 0]


@compiled
def _count_fillings(sizes: Integers, appeal: Floats, fillings: Floats) -> None:
    """For each gap, sum over all sequences of shares that fit it the product of their appeals."""
    for level in range(len(fillings)):
        total = 1.0
        for index in range(len(sizes)):
            if sizes[index] <= level:
                total += appeal[index] * fillings[level - sizes[index]]
        fillings[level] = total


@compiled
def _trace_flow(sizes: Integers, appeal: Floats, flow: Floats) -> None:
    """Add to the gaps at each level those that larger gaps shrink to on the way to being filled."""
    for level in range(len(flow) - 2, 0, -1):
        for index in range(len(sizes)):
            if level + sizes[index] < len(flow):
                flow[level] += appeal[index] * flow[level + sizes[index]]


@compiled
def _expect(sizes: Integers, appeal: Floats, fillings: Floats, per_share: Floats, per_gap: Floats) -> None:
    """For each gap, the expected sum of `per_share` over the shares that will fill it."""
    for level in range(len(per_gap)):
        for index in range(len(sizes)):
            rest = level - sizes[index]
            if rest >= 0:
                per_gap[level] += appeal[index] * fillings[rest] / fillings[level] * (per_share[index] + per_gap[rest])


def _choose_stride(sizes: Integers) -> int:
    """The coarsest grid that loses nothing, or a coarser one if that would be too much work."""
    exact = max(stride for stride in _STRIDES if not (sizes % stride).any())
    for stride in _STRIDES:
        if stride >= exact and len(np.unique(-(-sizes // stride))) * (GRID // stride) <= _WORK_LIMIT:
            return stride
    return _STRIDES[-1]


class GapMarket:
    """Keeps each share size's price from one refresh to the next, so that a few rounds suffice."""

    def __init__(self) -> None:
        self._prices = np.arange(GRID + 1) / GRID

    def settle(self, sizes: Integers, forecast: Floats, cpu: Floats, memory: Floats, supply: Integers) -> Records:
        """Value every level below GRID.

        The first four arrays describe the expected shares: size in GRID steps, how many, and the CPU and memory that
        come with each. `supply` counts today's devices by level.
        """
        gaps = np.zeros(GRID + 1, GAP)
        if not len(sizes):
            return gaps
        stride = _choose_stride(sizes)
        steps, group = np.unique(-(-sizes // stride), return_inverse=True)
        demand = np.bincount(group, forecast).astype(np.float64)
        appeal, fillings = self._adjust_prices(steps, stride, demand, supply[:GRID].reshape(-1, stride).sum(axis=1))
        gaps["room"][:GRID] = np.minimum(1, _SMOOTHING * np.log(fillings[:-1])).repeat(stride)
        for field, amounts in (("cpu_need", cpu), ("memory_need", memory)):
            need = np.zeros(len(fillings))
            _expect(steps, appeal, fillings, np.bincount(group, forecast * amounts) / demand, need)
            gaps[field][:GRID] = need[:-1].repeat(stride)
        return gaps

    def _adjust_prices(self, steps: Integers, stride: int, demand: Floats, supply: Integers) -> tuple[Floats, Floats]:
        top = GRID // stride
        prices, highest = self._prices[steps * stride], np.minimum(1, _HIGHEST_MARKUP * steps / top)
        opened = math.exp(-1 / _SMOOTHING) * float(demand @ steps) / top  # Idle devices cost 1 each.
        # A device holds many of a small share, so that share's price must move gently or it overshoots.
        pace = _SMOOTHING * np.minimum(_STEP, _STEP_PER_SHARE * steps / top)
        fillings = np.zeros(top + 1)
        for _ in range(_ROUNDS):
            appeal = np.exp(prices / _SMOOTHING)
            _count_fillings(steps, appeal, fillings)
            flow = np.append(supply / fillings[:top], opened)
            _trace_flow(steps, appeal, flow)
            offered = appeal * np.array([flow[step:] @ fillings[: top + 1 - step] for step in steps])
            shortage = np.log(demand) - np.log(np.maximum(offered, 1e-300))
            prices = np.clip(prices + pace * np.clip(shortage, -5, 5), 0, highest)
        self._prices[steps * stride] = prices
        appeal = np.exp(prices / _SMOOTHING)
        _count_fillings(steps, appeal, fillings)
        return appeal, fillings
