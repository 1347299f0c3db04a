"""Numbers, label keys and names, as every format needs them."""

import functools
import hashlib
import re

from moorage.dialects import objects
from moorage.dialects.lists import quoted
from moorage.dialects.names import NODE_ID_LABEL_KEY, is_dns_name, is_label_key
from moorage.model.errors import InvalidInput
from moorage.model.gangs import MAX_GANG_SIZE, NODE_LEVEL

CACHED = 4096  # Entries in each cache. Members arrive together, so only recent gangs matter.

_LONGEST_NAME = 63  # So that a gang's name is also a label value.
_LONGEST_NUMBER = 10
_DIGEST_BYTES = 5
_NOT_IN_NAMES = re.compile(r"[^a-z0-9]+")


def marked(metadata: objects.Metadata, key: str) -> str | None:
    """The value of a key that may be an annotation or a label."""
    text = metadata.annotations.get(key)
    return metadata.labels.get(key) if text is None else text


def whole_number(text: str | None) -> int | None:
    """None for anything but plain digits."""
    if text is None:
        return None
    text = text.strip()
    return int(text) if text.isascii() and text.isdigit() and len(text) <= _LONGEST_NUMBER else None


def read_size(key: str, text: str | None) -> int:
    if (size := whole_number(text)) is None or not 1 <= size <= MAX_GANG_SIZE:
        found = "missing" if text is None else quoted(text)
        raise InvalidInput(f"annotation {key} is {found}. Use a whole number from 1 to {MAX_GANG_SIZE:,}.")
    return size


def read_level_key(key: str, text: str) -> str:
    """The node label that the annotation `key` names."""
    if not is_label_key(text := text.strip()):
        raise InvalidInput(
            f"annotation {key} names {quoted(text)}, which is not a label key. "
            "Use a node label, such as topology.kubernetes.io/zone."
        )
    return NODE_LEVEL if text == NODE_ID_LABEL_KEY else text


def is_gang_name(text: str) -> bool:
    return len(text) <= _LONGEST_NAME and is_dns_name(text)


@functools.lru_cache(CACHED)
def derived_name(readable: str, *identity: str) -> str:
    """A valid name that looks like `readable`, and differs wherever `identity` does."""
    digest = hashlib.blake2b(ascii(identity).encode(), digest_size=_DIGEST_BYTES).hexdigest()
    stem = _NOT_IN_NAMES.sub("-", readable.lower())[: _LONGEST_NAME - len(digest) - 1].strip("-")
    return f"{stem or 'gang'}-{digest}"
