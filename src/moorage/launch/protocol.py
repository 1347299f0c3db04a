"""The launcher's end of the JSON that `moorage.model.orders` defines."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, TypeVar

from moorage.launch.errors import NoAnswer

VERSION = 1
LONGEST_HOLD_SECONDS = 86400  # A socket refuses a timeout of any length.
_T = TypeVar("_T")


class Activity(Enum):
    IDLE = "idle"
    STARTING = "starting"
    READY = "ready"
    UNREADY = "unready"
    FAILED = "failed"
    SUCCEEDED = "succeeded"
    STOPPING = "stopping"
    LEAVING = "leaving"


class Action(Enum):
    WAIT = "wait"
    RUN = "run"
    EXIT = "exit"


@dataclass(frozen=True)
class Report:
    activity: Activity
    run: str = ""
    detail: str = ""
    known: str = ""


@dataclass(frozen=True)
class Process:
    arguments: tuple[str, ...] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    device_variables: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    probe_port: int = 0
    probe_path: str = ""


@dataclass(frozen=True)
class Start:
    run: str
    generation: int
    node_rank: int
    address: str
    processes: tuple[Process, ...]
    rank_table: bool = False


@dataclass(frozen=True)
class Order:
    action: Action
    tag: str
    message: str = ""
    start: Start | None = None
    success: bool = False
    hold_seconds: float = 0


def write_report(report: Report, *, launcher: str, sequence: int, claims_master: bool) -> bytes:
    fields = {
        "version": VERSION,
        "launcher": launcher,
        "sequence": sequence,
        "activity": report.activity.value,
        "run": report.run,
        "detail": report.detail,
        "claimsMaster": claims_master,
        "known": report.known,
    }
    return json.dumps(fields).encode()


def read_order(body: bytes) -> Order:
    """Fields that it does not know are ignored, since a launcher outlives upgrades of the assembler."""
    try:
        fields = _typed(json.loads(body), dict)
        if fields.get("version", VERSION) != VERSION:
            raise ValueError(f"it has version {fields['version']}, and this launcher speaks {VERSION}")
        hold_seconds = float(fields.get("holdSeconds", 0))
        if not 0 <= hold_seconds < math.inf:
            raise ValueError(f"holdSeconds is {hold_seconds}")
        return Order(
            action=Action(fields["action"]),
            tag=_typed(fields["tag"], str),
            message=_typed(fields.get("message", ""), str),
            start=None if fields.get("start") is None else _start(_typed(fields["start"], dict)),
            success=_typed(fields.get("success", False), bool),
            hold_seconds=min(hold_seconds, LONGEST_HOLD_SECONDS),
        )
    except KeyError as error:
        raise NoAnswer(f"the assembler's order lacks {error}") from None
    except (OverflowError, RecursionError, TypeError, ValueError) as error:
        raise NoAnswer(f"cannot read the assembler's order: {error}") from None


def _start(fields: dict[str, Any]) -> Start:
    if not fields["processes"]:
        raise ValueError("it has no process to start")
    return Start(
        run=_typed(fields["run"], str),
        generation=_typed(fields["generation"], int),
        node_rank=_typed(fields["nodeRank"], int),
        address=_typed(fields["address"], str),
        processes=tuple(map(_process, _each(fields["processes"], dict))),
        rank_table=_typed(fields.get("rankTable", False), bool),
    )


def _process(fields: dict[str, Any]) -> Process:
    environment, devices = (_typed(fields.get(name, {}), dict) for name in ("environment", "deviceVariables"))
    return Process(
        arguments=_each(fields.get("arguments", []), str),
        environment={name: _typed(value, str) for name, value in environment.items()},
        device_variables={name: _each(positions, int) for name, positions in devices.items()},
        probe_port=_typed(fields.get("probePort", 0), int),
        probe_path=_typed(fields.get("probePath", ""), str),
    )


def _each(values: object, kind: type[_T]) -> tuple[_T, ...]:
    return tuple(_typed(value, kind) for value in _typed(values, list))


def _typed(value: object, kind: type[_T]) -> _T:
    if not isinstance(value, kind):
        raise TypeError(f"expected {kind.__name__}, got {type(value).__name__}")
    return value
