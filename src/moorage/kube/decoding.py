"""The API server's JSON as typed objects, read so that one bad object spoils nothing around it."""

import functools
from http import HTTPStatus
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Raw, Struct, field

from moorage.inputs.json_text import MALFORMED, pruned
from moorage.kube.errors import ApiError, KubeError, api_error
from moorage.kube.resources import Ref

T = TypeVar("T")


_LONGEST_QUOTE = 200


class Metadata(Struct, frozen=True, rename="camel"):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""


class Unreadable(Struct, frozen=True):
    """Stands in for an object that does not fit the caller's type."""

    metadata: Metadata
    raw: bytes
    error: str

    @property
    def ref(self) -> Ref:
        return Ref(self.metadata.namespace, self.metadata.name, self.metadata.uid)


class Page(Struct, Generic[T], frozen=True):
    items: list[T | Unreadable]
    resource_version: str  # The same on every page of a list: together they are one snapshot.
    continue_token: str  # Empty on the last page.


class Event(Struct, Generic[T], frozen=True):
    type: str  # ADDED, MODIFIED or DELETED.
    object: T


class Bookmark(Struct, frozen=True):
    """Nothing that the watch selects has changed up to this version."""

    resource_version: str


class _Object(Struct):
    metadata: Metadata = Metadata()


class _ListMetadata(Struct, rename="camel"):
    resource_version: str = ""
    continue_token: str = field(default="", name="continue")


class _List(Struct, Generic[T]):
    metadata: _ListMetadata
    items: list[T] | None


class _Status(Struct):
    message: str
    code: int = 500
    reason: str = ""


_OBJECT = msgspec.json.Decoder(_Object)
_STATUS = msgspec.json.Decoder(_Status)
_RAW_LIST = msgspec.json.Decoder(_List[Raw])
_RAW_EVENT = msgspec.json.Decoder(Event[Raw])


class Reader(Generic[T]):
    """Decoders for one type. Each input is parsed once; only a failure pays for a second, piecewise pass."""

    def __init__(self, type: Any) -> None:
        self._object: msgspec.json.Decoder[T] = msgspec.json.Decoder(type)
        self._list: msgspec.json.Decoder[_List[T | Unreadable]] = msgspec.json.Decoder(_List[type])
        self._event: msgspec.json.Decoder[Event[T]] = msgspec.json.Decoder(Event[type])

    def item(self, raw: bytes | Raw) -> T | Unreadable:
        try:
            return _parse(self._object, raw)
        except MALFORMED as error:
            return Unreadable(_metadata(raw), bytes(raw), str(error))

    def page(self, body: bytes) -> Page[T]:
        try:
            page = _parse(self._list, body)
        except MALFORMED:
            raw = _decode(_RAW_LIST, body, "a list")
            page = _List(raw.metadata, [self.item(item) for item in raw.items or ()])
        return Page(page.items or [], page.metadata.resource_version, page.metadata.continue_token)

    def event(self, line: bytes) -> Event[T] | Event[Unreadable] | Bookmark:
        """Read one line of a watch. An ERROR event is raised."""
        try:
            event = _parse(self._event, line)
        except MALFORMED as error:
            problem = str(error).replace("`$.object", "`$")
        else:
            if event.type not in ("BOOKMARK", "ERROR"):
                return event
            problem = ""
        raw = _decode(_RAW_EVENT, line, "a watch event")
        if raw.type == "ERROR":
            status = _decode(_STATUS, raw.object, "a status")
            raise api_error(status.code, status.reason, status.message)
        if raw.type == "BOOKMARK":
            return Bookmark(_metadata(raw.object).resource_version)
        return Event(raw.type, Unreadable(_metadata(raw.object), bytes(raw.object), problem))


@functools.cache
def _reader(type: Any) -> Reader[Any]:
    return Reader(type)


def reader_for(type: type[T]) -> Reader[T]:
    return _reader(type)  # type: ignore[arg-type]  # mypy doubts that a class is hashable.


def read_answer(answer: bytes, type: type[T]) -> T:
    """The object that a write returned. Its author may have nested some part of it without end. Raises KubeError."""
    if isinstance(item := reader_for(type).item(answer), Unreadable):
        raise KubeError(f"cannot read the API server's answer: {item.error}")
    return item


def failure(status: int, body: bytes) -> ApiError:
    """The error for a failed answer, which may come from a proxy and so need not be a Status."""
    try:
        answer = _STATUS.decode(body)
    except MALFORMED:
        reason = next((known.phrase for known in HTTPStatus if known == status), "")
        return api_error(status, reason, _excerpt(body))
    return api_error(status, answer.reason, answer.message)


def _metadata(raw: bytes | Raw) -> Metadata:
    return _decode(_OBJECT, raw, "an object").metadata


def _decode(decoder: msgspec.json.Decoder[T], raw: bytes | Raw, expected: str) -> T:
    try:
        return _parse(decoder, raw)
    except MALFORMED as error:
        raise KubeError(
            f"expected {expected} from the API server, but got {_excerpt(bytes(raw))!r} ({error}). "
            "Check that the address is that of a Kubernetes API server."
        ) from error


def _parse(decoder: msgspec.json.Decoder[T], raw: bytes | Raw) -> T:
    try:
        return decoder.decode(raw)
    except RecursionError:
        # The server stores JSON far deeper than Python can even skip, as in any pod's managedFields.
        return decoder.decode(pruned(bytes(raw)))


def _excerpt(body: bytes) -> str:
    return " ".join(body[:_LONGEST_QUOTE].decode(errors="replace").split()) or "(nothing)"
