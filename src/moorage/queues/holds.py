"""Holds that other queues' priorities cannot take."""

from collections.abc import Callable, Sequence

from moorage.model.quotas import Account
from moorage.model.requests import Booking
from moorage.placement.holds import Heir, Holds
from moorage.placement.ledger import Ledger

_ABOVE_EVERY_PRIORITY = 2**31


class QueuedHolds(Holds):
    """A reclaimed pod may outrank its claimant. If its replacement could use the held room, they would never stop."""

    def __init__(self, ledger: Ledger, room_freed: Callable[[str], None], is_queued: Callable[[Heir], bool]) -> None:
        super().__init__(ledger, room_freed)
        self._is_queued = is_queued

    def put(
        self,
        heir: Heir,
        title: str,
        priority: int,
        account: Account,
        bookings: Sequence[Booking],
        *,
        tentative: bool = False,
    ) -> None:
        if not tentative and self._is_queued(heir) and any(place.grants or place.unnamed for place in bookings):
            priority = _ABOVE_EVERY_PRIORITY
        super().put(heir, title, priority, account, bookings, tentative=tentative)
