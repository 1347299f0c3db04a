"""Follows a collection for ever: list, watch, and make good whatever a broken watch missed."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar, TypeVarTuple

from moorage.kube.client import Client
from moorage.kube.decoding import Bookmark, Event, Unreadable
from moorage.kube.errors import ApiError, Expired, KubeError, NotFound, Unreachable
from moorage.kube.resources import Ref, Resource

log = logging.getLogger(__name__)

FIRST_PAUSE_SECONDS = 0.1
LONGEST_PAUSE_SECONDS = 5.0

# Catching up. A list of a few objects is as quick as any proof, and needs no write.
FEW_OBJECTS = 1000
PROOF_SECONDS = 3.0
_FIRST_NUDGE_SECONDS, _NEXT_NUDGE_SECONDS = 0.05, 1.0

_OBJECTS_PER_TURN = 100

ABSENT = (403, 404)
_BUSY = (429, 500, 502, 503)  # Not 504, which is also the answer to a version that the server has never seen.


class Metadata(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def namespace(self) -> str: ...
    @property
    def uid(self) -> str: ...
    @property
    def resource_version(self) -> str: ...


class HasMetadata(Protocol):
    @property
    def metadata(self) -> Metadata: ...


T = TypeVar("T", bound=HasMetadata)
Arguments = TypeVarTuple("Arguments")
_Item = TypeVar("_Item")
_News = Event[T] | Event[Unreadable] | Bookmark


@dataclass(slots=True)
class _Listing:
    version: str = ""  # Where a watch may carry on, once the list is whole.
    settled: set[tuple[str, str]] = field(default_factory=set)  # Listed, or since changed or deleted.


class _CaughtUp(Exception):
    """Ends a watch from within."""


class Informer(Generic[T]):
    """Tells its callbacks about each object's latest state. It keeps only identities and versions.

    Callbacks run one at a time on the event loop and must not block. For any one name they come in order:
    `on_change` or `on_unreadable` for each new version seen, then `on_delete` once when the object goes or stops
    matching, always before a successor of the same name appears. Versions can be skipped, never repeated.

    With `optional`, a resource that is not installed or not permitted counts as empty until that changes.
    `on_listed` hears after each list whether it was there. `urgent` is a field selector for some of the watched
    objects: new ones do not wait for their page of a long relist.
    """

    def __init__(
        self,
        client: Client,
        resource: Resource,
        type: type[T],
        *,
        on_change: Callable[[T], None],
        on_delete: Callable[[Ref], None],
        on_unreadable: Callable[[Ref, bytes, str], None],
        namespace: str | None = None,
        label_selector: str = "",
        field_selector: str = "",
        urgent: str = "",
        optional: bool = False,
        on_listed: Callable[[bool], None] = lambda _available: None,
    ) -> None:
        self.synced = asyncio.Event()  # Set once the first list has been delivered whole.
        self.available = False  # Whether the latest list found the resource.
        self._client = client
        self._resource = resource
        self._type = type
        self._on_change = on_change
        self._on_delete = on_delete
        self._on_unreadable = on_unreadable
        self._namespace = namespace
        self._selectors = {"label_selector": label_selector, "field_selector": field_selector}
        self._urgent = urgent
        self._optional = optional
        self._on_listed = on_listed
        self._known: dict[tuple[str, str], tuple[str, str]] = {}  # (namespace, name): (uid, version)
        self._version = ""  # Where the next watch starts. Empty when a list must come first.
        self._lost_at = ""  # Where the last watch that could not be resumed had got to.

    async def run(self) -> None:
        """Run until cancelled. A later call carries on from there."""
        pause = FIRST_PAUSE_SECONDS
        while True:
            if not self._version and await self._list() and not self.available:
                pause = LONGEST_PAUSE_SECONDS  # Nothing has failed, so there is no hurry to ask again.
            if self._version and await self._watch():
                pause = FIRST_PAUSE_SECONDS
            else:
                await self._client.clock.sleep(pause)
                pause = min(2 * pause, LONGEST_PAUSE_SECONDS)

    async def catch_up(self, nudge: Callable[[str], Awaitable[None]]) -> None:
        """Return once every write that was stored before this call has been delivered. `run` must not be running.

        A watch delivers in order, so one that reaches the server's present version has missed nothing. A quiet watch
        never moves, so `nudge` is asked to write that version on some watched object. Failing all that, it lists.
        """
        if self._version and len(self._known) > FEW_OBJECTS:
            try:
                async with self._client.clock.timeout(PROOF_SECONDS):
                    await self._watch_to_the_present(nudge)
                return
            except (KubeError, TimeoutError) as error:
                why = str(error) or f"its watch did not reach the present in {PROOF_SECONDS:g} s"
                log.warning("listing %s again: %s", self._resource, why)
        self._version, pause = "", FIRST_PAUSE_SECONDS
        while not await self._list():
            await self._client.clock.sleep(pause)
            pause = min(2 * pause, LONGEST_PAUSE_SECONDS)

    async def _watch_to_the_present(self, nudge: Callable[[str], Awaitable[None]]) -> None:
        present = _number(await self._client.present_version(self._resource, namespace=self._namespace))
        if _number(self._version) > present:
            raise KubeError(f"the API server has gone back from version {self._version} to {present}.")

        def apply(event: _News[T]) -> None:
            self._apply(event)
            if _number(self._version) >= present:
                raise _CaughtUp

        async def nudge_forever() -> None:
            await self._client.clock.sleep(_FIRST_NUDGE_SECONDS)
            while True:
                await nudge(str(present))
                await self._client.clock.sleep(_NEXT_NUDGE_SECONDS)

        if _number(self._version) == present:
            return
        with suppress(_CaughtUp):
            async with _meanwhile(nudge_forever()):
                await self._watch_from(self._version, apply)
            raise KubeError("the API server ended the watch.")

    async def _list(self) -> bool:
        """Says whether it got an answer, if only that the resource is absent."""
        listing = _Listing()
        try:
            await self._deliver_pages(listing)
            self.available = True
        except KubeError as error:
            if not self._is_absent(error):
                self._report("cannot list", error)
                return False
            log.debug("doing without %s: %s", self._resource, error)
            listing, self.available = _Listing(), False
        self._call(("", ""), self._on_listed, self.available)
        async for key in _paced([key for key in self._known if key not in listing.settled]):
            self._forget(key)
        self._version = listing.version  # Last, so that a list which is cancelled is made again.
        self._lost_at = ""
        self.synced.set()
        return True

    async def _deliver_pages(self, listing: _Listing) -> None:
        pages = self._client.pages(self._resource, type=self._type, namespace=self._namespace, **self._selectors)
        async with AsyncExitStack() as stack:
            async for page in pages:
                if not listing.version:
                    listing.version = page.resource_version
                    if page.continue_token and self.synced.is_set():
                        await stack.enter_async_context(_meanwhile(self._overtake(listing)))
                        await stack.enter_async_context(_meanwhile(self._fetch_urgent(listing, listing.version)))
                async for item in _paced(page.items):
                    if (key := _key(item)) not in listing.settled:
                        listing.settled.add(key)
                        self._observe(item)
                await asyncio.sleep(0)

    async def _overtake(self, listing: _Listing) -> None:
        """Watch on from a long list's version while its pages arrive, so that news does not wait for the last."""

        def apply(event: _News[T]) -> None:
            listing.version = self._deliver(event)
            if not isinstance(event, Bookmark):
                listing.settled.add(_key(event.object))

        while True:
            await self._watch_from(listing.version, apply)
            await self._client.clock.sleep(FIRST_PAUSE_SECONDS)

    async def _fetch_urgent(self, listing: _Listing, snapshot: str) -> None:
        """Those that came between the watch's end and the list's snapshot. Their pages still have the last word."""
        since, self._lost_at = self._lost_at, ""  # Once only: a failed list may have delivered something newer.
        if self._urgent and since:
            page = await self._client.glimpse(
                self._resource, type=self._type, since=since, field_selector=self._urgent, namespace=self._namespace
            )
            async for item in _paced(page.items):
                is_new = (key := _key(item)) not in self._known and key not in listing.settled
                if is_new and _number(item.metadata.resource_version) <= _number(snapshot):
                    self._observe(item)

    async def _watch(self) -> bool:
        """Watch until it ends, and say whether it worked well enough to go on without a pause."""
        clock = self._client.clock
        began, first_version, resumable = clock.monotonic(), self._version, True
        try:
            await self._watch_from(self._version, self._apply)
        except KubeError as error:
            self._report("lost the watch of", error)
            resumable = isinstance(error, Unreachable) or (isinstance(error, ApiError) and error.status in _BUSY)
        worked = self._version != first_version or clock.monotonic() - began >= LONGEST_PAUSE_SECONDS
        if not resumable:
            self._lost_at, self._version = self._version, ""
        return worked

    async def _watch_from(self, version: str, on_event: Callable[[_News[T]], None]) -> None:
        await self._client.watch(
            self._resource,
            type=self._type,
            resource_version=version,
            on_event=on_event,
            namespace=self._namespace,
            **self._selectors,
        )

    def _apply(self, event: _News[T]) -> None:
        self._version = self._deliver(event)

    def _deliver(self, event: _News[T]) -> str:
        """Returns the version that the watch has reached."""
        if isinstance(event, Bookmark):
            return event.resource_version
        if event.type == "DELETED":
            self._forget(_key(event.object))
        else:
            self._observe(event.object)
        return event.object.metadata.resource_version

    def _observe(self, item: T | Unreadable) -> None:
        metadata = item.metadata
        key, state = (metadata.namespace, metadata.name), (metadata.uid, metadata.resource_version)
        known = self._known.get(key)
        if known == state:
            return
        if known is not None and known[0] != metadata.uid:
            self._forget(key)
        self._known[key] = state
        if isinstance(item, Unreadable):
            self._call(key, self._on_unreadable, item.ref, item.raw, item.error)
        else:
            self._call(key, self._on_change, item)

    def _forget(self, key: tuple[str, str]) -> None:
        if known := self._known.pop(key, None):
            self._call(key, self._on_delete, Ref(*key, uid=known[0]))

    def _call(self, key: tuple[str, str], callback: Callable[[*Arguments], None], *arguments: *Arguments) -> None:
        try:
            callback(*arguments)
        except Exception:
            fields = {"resource": str(self._resource), "object": str(Ref(*key, uid=""))}
            log.exception("failed to handle a change", extra=fields)

    def _is_absent(self, error: KubeError) -> bool:
        return self._optional and isinstance(error, ApiError) and error.status in ABSENT

    def _report(self, problem: str, error: KubeError) -> None:
        routine = isinstance(error, Expired) or (self._optional and isinstance(error, NotFound))
        log.log(logging.INFO if routine else logging.WARNING, "%s %s: %s", problem, self._resource, error)


@asynccontextmanager
async def _meanwhile(aid: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Run something that only saves time, so that the server may refuse it."""
    task = asyncio.create_task(aid)
    try:
        yield
    finally:
        task.cancel()
        [outcome] = await asyncio.gather(task, return_exceptions=True)
        if isinstance(outcome, Exception) and not isinstance(outcome, KubeError):
            raise outcome


async def _paced(items: Iterable[_Item]) -> AsyncIterator[_Item]:
    for done, item in enumerate(items, 1):
        yield item
        if done % _OBJECTS_PER_TURN == 0:
            await asyncio.sleep(0)


def _key(item: HasMetadata) -> tuple[str, str]:
    return item.metadata.namespace, item.metadata.name


def _number(version: str) -> int:
    if not version.isdecimal():
        raise KubeError(f"the API server's versions, such as {version!r}, cannot be compared.")
    return int(version)
