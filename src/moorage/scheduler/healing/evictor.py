"""Evicts one pod, for as long as that is called for. Each pod has its own task, so none holds up another."""

import asyncio
import logging
from collections.abc import Callable

from moorage.dialects import disruption
from moorage.kube.client import Client
from moorage.kube.errors import NotFound, RequestFailed
from moorage.kube.resources import PODS, Ref
from moorage.scheduler.metrics.counters import Metrics
from moorage.scheduler.reporting.events import Events

log = logging.getLogger(__name__)

_MOST_IN_FLIGHT = 16
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 1.0, 30.0
_TELL_AGAIN_SECONDS = 600


class Evictor:
    def __init__(self, client: Client, events: Events, metrics: Metrics) -> None:
        self.blocked: set[str] = set()  # By uid.
        # The client's own retries would sit on a slot, and go on after the device has recovered.
        self._client = client.impatient()
        self._events = events
        self._metrics = metrics
        self._slots = asyncio.Semaphore(_MOST_IN_FLIGHT)

    async def evict(self, pod: Ref, cause: Callable[[], str]) -> bool:
        """`cause` says why the pod must leave, or nothing once it need not. Returns whether it is leaving."""
        clock, pause = self._client.clock, _FIRST_PAUSE_SECONDS
        tell_at = clock.monotonic()
        try:
            while True:
                async with self._slots:
                    if not (why := cause()):
                        return False
                    if not (refusal := await self._attempt(pod, why)):
                        return True
                self.blocked.add(pod.uid)
                self._metrics.eviction_refusals.inc()
                if clock.monotonic() >= tell_at:
                    tell_at = clock.monotonic() + _TELL_AGAIN_SECONDS
                    text = f"{why}, but the pod cannot be evicted yet: {refusal}"
                    log.warning("pod %s: %s", pod, text, extra={"pod": str(pod)})
                    self._events.record(pod, "EvictionBlocked", text, warning=True)
                await clock.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        finally:
            self.blocked.discard(pod.uid)

    async def _attempt(self, pod: Ref, why: str) -> str:
        """The refusal, if there is one."""
        body = disruption.eviction(pod.namespace, pod.name, pod.uid)
        try:
            await self._client.post(PODS, pod.name, "eviction", body, namespace=pod.namespace)
        except NotFound:
            return ""
        except RequestFailed as error:
            return str(error)
        self._metrics.evictions.inc()
        log.info("evicted pod %s: %s", pod, why, extra={"pod": str(pod)})
        self._events.record(pod, "DeviceEviction", why, warning=True)
        return ""
