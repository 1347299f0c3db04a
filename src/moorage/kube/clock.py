"""Time as a dependency, so that services can run on a virtual clock."""

import asyncio
import sys
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from datetime import UTC, datetime
from typing import Protocol


class Clock(Protocol):
    def now(self) -> datetime:
        """The time of day in UTC, for records. It can jump, so never measure with it."""

    def monotonic(self) -> float:
        """Seconds since some fixed moment, counting any time that the machine spent asleep."""

    async def sleep(self, seconds: float) -> None: ...

    def timeout(self, seconds: float | None) -> AbstractAsyncContextManager[object]:
        """Cancel the block and raise TimeoutError after `seconds`. None sets no limit."""


def steady_time(clock: Clock) -> Callable[[], float]:
    """Seconds since 1970 that never jump, so that one figure serves both to measure and to record."""
    offset = clock.now().timestamp() - clock.monotonic()
    return lambda: offset + clock.monotonic()


async def wait_for(event: asyncio.Event, clock: Clock, seconds: float | None) -> bool:
    """Whether the event came in time. None sets no limit. The event is left as it is."""
    try:
        async with clock.timeout(seconds):
            return await event.wait()
    except TimeoutError:
        return False


class SystemClock:
    def now(self) -> datetime:
        return datetime.now(UTC)

    def monotonic(self) -> float:
        # time.monotonic() stands still during a suspend, so a leader would wake up trusting its old lease.
        if sys.platform == "linux":
            return time.clock_gettime(time.CLOCK_BOOTTIME)
        if sys.platform == "darwin":
            return time.clock_gettime(time.CLOCK_MONOTONIC)
        return time.monotonic()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    def timeout(self, seconds: float | None) -> AbstractAsyncContextManager[object]:
        return asyncio.timeout(seconds)
