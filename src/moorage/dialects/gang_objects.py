"""The Gang object: a placement group's spec, and any gang's status."""

import math
from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
from typing import Annotated, Any

from msgspec import Meta, Raw, field

from moorage.dialects import objects
from moorage.dialects.bundles import read_bundle
from moorage.dialects.catalog import DEFAULT_CATALOG, Catalog
from moorage.dialects.fields import decode_field, decode_status
from moorage.dialects.legacies import read_legacy, write_legacy
from moorage.dialects.names import NODE_ID_LABEL_KEY, is_dns_name, is_label_key
from moorage.dialects.writes import Body, clipped, moment_of
from moorage.model.errors import InvalidInput
from moorage.model.gangs import (
    MAX_GANG_SIZE,
    NODE_LEVEL,
    Bundle,
    GangSpec,
    GangStatus,
    Level,
    Obstacle,
    SavedSeat,
    State,
    Strategy,
    Topology,
    topology_of,
)

KIND = "Gang"
STATUS_VERSION = 1
CREATOR_LABEL = "moorage.dev/creator"  # On the Lease of a process that makes placement groups, and on those groups.
GROUP_NAME = "moorage.dev/group-name"  # Annotation: the name that a placement group was given. Empty for none.
SEAT = "moorage.dev/seat"

MAX_TOLERATIONS = 256  # Each bundle has them all.
_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")
_Count = Annotated[int, Meta(ge=0)]


class GangObjectSpec(objects.Wire):
    declared_by: str = ""  # Set only for a gang of pods.
    lease: str = ""
    # Left as JSON until they are needed: they can be long, and a mistake in them must not hide the object.
    bundles: Raw = Raw()
    topology: Raw = Raw()
    tolerations: Raw = Raw()
    repair_seconds: Raw = Raw()


class GangObject(objects.Wire):
    metadata: objects.Metadata
    spec: GangObjectSpec = field(default_factory=GangObjectSpec)
    status: Raw = Raw()


class WrittenBundle(objects.Wire):
    resources: dict[str, Any] = field(default_factory=dict)
    label_selector: dict[str, Any] = field(default_factory=dict)


class WrittenLevel(objects.Wire):
    key: str = ""
    strategy: str = Strategy.PACK.value
    slice_size: int = 0


class _Status(objects.Wire):
    state: State
    obstacle: Obstacle = Obstacle.NONE
    message: str = ""
    size: _Count = 0
    placed: _Count = 0
    finished: _Count = 0
    domains: dict[str, str] = field(default_factory=dict)
    seats: tuple[str, ...] = ()
    legacy: str = ""
    unsettled_since: Annotated[datetime, Meta(tz=True)] | None = None
    attempts: _Count = 0
    waited_ms: float = 0
    planning_ms: float = 0


def read_group(gang: GangObject, catalog: Catalog = DEFAULT_CATALOG) -> GangSpec:
    """A placement group's spec. Raises InvalidInput, naming the field."""
    spec = gang.spec
    written = decode_field(spec.bundles, list[Raw], "spec.bundles") or []
    if not 0 < len(written) <= MAX_GANG_SIZE:
        raise InvalidInput(f"spec.bundles has {len(written):,} bundles. Give 1 to {MAX_GANG_SIZE:,}.")
    tolerations = bytes(spec.tolerations)
    _tolerations(tolerations)  # So that its error is not blamed on a bundle.
    bundles = []
    for index, raw in enumerate(written):
        try:
            bundles.append(_bundle(bytes(raw), tolerations, catalog))
        except InvalidInput as error:
            raise InvalidInput(f"spec.bundles[{index}]{error}") from None
    repair_seconds = decode_field(spec.repair_seconds, float, "spec.repairSeconds")
    if repair_seconds is not None and not 0 <= repair_seconds < math.inf:
        raise InvalidInput(f"spec.repairSeconds is {repair_seconds:g}. Use 0 or more, or leave it out for never.")
    if spec.lease and not is_dns_name(spec.lease):
        raise InvalidInput(f"spec.lease is {spec.lease!r}, which no Lease can be called.")
    return GangSpec(
        minimum=len(bundles),
        topology=_topology(bytes(spec.topology)),
        repair_seconds=repair_seconds,
        bundles=tuple(bundles),
        lease=spec.lease,
    )


def written_bundles(gang: GangObject) -> list[WrittenBundle]:
    """As their author wrote them, unchecked."""
    return decode_field(gang.spec.bundles, list[WrittenBundle], "spec.bundles") or []


def written_levels(gang: GangObject) -> list[WrittenLevel]:
    """As their author wrote them, unchecked."""
    return decode_field(gang.spec.topology, list[WrittenLevel], "spec.topology") or []


def check_tolerations(tolerations: Sequence[objects.Toleration], field: str) -> None:
    if len(tolerations) > MAX_TOLERATIONS:
        raise InvalidInput(f"{field} has {len(tolerations):,} entries, and the most is {MAX_TOLERATIONS}.")
    for index, toleration in enumerate(tolerations):
        if toleration.operator not in ("", "Equal", "Exists"):
            raise InvalidInput(f"{field}[{index}].operator is {toleration.operator!r}. Use Equal or Exists.")
        if not toleration.key and toleration.operator != "Exists":
            raise InvalidInput(f"{field}[{index}].key is empty. Name a taint, or tolerate all with operator Exists.")
        if toleration.effect not in ("", *_EFFECTS):
            raise InvalidInput(f"{field}[{index}].effect is {toleration.effect!r}. Use one of {', '.join(_EFFECTS)}.")


def read_status(gang: GangObject) -> GangStatus | None:
    """None until the scheduler has written one. Raises InvalidInput if it is garbled or of another version."""
    if (status := decode_status(gang.status, _Status, STATUS_VERSION)) is None:
        return None
    return GangStatus(
        state=status.state,
        obstacle=status.obstacle,
        message=status.message,
        size=status.size,
        placed=status.placed,
        finished=status.finished,
        domains=status.domains,
        seats=tuple(_read_seat(text, index) for index, text in enumerate(status.seats)),
        legacy=read_legacy(status.legacy, len(status.seats)),
        unsettled_since=status.unsettled_since.timestamp() if status.unsettled_since else None,
        attempts=status.attempts,
        waited_ms=status.waited_ms,
        planning_ms=status.planning_ms,
    )


def pod_gang_body(name: str, declared_by: str) -> Body:
    return {
        "apiVersion": objects.API_VERSION,
        "kind": KIND,
        "metadata": {"name": name},
        "spec": {"declaredBy": declared_by},
    }


def status_body(name: str, uid: str, resource_version: str, status: GangStatus) -> Body:
    """For a PUT to /status, which keeps the stored spec. A long message is clipped, and times keep microseconds."""
    since = status.unsettled_since
    optional = {
        "obstacle": status.obstacle.value,
        "message": clipped(status.message),
        "finished": status.finished,
        "domains": dict(status.domains),
        "domain": "/".join(status.domains.values()),  # For kubectl, whose columns cannot show a map.
        "seats": [_write_seat(seat) for seat in status.seats],
        "legacy": status.legacy and write_legacy(status.legacy),
        "unsettledSince": since is not None and f"{moment_of(since):%Y-%m-%dT%H:%M:%S.%fZ}",
        "attempts": status.attempts,
        "waitedMs": status.waited_ms,
        "planningMs": status.planning_ms,
    }
    always = {"version": STATUS_VERSION, "state": status.state.value, "size": status.size, "placed": status.placed}
    return {
        "apiVersion": objects.API_VERSION,
        "kind": KIND,
        "metadata": {"name": name, "uid": uid, "resourceVersion": resource_version},
        "status": always | {key: value for key, value in optional.items() if value},
    }


def _write_seat(seat: SavedSeat) -> str:
    return f"{seat.rank}/{seat.node}/{seat.pod}/{','.join(map(str, seat.devices))}".rstrip("/")


def _read_seat(text: str, index: int) -> SavedSeat:
    rank, node, pod, devices = [*text.split("/", 3), "", "", ""][:4]
    try:
        seat = SavedSeat(int(rank), node, pod, tuple(map(int, devices.split(","))) if devices else ())
    except ValueError:
        seat = None
    if seat is None or min((seat.rank, *seat.devices)) < 0:
        raise InvalidInput(f"status.seats[{index}] is {text!r}, which is not RANK/NODE/POD/DEVICES.")
    return seat


@lru_cache(maxsize=4096)
def _bundle(raw: bytes, tolerations: bytes, catalog: Catalog) -> Bundle:
    """The text of an error follows the bundle's own path."""
    written = decode_field(raw, WrittenBundle, "") or WrittenBundle()
    return read_bundle(
        written.resources,
        written.label_selector,
        _tolerations(tolerations),
        resources_field=".resources",
        selector_field=".labelSelector",
        catalog=catalog,
    )


@lru_cache(maxsize=256)
def _tolerations(raw: bytes) -> tuple[objects.Toleration, ...]:
    tolerations = tuple(decode_field(raw, list[objects.Toleration], "spec.tolerations") or ())
    check_tolerations(tolerations, "spec.tolerations")
    return tolerations


@lru_cache(maxsize=256)
def _topology(raw: bytes) -> Topology:
    levels = []
    for index, level in enumerate(decode_field(raw, list[WrittenLevel], "spec.topology") or ()):
        if not is_label_key(level.key):
            raise InvalidInput(f"spec.topology[{index}].key is {level.key!r}. Name a node label.")
        if level.strategy not in Strategy.__members__:
            known = ", ".join(Strategy)
            raise InvalidInput(f"spec.topology[{index}].strategy is {level.strategy!r}. Use one of {known}.")
        key = NODE_LEVEL if level.key == NODE_ID_LABEL_KEY else level.key
        levels.append(Level(key, Strategy(level.strategy), level.slice_size))
    try:
        return topology_of(levels)
    except InvalidInput as error:
        raise InvalidInput(f"spec.topology {error}") from None
