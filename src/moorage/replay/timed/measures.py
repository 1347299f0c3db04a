"""The figures of a simulation."""

import math
from collections.abc import Hashable, Sequence

from msgspec import Struct

from moorage.replay.timed.fairness import fairness_index
from moorage.replay.timed.scenario import History, Life, QueueUse

# The most devices that a job of each size asks for.
SIZES = {
    "none": 0,
    "under 1": 0.9999,
    "1": 1,
    "up to 2": 2,
    "up to 4": 4,
    "under 8": 7.9999,
    "8": 8,
    "over 8": math.inf,
}


class Waits(Struct, frozen=True, rename="camel"):
    size: str
    jobs: int
    median_seconds: float
    p95_seconds: float
    never_placed: int


class Measures(Struct, frozen=True, kw_only=True, rename="camel"):
    seconds: float  # That were measured.
    devices: int
    pods: int  # That arrived in that time.
    allocation_percent: float
    waits: list[Waits]
    evictions: int
    moves: int
    moved_percent: float  # Moves for each hundred of those pods.
    queues: Sequence[QueueUse]
    fairness_index: float | None


def measure(history: History) -> Measures:
    pods = sum(life.ours and life.job.arrival >= history.begin for life in history.lives)
    moves = sum(life.moves for life in history.lives)
    used = sum(
        stay.devices * _part_measured(history, stay.began, stay.stopped)
        for life in history.lives
        for stay in life.stays
    )
    return Measures(
        seconds=round(history.end - history.begin, 3),
        devices=history.devices,
        pods=pods,
        allocation_percent=round(100 * used / max(history.devices, 1), 4),
        waits=[summarize_waits(size, waits) for size, waits in waits_by_size(history).items()],
        evictions=sum(life.evictions for life in history.lives),
        moves=moves,
        moved_percent=round(100 * moves / max(pods, 1), 4),
        queues=history.queues,
        fairness_index=fairness_index(history.queues),
    )


def waits_by_size(history: History) -> dict[str, list[tuple[float, bool]]]:
    """How long each job waited in all, and whether it was ever placed. A gang is one job, and waits for its last pod.

    Jobs count if they arrived in the measured time and had to be placed.
    """
    jobs: dict[Hashable, list[Life]] = {}
    for life in history.lives:
        jobs.setdefault(life.gang or life, []).append(life)
    by_size: dict[str, list[tuple[float, bool]]] = {size: [] for size in SIZES}
    for lives in jobs.values():
        if lives[0].job.arrival >= history.begin and any(life.waits for life in lives):
            devices = round(sum(life.devices for life in lives), 4)
            size = next(size for size, most in SIZES.items() if devices <= most)
            waited = max(sum(min(until, history.end) - since for since, until in life.waits) for life in lives)
            by_size[size].append((waited, all(life.stays for life in lives)))
    return {size: waits for size, waits in by_size.items() if waits}


def summarize_waits(size: str, waits: Sequence[tuple[float, bool]]) -> Waits:
    ordered = sorted(seconds for seconds, _ in waits)
    median, p95 = (round(ordered[math.ceil(percent * len(ordered) / 100) - 1], 3) for percent in (50, 95))
    return Waits(size, len(waits), median, p95, sum(not placed for _, placed in waits))


def _part_measured(history: History, since: float, until: float) -> float:
    if history.end == history.begin:
        return since <= history.end < until
    return max(0, min(until, history.end) - max(since, history.begin)) / (history.end - history.begin)
