"""Sends the evictions and nominations that the preemptor decides on."""

from moorage.kube.client import Client
from moorage.scheduler.events import Events
from moorage.scheduler.metrics import Metrics
from moorage.scheduler.preemption.preemptor import Preemptor


class PreemptionService:
    def __init__(self, client: Client, preemptor: Preemptor, events: Events, metrics: Metrics) -> None:
        self._client = client

    async def run(self) -> None:
        """Run until cancelled."""
