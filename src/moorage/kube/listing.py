"""One list of an informer's collection, and the two shortcuts that keep news from waiting for a long one's pages."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from moorage.kube.client import Client
from moorage.kube.decoding import Bookmark, Page
from moorage.kube.errors import KubeError
from moorage.kube.known import Key, Known, News, T, key_of
from moorage.kube.resources import Resource

_OBJECTS_PER_TURN = 100
_SECONDS_BETWEEN_WATCHES = 0.1

_Item = TypeVar("_Item")


@dataclass(frozen=True, slots=True)
class Selection(Generic[T]):
    """The objects that an informer follows, and the ways to ask for them."""

    client: Client
    resource: Resource
    type: type[T]
    namespace: str | None
    labels: str
    fields: str
    urgent: str  # Further fields, which only some of them have.

    def pages(self) -> AsyncIterator[Page[T]]:
        return self.client.pages(self.resource, type=self.type, **self._scope(self.fields))

    async def glimpse_urgent(self, since: str) -> Page[T]:
        fields = ",".join(filter(None, (self.fields, self.urgent)))
        return await self.client.glimpse(self.resource, type=self.type, since=since, **self._scope(fields))

    async def watch(self, version: str, on_event: Callable[[News[T]], None]) -> None:
        scope = self._scope(self.fields)
        await self.client.watch(self.resource, type=self.type, resource_version=version, on_event=on_event, **scope)

    def _scope(self, fields: str) -> dict[str, Any]:
        return {"namespace": self.namespace, "label_selector": self.labels, "field_selector": fields}


class Listing(Generic[T]):
    def __init__(self, selection: Selection[T], known: Known[T]) -> None:
        self.version = ""  # Where a watch may carry on, once the list is whole. Empty until the first page.
        self._selection = selection
        self._known = known
        self._settled: set[Key] = set()  # Listed, or since changed or deleted.

    async def deliver(self, *, overtake: bool, lost_at: str) -> None:
        """`lost_at` is where a lost watch had got to. It must be empty if anything newer has been delivered."""
        async with AsyncExitStack() as stack:
            async for page in self._selection.pages():
                if not self.version:
                    self.version = page.resource_version
                    if page.continue_token and overtake:
                        await stack.enter_async_context(meanwhile(self._overtake()))
                        await stack.enter_async_context(meanwhile(self._fetch_urgent(lost_at, self.version)))
                async for item in _paced(page.items):
                    if (key := key_of(item)) not in self._settled:
                        self._settled.add(key)
                        self._known.observe(item)
                await asyncio.sleep(0)

    async def forget_the_rest(self) -> None:
        async for key in _paced(self._known.other_than(self._settled)):
            self._known.forget(key)

    async def _overtake(self) -> None:
        """Watch on from the list's version while its pages arrive, so that news does not wait for the last."""

        def apply(event: News[T]) -> None:
            self.version = self._known.deliver(event)
            if not isinstance(event, Bookmark):
                self._settled.add(key_of(event.object))

        while True:
            await self._selection.watch(self.version, apply)
            await self._selection.client.clock.sleep(_SECONDS_BETWEEN_WATCHES)

    async def _fetch_urgent(self, since: str, snapshot: str) -> None:
        """Those that came between the watch's end and the list's snapshot. Their pages still have the last word."""
        if self._selection.urgent and since:
            page = await self._selection.glimpse_urgent(since)
            async for item in _paced(page.items):
                is_new = (key := key_of(item)) not in self._known and key not in self._settled
                if is_new and number_of(item.metadata.resource_version) <= number_of(snapshot):
                    self._known.observe(item)


@asynccontextmanager
async def meanwhile(aid: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Run something that only saves time, so that the server may refuse it."""
    task = asyncio.create_task(aid)
    try:
        yield
    finally:
        task.cancel()
        [outcome] = await asyncio.gather(task, return_exceptions=True)
        if isinstance(outcome, Exception) and not isinstance(outcome, KubeError):
            raise outcome


def number_of(version: str) -> int:
    if not version.isdecimal():
        raise KubeError(f"the API server's versions, such as {version!r}, cannot be compared.")
    return int(version)


async def _paced(items: Iterable[_Item]) -> AsyncIterator[_Item]:
    for done, item in enumerate(items, 1):
        yield item
        if done % _OBJECTS_PER_TURN == 0:
            await asyncio.sleep(0)
