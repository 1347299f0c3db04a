"""Concurrency whose failures and interruptions read like any other."""

import asyncio
import signal
from collections.abc import Coroutine, Iterable
from typing import Any


async def run_together(jobs: Iterable[Coroutine[Any, Any, object]]) -> None:
    """Run all of the jobs. The first failure cancels the others and is raised bare, not in an exception group."""
    try:
        async with asyncio.TaskGroup() as group:
            for job in jobs:
                group.create_task(job)
    except ExceptionGroup as failures:
        first = failures.exceptions[0]
        raise first from first.__cause__


def run_interruptibly(job: Coroutine[Any, Any, None]) -> signal.Signals | None:
    """Run `job` to its end, or cancel it on Ctrl-C, SIGTERM or SIGHUP and return that signal.

    Later signals are ignored until it has cleaned up.
    """
    return asyncio.run(_until_signalled(job))


async def _until_signalled(job: Coroutine[Any, Any, None]) -> signal.Signals | None:
    task = asyncio.create_task(job)
    received: signal.Signals | None = None

    def interrupt(number: signal.Signals) -> None:
        nonlocal received
        if received is None:
            received = number
            task.cancel()

    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As under nohup.
        numbers.append(signal.SIGHUP)
    for number in numbers:
        asyncio.get_running_loop().add_signal_handler(number, interrupt, number)
    try:
        await task
    except asyncio.CancelledError:
        if received is None:
            raise
    return received
