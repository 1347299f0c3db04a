"""Who may be made to leave, and at what cost."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from moorage.model.requests import Booking
from moorage.placement.books import NodeBook, peak_loads

WHOLE_SHARE = 1000


class Cost(NamedTuple):
    """Compared field by field. A set has the highest of its ranks, and the sum of the rest."""

    rank: float = 0  # For preemption, a priority.
    share: int = 0  # In thousandths of a device.
    pods: int = 0
    seconds: float = 0  # Of work that is lost.


FREE = Cost(float("-inf"))


def total(costs: Iterable[Cost]) -> Cost:
    ranks, shares, pods, seconds = zip(FREE, *costs, strict=True)
    return Cost(max(ranks), sum(shares), sum(pods), sum(seconds))


def bulk_of(book: NodeBook, booking: Booking) -> float:
    """In devices, each of which counts by the larger of its memory and its cores."""
    bulk = float(sum(count for _, count in booking.unnamed))
    for id, load in peak_loads(booking.grants).items():
        if used := book.device_named(id):
            device = used.device
            bulk += 1 if load.sole_tenants else max(load.memory_mib / device.memory_mib, load.cores / device.cores)
    return bulk


def share_of(book: NodeBook, booking: Booking) -> int:
    return round(WHOLE_SHARE * bulk_of(book, booking))


class Loss(NamedTuple):
    keys: frozenset[str]  # In the ledger.
    cost: Cost


NO_LOSS = Loss(frozenset(), FREE)


class Terms(ABC):
    """A search may outlast a booking, so any key may have left the ledger."""

    @abstractmethod
    def toll(self, key: str) -> Cost | None:
        """What this booking's leaving costs: FREE if it goes anyway, and None if it stays. It must be quick."""

    def loss(self, keys: Collection[str]) -> Loss | None:
        """All that must go if these do, or None if they may not go together. More keys never make that easier."""
        tolls = [self.toll(key) for key in keys]
        return Loss(frozenset(keys), total(filter(None, tolls))) if all(tolls) else None

    def allows(self, places: Sequence[Booking], loss: Loss) -> bool:
        """Whether the newcomer may have these places at that loss. The ledger holds no trial."""
        return True
