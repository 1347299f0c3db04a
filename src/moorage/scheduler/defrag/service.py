"""Stores plans of moves, and sends their evictions."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable
from functools import partial

import msgspec

from moorage.dialects import objects
from moorage.dialects.defrag import DefragObject, Phase, Status, defrag_body
from moorage.dialects.disruption import eviction
from moorage.dialects.writes import clipped
from moorage.kube.client import Client
from moorage.kube.errors import ApiError, Conflict, NotFound, RequestFailed
from moorage.kube.resources import DEFRAGS, PODS, Ref
from moorage.model.occupants import Occupant
from moorage.scheduler.defrag.mover import Mover
from moorage.scheduler.defrag.plan import Effects, Plan
from moorage.scheduler.metrics.counters import Metrics
from moorage.scheduler.reporting.events import Events

log = logging.getLogger(__name__)

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 1.0, 30.0


class DefragService(Effects):
    """Writes go one at a time and in order, so a refused eviction stops those that would follow it."""

    def __init__(self, client: Client, mover: Mover, events: Events, metrics: Metrics) -> None:
        self._client = client.impatient()  # To an eviction, 429 is a verdict.
        self._mover = mover
        self._events = events
        self._metrics = metrics
        self._chores: asyncio.Queue[Callable[[], Awaitable[None]]] = asyncio.Queue()
        mover.effects = self

    async def run(self) -> None:
        """Run until cancelled."""
        while True:
            chore, pause = await self._chores.get(), _FIRST_PAUSE_SECONDS
            while not await _attempt(chore):
                await self._client.clock.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    def can_store(self) -> bool:
        return self._mover.is_installed

    def store(self, plan: Plan) -> None:
        if (status := plan.status).phase.ended:
            self._metrics.defrag_plans.labels(status.phase.value).inc()
        log.info("defrag %s for %s is %s. %s", plan.name, plan.spec.newcomer, status.phase, status.message)
        self._chores.put_nowait(partial(self._store, plan))

    def store_again(self, plan: Plan) -> None:
        self._chores.put_nowait(partial(self._write_status, plan, plan.status))

    def evict(self, plan: Plan, pod: Occupant) -> None:
        self._chores.put_nowait(partial(self._evict, plan, pod))

    def discard(self, plan: Plan) -> None:
        self._chores.put_nowait(partial(self._discard, plan))

    def unreadable(self, ref: Ref, error: str) -> None:
        log.warning("defrag %s is ignored, because it cannot be read: %s", ref.name, clipped(error))

    async def _store(self, plan: Plan) -> None:
        status = plan.status
        if status == plan.stored or self._mover.plans.get(plan.name) is not plan:
            return
        try:
            if not plan.uid:
                await self._create(plan)
            await self._write_status(plan, status)
        except ApiError as error:
            if _may_pass(error):
                raise
            log.warning("cannot write the Defrag %s: %s", plan.name, error)
            self._mover.fail(plan, f"it cannot be stored: {error}")
        else:
            self._mover.stored(plan, status)

    async def _create(self, plan: Plan) -> None:
        with contextlib.suppress(Conflict):  # The answer to an earlier attempt was lost.
            await self._client.create(DEFRAGS, defrag_body(plan.spec, name=plan.name))
        stored = await self._client.get(DEFRAGS, plan.name, type=DefragObject)
        if stored.spec != plan.spec:
            raise Conflict(409, "AlreadyExists", "another plan has its name")
        plan.uid = stored.metadata.uid

    async def _write_status(self, plan: Plan, status: Status) -> None:
        body = {"metadata": {"uid": plan.uid}, "status": msgspec.to_builtins(status)}
        await self._client.patch(DEFRAGS, plan.name, body, subresource="status")

    async def _evict(self, plan: Plan, pod: Occupant) -> None:
        if plan.status.phase is not Phase.MOVING:
            self._mover.not_evicted(plan, pod)
            return
        body = eviction(pod.namespace, pod.name, pod.uid)
        try:
            await self._client.post(PODS, pod.name, "eviction", body, namespace=pod.namespace)
        except NotFound:
            return  # It has gone by itself.
        except ApiError as error:
            if error.status >= 500:
                raise
            # The same answer comes for a namesake, and for a race over a disruption budget.
            if isinstance(error, Conflict) and await self._has_gone(pod):
                return
            self._mover.not_evicted(plan, pod, str(error))
            return
        self._metrics.moves.inc()
        to = next(move.to for move in plan.spec.moves if move.uid == pod.uid)
        why = f"evicted to make room for {plan.spec.newcomer}. Room is held for its replacement on node {to}"
        self._events.record(Ref(pod.namespace, pod.name, pod.uid), "Moved", why)

    async def _has_gone(self, pod: Occupant) -> bool:
        try:
            current = await self._client.get(PODS, pod.name, type=objects.Pod, namespace=pod.namespace)
        except NotFound:
            return True
        return current.metadata.uid != pod.uid

    async def _discard(self, plan: Plan) -> None:
        if plan.uid:
            with contextlib.suppress(NotFound, Conflict):
                await self._client.delete(DEFRAGS, plan.name, uid=plan.uid)


async def _attempt(chore: Callable[[], Awaitable[None]]) -> bool:
    """Whether it is over with."""
    try:
        await chore()
    except RequestFailed as error:
        log.warning("a write for a plan of moves failed: %s", error)
        return isinstance(error, ApiError) and not _may_pass(error)
    return True


def _may_pass(error: ApiError) -> bool:
    lost_a_race = isinstance(error, Conflict) and error.reason != "AlreadyExists"
    return lost_a_race or error.may_pass
