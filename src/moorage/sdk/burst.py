"""Lets a run of back-to-back waits on new groups share one list, where each would need a read of its own."""

import math
from collections.abc import Awaitable, Callable
from contextlib import suppress

from moorage.dialects.gang_objects import GangObject
from moorage.kube.clock import Clock
from moorage.model.errors import InvalidInput
from moorage.sdk.records import id_of, is_created

# Too short for the caller to have changed a group, or asked the server about one, between two waits.
LONGEST_GAP_SECONDS = 0.001
LONGEST_USE_SECONDS = 0.2
_LISTED_PER_READ = 32  # About how many objects can be listed for the price of a few reads.
_FEWEST_READS = 4


class Burst:
    """Such a run is in effect one question about many groups. A list vouches only for a group's first True."""

    def __init__(self, clock: Clock, list_groups: Callable[[], Awaitable[list[GangObject]]]) -> None:
        self._clock = clock
        self._list_groups = list_groups
        self._own: set[str] = set()  # These three hold ids.
        self._never_ready: set[str] = set()
        self._listed_created: set[str] = set()
        self._listed_at = self._answered_at = -math.inf
        self._reads = 0  # In this run, since its last list.

    def add(self, group: str) -> None:
        self._own.add(group)
        self._never_ready.add(group)

    def forget(self, group: str) -> None:
        self._own.discard(group)
        self._never_ready.discard(group)

    def seen_ready(self, group: str) -> None:
        self._never_ready.discard(group)

    def answered(self) -> None:
        self._answered_at = self._clock.monotonic()

    async def vouches_for(self, group: str) -> bool:
        """Whether the group is CREATED by a list from this run. False means that it needs a read."""
        now = self._clock.monotonic()
        if now - self._answered_at > LONGEST_GAP_SECONDS:
            self._listed_at, self._reads = -math.inf, 0
        if group not in self._never_ready:
            return False
        if now - self._listed_at <= LONGEST_USE_SECONDS and group in self._listed_created:
            return True
        # Spending part of a list's price on reads first bounds the waste when a run ends early.
        self._reads += 1
        price = max(_FEWEST_READS, len(self._own) // _LISTED_PER_READ)
        if self._reads <= price or len(self._never_ready) <= 2 * price:
            return False
        self._reads = 0
        gangs = await self._list_groups()
        self._listed_created = {id_of(gang) for gang in gangs if _is_plainly_created(gang)}
        self._listed_at = self._clock.monotonic()
        return group in self._listed_created


def _is_plainly_created(gang: GangObject) -> bool:
    with suppress(InvalidInput):  # Its own read will raise that.
        return is_created(gang)
    return False
