"""Writes each queue's status, and shows it as metrics."""

import logging
from typing import Any

from moorage.dialects import writes
from moorage.dialects.queues import QueueObject, status_body
from moorage.kube.client import Client
from moorage.kube.errors import Conflict, NotFound, RequestFailed
from moorage.kube.resources import QUEUES
from moorage.scheduler.metrics.counters import Metrics
from moorage.scheduler.queues.register import Register

log = logging.getLogger(__name__)

ROUND_SECONDS = 2
_PAUSE_SECONDS = 0.05  # After each write.


class QueueService:
    def __init__(self, client: Client, queues: Register, metrics: Metrics) -> None:
        self._client = client
        self._queues = queues
        self._gauges = metrics.queues
        self._complaint = ""

    async def run(self) -> None:
        """Run until cancelled."""
        clock = self._client.clock
        try:
            while True:
                await clock.sleep(ROUND_SECONDS)
                statuses = self._gauges.statuses = self._queues.statuses()
                for name, queue in list(self._queues.objects.items()):
                    now = writes.timestamp(clock.now())
                    body = status_body(statuses[name], queue.metadata.generation, queue.status, now)
                    if body != queue.status:
                        await self._write(queue, body)
                        await clock.sleep(_PAUSE_SECONDS)
        finally:
            self._gauges.statuses = {}

    async def _write(self, queue: QueueObject, status: dict[str, Any]) -> None:
        """What fails is tried again in the next round. The version keeps it off a spec that has changed since."""
        body = {"metadata": {"resourceVersion": queue.metadata.resource_version}, "status": status}
        try:
            await self._client.patch(QUEUES, queue.metadata.name, body, subresource="status")
        except (Conflict, NotFound):
            pass
        except RequestFailed as error:
            if self._complaint != type(error).__name__:
                log.warning("the status of queue %s cannot be written: %s", queue.metadata.name, error)
            self._complaint = type(error).__name__
        else:
            self._complaint = ""
