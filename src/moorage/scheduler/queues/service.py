"""Writes each queue's status."""

from moorage.kube.client import Client
from moorage.scheduler.decider import Decider
from moorage.scheduler.events import Events
from moorage.scheduler.metrics import Metrics


class QueueService:
    def __init__(self, client: Client, decider: Decider, events: Events, metrics: Metrics) -> None:
        self._client = client

    async def run(self) -> None:
        """Run until cancelled."""
