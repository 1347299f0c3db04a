"""Searches that failed, kept so that another node whose devices are in the same state is not searched again."""

from collections import OrderedDict
from collections.abc import Hashable

from moorage.model.devices import Ask
from moorage.placement.books import NodeBook
from moorage.placement.misses import Miss

_MAX_FIELDS = 1_000_000  # At 8 bytes each. That holds 7,000 states of eight devices.

Key = tuple[Hashable, ...]


def key_of(book: NodeBook, asks: tuple[Ask, ...], prefer: Hashable) -> Key:
    """All that a search depends on. It names neither the node nor its devices."""
    fields: list[Hashable] = [asks, prefer, book.node.wirings, tuple(book.closed_kinds)]
    selectors = [ask.selector for ask in asks if ask.selector.names_devices]
    for used in book.devices:
        device = used.device
        fields += (*used.state(), device.numa, device.id in book.faults)
        fields += [selector.accepts_id(device.id) for selector in selectors]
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
