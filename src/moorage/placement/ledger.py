"""Who holds what, across the cluster.

The books hold the exact accounts. The table and the label index mirror them as arrays, and every change updates
all three in time proportional to the change. Nodes and bookings may arrive in any order.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from moorage.model.nodes import Node
from moorage.model.presence import Presence
from moorage.model.requests import Booking, Request
from moorage.placement.books import NodeBook
from moorage.placement.census import Census
from moorage.placement.labels import LabelIndex
from moorage.placement.lost_devices import LostDevices
from moorage.placement.quotas import Quotas
from moorage.placement.survey import Survey
from moorage.placement.table import Table


class Version(NamedTuple):
    table: int
    census: int


class Observer:
    """Keeps accounts of its own in step with the ledger, trials included. This base ignores everything."""

    def charged(self, booking: Booking, sign: int) -> None:
        """It was booked (1) or released (-1). Its node may be unknown."""

    def node_changing(self, name: str) -> None:
        """The node is about to be added, replaced or removed."""

    def node_changed(self, name: str) -> None: ...


class Ledger:
    def __init__(self) -> None:
        self.nodes: dict[str, NodeBook] = {}
        self.rows: dict[int, NodeBook] = {}
        self.bookings: dict[str, Booking] = {}
        self.residents: dict[str, Booking] = {}
        self.quotas = Quotas(self.bookings)
        self.table = Table()
        self.labels = LabelIndex()
        self.census = Census()
        self.observers: list[Observer] = []
        self.attach_limits: dict[str, Mapping[str, int]] = {}  # By node, then by driver.
        self.node_changes = 0
        self.unnetworked: dict[str, frozenset[str]] = {}  # Devices with a network fault, by node. Mostly empty.
        self._by_node: dict[str, dict[str, Booking]] = {}  # Also for nodes that are not known now.
        self.lost_devices = LostDevices(self._by_node)
        self._placements = self._departures = 0

    def set_node(self, node: Node) -> bool:
        """Add or update a node, keeping its bookings. Returns whether anything changed."""
        old = self.nodes.get(node.name)
        if old and old.node == node:
            return False
        self.node_changes += 1
        for observer in self.observers:
            observer.node_changing(node.name)
        self.lost_devices.follow(node.name, old.node if old else None, node)
        row = old.row if old else self.table.take_row()
        book = self.nodes[node.name] = self.rows[row] = NodeBook(node, row, self._by_node.setdefault(node.name, {}))
        book.attach_limits = self.attach_limits.get(node.name, book.attach_limits)
        self.table.write_node(book)
        if not old:
            self._count_pods(book, 1)
        if not old or (old.node.labels, old.node.taints) != (node.labels, node.taints):
            self.census.note_upheaval()
        self.labels.set_node(row, node)
        self.unnetworked.pop(node.name, None)
        if ids := [device.id for device in node.devices if not device.networked]:
            self.unnetworked[node.name] = frozenset(ids)
        for observer in self.observers:
            observer.node_changed(node.name)
        return True

    def remove_node(self, name: str) -> None:
        """Forget a node. Its bookings count again if it returns."""
        if name in self.nodes:
            for observer in self.observers:
                observer.node_changing(name)
            book = self.nodes.pop(name)
            self.lost_devices.follow(name, book.node, None)
            del self.rows[book.row]
            self._count_pods(book, -1)
            self.census.note_upheaval()
            self.labels.softly_tainted.discard(book.row)
            self.unnetworked.pop(name, None)
            self.table.free_row(book.row)
            if not book.bookings:
                del self._by_node[name]
            for observer in self.observers:
                observer.node_changed(name)

    def bookings_on(self, node: str) -> Iterable[Booking]:
        """Whether or not the node is known."""
        return self._by_node.get(node, {}).values()

    def set_attach_limits(self, node: str, limits: Mapping[str, int]) -> None:
        """How many volumes of each driver the node can have. A driver that is not listed has no limit."""
        if limits == self.attach_limits.get(node, {}):
            return
        if limits:
            self.attach_limits[node] = limits
        else:
            del self.attach_limits[node]
        if book := self.nodes.get(node):
            book.attach_limits = limits
            self.touch(node)

    def touch(self, node: str) -> None:
        """Outdate what has been worked out about a node."""
        self.table.write_usage(self.nodes[node], (), ())

    @property
    def version(self) -> Version:
        return Version(self.table.clock, self.census.version)

    def outdated(self, nodes: set[str], requests: Iterable[Request], since: Version) -> set[str]:
        """Those of the nodes where what was then worked out for the requests may no longer hold."""
        if any(request.minds_others and self.census.has_news_for(request, since.census) for request in requests):
            return nodes
        changed_at, books = self.table.arrays.nodes["changed_at"], self.nodes
        return {node for node in nodes if node not in books or changed_at[books[node].row] >= since.table}

    def survey(self, *, for_seat: bool = False) -> Survey:
        return Survey(self.census, self.labels, self.table, self.nodes, for_seat=for_seat)

    def admits(self, request: Request, book: NodeBook) -> bool:
        """Whether every rule that `fit` does not check lets the request onto the node, as the ledger stands."""
        if not self.labels.allows(request.rules, book.row):
            return False
        return not (request.minds_others and any(barred[book.row] for _, barred in self.survey().bars(request)))

    def could_admit(self, request: Request) -> NDArray[np.bool_]:
        """By row: whether the rules that no pod's leaving can change allow it."""
        allowed = np.asarray(self.labels.verdicts(request.rules, len(self.table.arrays.nodes)) == 0)
        if request.presence:
            allowed &= ~self.survey().barred_for_good(request)
        return allowed

    def book(self, key: str, booking: Booking) -> None:
        """Record a booking, in place of any under that key. Nothing checks that it fits."""
        if key in self.bookings:
            self._remove(key)
        else:
            self._placements += not booking.holder
        if booking.resident:
            self.residents[key] = booking
        self.bookings[key] = booking
        if self.quotas.by_namespace:
            self.quotas.charge(booking, 1)
        for observer in self.observers:
            observer.charged(booking, 1)
        if booking.presence or booking.volumes:
            self._count(booking, 1)
        if book := self.nodes.get(booking.node):
            book.bookings[key] = booking
            self.table.write_usage(book, booking.resources, book.apply(booking, 1))
        else:
            self._by_node.setdefault(booking.node, {})[key] = booking

    def release(self, key: str) -> Booking | None:
        """Drop a booking, if there is one, and return it."""
        if key not in self.bookings:
            return None
        self._departures += not self.bookings[key].holder
        return self._remove(key)

    def hand_over(self, old_key: str, key: str, booking: Booking) -> None:
        """Put a booking in the place of one that holds exactly the same. No account changes, so this is quick."""
        self._placements += 1
        if booking.presence or booking.volumes:
            self._count(self.bookings[old_key], -1)
            self._count(booking, 1)
        for bookings in (self.bookings, self._by_node[booking.node]):
            del bookings[old_key]
            bookings[key] = booking
        if (book := self.nodes.get(booking.node)) and (booking.presence or book.unlisted_in(booking)):
            self.table.write_usage(book, (), book.review())

    def set_presence(self, key: str, presence: Presence | None) -> None:
        """No account changes, so this is quick. Call `touch` afterwards."""
        old = self.bookings[key]
        booking = self.bookings[key] = self._by_node[old.node][key] = replace(old, presence=presence)
        if old.resident:
            self.residents[key] = booking
        if old.presence or old.volumes:
            self._count(old, -1)
        if presence or old.volumes:
            self._count(booking, 1)

    @contextmanager
    def without(self, keys: Iterable[str]) -> Iterator[None]:
        """Take bookings out for a trial. They do not count as departures."""
        counts, eased = (self._placements, self._departures), set(self.quotas.eased)
        lifted = {key: self._remove(key) for key in keys}
        try:
            yield
        finally:
            for key, booking in lifted.items():
                self.book(key, booking)
            (self._placements, self._departures), self.quotas.eased = counts, eased

    def take_churn(self) -> float:
        """Departures per placement since the last call, up to 1."""
        churn = min(1.0, self._departures / max(self._placements, 1))
        self._placements = self._departures = 0
        return churn

    def _count(self, booking: Booking, sign: int) -> None:
        self.census.charge(booking, sign)
        if book := self.nodes.get(booking.node):
            self.census.place(booking, book.row, sign)

    def _count_pods(self, book: NodeBook, sign: int) -> None:
        for booking in book.bookings.values():
            self.census.place(booking, book.row, sign)

    def _remove(self, key: str) -> Booking:
        booking = self.bookings.pop(key)
        self.residents.pop(key, None)
        if self.quotas.by_namespace:
            self.quotas.charge(booking, -1)
        for observer in self.observers:
            observer.charged(booking, -1)
        if booking.presence or booking.volumes:
            self._count(booking, -1)
        neighbours = self._by_node[booking.node]
        del neighbours[key]
        if book := self.nodes.get(booking.node):
            self.table.write_usage(book, booking.resources, book.apply(booking, -1))
        elif not neighbours:
            del self._by_node[booking.node]
        return booking
