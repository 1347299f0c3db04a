"""Kueue's groups of plain pods, and its topology annotations, which apply to a gang of any format."""

import functools
from collections.abc import Mapping
from itertools import pairwise
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from moorage.dialects import objects
from moorage.dialects.gangs.claims import Claim
from moorage.dialects.gangs.owners import Owners
from moorage.dialects.gangs.values import CACHED, derived_name, marked, read_level_key, read_size
from moorage.dialects.lists import quoted
from moorage.inputs.json_text import MALFORMED
from moorage.model.errors import InvalidInput
from moorage.model.gangs import MAX_GANG_SIZE, Level, Strategy

GROUP = "kueue.x-k8s.io/pod-group-name"
TOTAL = "kueue.x-k8s.io/pod-group-total-count"
POD_INDEX = "kueue.x-k8s.io/pod-group-pod-index"
REQUIRED = "kueue.x-k8s.io/podset-required-topology"
PREFERRED = "kueue.x-k8s.io/podset-preferred-topology"
UNCONSTRAINED = "kueue.x-k8s.io/podset-unconstrained-topology"
SLICE_TOPOLOGY = "kueue.x-k8s.io/podset-slice-required-topology"
SLICE_SIZE = "kueue.x-k8s.io/podset-slice-size"
SLICE_CONSTRAINTS = "kueue.x-k8s.io/podset-slice-required-topology-constraints"
PODSET_GROUP = "kueue.x-k8s.io/podset-group-name"
TOPOLOGY_KEYS = (REQUIRED, PREFERRED, UNCONSTRAINED, SLICE_TOPOLOGY, SLICE_SIZE, SLICE_CONSTRAINTS)
NOUN = "Kueue pod group"


class _Constraint(Struct):
    topology: str
    size: Annotated[int, Meta(ge=1, le=MAX_GANG_SIZE)]


_CONSTRAINTS: msgspec.json.Decoder[list[_Constraint]] = msgspec.json.Decoder(
    Annotated[list[_Constraint], Meta(min_length=1, max_length=3)]
)


def read(metadata: objects.Metadata, owners: Owners) -> Claim | None:
    if not (name := marked(metadata, GROUP)):
        return None
    claim = Claim(gang=derived_name(f"kueue-{name}", GROUP, name), source=f"{NOUN} {name}")
    try:
        claim.minimum = read_size(TOTAL, metadata.annotations.get(TOTAL))
    except InvalidInput as error:
        claim.size_problem = str(error)
    return claim


def read_levels(annotations: Mapping[str, str], job_size: int) -> tuple[Level, ...]:
    return _read_levels(tuple(map(annotations.get, TOPOLOGY_KEYS)), job_size)


@functools.lru_cache(CACHED)
def _read_levels(texts: tuple[str | None, ...], job_size: int) -> tuple[Level, ...]:
    given = {key: text for key, text in zip(TOPOLOGY_KEYS, texts, strict=True) if text is not None}
    unconstrained = given.get(UNCONSTRAINED, "false").strip().lower()
    if unconstrained not in ("true", "false"):
        raise InvalidInput(f"annotation {UNCONSTRAINED} is {quoted(given[UNCONSTRAINED])}. Use true or false.")
    if unconstrained == "false":
        given.pop(UNCONSTRAINED, None)
    for rivals in (REQUIRED, PREFERRED, UNCONSTRAINED), (SLICE_CONSTRAINTS, SLICE_TOPOLOGY):
        if len(both := [key for key in rivals if key in given]) > 1:
            raise InvalidInput(f"annotations {both[0]} and {both[1]} exclude each other. Keep one.")
    levels = [
        Level(read_level_key(key, given[key]), strategy)
        for key, strategy in ((REQUIRED, Strategy.STRICT_PACK), (PREFERRED, Strategy.PACK))
        if key in given
    ]
    if SLICE_TOPOLOGY in given:
        size = job_size if job_size and SLICE_SIZE not in given else read_size(SLICE_SIZE, given.get(SLICE_SIZE))
        levels.append(Level(read_level_key(SLICE_TOPOLOGY, given[SLICE_TOPOLOGY]), Strategy.PACK, size))
    elif SLICE_SIZE in given:
        raise InvalidInput(f"annotation {SLICE_SIZE} needs {SLICE_TOPOLOGY}. Add that, or remove the size.")
    if SLICE_CONSTRAINTS in given:
        levels += _nested_slices(given[SLICE_CONSTRAINTS])
    return tuple(levels)


def _nested_slices(text: str) -> list[Level]:
    try:
        constraints = _CONSTRAINTS.decode(text)
    except MALFORMED as error:
        raise InvalidInput(
            f"annotation {SLICE_CONSTRAINTS} is garbled ({error}). "
            'Use a JSON list of 1 to 3 entries such as {"topology": "LABEL", "size": 4}.'
        ) from None
    for outer, inner in pairwise(constraints):
        if outer.size % inner.size:
            raise InvalidInput(
                f"annotation {SLICE_CONSTRAINTS} has slices of {inner.size} inside slices of {outer.size}. "
                "List the widest first, with each size a multiple of the next."
            )
    return [Level(read_level_key(SLICE_CONSTRAINTS, each.topology), Strategy.PACK, each.size) for each in constraints]
