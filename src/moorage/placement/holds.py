"""Room that is kept for particular waiting work while others leave it.

A hold is booked on top of whatever is still there, so nothing of the same or a lower priority can start in it.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from msgspec.structs import replace

from moorage.model.quotas import Account
from moorage.model.requests import Booking
from moorage.placement.ledger import Ledger
from moorage.placement.quotas import usage_of

# A pod's uid, a gang's key, or a name that stands for a pod which does not exist yet.
Heir = str | tuple[str, str]


@dataclass(frozen=True, slots=True, eq=False)
class Hold:
    priority: int
    account: Account
    bookings: dict[str, Booking]  # By their keys in the ledger.
    tentative: bool  # Nothing has been told to leave for it.
    keeps_quota: bool = False  # Its heir replaces a pod that was moved, and gets the quota which that frees.

    @property
    def nodes(self) -> set[str]:
        return {booking.node for booking in self.bookings.values()}


class Holds:
    def __init__(self, ledger: Ledger, room_freed: Callable[[str], None]) -> None:
        self.by_heir: dict[Heir, Hold] = {}
        self.heir_of: dict[str, Heir] = {}  # By key in the ledger.
        self.ripe: dict[Heir, None] = {}  # Those whose room may have come free. Whoever acts on one removes it.
        self._ledger = ledger
        self._room_freed = room_freed
        self._by_node: dict[str, dict[Heir, None]] = {}
        self._serial = 0

    def put(
        self,
        heir: Heir,
        title: str,
        priority: int,
        account: Account,
        bookings: Sequence[Booking],
        *,
        tentative: bool = False,
        keeps_quota: bool = False,
    ) -> None:
        """In place of any that the heir has. `title` is for others' reasons: "pod default/train"."""
        self.drop(heir)
        self._serial += 1
        marked = {
            f"hold {self._serial}/{position}": replace(booking, holder=title, claim=True, account=None)
            for position, booking in enumerate(bookings)
        }
        hold = self.by_heir[heir] = Hold(priority, account, marked, tentative, keeps_quota)
        if keeps_quota:
            self._ledger.quotas.keep(heir, account, usage_of(grant for place in bookings for grant in place.grants))
        for key, booking in marked.items():
            self.heir_of[key] = heir
            self._ledger.book(key, booking)
        for node in hold.nodes:
            self._by_node.setdefault(node, {})[heir] = None
        self.ripe[heir] = None

    def drop(self, heir: Heir) -> Hold | None:
        if hold := self.by_heir.pop(heir, None):
            self.ripe.pop(heir, None)
            self._ledger.quotas.let_go(heir)
            for key in hold.bookings:
                del self.heir_of[key]
                self._ledger.release(key)
            for node in sorted(hold.nodes):
                del self._by_node[node][heir]
                if not self._by_node[node]:
                    del self._by_node[node]
                self._room_freed(node)
        return hold

    def is_firm(self, heir: Heir) -> bool:
        """Whether pods have been told to leave for it."""
        return heir in self.by_heir and not self.by_heir[heir].tentative

    def heirs_on(self, node: str) -> Collection[Heir]:
        return self._by_node.get(node, ())

    def node_gained(self, node: str) -> None:
        if heirs := self._by_node.get(node):
            self.ripe |= heirs

    def neighbours_changed(self) -> None:
        """Pods have come or gone that rules between pods may speak of."""
        for heir, hold in self.by_heir.items():
            if any(booking.presence or booking.volumes for booking in hold.bookings.values()):
                self.ripe[heir] = None

    def yields_to(self, heir: Heir, priority: int) -> bool:
        """Whether other work of this priority may use the heir's room."""
        return self.by_heir[heir].priority < priority

    def open_to(self, priority: int, heir: Heir = "") -> list[Heir]:
        """The holds whose room this work may use: its own, and those of a lower priority."""
        lower = (other for other, hold in self.by_heir.items() if hold.priority < priority or other == heir)
        return [other for other in lower if other == heir or self.yields_to(other, priority)]

    @contextmanager
    def lifted(self, heirs: Sequence[Heir]) -> Iterator[None]:
        """Take holds out of the ledger for a while. One that is dropped meanwhile stays out."""
        holds = {heir: self.by_heir[heir] for heir in heirs}
        taken = [(heir, key) for heir, hold in holds.items() for key in hold.bookings if self._ledger.release(key)]
        try:
            yield
        finally:
            for heir, key in taken:
                if self.by_heir.get(heir) is holds[heir]:
                    self._ledger.book(key, holds[heir].bookings[key])
