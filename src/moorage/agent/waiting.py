"""Waiting for news, with a limit."""

import asyncio
import contextlib

from moorage.kube.clock import Clock


async def wait_for(event: asyncio.Event, clock: Clock, seconds: float | None) -> None:
    """Until the event or the limit, and clears the event."""
    with contextlib.suppress(TimeoutError):
        async with clock.timeout(seconds):
            await event.wait()
    event.clear()
