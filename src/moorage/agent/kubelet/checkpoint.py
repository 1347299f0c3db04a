"""Reads the kubelet's record of which container got which answer to Allocate.

The file is no API. This is the only module that knows its shape, and it refuses any other.
"""

import re
from pathlib import Path
from typing import Annotated

import msgspec
from google.protobuf.message import DecodeError
from msgspec import Meta, Struct, field

from moorage.agent.handoff.route import Promise, is_ticket
from moorage.agent.kubelet import wire
from moorage.inputs.files import read_file
from moorage.inputs.json_text import MALFORMED
from moorage.model.errors import InvalidInput

CHECKPOINT = "kubelet_internal_checkpoint"

_Name = Annotated[str, Meta(min_length=1)]


class Entry(Struct, frozen=True, kw_only=True):
    pod_uid: str
    container: str
    resource: str
    slots: frozenset[str]
    promise: Promise
    ticket: str | None  # Safe in a path. None if another plugin gave the answer, or it is damaged.


class _Entry(Struct):
    pod_uid: _Name = field(name="PodUID")
    container: _Name = field(name="ContainerName")
    resource: _Name = field(name="ResourceName")
    ids_by_numa: dict[str, list[str]] = field(name="DeviceIDs")
    answer: bytes | None = field(name="AllocResp")


class _Data(Struct):
    entries: list[_Entry] | None = field(name="PodDeviceEntries")


class _Checkpoint(Struct):
    data: _Data = field(name="Data")


def ticket_variable(resource: str) -> str:
    """Each resource has its own, since the kubelet merges the answers for one container."""
    return "MOORAGE_TICKET_" + re.sub(r"[^A-Z0-9]", "_", resource.upper())


def read_checkpoint(path: Path) -> list[Entry]:
    try:
        checkpoint = msgspec.json.decode(read_file(path), type=_Checkpoint)
    except OSError as error:
        raise InvalidInput(f"the kubelet's checkpoint {path} cannot be read: {error.strerror}") from error
    except MALFORMED as error:
        raise InvalidInput(f"the kubelet's checkpoint {path} has an unknown shape: {error}") from error
    return [_entry(raw) for raw in checkpoint.data.entries or ()]


def _entry(raw: _Entry) -> Entry:
    try:
        promise = wire.promise_of(wire.Allocation.FromString(raw.answer or b""))
    except DecodeError:
        promise = Promise()
    ticket = promise.env.get(ticket_variable(raw.resource), "")
    return Entry(
        pod_uid=raw.pod_uid,
        container=raw.container,
        resource=raw.resource,
        slots=frozenset(slot for ids in raw.ids_by_numa.values() for slot in ids),
        promise=promise,
        ticket=ticket if is_ticket(ticket) else None,
    )
