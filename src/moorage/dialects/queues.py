"""Reads Queue objects, and words their status."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from msgspec import field

from moorage.dialects import objects, quantity
from moorage.dialects.writes import clipped
from moorage.inputs.json_text import MALFORMED
from moorage.model.errors import InvalidInput
from moorage.model.queues import WHOLE, Allotment, Fault, Queue, QueueStatus, Standing, in_devices

STATUS_VERSION = 1
ACTIVE, AS_SPECIFIED = "Active", "AsSpecified"
QUEUE_UNAVAILABLE = "QueueUnavailable"  # A reason for PodScheduled=False.
_MOST = 10**9  # Of devices, weight or seconds.

_Quantity = str | int | float


class _Devices(objects.Wire):
    model: str
    guarantee: _Quantity = 0
    limit: _Quantity | None = None
    weight: int | None = None


class _Spec(objects.Wire):
    parent: str = ""
    weight: int = 1
    devices: tuple[_Devices, ...] = ()
    namespaces: tuple[str, ...] | None = None
    default: bool = False
    minimum_run_seconds: float | None = None


class _Metadata(objects.Metadata):
    generation: int = 0


class QueueObject(objects.Wire):
    metadata: _Metadata
    spec: _Spec = field(default_factory=_Spec)
    status: Any = None  # Only ever compared, so that no status can make a queue unreadable.


class _Users(objects.Wire):
    namespaces: tuple[str, ...] | None = None
    default: bool = False


class _Remains(objects.Wire):
    metadata: _Metadata
    spec: _Users = field(default_factory=_Users)
    status: Any = None


def read_queue(queue: QueueObject) -> Queue:
    """Never raises: one that cannot be understood admits nothing."""
    spec, problem, allotments = queue.spec, "", {}
    try:
        _check_range("spec.weight", spec.weight)
        _check_range("spec.minimumRunSeconds", spec.minimum_run_seconds or 0)
        allotments = _allotments(spec.devices)
    except InvalidInput as error:
        problem = str(error)
    return Queue(
        name=queue.metadata.name,
        parent=spec.parent,
        weight=1 if problem else spec.weight,
        allotments=allotments,
        namespaces=None if spec.namespaces is None else frozenset(spec.namespaces),
        default=spec.default,
        minimum_run_seconds=None if problem else spec.minimum_run_seconds,
        problem=problem,
    )


def salvage(name: str, uid: str, raw: bytes, error: str) -> tuple[QueueObject, Queue]:
    """Of one that cannot be decoded. It stays the default of its namespaces, if it can, so that their pods wait."""
    try:
        remains = msgspec.json.decode(raw, type=_Remains)
    except MALFORMED:
        remains = _Remains(_Metadata(name=name, uid=uid))
    spec = remains.spec
    namespaces = None if spec.namespaces is None else frozenset(spec.namespaces)
    queue = Queue(name=name, namespaces=namespaces, default=spec.default, problem=f"It cannot be read: {error}.")
    return QueueObject(remains.metadata, status=remains.status), queue


def status_body(status: QueueStatus, generation: int, stored: object, now: str) -> dict[str, Any]:
    """Equal to `stored` if nothing has changed: a condition keeps its time for as long as it keeps its truth."""
    standings, faults = status.standings, (status.closed,) if status.closed else ()
    return {
        "version": STATUS_VERSION,
        "observedGeneration": generation,
        "conditions": [
            _condition(ACTIVE, faults, stored, now),
            _condition(AS_SPECIFIED, status.warnings or faults, stored, now),
        ],
        "devices": [_standing(standing) for standing in standings],
        "guarantee": in_devices(sum(standing.guarantee for standing in standings)),
        "used": in_devices(sum(standing.used for standing in standings)),
        "share": in_devices(sum(standing.share for standing in standings)),
        "waiting": in_devices(sum(standing.waiting for standing in standings)),
    }


def _allotments(entries: Sequence[_Devices]) -> dict[str, Allotment]:
    allotments = {}
    for position, entry in enumerate(entries):
        path = f"spec.devices[{position}]"
        if not entry.model or entry.model in allotments:
            raise InvalidInput(f"{path}.model is {entry.model!r}. Name each model once.")
        _check_range(f"{path}.weight", entry.weight or 0)
        guarantee = _amount(f"{path}.guarantee", entry.guarantee)
        limit = None if entry.limit is None else _amount(f"{path}.limit", entry.limit)
        if limit is not None and guarantee > limit:
            raise InvalidInput(f"{path} has the guarantee {entry.guarantee}, above its limit of {entry.limit}.")
        allotments[entry.model] = Allotment(guarantee=guarantee, limit=limit, weight=entry.weight)
    return allotments


def _amount(path: str, text: _Quantity) -> int:
    try:
        devices = quantity.parse(text)
    except InvalidInput:
        devices = None
    if devices is None or not 0 <= devices <= _MOST:
        raise InvalidInput(f"{path} is {text!r}. Write a number of devices, such as 8, 0.25 or 250m.")
    return math.floor(devices * WHOLE)


def _check_range(path: str, number: float) -> None:
    if not 0 <= number <= _MOST:
        raise InvalidInput(f"{path} is {number}. Use 0 to {_MOST:,}.")


def _standing(standing: Standing) -> dict[str, str]:
    amounts = {name: getattr(standing, name) for name in ("guarantee", "limit", "used", "share", "waiting")}
    return {"model": standing.model} | {name: in_devices(n) for name, n in amounts.items() if n is not None}


def _condition(kind: str, faults: Sequence[Fault], stored: object, now: str) -> dict[str, str]:
    truth = "False" if faults else "True"
    conditions = stored.get("conditions") if isinstance(stored, Mapping) else None
    for old in conditions if isinstance(conditions, list) else ():
        if isinstance(old, Mapping) and (old.get("type"), old.get("status")) == (kind, truth):
            now = old.get("lastTransitionTime", now)
    return {
        "type": kind,
        "status": truth,
        "reason": faults[0].reason if faults else kind,
        "message": clipped(" ".join(fault.message for fault in faults)),
        "lastTransitionTime": now,
    }
