"""Overlaps the writes of a long burst of creations, which one at a time would leave the API server partly idle."""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable

from moorage.kube.clock import Clock

log = logging.getLogger(__name__)

LONGEST_GAP_SECONDS = 0.02
WRITES_BEFORE_OVERLAP = 16  # They show that such writes succeed, and keep a few groups in their exact order.
MOST_IN_FLIGHT = 8


class Pipeline:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._in_flight: dict[str, asyncio.Task[None]] = {}
        self._failures: dict[str, Exception] = {}
        self._slots = asyncio.Semaphore(MOST_IN_FLIGHT)
        self._successes = 0  # In a row, in this burst.
        self._returned_at = -math.inf

    @property
    def busy(self) -> bool:
        return bool(self._in_flight)

    async def send(self, name: str, write: Callable[[], Awaitable[object]]) -> None:
        """Return when the write is done or, well into a burst, when it has begun. A failure ends the burst."""
        if self._clock.monotonic() - self._returned_at > LONGEST_GAP_SECONDS:
            self._successes = 0
        if self._successes >= WRITES_BEFORE_OVERLAP:
            await self._slots.acquire()
            self._in_flight[name] = asyncio.create_task(self._finish(name, write))
        else:
            await self.drain()
            try:
                await write()
            except Exception:
                self._successes = 0
                raise
            self._successes += 1
        self._returned_at = self._clock.monotonic()

    async def settled(self, name: str) -> Exception | None:
        """Wait for one write, and return what its caller was not there to catch."""
        if task := self._in_flight.get(name):
            await asyncio.wait([task])
        return self._failures.get(name)

    async def drain(self) -> None:
        if self._in_flight:
            await asyncio.wait(self._in_flight.values())

    async def _finish(self, name: str, write: Callable[[], Awaitable[object]]) -> None:
        try:
            await write()
        except Exception as error:
            log.error("cannot create the placement group %s: %s", name, error)
            self._failures[name], self._successes = error, 0
        finally:
            del self._in_flight[name]
            self._slots.release()
