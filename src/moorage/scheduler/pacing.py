"""Sharing the event loop."""

import asyncio
from typing import cast

from moorage.placement.steps import Result, Steps


async def run_steps(steps: Steps[Result]) -> Result:
    """Run a long computation, giving the event loop a turn between its steps."""
    while True:
        try:
            next(steps)
        except StopIteration as stop:
            return cast(Result, stop.value)
        await asyncio.sleep(0)
