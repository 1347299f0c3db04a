"""One term as leader: list the cluster afresh, then decide and bind until cancelled."""

import asyncio
import contextlib
import itertools
import logging
import math
from collections import Counter
from typing import Any

from moorage.dialects import objects, writes
from moorage.dialects.gang_objects import SEAT
from moorage.dialects.pods import binding_annotations
from moorage.dialects.writes import Waiting
from moorage.kube.client import Client
from moorage.kube.informer import Informer
from moorage.kube.resources import NODES, PODS
from moorage.model.requests import Booking, Request
from moorage.placement.engine import Engine
from moorage.scheduler.binder import MAX_IN_FLIGHT, Binder
from moorage.scheduler.cluster import NOT_FAILED, Cluster, Listener, PendingPod
from moorage.scheduler.explainer import Explainer
from moorage.scheduler.finder import Finder
from moorage.scheduler.gangs.service import GangService
from moorage.scheduler.metrics import Metrics
from moorage.scheduler.pacing import run_steps
from moorage.scheduler.queue import Line, Queue
from moorage.scheduler.reporter import Reporter
from moorage.scheduler.settings import Settings

log = logging.getLogger(__name__)

_DECISIONS_PER_TURN, _TURN_SECONDS = 16, 0.005
_LONGEST_BACKOFF_SECONDS = 60


class Term(Listener):
    def __init__(self, client: Client, settings: Settings, metrics: Metrics) -> None:
        self.engine = Engine(settings.policy)
        self.cluster = Cluster(self.engine.ledger, settings.names, self, client.clock)
        self.queue = Queue()
        self.caught_up = asyncio.Event()
        self._client = client
        self._metrics = metrics
        self._binder = Binder(client, metrics, self.cluster.assumed.__contains__)
        self._reporter = Reporter(client, metrics, settings.names[0], self._binds_are_busy)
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
        cluster = self.cluster
        nodes = Informer(
            self._client,
            NODES,
            type=objects.Node,
            on_change=cluster.apply_node,
            on_delete=cluster.remove_node,
            on_unreadable=cluster.unreadable_node,
        )
        pods = Informer(
            self._client,
            PODS,
            type=objects.Pod,
            on_change=cluster.apply_pod,
            on_delete=cluster.remove_pod,
            on_unreadable=cluster.unreadable_pod,
            field_selector=NOT_FAILED,
        )
        async with self._tasks as tasks:
            informers: list[Informer[Any]] = [nodes, pods, *self._gangs.informers()]
            for informer in informers:
                tasks.create_task(informer.run())
            for informer in informers:
                await informer.synced.wait()
            if warming:
                await asyncio.shield(warming)
            counts = {"nodes": len(self.engine.ledger.nodes), "pending": len(cluster.pending)}
            log.info("caught up with the cluster", extra=counts)
            self.caught_up.set()
            for chore in (self._reporter.run, self._explainer.tell_newcomers, self._explainer.review, self._gangs.run):
                tasks.create_task(chore())
            tasks.create_task(self._finder.run())
            try:
                await self._decide_forever()
            finally:
                await self._binder.drain()

    def request_arrived(self, request: Request) -> None:
        self.engine.observe(request)

    def pod_pending(self, pod: PendingPod) -> None:
        if isinstance(pod.need, Waiting):
            self.queue.remove(pod)
            self._reporter.report(pod, pod.need)
            return
        self._reporter.withdraw(pod)
        line = self.queue.add(pod, pod.need)
        if self.queue.is_parked(line) and line.first() is pod and self._keeper.claim.yields_to(pod.order):
            self.queue.unpark(line)
        if not self.queue.is_parked(line):
            self._has_work.set()
        elif not self._finder.is_searching(line):
            self._explainer.pod_joined(line, pod)

    def pod_left(self, pod: PendingPod) -> None:
        self.queue.remove(pod)
        self._reporter.withdraw(pod)
        if pod.ref.uid not in self.cluster.pending:
            self._refusals.pop(pod.ref.uid, None)

    def node_gained(self, name: str) -> None:
        self._finder.node_gained(name)
        if self.queue.parked:
            self._has_work.set()

    async def _decide_forever(self) -> None:
        clock, turn_began = self._client.clock, 0.0
        for decisions in itertools.count(1):
            await self._binder.vacancy()
            # Before every decision, so that freed room goes to the most urgent work that it can serve.
            self._keeper.tidy()
            self._finder.unpark_helped()
            gang, line = self._keeper.first_due(), self.queue.next_line()
            if self._gangs.binds:
                self._start_bind(*self._gangs.binds.popleft())
            elif gang and (not line or gang.urgent or gang.order < line.first().order):
                with self._finder.paused():
                    await run_steps(self._keeper.attempt(gang))
            elif line:
                self._decide(line)
            else:
                await self._rest()
            if decisions % _DECISIONS_PER_TURN == 0 or clock.monotonic() - turn_began > _TURN_SECONDS:
                await asyncio.sleep(0)
                turn_began = clock.monotonic()

    async def _rest(self) -> None:
        self._has_work.clear()
        seconds = self._keeper.next_alarm() - self.cluster.now()
        with contextlib.suppress(TimeoutError):
            async with self._client.clock.timeout(max(seconds, _TURN_SECONDS) if seconds < math.inf else None):
                await self._has_work.wait()

    def _decide(self, line: Line) -> None:
        self._metrics.decisions.inc()
        pod = line.first()
        if booking := self._finder.place_or_park(line):
            self.cluster.assume(pod, booking)
            self._start_bind(pod, booking)

    def _start_bind(self, pod: PendingPod, booking: Booking, tenancy: str = "") -> None:
        annotations = binding_annotations(booking, replaces_grant=pod.has_grant)
        if tenancy or pod.has_seat:
            annotations[SEAT] = tenancy
        self._binder.reserve()
        self._tasks.create_task(self._bind(pod, booking.node, annotations))

    async def _bind(self, pod: PendingPod, node: str, annotations: dict[str, str]) -> None:
        uid = pod.ref.uid

        def tell(text: str) -> None:
            self._reporter.report(pod, Waiting(writes.SCHEDULER_ERROR, writes.clipped(text)))

        refusal = await self._binder.bind(pod.ref, node, annotations, tell)
        if refusal is None or not self.cluster.forget(uid):
            return
        log.warning(
            "the bind of pod %s to %s was refused: %s",
            pod.ref,
            node,
            refusal,
            extra={"pod": str(pod.ref), "node": node},
        )
        # No watched object says when the server will relent, so this is the one retry that runs on a timer.
        self._refusals[uid] += 1
        pause = min(2 ** (self._refusals[uid] - 1), _LONGEST_BACKOFF_SECONDS)
        self.cluster.roster.refuse(uid, f"its bind was refused: {refusal}", pause)
        if not self.cluster.roster.find(uid):
            tell(f"its bind was refused: {refusal}")
            await self._client.clock.sleep(pause)
        if self.cluster.is_waiting(pod):
            self.cluster.announce(pod)

    def _binds_are_busy(self) -> bool:
        return self._binder.in_flight >= MAX_IN_FLIGHT // 2
