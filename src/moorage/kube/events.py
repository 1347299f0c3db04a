"""Events about one kind of object. They wait in a bounded queue, and the oldest are dropped."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable

from moorage.dialects import writes
from moorage.kube.client import Client
from moorage.kube.errors import RequestFailed
from moorage.kube.resources import EVENTS, Ref

log = logging.getLogger(__name__)

_MOST_WAITING, _PER_SECOND = 4096, 50


class Events:
    def __init__(
        self,
        client: Client,
        source: str,
        give_way: Callable[[], Awaitable[None]] | None = None,
        *,
        api_version: str = "v1",
        kind: str = "Pod",
    ) -> None:
        """`give_way` is awaited before each write."""
        self._client = client
        self._source = source
        self._give_way = give_way
        self._about = {"apiVersion": api_version, "kind": kind}
        self._waiting: deque[tuple[Ref, writes.Body]] = deque(maxlen=_MOST_WAITING)
        self._has_work = asyncio.Event()

    def record(self, ref: Ref, reason: str, message: str, *, warning: bool = False) -> None:
        now = self._client.clock.now()
        event = writes.warning_event(
            ref.namespace, ref.name, ref.uid, reason, writes.clipped(message), self._source, now
        )
        event["involvedObject"] |= self._about
        self._waiting.append((ref, event if warning else event | {"type": "Normal"}))
        self._has_work.set()

    async def run(self) -> None:
        noun = self._about["kind"].lower()
        while True:
            await self._has_work.wait()
            self._has_work.clear()
            while self._waiting:
                if self._give_way:
                    await self._give_way()
                ref, event = self._waiting.popleft()
                try:
                    await self._client.create(EVENTS, event, namespace=ref.namespace)
                except RequestFailed as error:
                    log.info("cannot record an event for %s %s: %s", noun, ref, error, extra={noun: str(ref)})
                await self._client.clock.sleep(1 / _PER_SECOND)
