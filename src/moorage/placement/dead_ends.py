"""Searches that failed, kept so that another node whose devices are in the same state is not searched again."""

from collections import OrderedDict
from collections.abc import Hashable

from moorage.placement.books import NodeBook
from moorage.placement.misses import Miss

_MAX_FIELDS = 1_000_000  # At 8 bytes each. That holds 10,000 states of eight devices.

Key = tuple[Hashable, ...]


def key_of(book: NodeBook, *question: Hashable) -> Key:
    """All that a search depends on. It names neither the node nor its devices."""
    fields = [*question, book.node.wirings, tuple(book.closed_kinds)]
    for used in book.devices:
        device = used.device
        fields += (device.kind, device.model, device.memory_mib, device.cores, device.slots, device.healthy)
        fields += (device.anonymous, used.memory_mib, used.cores, used.tenants, used.sole_tenants)
    return tuple(fields)


class DeadEnds:
    def __init__(self) -> None:
        self._misses: OrderedDict[Key, Miss] = OrderedDict()  # Oldest first.
        self._fields = 0

    def get(self, key: Key) -> Miss | None:
        return self._misses.get(key)

    def add(self, key: Key, miss: Miss) -> None:
        self._misses[key] = miss
        self._fields += len(key)
        while self._fields > _MAX_FIELDS:
            self._fields -= len(self._misses.popitem(last=False)[0])
