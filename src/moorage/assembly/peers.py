"""The live instances from which a starting one can copy its weights."""

import bisect
from collections.abc import Hashable

from moorage.assembly.assignments import Assembly
from moorage.assembly.engines import preset_of

Key = tuple[str, str]  # An instance's namespace and name.
MAX_PEERS = 8


class Peers:
    def __init__(self) -> None:
        self._live: dict[Key, Assembly] = {}
        self._alike: dict[Hashable, list[Key]] = {}  # Each list is sorted.

    def offer(self, key: Key, assembly: Assembly) -> None:
        """Say that this instance runs. It replaces any earlier offer."""
        if self._live.get(key) is assembly:
            return
        self.withdraw(key)
        self._live[key] = assembly
        bisect.insort(self._alike.setdefault(_likeness(key, assembly), []), key)

    def withdraw(self, key: Key) -> None:
        if (assembly := self._live.pop(key, None)) is None:
            return
        likeness = _likeness(key, assembly)
        self._alike[likeness].remove(key)
        if not self._alike[likeness]:
            del self._alike[likeness]

    def like(self, key: Key, assembly: Assembly) -> list[Assembly]:
        """Other instances with the same weights in the same places.

        They are the next by name, in a ring, so that not every newcomer copies from the same few.
        """
        ring = self._alike.get(_likeness(key, assembly), [])
        first = bisect.bisect_right(ring, key)
        following = (ring[(first + step) % len(ring)] for step in range(min(len(ring), MAX_PEERS)))
        return [self._live[other] for other in following if other != key]


def _likeness(key: Key, assembly: Assembly) -> Hashable:
    spec = assembly.spec
    layout = (spec.pods, spec.parallel, spec.endpoints, assembly.assignments[0].member.vendor)
    return (key[0], spec.model, spec.revision, spec.role, spec.engine, layout, preset_of(spec).sharding())
