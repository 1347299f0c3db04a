"""One topology from all that a pod's formats ask for."""

import functools
from collections.abc import Iterable, Mapping, Sequence

from moorage.dialects.gangs import kueue, native
from moorage.dialects.gangs.claims import Claim
from moorage.dialects.gangs.values import CACHED
from moorage.model.errors import InvalidInput
from moorage.model.gangs import NODE_LEVEL, Level, Strategy, Topology, topology_of

_SHARED = (native.TOPOLOGY, native.REPAIR, *kueue.TOPOLOGY_KEYS)
_CURE = f"Remove one, or state the whole topology in the annotation {native.TOPOLOGY}."


def shared_annotations(templates: Iterable[Mapping[str, str]]) -> dict[str, str]:
    """The annotations that hold for a whole gang even if only some of its pod templates have them."""
    return {key: annotations[key] for annotations in templates for key in _SHARED if key in annotations}


def read_topology(annotations: Mapping[str, str], claims: Sequence[Claim], minimum: int) -> Topology:
    if (text := annotations.get(native.TOPOLOGY)) is not None:
        topology = native.read_topology(text)
    else:
        levels = kueue.read_levels(annotations, max((claim.job_size for claim in claims), default=0))
        for claim in claims:
            if claim.topology_problem:
                raise InvalidInput(claim.topology_problem)
            levels += claim.levels
        topology = _merged(levels)
    if leaders := max((claim.leaders for claim in claims), default=0):
        widest = max(level.slice_size for level in topology.levels)
        if widest and minimum % widest and (minimum - leaders) % widest == 0:
            return Topology(topology.levels, leaders)
    return topology


@functools.lru_cache(CACHED)
def _merged(levels: tuple[Level, ...]) -> Topology:
    by_key: dict[str, Level] = {}
    for level in levels:
        by_key[level.key] = _both(by_key.get(level.key, level), level)
    try:
        return topology_of(sorted(by_key.values(), key=_widest_first))
    except InvalidInput as error:
        raise InvalidInput(f"the topology that the pod's annotations and owners add up to {error} {_CURE}") from None


def _widest_first(level: Level) -> tuple[bool, bool, int, bool]:
    """No format says how its labels nest with another's. What holds the whole gang is wider than what holds a slice."""
    return level.key == NODE_LEVEL, level.slice_size > 0, -level.slice_size, not level.strategy.strict


def _both(a: Level, b: Level) -> Level:
    """The one of two wishes for a label that implies the other."""
    for strong, weak in (a, b), (b, a):
        implied = weak.slice_size in (0, strong.slice_size) or strong.strategy is Strategy.STRICT_PACK
        if strong == weak or (weak.strategy is Strategy.PACK and implied):
            return strong
    raise InvalidInput(f"the pod's annotations and owners ask for both {a} and {b}. {_CURE}")
