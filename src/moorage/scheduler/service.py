"""One replica of the scheduler: stands for election, and serves a term whenever it wins."""

import asyncio

from moorage.dialects import objects
from moorage.kube.client import Client
from moorage.kube.errors import KubeError
from moorage.kube.lease import LeaderElector
from moorage.kube.resources import NODES
from moorage.scheduler.gauges import Gauges
from moorage.scheduler.metrics import Metrics
from moorage.scheduler.settings import Settings
from moorage.scheduler.term import Term


class Scheduler:
    def __init__(
        self, client: Client, settings: Settings, identity: str, warming: asyncio.Future[None] | None = None
    ) -> None:
        """No decision is made until `warming` is done."""
        self._warming = warming
        self.metrics = Metrics()
        self._client = client
        self._settings = settings
        self._elector = LeaderElector(
            client, name=settings.lease_name, namespace=settings.lease_namespace, identity=identity
        )
        self._term: Term | None = None
        self._started = False
        self.metrics.registry.register(Gauges(self.current_term))

    def current_term(self) -> Term | None:
        """None unless this replica leads and has caught up."""
        return self._term if self._term and self._term.caught_up.is_set() else None

    async def why_not_ready(self) -> str:
        """Empty if this replica leads, or could take over."""
        if not self._started or (self._warming and not self._warming.done()):
            return "starting"
        if self._term and not self.current_term():
            return "catching up with the cluster"
        try:
            await anext(self._client.pages(NODES, type=objects.Node, field_selector="metadata.name=-"))
        except KubeError as error:
            return str(error)
        return ""

    async def run(self) -> None:
        """Run until cancelled."""
        self._started = True
        if self._settings.leader_elect:
            await self._elector.run(lambda: self._serve_term(self._client.guarded(self._elector.check)))
        else:
            await self._serve_term(self._client)

    async def _serve_term(self, client: Client) -> None:
        # Nothing carries over from an earlier term: another leader may have changed anything since.
        self._term = Term(client, self._settings, self.metrics)
        try:
            await self._term.run(self._warming)
        finally:
            self._term = None
