"""One term as leader: list the cluster afresh, then decide and bind until cancelled."""

import asyncio
import contextlib
import itertools
import logging
import math
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Coroutine
from functools import partial
from typing import Any, TypeVar

import numpy as np

from moorage.dialects import objects, writes
from moorage.dialects.writes import Waiting
from moorage.gangs.gang import Gang
from moorage.kube.client import Client
from moorage.kube.clock import wait_for
from moorage.kube.errors import NotFound
from moorage.kube.resources import PODS, Ref
from moorage.model.requests import Booking, Request
from moorage.placement.effort import Effort
from moorage.placement.engine import Engine
from moorage.placement.quotas import Excess
from moorage.scheduler.binder import MAX_IN_FLIGHT, Binder, Outcome
from moorage.scheduler.cluster import Cluster, Listener, PendingPod
from moorage.scheduler.dispatcher import Dispatcher
from moorage.scheduler.events import Events
from moorage.scheduler.explainer import Explainer
from moorage.scheduler.finder import Finder
from moorage.scheduler.gangs.service import GangService
from moorage.scheduler.hami_tenants import Tenants
from moorage.scheduler.healing.healer import Healer
from moorage.scheduler.informers import core_informers
from moorage.scheduler.metrics import Metrics
from moorage.scheduler.pacing import run_steps
from moorage.scheduler.queue import Line, Queue
from moorage.scheduler.rationing import Rationing, over_quota, within_quota
from moorage.scheduler.reporter import Reporter
from moorage.scheduler.settings import HAMI_NAME, Settings

log = logging.getLogger(__name__)

_DECISIONS_PER_TURN, _TURN_SECONDS = 16, 0.005
_LONGEST_BACKOFF_SECONDS = 60

_Result = TypeVar("_Result")


class Term(Listener):
    def __init__(self, client: Client, settings: Settings, metrics: Metrics) -> None:
        self.engine = Engine(settings.policy, settings.device_policy)
        self.cluster = Cluster(
            self.engine.ledger, settings.names, self, client.clock, settings.catalog, settings.device_policy
        )
        self.tenants = Tenants(self.engine.ledger) if settings.hami_metrics else None
        self.queue = Queue()
        self.caught_up = asyncio.Event()
        self.client = client
        self.metrics = metrics
        self._binder = Binder(client, metrics, self.cluster.assumed.__contains__)
        self._reporter = Reporter(client, metrics, settings.names[0], self._binds_are_busy)
        self.dispatcher = Dispatcher(client, self.cluster, self._binder)
        self.events = Events(client, settings.names[-1], self._reporter.give_way_to_binds)
        self.healer = Healer(client, self.cluster, self.events, metrics, settings)
        self._settings = settings
        self.rationing = Rationing(self.engine.ledger, self._enqueue)
        self._deciding = asyncio.Lock()
        self._explainer = Explainer(self.engine.ledger, self.queue, self._reporter, client.clock)
        self._refusals: Counter[str] = Counter()  # Of binds, by pod uid.
        self._has_work = asyncio.Event()
        self._tasks = asyncio.TaskGroup()
        self._keeper = self.cluster.keeper
        self._gangs = GangService(client, self.cluster, self._reporter, settings.names[0], self._has_work.set)
        self._keeper.effects = self._gangs
        self._finder = Finder(
            self.engine,
            self.queue,
            self._keeper.claim,
            client.clock,
            on_room=self._has_work.set,
            on_no_room=self._explainer.line_parked,
        )

    async def run(self, warming: asyncio.Future[None] | None) -> None:
        async with self._tasks as tasks:
            selector, locks = self._settings.node_selector, self.dispatcher.locks
            informers = core_informers(self.client, self.cluster, locks, self.healer, selector, self.tenants)
            informers += self._gangs.informers()
            for informer in informers:
                tasks.create_task(informer.run())
            for informer in informers:
                await informer.synced.wait()
            if warming:
                await asyncio.shield(warming)
            counts = {"nodes": len(self.engine.ledger.nodes), "pending": len(self.cluster.pending)}
            log.info("caught up with the cluster", extra=counts)
            self.caught_up.set()
            for chore in (self._reporter.run, self._explainer.tell_newcomers, self._explainer.review, self._gangs.run):
                tasks.create_task(chore())
            tasks.create_task(self._finder.run())
            tasks.create_task(self.events.run())
            tasks.create_task(self.healer.run())
            tasks.create_task(self.dispatcher.label_forever())
            try:
                await self._decide_forever()
            finally:
                await self._binder.drain()

    def spawn(self, work: Coroutine[Any, Any, _Result]) -> asyncio.Task[_Result]:
        """Run something until it or the term ends."""
        return self._tasks.create_task(work)

    @contextlib.asynccontextmanager
    async def deciding(self) -> AsyncIterator[None]:
        """For decisions from outside the loop. No other is made meanwhile, and gangs' reservations are up to date."""
        async with self._deciding:
            self._keeper.tidy()
            with self._finder.paused():
                yield
        self._has_work.set()

    async def fetch_pod(self, ref: Ref) -> objects.Pod | None:
        try:
            pod = await self.client.get(PODS, ref.name, type=objects.Pod, namespace=ref.namespace)
        except NotFound:
            return None
        return pod if pod.metadata.uid == ref.uid else None

    def request_arrived(self, request: Request) -> None:
        self.engine.observe(request)

    def pod_pending(self, pod: PendingPod) -> None:
        self.rationing.remove(pod)
        if isinstance(pod.need, Waiting):
            self.queue.remove(pod)
            self._reporter.report(pod, pod.need)
        elif excess := self.engine.ledger.quotas.least_excess(pod.account, pod.need):
            self._hold(pod, pod.need, excess, by_size=False)
        else:
            self._enqueue(pod)

    def pod_left(self, pod: PendingPod) -> None:
        self.queue.remove(pod)
        self.rationing.remove(pod)
        self.rationing.settled(pod)
        self._reporter.withdraw(pod)
        if pod.ref.uid not in self.cluster.pending:
            self._refusals.pop(pod.ref.uid, None)

    def node_gained(self, name: str) -> None:
        self._finder.node_gained(name)
        self.rationing.node_gained()
        self.dispatcher.locks.pod_left(name)
        self.healer.stir(name)
        if self.queue.parked or self.rationing or self.engine.ledger.quotas.eased:
            self._has_work.set()

    def quota_changed(self) -> None:
        self._has_work.set()

    def _enqueue(self, pod: PendingPod) -> None:
        assert isinstance(pod.need, Request)
        self._reporter.withdraw(pod)
        line = self.queue.add(pod, pod.need)
        if self.queue.is_parked(line) and line.first() is pod and self._keeper.claim.yields_to(pod.order):
            self.queue.unpark(line)
        if not self.queue.is_parked(line):
            self._has_work.set()
            return
        self.rationing.settled(pod)
        if not self._finder.is_searching(line):
            self._explainer.pod_joined(line, pod)

    def _hold(self, pod: PendingPod, request: Request, excess: Excess, *, by_size: bool) -> None:
        self.queue.remove(pod)
        self.rationing.hold(pod, request, by_size=by_size)
        self._reporter.report(pod, over_quota(excess))

    def _review_quotas(self) -> None:
        quotas = self.engine.ledger.quotas
        eased, quotas.eased = quotas.eased, set()
        if eased:
            self._keeper.quotas_changed(eased)
        self.rationing.review(eased)

    async def _decide_forever(self) -> None:
        clock, turn_began = self.client.clock, 0.0
        for decisions in itertools.count(1):
            await self._binder.vacancy()
            while self._deciding.locked():
                async with self._deciding:
                    pass
            # Before every decision, so that freed room goes to the most urgent work that it can serve.
            self._keeper.tidy()
            self._review_quotas()
            self._finder.unpark_helped()
            gang, line = self._keeper.first_due(), self.queue.next_line()
            if self._gangs.binds:
                self._start_bind(*self._gangs.binds.popleft())
            elif gang and (not line or gang.urgent or gang.order < line.first().order):
                await self._attempt(gang)
            elif line:
                self._decide(line)
            else:
                await self._rest()
            if decisions % _DECISIONS_PER_TURN == 0 or clock.monotonic() - turn_began > _TURN_SECONDS:
                await asyncio.sleep(0)
                turn_began = clock.monotonic()

    async def _attempt(self, gang: Gang) -> None:
        async with self.deciding():
            if self._keeper.first_due() is gang:
                await run_steps(self._keeper.attempt(gang))

    async def _rest(self) -> None:
        self._has_work.clear()
        seconds = self._keeper.next_alarm() - self.cluster.now()
        await wait_for(self._has_work, self.client.clock, max(seconds, _TURN_SECONDS) if seconds < math.inf else None)

    def _decide(self, line: Line) -> None:
        pod, request, ledger = line.first(), line.request, self.engine.ledger
        if excess := ledger.quotas.least_excess(pod.account, request):
            self._hold(pod, request, excess, by_size=False)
            return
        self.metrics.decisions.inc()
        if (booking := self._finder.place_or_park(line)) is None:
            self.rationing.settled(pod)
            return
        if self.dispatcher.locks.why_stuck(booking.node):
            booking = self._choose_unlocked(request) or booking
        if booking.grants:
            outcome = within_quota(ledger, pod.account, request, booking, self._choose_briefly)
            if isinstance(outcome, Excess):
                self._hold(pod, request, outcome, by_size=True)
                return
            booking = outcome
        self.cluster.assume(pod, booking)
        self._start_bind(pod, booking)

    def _choose_briefly(self, request: Request) -> Booking | None:
        return self.engine.choose(request, None, Effort())

    def _choose_unlocked(self, request: Request) -> Booking | None:
        ledger = self.engine.ledger
        stuck = [book.row for book in map(ledger.nodes.get, self.dispatcher.locks.stuck_nodes()) if book]
        return self.engine.choose(request, np.delete(np.arange(len(ledger.table.arrays.nodes)), stuck), Effort())

    def _start_bind(self, pod: PendingPod, booking: Booking, tenancy: str = "") -> None:
        # A gang's member has its place, so it waits for a lock for as long as that takes.
        patient = self.cluster.roster.find(pod.ref.uid) is not None
        sending = self.dispatcher.send(pod, booking, partial(self._tell, pod), tenancy=tenancy, patient=patient)
        self._tasks.create_task(self._bind(pod, booking, sending))

    def _tell(self, pod: PendingPod, text: str) -> None:
        self._reporter.report(pod, Waiting(writes.SCHEDULER_ERROR, writes.clipped(text)))

    async def _bind(self, pod: PendingPod, booking: Booking, sending: Awaitable[Outcome]) -> None:
        uid, node, outcome = pod.ref.uid, booking.node, await sending
        if HAMI_NAME in self._settings.names and booking.grants and not (outcome.gone or outcome.stuck):
            self.events.bind_ended(pod.ref, node, outcome.refusal)
        if not outcome.refusal or not self.cluster.forget(uid):
            return
        if outcome.stuck:
            self.cluster.announce(pod)
            return
        fields = {"pod": str(pod.ref), "node": node}
        log.warning("the bind of pod %s to %s was refused: %s", pod.ref, node, outcome.refusal, extra=fields)
        # No watched object says when the server will relent, so this is the one retry that runs on a timer.
        self._refusals[uid] += 1
        pause = min(2 ** (self._refusals[uid] - 1), _LONGEST_BACKOFF_SECONDS)
        self.cluster.roster.refuse(uid, text := f"its bind was refused: {outcome.refusal}", pause)
        if not self.cluster.roster.find(uid):
            self._tell(pod, text)
            await self.client.clock.sleep(pause)
        if self.cluster.is_waiting(pod):
            self.cluster.announce(pod)

    def _binds_are_busy(self) -> bool:
        return self._binder.in_flight >= MAX_IN_FLIGHT // 2
