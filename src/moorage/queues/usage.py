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
_ByAccount = dict[tuple[Account | None, str], int]  # And by model. It keeps no zeros.


def add(tally: Tally, path: Path, sizes: Mapping[str, int], times: int = 1) -> None:
    for model, size in sizes.items():
        for branch in path:
            tally[branch, model] += times * size


class Usage(Observer):
    """Pods, gangs' seats and bundles count. Claims and holds do not, since they overlap those.

    A device that has gone counts as it last did, since it may return with its pods. That is for limits alone: it
    serves nobody, so it neither meets a guarantee nor is borrowed.
    """

    def __init__(self, ledger: Ledger, tree: Tree) -> None:
        self.fleet = Fleet(ledger)
        self.used: Tally = Counter()
        self.lost: Tally = Counter()  # The part of that which is on devices that have gone. Mostly empty.
        self.version = 0  # Trials raise it too.
        self._ledger = ledger
        self._by_account: _ByAccount = {}
        self._lost_by_account: _ByAccount = {}
        for booking in ledger.bookings.values():
            if not booking.claim:
                _note(self._by_account, booking.account, self.size_of(booking), 1)
                _note(self._lost_by_account, booking.account, self.lost_size_of(booking), 1)
        self.follow(tree)

    def follow(self, tree: Tree) -> None:
        """Count by another tree from now on. It visits no booking, so a large cluster's queues may change freely."""
        self._tree = tree
        self.used, self.lost = self._tally(self._by_account), self._tally(self._lost_by_account)

    def size_of(self, booking: Booking) -> dict[str, int]:
        ledger = self._ledger
        return size_of(ledger.lost_devices.books.get(booking.node) or ledger.nodes.get(booking.node), booking)

    def lost_size_of(self, booking: Booking) -> dict[str, int]:
        if booking.node not in self._ledger.lost_devices.books:
            return {}
        present = size_of(self._ledger.nodes.get(booking.node), booking)
        return {model: size - present.get(model, 0) for model, size in self.size_of(booking).items()}

    def charged(self, booking: Booking, sign: int) -> None:
        if booking.grants or booking.unnamed or booking.rest_of:
            self.version += 1
            if not booking.claim:
                _note(self._by_account, booking.account, sizes := self.size_of(booking), sign)
                add(self.used, self._tree.path_of(booking.account), sizes, sign)
                if lost := self.lost_size_of(booking):
                    _note(self._lost_by_account, booking.account, lost, sign)
                    self.lost = self._tally(self._lost_by_account)

    def node_changing(self, name: str) -> None:
        self._count(name, -1)

    def node_changed(self, name: str) -> None:
        self._count(name, 1)

    def _tally(self, by_account: _ByAccount) -> Tally:
        tally: Tally = Counter()
        for (account, model), size in by_account.items():
            add(tally, self._tree.path_of(account), {model: size})
        return tally

    def _count(self, name: str, sign: int) -> None:
        self.version += 1
        self.fleet.count(name, sign)
        for booking in self._ledger.bookings_on(name):
            self.charged(booking, sign)


def _note(by_account: _ByAccount, account: Account | None, sizes: Mapping[str, int], sign: int) -> None:
    for model, size in sizes.items():
        if total := by_account.pop((account, model), 0) + sign * size:
            by_account[account, model] = total
