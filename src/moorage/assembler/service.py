"""One replica of the assembler: stands for election, and answers launchers whenever it leads."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus

from prometheus_client import generate_latest

from moorage.assembler.metrics import Metrics
from moorage.assembler.refusals import Refusal
from moorage.assembler.settings import LiveTiming, Settings
from moorage.assembler.steward import Run
from moorage.assembler.term import Term
from moorage.dialects.instances.objects import Instance
from moorage.kube.client import Client
from moorage.kube.errors import KubeError, NotFound
from moorage.kube.leader_label import keep_label
from moorage.kube.lease import LeaderElector
from moorage.kube.resources import INSTANCES
from moorage.model.instances import Phase
from moorage.model.orders import Order, Report

ROLE = "moorage.dev/assembler-role"


class Assembler:
    def __init__(self, client: Client, settings: Settings, identity: str) -> None:
        self.metrics = Metrics()
        self._client = client
        self._settings = settings
        self._timing = LiveTiming(settings.config)
        self._elector = LeaderElector(
            client, name=settings.lease_name, namespace=settings.lease_namespace, identity=identity
        )
        self._term: Term | None = None

    def current_term(self) -> Term | None:
        """None unless this replica leads and has caught up."""
        leads = self._elector.held() or not self._settings.leader_elect
        return self._term if leads and self._term and self._term.caught_up else None

    async def check_in(self, token: str, report: Report) -> Order:
        """Raises Refusal."""
        with self._leading() as term:
            return await term.check_in(token, report)

    async def run_with_rank_table(self, token: str, name: str) -> Run:
        """Raises Refusal."""
        with self._leading() as term:
            steward, uid = await term.identify(token)
            return steward.run_with_rank_table(uid, name)

    def scrape(self) -> Iterator[bytes]:
        term, metrics = self.current_term(), self.metrics
        phases = Counter(steward.status.phase for steward in (term.stewards() if term else ()))
        for phase in Phase:
            metrics.instances.labels(phase.value).set(phases[phase])
        metrics.leader.set(term is not None)
        metrics.settings_valid.set(not self._timing.problem)
        yield generate_latest(metrics.registry)

    async def why_not_ready(self) -> str:
        """Empty if this replica leads, or could take over."""
        try:
            await anext(self._client.pages(INSTANCES, type=Instance, field_selector="metadata.name=-"))
        except NotFound:
            return "the cluster has no Instance objects. Install them with: moorage crds | kubectl apply -f -"
        except KubeError as error:
            return str(error)
        return "catching up with the cluster" if self._term and not self._term.caught_up else ""

    async def run(self) -> None:
        """Run until cancelled."""
        chores = [asyncio.create_task(self._timing.follow(self._client.clock, self._reconsider))]
        if pod := self._settings.labelled_pod:
            chores.append(asyncio.create_task(keep_label(self._client, pod, ROLE, lambda: bool(self.current_term()))))
        try:
            if self._settings.leader_elect:
                await self._elector.run(lambda: self._serve_term(self._client.guarded(self._elector.check)))
            else:
                await self._serve_term(self._client)
        finally:
            for chore in chores:
                chore.cancel()

    async def _serve_term(self, client: Client) -> None:
        # Nothing carries over from an earlier term: another leader may have changed anything since.
        self._term = Term(client, self._settings.catalog, self._timing, self.metrics)
        try:
            await self._term.run()
        finally:
            self._term = None

    @contextmanager
    def _leading(self) -> Iterator[Term]:
        """Checked again at the end: while an answer was held back, another replica may have given other orders."""
        refusal = Refusal(HTTPStatus.SERVICE_UNAVAILABLE, "This replica is not the leader, or is catching up.")
        if (term := self.current_term()) is None:
            raise refusal
        try:
            yield term
        except Refusal:
            if self.current_term() is term:
                raise
        if self.current_term() is not term:
            raise refusal

    def _reconsider(self) -> None:
        for steward in self._term.stewards() if self._term else ():
            steward.stir()
