"""What each branch of the tree holds of each model."""

from collections import Counter
from collections.abc import Mapping

from moorage.model.quotas import Account
from moorage.model.requests import Booking
from moorage.placement.ledger import Ledger, Observer
from moorage.queues.fleet import Fleet
from moorage.queues.sizes import size_of
from moorage.queues.tree import Path, Tree

Tally = Counter[tuple[str, str]]  # By branch and model.


def add(tally: Tally, path: Path, sizes: Mapping[str, int], times: int = 1) -> None:
    for model, size in sizes.items():
        for branch in path:
            tally[branch, model] += times * size


class Usage(Observer):
    """Pods, gangs' seats and bundles count. Claims and holds do not, since they overlap those.

    A device that has gone counts as it last did, since it may return with its pods.
    """

    def __init__(self, ledger: Ledger, tree: Tree) -> None:
        self.fleet = Fleet(ledger)
        self.used: Tally = Counter()
        self.version = 0  # Trials raise it too.
        self.beside_lost_devices: Counter[str] = Counter()  # By model. The fleet may have no more of these.
        self._ledger = ledger
        self._by_account: dict[tuple[Account | None, str], int] = {}  # And by model.
        for booking in ledger.bookings.values():
            if not booking.claim:
                self._note(booking, self.size_of(booking), 1)
        self.follow(tree)

    def follow(self, tree: Tree) -> None:
        """Count by another tree from now on. It visits no booking, so a large cluster's queues may change freely."""
        self._tree, self.used = tree, Counter()
        for (account, model), size in self._by_account.items():
            add(self.used, tree.path_of(account), {model: size})

    def size_of(self, booking: Booking) -> dict[str, int]:
        ledger = self._ledger
        return size_of(ledger.lost_devices.books.get(booking.node) or ledger.nodes.get(booking.node), booking)

    def charged(self, booking: Booking, sign: int) -> None:
        if booking.grants or booking.unnamed or booking.rest_of:
            self.version += 1
            if not booking.claim:
                self._note(booking, sizes := self.size_of(booking), sign)
                add(self.used, self._tree.path_of(booking.account), sizes, sign)

    def node_changing(self, name: str) -> None:
        self._count(name, -1)

    def node_changed(self, name: str) -> None:
        self._count(name, 1)

    def _note(self, booking: Booking, sizes: Mapping[str, int], sign: int) -> None:
        account = booking.account
        if booking.node in self._ledger.lost_devices.books:
            self.beside_lost_devices.update({model: sign * size for model, size in sizes.items()})
        for model, size in sizes.items():
            if total := self._by_account.pop((account, model), 0) + sign * size:
                self._by_account[account, model] = total

    def _count(self, name: str, sign: int) -> None:
        self.version += 1
        self.fleet.count(name, sign)
        for booking in self._ledger.bookings_on(name):
            self.charged(booking, sign)
