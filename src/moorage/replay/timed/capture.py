"""A cluster's objects at one moment: listed from it, or read from a file. docs/replay.md describes the format."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from moorage.dialects import objects
from moorage.dialects.disruption import seconds_of
from moorage.dialects.pods import node_name_in
from moorage.inputs.files import LARGEST_FILE_BYTES, LARGEST_TRACE_BYTES, read_file
from moorage.inputs.json_text import parse_json
from moorage.inputs.yaml_text import parse_yaml
from moorage.kube.client import Client
from moorage.kube.clock import SystemClock
from moorage.kube.errors import ApiError
from moorage.kube.informer import ABSENT
from moorage.kube.resources import NODES, PODS, QUEUES, Ref, Resource
from moorage.model.errors import InvalidInput
from moorage.replay.timed.pruning import Pruner
from moorage.scheduler.deciding.decider import Decider
from moorage.scheduler.deciding.outlet import Outlet
from moorage.scheduler.settings import Settings
from moorage.scheduler.state.cluster import NOT_FAILED

_VERSION = 1
_FORBIDDEN = 403
_LATEST = datetime(3000, 1, 1, tzinfo=UTC).timestamp()  # A simulation needs dates after its start.
_HOW_TO_MAKE = "Make one with `moorage snapshot`, or `kubectl get nodes,pods -A -o json`"


class Casualty(Struct, frozen=True, omit_defaults=True):
    """An object that could not be read, and so could not be pruned."""

    resource: str
    ref: Ref
    error: str
    node: str = ""  # A pod's.


class Capture(Struct, frozen=True, kw_only=True, rename="camel"):
    version: int = _VERSION
    taken_at: Annotated[datetime, Meta(tz=True)]
    objects: dict[str, list[Any]]  # By resource. One that is not installed has no entry.
    unreadable: list[Casualty] = []

    def __post_init__(self) -> None:
        if not 0 <= self.taken_at.timestamp() <= _LATEST:
            raise ValueError("takenAt must be from 1970 to 2999")


async def capture_cluster(client: Client, settings: Settings, warn: Callable[[str], None]) -> Capture:
    """Only reads. Nodes and pods are a must, and any other kind may be absent or forbidden."""
    capture, pruner = Capture(taken_at=client.clock.now().replace(microsecond=0), objects={}), Pruner(settings.catalog)

    async def take(resource: Resource, type: type[Any], **selectors: str) -> None:
        def note(ref: Ref, raw: bytes, error: str) -> None:
            warn(f"{ref} of {resource} cannot be read: {error}")
            capture.unreadable.append(
                Casualty(str(resource), ref, error, node_name_in(raw) if resource == PODS else "")
            )

        listing = client.list_each(resource, type=type, on_unreadable=note, **selectors)
        capture.objects[str(resource)] = [pruner.prune(each) async for each in listing]

    await take(NODES, objects.Node, label_selector=settings.node_selector)
    for feed in Decider(settings, SystemClock(), Outlet()).feeds():
        try:
            await take(feed.resource, feed.type)
        except ApiError as error:
            if error.status not in ABSENT:
                raise
            if error.status == _FORBIDDEN:
                warn(f"you may not list {feed.resource}, so the snapshot has none")
    await take(PODS, objects.Pod, field_selector=NOT_FAILED)
    return capture


def read_capture(path: Path) -> Capture:
    contents = _contents(path, LARGEST_TRACE_BYTES)
    try:
        document = parse_json(contents, prune=True)  # One object's depth must not spoil the others.
    except InvalidInput as error:
        raise InvalidInput(f"{path} is not JSON ({error}). {_HOW_TO_MAKE}") from None
    if isinstance(document, dict) and isinstance(document.get("items"), list):
        listed = _by_resource(path, [document])
        return Capture(taken_at=_latest_moment(listed), objects=listed)
    if not isinstance(document, dict) or "version" not in document:
        raise InvalidInput(f"{path} is not a snapshot. {_HOW_TO_MAKE}")
    if document["version"] != _VERSION:
        raise InvalidInput(f"{path} has version {document['version']!r}, and this Moorage reads version {_VERSION}")
    try:
        return msgspec.convert(document, Capture)
    except msgspec.ValidationError as error:
        raise InvalidInput(f"{path} is garbled ({error}). {_HOW_TO_MAKE}") from None


def unread_kinds(capture: Capture, settings: Settings) -> Counter[str]:
    """How many objects of each kind the scheduler would not look at. A misspelt kind is among them."""
    feeds = Decider(settings, SystemClock(), Outlet()).feeds()
    read = {str(NODES), str(PODS), *(str(feed.resource) for feed in feeds)}
    return Counter(
        _kind_of(item, resource)
        for resource, items in capture.objects.items()
        if resource not in read
        for item in items
    )


def read_queues(path: Path) -> list[Any]:
    """The Queues in a file of YAML or JSON manifests. Other kinds are passed over."""
    contents = _contents(path, LARGEST_FILE_BYTES)
    try:
        documents = [document for document in parse_yaml(contents) if document is not None]
    except InvalidInput as error:
        raise InvalidInput(f"{path} is not YAML: {error}") from None
    if not (queues := _by_resource(path, documents).get(str(QUEUES))):
        raise InvalidInput(
            f"{path} has no object with the kind Queue and the apiVersion {QUEUES.group}/{QUEUES.version}"
        )
    return queues


def _contents(path: Path, limit_bytes: int) -> bytes:
    try:
        return read_file(path, limit_bytes=limit_bytes, pipe=True)
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from error


def _by_resource(path: Path, documents: Iterable[Any]) -> dict[str, list[Any]]:
    found: dict[str, list[Any]] = {}
    for number, item in enumerate(_flattened(documents), start=1):
        match item:
            case {"apiVersion": str(version), "kind": str(kind), "metadata": {"name": str(name)} as metadata}:
                group = version.rpartition("/")[0]
                plural = re.sub(r"y$", "ie", re.sub(r"s$", "se", kind.lower())) + "s"
                metadata.setdefault("uid", f"{metadata.get('namespace', '')}/{name}")
                found.setdefault(f"{plural}.{group}" if group else plural, []).append(item)
            case _:
                raise InvalidInput(f"{path}: object {number} needs an apiVersion, a kind and a metadata.name")
    return found


def _kind_of(item: Any, resource: str) -> str:
    """As the file spells it. `moorage snapshot` names the resource alone."""
    match item:
        case {"apiVersion": str(version), "kind": str(kind)}:
            return f"{version}/{kind}"
    return resource


def _flattened(documents: Iterable[Any]) -> Iterator[Any]:
    for document in documents:
        match document:
            case {"items": list(items)} | list(items):
                yield from items
            case _:
                yield document


def _latest_moment(listed: dict[str, list[Any]]) -> datetime:
    """kubectl does not say when it listed, so the youngest object stands in."""
    stamps = (item["metadata"].get("creationTimestamp") for items in listed.values() for item in items)
    moments = (seconds_of(stamp) for stamp in stamps if isinstance(stamp, str))
    return datetime.fromtimestamp(max((at for at in moments if at and 0 < at <= _LATEST), default=0), UTC)
