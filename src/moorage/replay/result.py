"""Where a replay put each pod, and how tightly that packs the cluster."""

from collections.abc import Sequence

from msgspec import Struct

from moorage.model.requests import Policy
from moorage.replay.trace import TracePod


class Placement(Struct, frozen=True, gc=False):
    pod: str
    node: str = ""  # Empty if it fitted nowhere.
    gpus: tuple[int, ...] = ()  # Device indices on the node.


class Point(Struct, frozen=True, rename="camel"):
    """GPU demand so far and the part of it that was placed, each as a percentage of capacity."""

    arrived_percent: float
    allocation_percent: float


class Result(Struct, frozen=True, kw_only=True):
    policy: Policy
    placements: Sequence[Placement]  # One for each arrival, in order.
    seconds: float  # From the first arrival to the last decision.
    placed: int
    allocation_percent: float
    # After the last arrival that keeps demand within capacity. None if demand never reaches capacity.
    allocation_at_100_percent: float | None
    multi_gpu_placed_percent: float | None  # None if no pod wants several GPUs.
    curve: Sequence[Point]  # The origin, then the last arrival at or below each whole percent of load.


def summarize(
    policy: Policy, pods: Sequence[TracePod], placements: Sequence[Placement], *, capacity: int, seconds: float
) -> Result:
    """Score `placements`, which are in the order of `pods`. `capacity` must be above 0."""
    arrived = allocated = allocated_at_100 = 0
    points = {0: Point(0.0, 0.0)}
    multi_gpu_placed: list[bool] = []
    for pod, placement in zip(pods, placements, strict=True):
        arrived += pod.shape.demand
        if placement.node:
            allocated += pod.shape.demand
        if arrived <= capacity:
            allocated_at_100 = allocated
        if pod.shape.gpus > 1:
            multi_gpu_placed.append(bool(placement.node))
        percent_rounded_up = -(-100 * arrived // capacity)
        points[percent_rounded_up] = Point(_percent(arrived, capacity), _percent(allocated, capacity))
    return Result(
        policy=policy,
        placements=placements,
        seconds=seconds,
        placed=sum(bool(placement.node) for placement in placements),
        allocation_percent=_percent(allocated, capacity),
        allocation_at_100_percent=_percent(allocated_at_100, capacity) if arrived >= capacity else None,
        multi_gpu_placed_percent=_percent(sum(multi_gpu_placed), len(multi_gpu_placed)) if multi_gpu_placed else None,
        curve=list(points.values()),
    )


def _percent(part: int, whole: int) -> float:
    return round(100 * part / whole, 3)
