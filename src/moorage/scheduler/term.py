"""One term as leader: stand by for it, catch up with the cluster, then decide and bind until cancelled."""

import asyncio
import contextlib
import itertools
import logging
import math
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Collection, Coroutine
from functools import partial
from typing import Any, TypeVar

from moorage.dialects import objects, writes
from moorage.dialects.writes import Waiting
from moorage.gangs.gang import Gang, Member
from moorage.kube.client import Client
from moorage.kube.clock import wait_for
from moorage.kube.errors import NotFound
from moorage.kube.resources import PODS, Ref
from moorage.model.requests import Booking
from moorage.scheduler.binding.binder import MAX_IN_FLIGHT, Binder, Outcome
from moorage.scheduler.binding.dispatcher import Dispatcher
from moorage.scheduler.deciding.decider import Decider
from moorage.scheduler.deciding.lines import Line
from moorage.scheduler.deciding.outlet import Outlet
from moorage.scheduler.defrag.service import DefragService
from moorage.scheduler.gangs.service import GangService
from moorage.scheduler.healing.healer import Healer
from moorage.scheduler.informers import CoreInformers
from moorage.scheduler.metrics.counters import Metrics
from moorage.scheduler.metrics.hami_tenants import Tenants
from moorage.scheduler.pacing import run_steps
from moorage.scheduler.preemption.service import PreemptionService
from moorage.scheduler.queues.service import QueueService
from moorage.scheduler.reporting.events import Events
from moorage.scheduler.reporting.explainer import Explainer
from moorage.scheduler.reporting.reporter import Reporter
from moorage.scheduler.settings import HAMI_NAME, Settings
from moorage.scheduler.state.pending import PendingPod

log = logging.getLogger(__name__)

_DECISIONS_PER_TURN, _TURN_SECONDS = 16, 0.005
_LONGEST_BACKOFF_SECONDS = 60

_Result = TypeVar("_Result")


class Term(Outlet):
    def __init__(self, client: Client, settings: Settings, metrics: Metrics) -> None:
        self._has_turns, self._has_work = asyncio.Event(), asyncio.Event()
        decider = self.decider = Decider(settings, client.clock, self)
        self.engine, self.cluster = decider.engine, decider.cluster
        self.tenants = Tenants(self.engine.ledger) if settings.hami_metrics else None
        self.elected, self.caught_up = asyncio.Event(), asyncio.Event()
        self.client = client
        self.metrics = metrics
        self._binder = Binder(client, metrics, self.cluster.assumed.__contains__)
        self._reporter = Reporter(client, metrics, settings.names[0], self._binds_are_busy)
        self.dispatcher = Dispatcher(client, self.cluster, self._binder)
        self.events = Events(client, settings.names[-1], self._reporter.give_way_to_binds)
        self.healer = Healer(client, self.cluster, self.events, metrics, settings)
        self.informers = CoreInformers(client, settings, self.cluster, self.dispatcher.locks, self.healer, self.tenants)
        self._settings = settings
        self._deciding = asyncio.Lock()
        self._refusals: Counter[str] = Counter()  # Of binds, by pod uid.
        self._tasks = asyncio.TaskGroup()
        self._gangs = GangService(client, self.cluster, self._reporter, settings.names[0])
        self._explainer = Explainer(self.cluster, decider.lines, self._reporter, client.clock, self._gangs.changed)
        self._services = (
            self._reporter,
            self._gangs,
            self.events,
            self.healer,
            PreemptionService(client, decider.preemptor, self.events, metrics),
            DefragService(client, decider.mover, self.events, metrics),
            QueueService(client, self.cluster.queues, metrics),
        )

    async def run(self, warming: asyncio.Future[None] | None) -> None:
        """Until `elected` is set, it only follows nodes and pods. All else is first listed after that."""
        if not self.elected.is_set():
            await self.informers.stand_by(until=self.elected)
        async with self._tasks as tasks:
            informers = [feed.informer(self.client) for feed in self.decider.feeds()]
            for informer in informers:
                tasks.create_task(informer.run())
            await self.informers.catch_up(tasks)
            for informer in informers:
                await informer.synced.wait()
            if warming:
                await asyncio.shield(warming)
            counts = {"nodes": len(self.engine.ledger.nodes), "pending": len(self.cluster.pending)}
            log.info("caught up with the cluster", extra=counts)
            self.decider.preemptor.resume_gangs()
            self.caught_up.set()
            for service in self._services:
                tasks.create_task(service.run())
            for chore in (self._explainer.tell_newcomers, self._explainer.review, self._work_forever):
                tasks.create_task(chore())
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
            self.cluster.keeper.tidy()
            yield
        self.stirred()

    async def fetch_pod(self, ref: Ref) -> objects.Pod | None:
        try:
            pod = await self.client.get(PODS, ref.name, type=objects.Pod, namespace=ref.namespace)
        except NotFound:
            return None
        return pod if pod.metadata.uid == ref.uid else None

    def stirred(self) -> None:
        self._has_turns.set()
        self._has_work.set()

    def decided(self) -> None:
        self.metrics.decisions.inc()

    def tell(self, pod: PendingPod, waiting: Waiting) -> None:
        self._reporter.report(pod, waiting)

    def untell(self, pod: PendingPod) -> None:
        self._reporter.withdraw(pod)

    def line_parked(self, line: Line) -> None:
        self._explainer.line_parked(line)

    def pod_parked(self, line: Line, pod: PendingPod) -> None:
        self._explainer.pod_joined(line, pod)

    def pod_gone(self, pod: PendingPod) -> None:
        self._refusals.pop(pod.ref.uid, None)

    def node_gained(self, name: str) -> None:
        self.dispatcher.locks.pod_left(name)
        self.healer.stir(name)

    def gang_changed(self, gang: Gang) -> None:
        self._gangs.changed(gang)

    def gang_ended(self, gang: Gang) -> None:
        self._gangs.ended(gang)

    def delete_member(self, gang: Gang, member: Member, why: str) -> None:
        self._gangs.evict(gang, member, why)

    def is_stuck(self, node: str) -> bool:
        return bool(self.dispatcher.locks.why_stuck(node))

    def stuck_nodes(self) -> Collection[str]:
        return self.dispatcher.locks.stuck_nodes()

    def bind(self, pod: PendingPod, booking: Booking, tenancy: str) -> None:
        # A gang's member has its place, so it waits for a lock for as long as that takes.
        patient = self.cluster.roster.find(pod.ref.uid) is not None
        sending = self.dispatcher.send(pod, booking, partial(self._tell, pod), tenancy=tenancy, patient=patient)
        task = self._tasks.create_task(self._bind(pod, booking, sending))
        task.add_done_callback(partial(self._drop_if_cancelled, pod.ref, sending))

    async def _decide_forever(self) -> None:
        clock, turn_began = self.client.clock, 0.0
        for decisions in itertools.count(1):
            await self._binder.vacancy()
            await self._no_other_decision()
            turn = self.decider.next_turn()
            if isinstance(turn, Gang):
                async with self.deciding():
                    await run_steps(self.decider.attempt(turn))
            elif not turn:
                self._has_work.set()
                await self._rest(self._has_turns, self.decider.next_alarm())
            if decisions % _DECISIONS_PER_TURN == 0 or clock.monotonic() - turn_began > _TURN_SECONDS:
                if self.decider.work_due_at() < math.inf:
                    self._has_work.set()
                await asyncio.sleep(0)
                turn_began = clock.monotonic()

    async def _work_forever(self) -> None:
        """Long searches and remedies get at most half of the time."""
        clock = self.client.clock
        while True:
            await self._no_other_decision()
            if relist := self.informers.relisting:
                await relist.wait()  # Nobody must be evicted for room that is free already.
                continue
            if (due_at := self.decider.work_due_at()) > self.cluster.now():
                await self._rest(self._has_work, due_at)
                continue
            started = clock.monotonic()
            self.decider.work()
            self._has_turns.set()
            await clock.sleep(clock.monotonic() - started)

    async def _no_other_decision(self) -> None:
        while self._deciding.locked():
            async with self._deciding:
                pass

    async def _rest(self, news: asyncio.Event, until: float) -> None:
        news.clear()
        seconds = max(until - self.cluster.now(), _TURN_SECONDS)
        await wait_for(news, self.client.clock, seconds if seconds < math.inf else None)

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

    def _drop_if_cancelled(self, pod: Ref, sending: Coroutine[Any, Any, Outcome], task: asyncio.Task[None]) -> None:
        """A task that is cancelled before it starts runs no `finally`, and the term's end would wait for its bind."""
        if task.cancelled():
            sending.close()
            self._binder.release(pod)

    def _binds_are_busy(self) -> bool:
        return len(self._binder.in_flight) >= MAX_IN_FLIGHT // 2
