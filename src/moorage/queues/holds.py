"""Holds that other queues' priorities cannot take."""

from collections.abc import Callable

from moorage.placement.holds import Heir, Holds
from moorage.placement.ledger import Ledger


class QueuedHolds(Holds):
    """A reclaimed pod may outrank its claimant. If its replacement could use the held room, they would never stop."""

    def __init__(self, ledger: Ledger, room_freed: Callable[[str], None], is_queued: Callable[[Heir], bool]) -> None:
        super().__init__(ledger, room_freed)
        self._is_queued = is_queued

    def yields_to(self, heir: Heir, priority: int) -> bool:
        """Judged afresh each time, since a new leader restores holds before it knows what waits in a queue."""
        hold = self.by_heir[heir]
        has_devices = any(place.grants or place.unnamed for place in hold.bookings.values())
        return super().yields_to(heir, priority) and (hold.tentative or not (has_devices and self._is_queued(heir)))
