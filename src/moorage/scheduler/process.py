"""The scheduler as a process."""

import asyncio
import gc
from pathlib import Path

from moorage.kube.client import Client
from moorage.kube.process import run_replica
from moorage.placement.engine import warm_up
from moorage.scheduler.listeners import Listeners, listening
from moorage.scheduler.service import Scheduler
from moorage.scheduler.settings import Settings


def run(settings: Settings, kubeconfig: Path | None, context: str | None, listeners: Listeners) -> None:
    """Run until SIGINT or SIGTERM, then give up the lease and return."""

    async def serve(client: Client, identity: str) -> None:
        # The compiler runs beside the election and the first list. A standby is warm long before it leads.
        warming = asyncio.create_task(asyncio.to_thread(warm_up))
        scheduler = Scheduler(client, settings, identity, warming, gc.collect)
        async with listening(listeners, scheduler, client, settings.catalog):
            await scheduler.run()

    run_replica(serve, kubeconfig, context)
