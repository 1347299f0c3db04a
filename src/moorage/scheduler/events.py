"""HAMi's events about pods. They wait behind binds in a bounded queue, and the oldest are dropped."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable

from moorage.dialects import writes
from moorage.kube.client import Client
from moorage.kube.errors import ApiError, BadConfig, Unreachable
from moorage.kube.resources import EVENTS, Ref

log = logging.getLogger(__name__)

_MOST_WAITING, _PER_SECOND = 4096, 50


class Events:
    def __init__(self, client: Client, source: str, give_way: Callable[[], Awaitable[None]]) -> None:
        self._client = client
        self._source = source
        self._give_way = give_way
        self._waiting: deque[tuple[Ref, writes.Body]] = deque(maxlen=_MOST_WAITING)
        self._has_work = asyncio.Event()

    def record(self, pod: Ref, reason: str, message: str, *, warning: bool = False) -> None:
        now = self._client.clock.now()
        event = writes.warning_event(
            pod.namespace, pod.name, pod.uid, reason, writes.clipped(message), self._source, now
        )
        self._waiting.append((pod, event if warning else event | {"type": "Normal"}))
        self._has_work.set()

    def bind_ended(self, pod: Ref, node: str, error: str) -> None:
        if error:
            self.record(pod, "BindingFailed", error, warning=True)
        else:
            self.record(pod, "BindingSucceed", f"Successfully binding node [{node}] to {pod}")

    async def run(self) -> None:
        while True:
            await self._has_work.wait()
            self._has_work.clear()
            while self._waiting:
                await self._give_way()
                pod, event = self._waiting.popleft()
                try:
                    await self._client.create(EVENTS, event, namespace=pod.namespace)
                except (ApiError, BadConfig, Unreachable) as error:
                    log.info("cannot record an event for pod %s: %s", pod, error, extra={"pod": str(pod)})
                await self._client.clock.sleep(1 / _PER_SECOND)
