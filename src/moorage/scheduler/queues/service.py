"""Writes each queue's status, and shows it as metrics."""

import logging
from collections.abc import Iterator
from typing import Any
from weakref import WeakKeyDictionary

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from moorage.dialects import writes
from moorage.dialects.queues import QueueObject, status_body
from moorage.kube.client import Client
from moorage.kube.errors import Conflict, NotFound, RequestFailed
from moorage.kube.resources import QUEUES
from moorage.model.queues import NO_QUEUE, WHOLE, QueueStatus
from moorage.scheduler.deciding.decider import Decider
from moorage.scheduler.metrics.counters import Metrics
from moorage.scheduler.reporting.events import Events

log = logging.getLogger(__name__)

ROUND_SECONDS = 2
_PAUSE_SECONDS = 0.05  # After each write.
_AMOUNTS = {
    "guarantee": "Devices that a queue is guaranteed, after any scaling.",
    "limit": "Devices that a queue may hold at most.",
    "used": "Devices that a queue holds.",
    "share": "Devices that a queue deserves now.",
    "waiting": "Devices that a queue's waiting work asks for.",
}


class _Gauges(Collector):
    def __init__(self, metrics: Metrics) -> None:
        self.statuses: dict[str, QueueStatus] = {}
        metrics.registry.register(self)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        if not self.statuses:
            return
        active = GaugeMetricFamily("moorage_queue_active", "0 for a queue that admits nothing.", labels=["queue"])
        for queue, status in self.statuses.items():
            if queue != NO_QUEUE:
                active.add_metric([queue], status.closed is None)
        yield active
        for field, meaning in _AMOUNTS.items():
            family = GaugeMetricFamily(f"moorage_queue_{field}_devices", meaning, labels=["queue", "model"])
            for queue, status in self.statuses.items():
                for standing in status.standings:
                    if (amount := getattr(standing, field)) is not None:
                        family.add_metric([queue, standing.model], amount / WHOLE)
            yield family


_GAUGES: WeakKeyDictionary[Metrics, _Gauges] = WeakKeyDictionary()  # They outlast a term.


class QueueService:
    def __init__(self, client: Client, decider: Decider, events: Events, metrics: Metrics) -> None:
        self._client = client
        self._queues = decider.cluster.queues
        self._gauges = _GAUGES.get(metrics) or _GAUGES.setdefault(metrics, _Gauges(metrics))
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
