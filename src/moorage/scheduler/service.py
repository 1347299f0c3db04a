"""One replica of the scheduler: stands for election, and serves a term whenever it wins."""

import asyncio
import math
from collections.abc import Callable, Iterator

from prometheus_client import generate_latest

from moorage.dialects import objects
from moorage.dialects.extender import request_without_rules
from moorage.dialects.gangs import owner_keys
from moorage.dialects.quotas import account_of
from moorage.kube.client import Client
from moorage.kube.errors import KubeError
from moorage.kube.follower import LeaseFollower
from moorage.kube.leader_label import keep_label
from moorage.kube.lease import LeaderElector
from moorage.kube.resources import NODES
from moorage.scheduler.extender.calls import Extender
from moorage.scheduler.metrics.counters import Metrics
from moorage.scheduler.metrics.gauges import Gauges, device_text
from moorage.scheduler.metrics.hami_gauges import allocation_text, build_info
from moorage.scheduler.settings import Settings
from moorage.scheduler.term import Term

_HAMI_ROLE = "hami.io/scheduler-role"
_HAMI_PODS = "app.kubernetes.io/component=hami-scheduler"
# Replicas tend to catch up at the same moment, and the webhook, which needs no books, must outlast that.
_CATCH_UP_GRACE_SECONDS = 120


class Scheduler:
    def __init__(
        self,
        client: Client,
        settings: Settings,
        identity: str,
        warming: asyncio.Future[None] | None = None,
        collect_garbage: Callable[[], object] = lambda: None,
    ) -> None:
        """No decision is made until `warming` is done. `collect_garbage` frees one term's books before the next's."""
        self._warming = warming
        self._collect_garbage = collect_garbage
        self.metrics = Metrics()
        self._client = client
        self._settings = settings
        lease = settings.followed_lease
        self._follower = lease and LeaseFollower(
            client, name=lease.name, namespace=lease.namespace, hostname=settings.hostname
        )
        # Its own Lease keeps two replicas from leading at once. A followed one only says which may stand.
        self._elector = LeaderElector(
            client,
            name=settings.lease_name,
            namespace=settings.lease_namespace,
            identity=identity,
            eligible=lambda: not self._follower or self._follower.is_here(),
        )
        self._extender: Extender | None = None
        self._term: Term | None = None  # The one that it serves, or stands by for.
        self._running: asyncio.Task[None] | None = None  # That term.
        self._started = False
        self._ready_until = -math.inf
        self.metrics.registry.register(Gauges(self.current_term))

    def current_term(self) -> Term | None:
        """None unless this replica leads and has caught up."""
        leads = self._elector.held() or not self._settings.leader_elect  # A term outlasts a pause by a moment.
        return self._term if leads and self._term and self._term.caught_up.is_set() else None

    def extender(self) -> Extender | None:
        """None unless this replica leads and has caught up."""
        if (term := self.current_term()) and not self._extender:
            self._extender = Extender(term)
        return self._extender if term else None

    def scrape(self) -> Iterator[bytes]:
        """Every series, in pieces that are each quick to make. Let the event loop run between them."""
        settings, term = self._settings, self.current_term()
        yield generate_latest(self.metrics.registry)
        if settings.hami_metrics:
            yield build_info()
        if term:
            ledger = term.engine.ledger
            yield from device_text(ledger)
            if term.tenants:
                yield from allocation_text(ledger, term.tenants, settings.catalog, legacy=settings.legacy_metrics)

    def over_quota(self, pod: objects.Pod) -> str:
        """For the webhook. Only a leader knows, and the quota is checked again when the pod is placed."""
        if (term := self.current_term()) is None:
            return ""
        request = request_without_rules(pod, self._settings.catalog)
        in_gang = owner_keys(pod.metadata) is not None  # Its room may be reserved, and so counted, already.
        return "" if in_gang else str(term.engine.ledger.quotas.least_excess(account_of(pod), request) or "")

    async def why_not_ready(self) -> str:
        """Empty if this replica leads, or could take over."""
        if not self._started or (self._warming and not self._warming.done()):
            return "starting"
        term, now = self._term, self._client.clock.monotonic()
        if term and (term.caught_up.is_set() if term.elected.is_set() else term.informers.listed):
            self._ready_until = now + _CATCH_UP_GRACE_SECONDS
        elif term and now >= self._ready_until:
            return "catching up with the cluster"
        try:
            await anext(self._client.pages(NODES, type=objects.Node, field_selector="metadata.name=-"))
        except KubeError as error:
            return str(error)
        return ""

    async def run(self) -> None:
        """Run until cancelled."""
        self._started = True
        chores = [asyncio.create_task(self._follower.run())] if self._follower else []
        if pod := self._settings.labelled_pod:
            labelling = keep_label(self._client, pod, _HAMI_ROLE, lambda: bool(self.current_term()), among=_HAMI_PODS)
            chores.append(asyncio.create_task(labelling))
        try:
            if self._settings.leader_elect:
                await self._elector.run(self._serve_term, self._stand_by)
            else:
                await self._serve_term()
        finally:
            for chore in filter(None, (*chores, self._running)):
                chore.cancel()

    def _stand_by(self) -> None:
        _, running = self._next_term()
        if running.done():
            running.result()

    async def _serve_term(self) -> None:
        term, running = self._next_term()
        term.elected.set()
        try:
            await running
        finally:
            # Nothing carries over to the next term: these books hold bookings that may never have been stored.
            self._term = self._running = self._extender = None

    def _next_term(self) -> tuple[Term, asyncio.Task[None]]:
        if not (self._term and self._running):
            self._collect_garbage()
            client = self._client.guarded(self._elector.check) if self._settings.leader_elect else self._client
            self._term = Term(client, self._settings, self.metrics)
            self._running = asyncio.create_task(self._term.run(self._warming))
        return self._term, self._running
