"""Sharing the event loop."""

import asyncio
from typing import cast

from moorage.kube.clock import Clock
from moorage.placement.steps import Result, Steps

_IDLE_TURN_SECONDS = 0.0005
_WAIT_PER_SECOND = 9  # On a busy loop, spare time is a tenth of all.


async def run_steps(steps: Steps[Result]) -> Result:
    """Run a long computation, giving the event loop a turn between its steps."""
    while True:
        try:
            next(steps)
        except StopIteration as stop:
            return cast(Result, stop.value)
        await asyncio.sleep(0)


async def run_in_spare_time(steps: Steps[Result], clock: Clock) -> Result:
    """As `run_steps`, but after each step it lets the loop turn for as long as other tasks have work, within limits."""
    while True:
        began = clock.monotonic()
        try:
            next(steps)
        except StopIteration as stop:
            return cast(Result, stop.value)
        await _give_way(clock, _WAIT_PER_SECOND * (clock.monotonic() - began))


async def _give_way(clock: Clock, seconds: float) -> None:
    now = clock.monotonic()
    ends_at = now + seconds
    while True:
        await asyncio.sleep(0)
        before, now = now, clock.monotonic()
        if now - before < _IDLE_TURN_SECONDS or now >= ends_at:
            return
