"""One watch of a namespace's Gangs, which runs only while somebody waits."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from moorage.dialects.gang_objects import GangObject
from moorage.kube.client import Client
from moorage.kube.clock import wait_for
from moorage.kube.informer import Informer
from moorage.kube.resources import GANGS
from moorage.model.errors import InvalidInput
from moorage.sdk.records import is_created

LINGER_SECONDS = 10.0  # So that a loop of short waits does not list everything each time.
POLL_SECONDS = 1.0  # While there is no watch.
RECHECK_SECONDS = 30.0  # A broken watch can miss an object that both came and went.


class Changes:
    """Says when a group is worth reading again. It gives no answers itself, since a watch may lag."""

    def __init__(self, client: Client, namespace: str) -> None:
        self._client = client
        self._namespace = namespace
        self._listeners: dict[str, set[asyncio.Event]] = {}
        self._informer: Informer[GangObject] | None = None
        self._running: asyncio.Task[None] | None = None
        self._last_heard = 0.0

    @property
    def following(self) -> bool:
        """Whether every change from now on will reach the listeners."""
        return self._informer is not None and self._informer.synced.is_set()

    @contextmanager
    def listening(self, name: str) -> Iterator[asyncio.Event]:
        """An event that is set when the object may have become CREATED, or gone."""
        changed = asyncio.Event()
        self._listeners.setdefault(name, set()).add(changed)
        try:
            yield changed
        finally:
            self._last_heard = self._client.clock.monotonic()
            self._listeners[name].discard(changed)
            if not self._listeners[name]:
                del self._listeners[name]

    async def pause(self, changed: asyncio.Event, *, was_following: bool) -> None:
        """Return when the next read is due. `was_following` is from before the last one."""
        informer = self._informer or self._start()
        event, seconds = (changed, RECHECK_SECONDS) if was_following else (informer.synced, POLL_SECONDS)
        await wait_for(event, self._client.clock, seconds)
        changed.clear()

    def stop_lingering(self) -> None:
        """End the watch now, unless somebody still waits."""
        if self._running and not self._listeners:
            self._informer = None
            self._running.cancel()

    def _start(self) -> Informer[GangObject]:
        self._informer = Informer(
            self._client,
            GANGS,
            GangObject,
            on_change=self._on_change,
            on_delete=lambda ref: self._wake(ref.name),
            on_unreadable=lambda ref, _raw, _error: self._wake(ref.name),
            namespace=self._namespace,
        )
        self._running = asyncio.create_task(self._run_while_needed(self._informer))
        return self._informer

    async def _run_while_needed(self, informer: Informer[GangObject]) -> None:
        clock = self._client.clock
        watching = asyncio.create_task(informer.run())
        try:
            while self._listeners or clock.monotonic() < self._last_heard + LINGER_SECONDS:
                await clock.sleep(LINGER_SECONDS / 2)
        finally:
            self._informer = None
            watching.cancel()

    def _on_change(self, gang: GangObject) -> None:
        if gang.metadata.name not in self._listeners:
            return
        with suppress(InvalidInput):  # The waiter will meet that error itself.
            if not (is_created(gang) or gang.metadata.deletion_timestamp):
                return
        self._wake(gang.metadata.name)

    def _wake(self, name: str) -> None:
        for changed in self._listeners.get(name, ()):
            changed.set()
