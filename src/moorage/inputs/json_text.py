"""JSON of any shape, and what to expect of a decoder that is given one that is not its own."""

import json
import re
from array import array
from itertools import accumulate
from typing import Any

import msgspec

from moorage.model.errors import InvalidInput

DEEPEST = 100
# All that msgspec raises for bad input. It recurses even through a field that it skips.
MALFORMED = (msgspec.DecodeError, RecursionError, UnicodeError)

_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")  # As signed bytes: one level down, or one up.
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[{]}"'))
# A string needs no closing quote, or each quote of an unclosed one would start another search to the end.
_STRING_OR_BRACKET = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?|[\[\]{}]', re.DOTALL)
_SURROGATE_ESCAPE = re.compile(rb"\\u[dD][89a-fA-F]")


def parse_json(text: str | bytes, *, prune: bool = False) -> Any:
    """Plain data that can be encoded again. Bytes may be UTF-8, 16 or 32. An error's text is only the cause."""
    try:
        data = (text if isinstance(text, str) else text.decode(json.detect_encoding(text))).encode()
        if is_too_deep(data):
            if not prune:
                raise ValueError(f"it is nested more deeply than the limit of {DEEPEST} levels")
            data = pruned(data)
        document = json.loads(data)
        if _SURROGATE_ESCAPE.search(data):
            msgspec.json.encode(document)
    except UnicodeEncodeError:
        raise InvalidInput("it has an escape that stands for no character") from None
    except (ValueError, RecursionError) as error:
        raise InvalidInput(str(error)) from None
    return document


def is_too_deep(data: bytes) -> bool:
    """Takes linear time, whatever the bytes are."""
    structure = data.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE)
    outside_strings = b"".join(structure.replace(b'""', b"").split(b'"')[::2])
    return max(accumulate(array("b", outside_strings.translate(_STEPS))), default=0) > DEEPEST


def pruned(data: bytes) -> bytes:
    """The same JSON, with null for whatever lies deeper than the limit."""
    kept: list[bytes] = []
    depth = resume = 0
    for token in _STRING_OR_BRACKET.finditer(data):
        if token[0] in (b"{", b"["):
            if depth == DEEPEST:
                kept += (data[resume : token.start()], b"null")
            depth += 1
        elif token[0] in (b"}", b"]"):
            depth -= 1
            if depth == DEEPEST:
                resume = token.end()
    return b"".join(kept) + (data[resume:] if depth <= DEEPEST else b"")
