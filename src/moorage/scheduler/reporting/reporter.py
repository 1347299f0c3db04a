"""Writes waiting pods' conditions and events, at a bounded rate and behind binds."""

import asyncio
import logging
from collections.abc import Callable

from moorage.dialects import writes
from moorage.dialects.writes import Waiting
from moorage.kube.client import Client
from moorage.kube.errors import Conflict, NotFound, RequestFailed
from moorage.kube.resources import EVENTS, PODS
from moorage.scheduler.metrics.counters import Metrics
from moorage.scheduler.state.pending import PendingPod

log = logging.getLogger(__name__)

PODS_PER_SECOND = 100
_BATCH = 10
_YIELD_TO_BINDS_SECONDS, _LONGEST_YIELD_SECONDS = 0.05, 1.0
_PAUSE_AFTER_FAILURE_SECONDS = 1.0


class Reporter:
    def __init__(self, client: Client, metrics: Metrics, source: str, binds_are_busy: Callable[[], bool]) -> None:
        self._client = client
        self._metrics = metrics
        self._source = source
        self._binds_are_busy = binds_are_busy
        self._due: dict[PendingPod, Waiting] = {}  # One entry a pod at most: a newer verdict replaces an unwritten one.
        self._writing: dict[PendingPod, Waiting] = {}
        self._has_work = asyncio.Event()

    def __len__(self) -> int:
        return len(self._due)

    def report(self, pod: PendingPod, waiting: Waiting) -> None:
        if waiting == self._writing.get(pod, pod.shown):
            self._due.pop(pod, None)
        else:
            self._due[pod] = waiting
            self._has_work.set()

    def withdraw(self, pod: PendingPod) -> None:
        self._due.pop(pod, None)
        self._writing.pop(pod, None)

    def latest(self, pod: PendingPod) -> Waiting | None:
        """What the pod's condition says, or soon will."""
        return self._due.get(pod) or self._writing.get(pod) or pod.shown

    async def run(self) -> None:
        clock = self._client.clock
        while True:
            await self._has_work.wait()
            await self.give_way_to_binds()
            started = clock.monotonic()
            while self._due and len(self._writing) < _BATCH:
                pod = next(iter(self._due))
                self._writing[pod] = self._due.pop(pod)
            if not self._due:
                self._has_work.clear()
            written = await asyncio.gather(*(self._write(pod, waiting) for pod, waiting in self._writing.items()))
            pause = len(written) / PODS_PER_SECOND if all(written) else _PAUSE_AFTER_FAILURE_SECONDS
            await clock.sleep(max(0, started + pause - clock.monotonic()))

    async def give_way_to_binds(self) -> None:
        """Not for ever: in a cluster that always has binds under way, waiting pods still get their reasons."""
        clock = self._client.clock
        deadline = clock.monotonic() + _LONGEST_YIELD_SECONDS
        while self._binds_are_busy() and clock.monotonic() < deadline:
            await clock.sleep(_YIELD_TO_BINDS_SECONDS)

    async def _write(self, pod: PendingPod, waiting: Waiting) -> bool:
        """Returns False if the server is in trouble."""
        ref, now = pod.ref, self._client.clock.now()
        patch = writes.waiting_patch(waiting, pod.version, None if pod.shown else now)
        try:
            await self._client.patch(
                PODS, ref.name, patch, namespace=ref.namespace, subresource="status", strategy="strategic"
            )
        except RequestFailed as error:
            if self._writing.pop(pod, None) and not isinstance(error, NotFound):
                self._due.setdefault(pod, waiting)
                self._has_work.set()
            if isinstance(error, Conflict | NotFound):
                return True
            log.warning("cannot write the condition of pod %s: %s", ref, error, extra={"pod": str(ref)})
            return False
        pod.shown = waiting
        self._writing.pop(pod, None)
        self._metrics.conditions.inc()
        event = writes.warning_event(
            ref.namespace, ref.name, ref.uid, "FailedScheduling", waiting.message, self._source, now
        )
        try:
            await self._client.create(EVENTS, event, namespace=ref.namespace)
        except RequestFailed as error:
            log.info("cannot record an event for pod %s: %s", ref, error, extra={"pod": str(ref)})
        return True
