"""Calls into a service from outside, in place of HTTP and gRPC."""

import asyncio
import contextvars

from tests.simulation.loop import PROCESS


def call(process, coroutine):
    """A task that is the process's own: a pause holds it up, and a kill cancels it."""
    context = contextvars.Context()
    context.run(PROCESS.set, process)
    return context.run(asyncio.create_task, coroutine)
