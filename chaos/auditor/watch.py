"""Follows one collection over plain HTTP, through any outage."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from http import HTTPStatus
from typing import Any, Generic, TypeVar

import aiohttp
import msgspec

from chaos.auditor.objects import Object

log = logging.getLogger(__name__)

T = TypeVar("T", bound=Object)

_RETRY_SECONDS = 0.25
_WATCH_SECONDS = 60
_TIMEOUT = aiohttp.ClientTimeout(total=_WATCH_SECONDS + 10)


class Watch(Generic[T]):
    """`on_change` gets the objects that changed and those that went: one event, or all that a list has found.

    After each call the two add up to a state that the collection really had. A list is one unpaged snapshot and is
    handed over whole, since half of it, on top of older knowledge, could show two tenants that never met.
    """

    def __init__(
        self,
        http: aiohttp.ClientSession,
        path: str,
        kind: type[T],
        on_change: Callable[[Sequence[T], Sequence[T]], None],
    ) -> None:
        self.events = 0
        self.gaps = 0  # Times that history was lost, so that states in between went unjudged.
        self._http = http
        self._path = path
        self._kind = kind
        self._on_change = on_change
        self._known: dict[str, T] = {}
        self._version = ""
        self._has_listed = False

    async def run(self) -> None:
        while True:
            try:
                if not self._version:
                    await self._list()
                await self._watch()
            except (aiohttp.ClientError, OSError) as error:
                log.debug("lost %s: %r", self._path, error)
            await asyncio.sleep(_RETRY_SECONDS)

    async def _list(self) -> None:
        async with self._http.get(self._path, timeout=_TIMEOUT, raise_for_status=True) as answer:
            body = msgspec.json.decode(await answer.read())
        listed = {item.metadata.uid: item for item in map(self._read, body["items"])}
        gone = [item for uid, item in self._known.items() if uid not in listed]
        self.gaps += self._has_listed
        self._known, self._version, self._has_listed = listed, body["metadata"]["resourceVersion"], True
        log.debug("listed %s at %s", self._path, self._version)
        self._on_change(list(listed.values()), gone)

    async def _watch(self) -> None:
        query = {"watch": "true", "resourceVersion": self._version, "timeoutSeconds": str(_WATCH_SECONDS)}
        async with self._http.get(self._path, params=query, timeout=_TIMEOUT) as answer:
            if answer.status == HTTPStatus.GONE:
                self._version = ""
            answer.raise_for_status()
            async for line in answer.content:
                if line.endswith(b"\n"):  # Or else the server died in mid-line.
                    self._apply(msgspec.json.decode(line))

    def _apply(self, event: dict[str, Any]) -> None:
        if event["type"] == "ERROR":
            if event["object"]["code"] == HTTPStatus.GONE:
                self._version = ""
            return
        item = self._read(event["object"])
        self.events += 1
        self._version = item.metadata.resource_version
        if event["type"] == "DELETED":
            self._known.pop(item.metadata.uid, None)
            self._on_change([], [item])
        else:
            self._known[item.metadata.uid] = item
            self._on_change([item], [])

    def _read(self, item: object) -> T:
        return msgspec.convert(item, self._kind)
