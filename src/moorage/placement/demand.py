"""The mix of requests, learned from arrivals."""

import heapq
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from moorage.model.devices import Ask, Role
from moorage.model.nodes import CPU, MEMORY
from moorage.model.requests import Request
from moorage.placement.gaps import SMALLEST_SHARE
from moorage.placement.reach import Reach
from moorage.placement.table import GRID, Model

_HALF_LIFE = 10_000  # Arrivals.
_MAX_REQUESTS = 1024
# Until a pod asks for a device, expect whole devices with this much CPU and memory each.
_FIRST_GUESS_CPU, _FIRST_GUESS_MEMORY = 8000, 32 * 2**30

# One kind of container. A request by MiB is a different share of each device size, so it has a row for each.
WANT = np.dtype([("weight", "f8"), ("count", "i8"), ("size", "i8"), ("cpu", "f8"), ("memory", "f8")])


class Mix(NamedTuple):
    wants: NDArray[np.void]
    suits: NDArray[np.bool_]  # Want by model.


def share_size(ask: Ask, model: Model) -> int:
    """The larger of an ask's memory and core shares, in GRID steps, rounded up."""
    size = model.size(ask)
    if size.sole:
        return GRID
    memory = -(-size.memory_mib * GRID // model.memory_mib)
    return max(memory, -(-size.cores * GRID // model.cores), SMALLEST_SHARE)


class Demand:
    def __init__(self, reach: Reach) -> None:
        self._reach = reach
        self._weights: dict[Request, float] = {}
        self._arrivals = 0

    def observe(self, request: Request) -> None:
        weights = self._weights
        if request.asks:
            weights[request] = weights.get(request, 0) + 1
            if len(weights) > 2 * _MAX_REQUESTS:
                # Reversed, so that the newest of equally rare requests stay.
                self._weights = dict(heapq.nlargest(_MAX_REQUESTS, reversed(weights.items()), key=lambda item: item[1]))
        self._arrivals += 1
        if self._arrivals % _HALF_LIFE == 0:
            self._weights = {request: weight / 2 for request, weight in self._weights.items() if weight > 0.01}

    def mix(self, models: Sequence[Model], fleet: Sequence[int]) -> Mix:
        """The demand that this fleet could serve. `fleet` counts its devices by model."""
        wants, suits = [], []
        sized: dict[Ask, tuple[list[bool], dict[int, float]]] = {}
        servable = self._reach.within(self._weights)
        for request, weight in self._weights.items():
            if request not in servable:
                continue
            asks = [ask for ask in request.asks if ask.role is not Role.INIT]
            resources, devices = dict(request.resources), sum(ask.count for ask in asks)
            for ask in asks:
                if ask not in sized:
                    sized[ask] = _sizes(ask, models, fleet)
                suited, sizes = sized[ask]
                cpu, memory = (resources.get(name, 0) * ask.count / devices for name in (CPU, MEMORY))
                for size, fraction in sizes.items():
                    wants.append((weight * fraction, ask.count, size, cpu, memory))
                    suits.append(suited)
        if not wants:
            wants, suits = [(1, 1, GRID, _FIRST_GUESS_CPU, _FIRST_GUESS_MEMORY)], [[True] * len(models)]
        return Mix(np.array(wants, WANT), np.array(suits, np.bool_).reshape(len(wants), len(models)))


def _sizes(ask: Ask, models: Sequence[Model], fleet: Sequence[int]) -> tuple[list[bool], dict[int, float]]:
    """Which models can serve an ask, and the fraction of those devices on which it has each size."""
    suited = [model.suits(ask) and share_size(ask, model) <= GRID for model in models]
    devices: dict[int, int] = {}
    for model, count, suits in zip(models, fleet, suited, strict=True):
        if suits and count:
            size = share_size(ask, model)
            devices[size] = devices.get(size, 0) + count
    total = sum(devices.values())
    return suited, {size: count / total for size, count in devices.items()}
