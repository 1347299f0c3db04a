"""Each queue's status, as metrics. docs/queues.md lists the series."""

from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from moorage.model.queues import NO_QUEUE, WHOLE, QueueStatus

_AMOUNTS = {
    "guarantee": "Devices that a queue is guaranteed, after any scaling.",
    "limit": "Devices that a queue may hold at most.",
    "used": "Devices that a queue holds.",
    "share": "Devices that a queue deserves now.",
    "waiting": "Devices that a queue's waiting work asks for.",
}


class QueueGauges(Collector):
    def __init__(self) -> None:
        self.statuses: dict[str, QueueStatus] = {}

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
