"""The Instance object: its spec, and the status from which any assembler can carry on."""

import re
from datetime import datetime
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw, field

from moorage.dialects import objects
from moorage.dialects.fields import decode_field, decode_status
from moorage.dialects.lists import quoted
from moorage.dialects.names import is_label_key
from moorage.dialects.writes import Body, clipped, moment_of
from moorage.model.errors import InvalidInput
from moorage.model.instances import InstanceSpec, InstanceStatus, Phase, Seat, check_sizes

KIND = "Instance"
STATUS_VERSION = 1


_Count = Annotated[int, Meta(ge=0)]
_Time = Annotated[datetime, Meta(tz=True)]


class InstanceMetadata(objects.Metadata):
    generation: int = 0


class Instance(objects.Wire):
    metadata: InstanceMetadata
    # Left as JSON until they are needed, so that a mistake in one does not hide the object.
    spec: Raw = Raw()
    status: Raw = Raw()


class _Status(objects.Wire, kw_only=True, omit_defaults=True):
    version: int
    phase: Phase
    generation: _Count
    restarts: _Count
    since: _Time | None = None
    message: str = ""
    streak: _Count = 0
    not_before: _Time | None = None
    last_failure: str = ""
    spec_generation: _Count = 0
    seats: list[str] = field(default_factory=list)
    ended_for: list[int | str] = field(default_factory=list)  # A seat's number stands for its pod's uid.


def read_spec(instance: Instance) -> InstanceSpec:
    """Raises InvalidInput, naming the field."""
    written = _snake_keys(decode_field(instance.spec, dict[str, Any], "spec") or {})
    if isinstance(restart := written.get("restart"), dict):
        written["restart"] = _snake_keys(restart)
    try:
        spec = msgspec.convert(written, InstanceSpec)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$")
        path = re.sub(r"_([a-z])", lambda match: match[1].upper(), path.rstrip("`"))
        raise InvalidInput(f"spec{path} cannot be read: {problem}.") from None
    check_sizes(spec)
    for key in spec.serving_labels:
        if not is_label_key(key):
            raise InvalidInput(f"spec.servingLabels has the key {quoted(key)}, which no label can have.")
    return spec


def read_status(instance: Instance) -> InstanceStatus | None:
    """None until an assembler has written one. Raises InvalidInput if it is garbled or of another version."""
    if (status := decode_status(instance.status, _Status, STATUS_VERSION)) is None:
        return None
    seats = tuple(_read_seat(text, rank) for rank, text in enumerate(status.seats))
    if any(isinstance(each, int) and not 0 <= each < len(seats) for each in status.ended_for):
        raise InvalidInput("status.endedFor names a seat that status.seats does not have.")
    return InstanceStatus(
        phase=status.phase,
        since=status.since.timestamp() if status.since else 0,
        message=status.message,
        generation=status.generation,
        seats=seats,
        restarts=status.restarts,
        streak=status.streak,
        not_before=status.not_before.timestamp() if status.not_before else 0,
        last_failure=status.last_failure,
        ended_for=tuple(seats[each].uid if isinstance(each, int) else each for each in status.ended_for),
        spec_generation=status.spec_generation,
    )


def status_body(name: str, uid: str, resource_version: str, status: InstanceStatus) -> Body:
    """For a PUT to /status, which keeps the stored spec. Long texts are clipped, and times keep microseconds."""
    ranks = {seat.uid: rank for rank, seat in enumerate(status.seats)} if status.ended_for else {}
    written = _Status(
        version=STATUS_VERSION,
        phase=status.phase,
        generation=status.generation,
        restarts=status.restarts,
        since=_moment(status.since),
        message=clipped(status.message),
        streak=status.streak,
        not_before=_moment(status.not_before),
        last_failure=clipped(status.last_failure),
        spec_generation=status.spec_generation,
        seats=[f"{seat.pod}/{seat.uid}/{seat.launcher}" for seat in status.seats],
        ended_for=[ranks.get(each, each) for each in status.ended_for],
    )
    return {
        "apiVersion": objects.API_VERSION,
        "kind": KIND,
        "metadata": {"name": name, "uid": uid, "resourceVersion": resource_version},
        "status": msgspec.to_builtins(written),
    }


def _snake_keys(written: dict[str, Any]) -> dict[str, Any]:
    return {re.sub("([A-Z])", r"_\1", key).lower(): value for key, value in written.items()}


def _moment(seconds: float) -> datetime | None:
    return moment_of(seconds) if seconds else None


def _read_seat(text: str, rank: int) -> Seat:
    if len(parts := text.split("/", 2)) < 3:
        raise InvalidInput(f"status.seats[{rank}] is {quoted(text)}, which is not POD/UID/LAUNCHER.")
    return Seat(*parts)
