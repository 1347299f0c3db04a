"""Decodes a part of an object that was left as JSON, with errors that name the field."""

from functools import lru_cache
from typing import Any, TypeVar

import msgspec
from msgspec import Raw

from moorage.model.errors import InvalidInput

T = TypeVar("T")


def decode_field(raw: Raw | bytes, type: type[T], field: str) -> T | None:
    """None for a field that is absent or null."""
    try:
        return _decoder(type).decode(raw) if len(raw) else None  # type: ignore[arg-type]  # A class is hashable.
    except msgspec.DecodeError as error:
        problem, _, path = str(error).partition(" - at `$")
        raise InvalidInput(f"{field}{path.rstrip('`')} cannot be read: {problem}.") from None
    except (RecursionError, UnicodeDecodeError):
        raise InvalidInput(f"{field} cannot be read: it is nested too deeply, or is not UTF-8.") from None


@lru_cache
def _decoder(type: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(type | None)
