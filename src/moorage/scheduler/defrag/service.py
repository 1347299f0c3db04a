"""Stores plans of moves, and sends their evictions."""

from moorage.kube.client import Client
from moorage.scheduler.defrag.mover import Mover
from moorage.scheduler.events import Events
from moorage.scheduler.metrics import Metrics


class DefragService:
    def __init__(self, client: Client, mover: Mover, events: Events, metrics: Metrics) -> None:
        self._client = client

    async def run(self) -> None:
        """Run until cancelled."""
