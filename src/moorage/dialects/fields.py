"""Decodes a part of an object that was left as JSON, with errors that name the field or annotation."""

from functools import lru_cache
from typing import Any, TypeVar

import msgspec
from msgspec import Raw, Struct

from moorage.inputs.json_text import MALFORMED
from moorage.model.errors import InvalidInput

T = TypeVar("T")


class _Versioned(Struct):
    """Read first, since a later version may have another shape."""

    version: int


class _StatusHead(Struct):
    version: int | None = None


def decode_field(raw: Raw | bytes, type: type[T], field: str) -> T | None:
    """None for a field that is absent or null."""
    try:
        return _decoder(type).decode(raw) if len(raw) else None  # type: ignore[arg-type]  # A class is hashable.
    except msgspec.DecodeError as error:
        problem, _, path = str(error).partition(" - at `$")
        raise InvalidInput(f"{field}{path.rstrip('`')} cannot be read: {problem}.") from None
    except (RecursionError, UnicodeDecodeError):
        raise InvalidInput(f"{field} cannot be read: it is nested too deeply, or is not UTF-8.") from None


def decode_annotation(key: str, text: str, type: type[T], version: int) -> T:
    try:
        if (found := msgspec.json.decode(text, type=_Versioned).version) != version:
            raise InvalidInput(f"annotation {key} has version {found}, and this Moorage reads version {version}")
        return msgspec.json.decode(text, type=type)
    except MALFORMED as error:
        raise InvalidInput(f"annotation {key} is garbled ({error})") from None


def decode_status(raw: Raw, type: type[T], version: int) -> T | None:
    """None for a status that has not been written."""
    head = decode_field(raw, _StatusHead, "status")
    if head is None or bytes(raw) == b"{}":
        return None
    if head.version != version:
        found = "missing" if head.version is None else head.version
        raise InvalidInput(f"status.version is {found}, and this Moorage reads only version {version}.")
    return decode_field(raw, type, "status")


@lru_cache
def _decoder(type: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(type | None)
