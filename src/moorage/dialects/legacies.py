"""The part of a Gang's status that keeps an instance's room while it has no pods.

It mirrors the model, and the plan is good without it. So one that another release wrote may be dropped.
"""

import contextlib
from typing import Annotated

import msgspec

from moorage.dialects import objects
from moorage.inputs.json_text import MALFORMED
from moorage.model.devices import MAX_DEVICES, MAX_MEMORY_MIB, WHOLE_CORES, Ask
from moorage.model.errors import InvalidInput
from moorage.model.gangs import MAX_GANG_SIZE, GangSpec, InstanceNeed, Legacy, topology_of
from moorage.model.nodes import MAX_AMOUNT
from moorage.model.requests import Request

_MOST_BYTES = 65_536  # So that it never makes a plan too large to save.


class _Legacy(objects.Wire):
    instances: dict[str, InstanceNeed]
    spec: GangSpec
    requests: list[Request | None]
    seats: list[Annotated[int, msgspec.Meta(ge=0)]]  # Each one's place in `requests`.


def write_legacy(legacy: Legacy) -> str:
    places = {request: place for place, request in enumerate(dict.fromkeys(legacy.requests))}
    written = _Legacy(dict(legacy.instances), legacy.spec, list(places), [places[each] for each in legacy.requests])
    text = msgspec.json.encode(written, order="deterministic")
    return text.decode() if len(text) <= _MOST_BYTES else ""


def read_legacy(text: str, seats: int) -> Legacy | None:
    with contextlib.suppress(*MALFORMED, IndexError, InvalidInput):
        written = msgspec.json.decode(text if len(text) <= _MOST_BYTES else "", type=_Legacy)
        if len(written.seats) == seats and _is_possible(written):
            return Legacy(written.instances, written.spec, tuple(written.requests[place] for place in written.seats))
    return None


def _is_possible(written: _Legacy) -> bool:
    """The model trusts its numbers, and these have not come through the checks that a pod's do."""
    spec = written.spec
    requests = [request for request in (*written.requests, spec.follower) if request]
    sizes = (spec.topology.slice_offset, *(need.pods for need in written.instances.values()))
    return (
        1 <= spec.minimum <= MAX_GANG_SIZE
        and all(0 <= size <= MAX_GANG_SIZE for size in sizes)
        and topology_of(spec.topology.levels).levels == spec.topology.levels
        and not spec.bundles
        and all(0 < amount <= MAX_AMOUNT for request in requests for _, amount in request.resources)
        and all(_is_possible_ask(ask) for request in requests for ask in request.asks)
    )


def _is_possible_ask(ask: Ask) -> bool:
    return (
        1 <= ask.count <= MAX_DEVICES
        and 0 <= ask.memory_mib <= MAX_MEMORY_MIB
        and 0 <= ask.memory_percent <= 100
        and 0 <= ask.cores <= WHOLE_CORES
    )
