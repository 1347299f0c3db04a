"""Reads the columns of a pods file that say when each pod comes and goes, and whom it yields to."""

import math
from collections import Counter
from pathlib import Path

from msgspec.structs import replace

from moorage.model.errors import InvalidInput
from moorage.model.gangs import MAX_GANG_SIZE
from moorage.replay.table import Row, quoted
from moorage.replay.trace import (
    MISSING_VALUES,
    MODELS_COLUMN,
    POD_COLUMNS,
    SkippedRow,
    Standing,
    TimedPod,
    parse_pod,
    read_rows,
)

_CREATED, _SCHEDULED, _DELETED = "creation_time", "scheduled_time", "deletion_time"
_STANDING_COLUMNS = ("priority", "gang", "gang_size", "queue", "namespace", "movable")
_LATEST = 10**10  # Seconds since 1970 pass, and milliseconds do not.
_TRUTHS = {"true": True, "yes": True, "y": True, "1": True, "false": False, "no": False, "n": False, "0": False}


def read_timed_pods(path: Path, *, needs_times: bool) -> tuple[list[TimedPod], list[SkippedRow]]:
    """The good rows in the order of arrival, with the first at time 0, and the bad ones."""
    required = (*POD_COLUMNS, _CREATED, _DELETED) if needs_times else POD_COLUMNS
    optional = (MODELS_COLUMN, _CREATED, _SCHEDULED, _DELETED, *_STANDING_COLUMNS)
    pods, skipped = read_rows(path, "pod", _parse, required, optional)
    pods.sort(key=lambda pod: pod.arrival)
    counts = Counter((pod.standing.namespace, pod.standing.gang) for pod in pods)

    def completed(pod: TimedPod) -> TimedPod:
        standing = pod.standing
        if standing.gang and not standing.gang_size:
            standing = replace(standing, gang_size=counts[standing.namespace, standing.gang])
        return replace(pod, standing=standing, arrival=pod.arrival - pods[0].arrival)

    return list(map(completed, pods)), skipped


def _parse(row: Row) -> TimedPod:
    pod = parse_pod(row)
    created = row.amount(_CREATED, most=_LATEST) if _CREATED in row.cells else 0
    started = _moment(row, _SCHEDULED, after=_CREATED, earliest=created, default=created)
    after = _SCHEDULED if _text(row, _SCHEDULED) else _CREATED
    deleted = _moment(row, _DELETED, after=after, earliest=started, default=math.inf)
    return TimedPod(pod.name, pod.shape, _standing(row), created, deleted - started)


def _moment(row: Row, column: str, *, after: str, earliest: float, default: float) -> float:
    moment = row.amount(column, most=_LATEST) if _text(row, column) else default
    if moment < earliest:
        raise InvalidInput(f"{column} is {moment}, which is before its {after} of {earliest}. Correct one of them")
    return moment


def _standing(row: Row) -> Standing:
    gang, movable = _text(row, "gang"), _text(row, "movable") or "false"
    size = row.amount("gang_size", most=MAX_GANG_SIZE) if _text(row, "gang_size") else 0
    if size > 1 and not gang:
        raise InvalidInput(f"gang_size is {size}, but gang is empty. Name the gang")
    if movable.lower() not in _TRUTHS:
        raise InvalidInput(f"movable is {quoted(movable)}. Write true or false")
    return Standing(
        priority=row.amount("priority", least=-(2**31), most=2**31 - 1) if _text(row, "priority") else 0,
        gang=gang,
        gang_size=size if gang else 0,
        queue=_text(row, "queue"),
        namespace=_text(row, "namespace"),
        movable=_TRUTHS[movable.lower()],
    )


def _text(row: Row, column: str) -> str:
    text = row.cells.get(column, "")
    return "" if text.lower() in MISSING_VALUES else text
