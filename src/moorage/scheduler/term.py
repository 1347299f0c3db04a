"""One term as leader: list the cluster afresh, then decide and bind until cancelled."""

import asyncio
import logging
from collections import Counter

from moorage.dialects import objects, writes
from moorage.dialects.pods import binding_annotations
from moorage.dialects.writes import Waiting
from moorage.kube.client import Client
from moorage.kube.informer import Informer
from moorage.kube.resources import NODES, PODS
from moorage.model.requests import Booking, Request
from moorage.placement.engine import Engine
from moorage.scheduler.binder import MAX_IN_FLIGHT, Binder
from moorage.scheduler.cluster import UNFINISHED, Cluster, Listener, PendingPod
from moorage.scheduler.explainer import Explainer
from moorage.scheduler.metrics import Metrics
from moorage.scheduler.queue import Line, Queue
from moorage.scheduler.reporter import Reporter
from moorage.scheduler.settings import Settings

log = logging.getLogger(__name__)

_DECISIONS_PER_TURN = 16
_FEW_NODES = 8  # Up to this many, asking each node directly is cheaper than a decision.
_LONGEST_BACKOFF_SECONDS = 60


class Term(Listener):
    def __init__(self, client: Client, settings: Settings, metrics: Metrics) -> None:
        self.engine = Engine(settings.policy)
        self.cluster = Cluster(self.engine.ledger, settings.names, self)
        self.queue = Queue()
        self.caught_up = asyncio.Event()
        self._client = client
        self._metrics = metrics
        self._binder = Binder(client, metrics, self.cluster.assumed.__contains__)
        self._reporter = Reporter(client, metrics, settings.names[0], self._binds_are_busy)
        self._explainer = Explainer(self.engine.ledger, self.queue, self._reporter, client.clock)
        self._gained: set[str] = set()
        self._refusals: Counter[str] = Counter()  # Of binds, by pod uid.
        self._has_work = asyncio.Event()
        self._tasks = asyncio.TaskGroup()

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
            field_selector=UNFINISHED,
        )
        async with self._tasks as tasks:
            tasks.create_task(nodes.run())
            tasks.create_task(pods.run())
            await nodes.synced.wait()
            await pods.synced.wait()
            if warming:
                await asyncio.shield(warming)
            counts = {"nodes": len(self.engine.ledger.nodes), "pending": len(cluster.pending)}
            log.info("caught up with the cluster", extra=counts)
            self.caught_up.set()
            for chore in (self._reporter.run, self._explainer.tell_newcomers, self._explainer.review):
                tasks.create_task(chore())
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
        if self.queue.is_parked(line):
            self._explainer.pod_joined(line, pod)
        else:
            self._has_work.set()

    def pod_left(self, pod: PendingPod) -> None:
        self.queue.remove(pod)
        self._reporter.withdraw(pod)
        if pod.ref.uid not in self.cluster.pending:
            self._refusals.pop(pod.ref.uid, None)

    def node_gained(self, name: str) -> None:
        if self.queue.parked:
            self._gained.add(name)
            self._has_work.set()

    async def _decide_forever(self) -> None:
        decisions = 0
        while True:
            await self._binder.vacancy()
            # Before every decision, so that freed room goes to the most urgent pod that it can serve.
            self._unpark_helped()
            if line := self.queue.next_line():
                self._decide(line)
                decisions += 1
                if decisions % _DECISIONS_PER_TURN == 0:
                    await asyncio.sleep(0)
            else:
                self._has_work.clear()
                await self._has_work.wait()

    def _unpark_helped(self) -> None:
        if not self._gained:
            return
        gained, self._gained = self._gained, set()
        for line in list(self.queue.parked.values()):
            if len(gained) > _FEW_NODES or self.engine.has_room(line.request, gained):
                self.queue.unpark(line)

    def _decide(self, line: Line) -> None:
        self._metrics.decisions.inc()
        booking = self.engine.choose(line.request)
        if booking is None:
            self.queue.park(line)
            self._explainer.line_parked(line)
            return
        pod = line.first()
        self.cluster.assume(pod, booking)
        self._binder.reserve()
        self._tasks.create_task(self._bind(pod, booking))

    async def _bind(self, pod: PendingPod, booking: Booking) -> None:
        uid = pod.ref.uid
        annotations = binding_annotations(booking, replaces_grant=pod.has_grant)
        refusal = await self._binder.bind(pod.ref, booking.node, annotations)
        if refusal is None or not self.cluster.forget(uid):
            return
        fields = {"pod": str(pod.ref), "node": booking.node}
        log.warning("the bind of pod %s to %s was refused: %s", pod.ref, booking.node, refusal, extra=fields)
        self._reporter.report(pod, Waiting(writes.SCHEDULER_ERROR, writes.clipped(f"its bind was refused: {refusal}")))
        # No watched object says when the server will relent, so this is the one retry that runs on a timer.
        self._refusals[uid] += 1
        await self._client.clock.sleep(min(2 ** (self._refusals[uid] - 1), _LONGEST_BACKOFF_SECONDS))
        if self.cluster.is_waiting(pod):
            self.pod_pending(pod)

    def _binds_are_busy(self) -> bool:
        return self._binder.in_flight >= MAX_IN_FLIGHT // 2
