"""A service as a process: start-up, signals and shutdown."""

import asyncio
import contextlib
import gc
import logging
import secrets
import signal
import socket
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from moorage.kube.client import Client, connect

log = logging.getLogger(__name__)

# A replica holds many long-lived objects and few cycles, so the collector's default pace only costs time.
_ALLOCATIONS_PER_COLLECTION = 50_000


def run_replica(serve: Callable[[Client, str], Awaitable[None]], kubeconfig: Path | None, context: str | None) -> None:
    """Call `serve` with a client and an identity for elections, and cancel it on SIGINT or SIGTERM."""
    import uvloop  # The agent does without it.

    async def main() -> None:
        cancel_on_signals()
        asyncio.get_running_loop().set_exception_handler(_report)
        async with connect(kubeconfig, context) as client:
            await serve(client, f"{socket.gethostname()}_{secrets.token_hex(4)}")

    pace_collections()
    with contextlib.suppress(asyncio.CancelledError):
        uvloop.run(main())
    log.info("stopped")


def pace_collections() -> None:
    gc.freeze()
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)


def cancel_on_signals() -> None:
    """SIGINT and SIGTERM will cancel the calling task."""
    task = asyncio.current_task()
    assert task
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)


def _report(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """uvloop's TLS may write to a connection that has just closed, as after a pause, and calls that a fatal error."""
    transport = context.get("transport")
    in_tls = context["message"] == "Fatal error on SSL protocol"
    if in_tls and isinstance(context.get("exception"), RuntimeError) and transport and transport.is_closing():
        log.debug("a TLS connection closed before its last write")
    else:
        loop.default_exception_handler(context)
