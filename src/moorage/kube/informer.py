"""Follows a collection for ever: list, watch, and make good whatever a broken watch missed."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Generic, TypeVar

from moorage.kube.client import Client
from moorage.kube.errors import ApiError, Expired, KubeError, NotFound, Unreachable
from moorage.kube.known import HasMetadata, Known, News
from moorage.kube.listing import Listing, Selection, meanwhile, number_of
from moorage.kube.resources import Ref, Resource

log = logging.getLogger(__name__)

FIRST_PAUSE_SECONDS = 0.1
LONGEST_PAUSE_SECONDS = 5.0

# Catching up. A list of a few objects is as quick as any proof, and needs no write.
FEW_OBJECTS = 1000
PROOF_SECONDS = 3.0
_FIRST_NUDGE_SECONDS, _NEXT_NUDGE_SECONDS = 0.05, 1.0

ABSENT = (403, 404)
_BUSY = (429, 500, 502, 503)  # Not 504, which is also the answer to a version that the server has never seen.

T = TypeVar("T", bound=HasMetadata)


class _CaughtUp(Exception):
    """Ends a watch from within."""


class Informer(Generic[T]):
    """Tells its callbacks about each object's latest state. It keeps only identities and versions.

    Callbacks run one at a time on the event loop and must not block. For any one name they come in order:
    `on_change` or `on_unreadable` for each new version seen, then `on_delete` once when the object goes or stops
    matching, always before a successor of the same name appears. Versions can be skipped, never repeated.

    Across names there is no order during a relist: news overtakes the pages, and missed deletions come last.

    With `optional`, a resource that is not installed or not permitted counts as empty until that changes.
    `on_listed` hears after each list whether it was there. `urgent` is a further field selector: new objects that
    it selects do not wait for their page of a long relist.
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
        self.whole = asyncio.Event()  # Like `synced`, but clear again from the start of a relist until one succeeds.
        self.available = False  # Whether the latest list found the resource.
        self._client = client
        self._resource = resource
        self._selection = Selection(client, resource, type, namespace, label_selector, field_selector, urgent)
        self._known = Known(resource, on_change, on_delete, on_unreadable)
        self._optional = optional
        self._on_listed = on_listed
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
        present = number_of(await self._client.present_version(self._resource, namespace=self._selection.namespace))
        if number_of(self._version) > present:
            raise KubeError(f"the API server has gone back from version {self._version} to {present}.")

        def apply(event: News[T]) -> None:
            self._apply(event)
            if number_of(self._version) >= present:
                raise _CaughtUp

        async def nudge_forever() -> None:
            await self._client.clock.sleep(_FIRST_NUDGE_SECONDS)
            while True:
                await nudge(str(present))
                await self._client.clock.sleep(_NEXT_NUDGE_SECONDS)

        if number_of(self._version) == present:
            return
        with suppress(_CaughtUp):
            async with meanwhile(nudge_forever()):
                await self._selection.watch(self._version, apply)
            raise KubeError("the API server ended the watch.")

    async def _list(self) -> bool:
        """Says whether it got an answer, if only that the resource is absent."""
        self.whole.clear()
        listing = Listing(self._selection, self._known)
        try:
            await listing.deliver(overtake=self.synced.is_set(), lost_at=self._lost_at)
            self.available = True
        except KubeError as error:
            if not self._is_absent(error):
                self._report("cannot list", error)
                return False
            log.debug("doing without %s: %s", self._resource, error)
            listing, self.available = Listing(self._selection, self._known), False
        finally:
            if listing.version or not self.available:
                self._lost_at = ""  # Even a list that fails may have delivered something newer.
        self._known.call(("", ""), self._on_listed, self.available)
        await listing.forget_the_rest()
        self._version = listing.version  # Last, so that a list which is cancelled is made again.
        self.synced.set()
        self.whole.set()
        return True

    async def _watch(self) -> bool:
        """Watch until it ends, and say whether it worked well enough to go on without a pause."""
        clock = self._client.clock
        began, first_version, resumable = clock.monotonic(), self._version, True
        try:
            await self._selection.watch(self._version, self._apply)
        except KubeError as error:
            self._report("lost the watch of", error)
            resumable = isinstance(error, Unreachable) or (isinstance(error, ApiError) and error.status in _BUSY)
        worked = self._version != first_version or clock.monotonic() - began >= LONGEST_PAUSE_SECONDS
        if not resumable:
            self._lost_at, self._version = self._version, ""
        return worked

    def _apply(self, event: News[T]) -> None:
        self._version = self._known.deliver(event)

    def _is_absent(self, error: KubeError) -> bool:
        return self._optional and isinstance(error, ApiError) and error.status in ABSENT

    def _report(self, problem: str, error: KubeError) -> None:
        routine = isinstance(error, Expired) or (self._optional and isinstance(error, NotFound))
        log.log(logging.INFO if routine else logging.WARNING, "%s %s: %s", problem, self._resource, error)
