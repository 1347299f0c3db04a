"""Moorage's own label and annotations."""

import functools
import math

from moorage.dialects import objects
from moorage.dialects.gangs.values import CACHED, derived_name, is_gang_name, marked, read_level_key, whole_number
from moorage.dialects.lists import quoted
from moorage.model.errors import InvalidInput
from moorage.model.gangs import DEFAULT_REPAIR_SECONDS, MAX_GANG_SIZE, Level, Strategy, Topology, topology_of

GANG = "moorage.dev/gang"
SIZE = "moorage.dev/gang-size"
TOPOLOGY = "moorage.dev/topology"
REPAIR = "moorage.dev/repair-seconds"
RANK = "moorage.dev/rank"
BUNDLE = "moorage.dev/bundle"
SOURCE = f"label {GANG}"


def gang_named(label: str) -> str:
    """The name of the Gang object for a value of the gang label, which allows more characters than a name does."""
    return label if is_gang_name(label) else derived_name(label, GANG, label)


@functools.lru_cache(CACHED)
def read_topology(text: str) -> Topology:
    levels = [_read_level(entry) for entry in text.split(",") if entry.strip()]
    try:
        return topology_of(levels)
    except InvalidInput as error:
        raise InvalidInput(f"annotation {TOPOLOGY} {error}") from None


def read_repair_seconds(text: str | None) -> float | None:
    if text is None:
        return DEFAULT_REPAIR_SECONDS
    if text.strip().lower() == "never":
        return None
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise InvalidInput(f"annotation {REPAIR} is {quoted(text)}. Use a number of seconds, 0 or more, or never.")
    return seconds


def read_rank(metadata: objects.Metadata) -> int | None:
    if (text := marked(metadata, RANK)) is None:
        return None
    if (rank := whole_number(text)) is None:
        raise InvalidInput(f"{RANK} is {quoted(text)}. Use a whole number, 0 or more.")
    return rank


def read_bundle(text: str | None) -> int | None:
    """None for any bundle."""
    if text is None or text.strip() == "-1":
        return None
    if (bundle := whole_number(text)) is None:
        raise InvalidInput(f"{BUNDLE} is {quoted(text)}. Use a bundle's index, counted from 0, or -1 for any.")
    return bundle


def _read_level(entry: str) -> Level:
    label, equals, rest = entry.partition("=")
    if not equals:
        raise InvalidInput(
            f"annotation {TOPOLOGY} has the entry {quoted(entry.strip())}. "
            "Use LABEL=STRATEGY, such as topology.kubernetes.io/zone=STRICT_PACK."
        )
    key = read_level_key(TOPOLOGY, label)
    word, slash, count = (part.strip() for part in rest.partition("/"))
    if word not in Strategy.__members__:
        raise InvalidInput(
            f"annotation {TOPOLOGY} has the strategy {quoted(word)} for {key}. Use one of {', '.join(Strategy)}."
        )
    slice_size = whole_number(count) or 0
    if slash and not 1 <= slice_size <= MAX_GANG_SIZE:
        raise InvalidInput(
            f"annotation {TOPOLOGY} has the slice size {quoted(count)} for {key}. "
            f"Use a whole number from 1 to {MAX_GANG_SIZE:,}."
        )
    return Level(key, Strategy(word), slice_size)
