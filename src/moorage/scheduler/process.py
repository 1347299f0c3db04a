"""The scheduler as a process: start-up, signals and shutdown."""

import asyncio
import contextlib
import gc
import logging
import secrets
import signal
import socket
from pathlib import Path

import uvloop

from moorage.kube.client import connect
from moorage.placement.engine import warm_up
from moorage.scheduler.listeners import Listeners, listening
from moorage.scheduler.service import Scheduler
from moorage.scheduler.settings import Settings

log = logging.getLogger(__name__)

# The ledger is many long-lived objects and few cycles, so the collector's default pace only costs time.
_ALLOCATIONS_PER_COLLECTION = 50_000


def run(settings: Settings, kubeconfig: Path | None, context: str | None, listeners: Listeners) -> None:
    """Run until SIGINT or SIGTERM, then give up the lease and return."""
    gc.freeze()
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    with contextlib.suppress(asyncio.CancelledError):
        uvloop.run(_serve(settings, kubeconfig, context, listeners))
    log.info("stopped")


async def _serve(settings: Settings, kubeconfig: Path | None, context: str | None, listeners: Listeners) -> None:
    task = asyncio.current_task()
    assert task
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    async with connect(kubeconfig, context) as client:
        identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        # The compiler runs beside the election and the first list. A standby is warm long before it leads.
        scheduler = Scheduler(client, settings, identity, warming=asyncio.create_task(asyncio.to_thread(warm_up)))
        async with listening(listeners, scheduler, client, settings.catalog):
            await scheduler.run()
