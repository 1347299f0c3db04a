"""Sends the evictions and nominations that the preemptor decides on."""

import asyncio
import logging
from collections.abc import Sequence

from moorage.dialects import disruption, writes
from moorage.kube.client import Client
from moorage.kube.clock import wait_for
from moorage.kube.errors import ApiError, Conflict, NotFound, RequestFailed
from moorage.kube.resources import PODS, Ref
from moorage.model.occupants import Occupant
from moorage.scheduler.metrics.counters import Metrics
from moorage.scheduler.preemption.preemptor import Preemption, Preemptor
from moorage.scheduler.reporting.events import Events

log = logging.getLogger(__name__)

_MOST_IN_FLIGHT = 16
_ATTEMPTS, _PAUSE_SECONDS = 3, 1.0  # For an eviction that gets no verdict.
_FORGETTING_SECONDS = 5  # That a nominated pod has gone is no news of the preemptor's.


class PreemptionService:
    def __init__(self, client: Client, preemptor: Preemptor, events: Events, metrics: Metrics) -> None:
        self._client = client.impatient()  # A budget's refusal is a 429, and waiting it out would keep the room idle.
        self._preemptor = preemptor
        self._events = events
        self._metrics = metrics
        self._slots = asyncio.Semaphore(_MOST_IN_FLIGHT)
        self._has_news = asyncio.Event()
        self._written: dict[str, str] = {}  # Nominees that the watch may not show yet, by uid.
        preemptor.on_news = self._has_news.set

    async def run(self) -> None:
        """Run until cancelled."""
        preemptor = self._preemptor
        async with asyncio.TaskGroup() as tasks:
            while True:
                await wait_for(self._has_news, self._client.clock, _FORGETTING_SECONDS if self._written else None)
                self._has_news.clear()
                preemptions = [preemptor.preemptions.popleft() for _ in range(len(preemptor.preemptions))]
                nominations, preemptor.nominations = preemptor.nominations, {}
                self._written = {uid: node for uid, node in self._written.items() if preemptor.occupant(uid)}
                # Nominations go first, so that a new leader knows whom the victims are leaving for.
                written = await asyncio.gather(*(self._nominate(uid, node) for uid, node in nominations.items()))
                for preemption in preemptions:
                    tasks.create_task(self._carry_out(preemption))
                if not all(written):
                    await self._client.clock.sleep(_PAUSE_SECONDS)

    async def _nominate(self, uid: str, node: str) -> bool:
        """Returns False if it is to be tried again."""
        async with self._slots:
            pod = self._preemptor.occupant(uid)
            if pod is None or node == pod.nominee == self._written.get(uid, node):
                return True
            self._written[uid] = node
            try:
                await self._patch_status(pod, disruption.nomination(uid, node))
            except RequestFailed as error:
                log.warning("cannot write the nominee of pod %s: %s", pod, error, extra={"pod": str(pod)})
                if isinstance(error, ApiError) and not (error.may_pass or isinstance(error, Conflict)):
                    return True
                self._preemptor.nominations.setdefault(uid, node)
                self._has_news.set()
                return False
        if node:
            self._events.record(_ref(pod), "Nominated", f"Room is held for it on {node}, while other pods leave")
        return True

    async def _carry_out(self, preemption: Preemption) -> None:
        preemptor, left = self._preemptor, list(preemption.victims)
        refusals = await self._evict(left, "")
        if not refusals and not preemptor.begin(preemption):
            return
        why = f"Preempted by {preemption.title}"
        # Those with a budget go first and one at a time, so that a late refusal has cost as little as it can.
        batches = [[pod] for pod in left if preemptor.has_budget(pod)]
        for batch in [*batches, [pod for pod in left if not preemptor.has_budget(pod)]]:
            if not refusals:
                refusals = await self._evict(batch, why)
                gone = set(batch) - refusals.keys()
                left = [pod for pod in left if pod not in gone]
        if not refusals:
            self._metrics.preemptions.inc()
            return
        self._metrics.preemption_refusals.inc()
        pod, refusal = next(iter(refusals.items()))
        text = f"pod {pod} cannot be evicted for {preemption.title}: {refusal}"
        log.warning("%s", text, extra={"pod": str(pod)})
        if heir := next(filter(None, map(preemptor.occupant, preemption.promise.nominees)), None):
            self._events.record(_ref(heir), "PreemptionRefused", text, warning=True)
        preemptor.abandon(preemption, left, refusals)

    async def _evict(self, pods: Sequence[Occupant], why: str) -> dict[Occupant, str]:
        """Returns the refusals. With no reason it is a dry run."""
        answers = await asyncio.gather(*(self._evict_one(pod, why) for pod in pods))
        return {pod: refusal for pod, refusal in zip(pods, answers, strict=True) if refusal}

    async def _evict_one(self, pod: Occupant, why: str) -> str:
        body = disruption.eviction(pod.namespace, pod.name, pod.uid, dry_run=not why)
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                async with self._slots:
                    await self._client.post(PODS, pod.name, "eviction", body, namespace=pod.namespace)
                break
            except NotFound:
                return ""
            except RequestFailed as error:
                if attempt == _ATTEMPTS or not (_is_in_doubt(error) or isinstance(error, Conflict)):
                    return str(error)
            await self._client.clock.sleep(_PAUSE_SECONDS)
        if why:
            await self._tell_victim(pod, why)
        return ""

    async def _tell_victim(self, pod: Occupant, why: str) -> None:
        """The eviction has set DisruptionTarget already, so this only names the cause."""
        self._metrics.preempted.inc()
        log.info("evicted pod %s: %s", pod, why, extra={"pod": str(pod)})
        self._events.record(_ref(pod), "Preempted", why, warning=True)
        patch = writes.disruption_patch(pod.uid, disruption.PREEMPTED, why, self._client.clock.now())
        try:
            async with self._slots:
                await self._patch_status(pod, patch)
        except RequestFailed as error:
            log.debug("cannot name the preemptor of pod %s: %s", pod, error)

    async def _patch_status(self, pod: Occupant, patch: writes.Body) -> None:
        await self._client.patch(
            PODS, pod.name, patch, namespace=pod.namespace, subresource="status", strategy="strategic"
        )


def _ref(pod: Occupant) -> Ref:
    return Ref(pod.namespace, pod.name, pod.uid)


def _is_in_doubt(error: Exception) -> bool:
    return not isinstance(error, ApiError) or error.status >= 500
