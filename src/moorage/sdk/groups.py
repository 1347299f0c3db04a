"""The placement groups of one namespace, as requests to the API server."""

import asyncio
import logging
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import msgspec

from moorage.dialects.gang_objects import CREATOR_LABEL, GROUP_NAME, KIND, GangObject
from moorage.dialects.objects import API_VERSION
from moorage.dialects.writes import Body
from moorage.kube.client import Client
from moorage.kube.decoding import Unreadable, reader_for
from moorage.kube.errors import ApiError, Conflict, KubeError, NotFound, Unreachable
from moorage.kube.resources import GANGS
from moorage.model.errors import MoorageError
from moorage.sdk.burst import Burst
from moorage.sdk.changes import POLL_SECONDS, Changes
from moorage.sdk.creator import CreatorLease
from moorage.sdk.pipeline import Pipeline
from moorage.sdk.records import id_of, is_created

log = logging.getLogger(__name__)

FIRST_ANSWER_SECONDS = 5.0  # Even the shortest wait gives the server this long.
REMOVED_KEPT = 1000
_MOST_REQUESTS = 16  # Each one in flight needs a connection of its own.


class PlacementGroupRemoved(MoorageError):
    """The group was removed, so it will never be ready."""


class Groups:
    """Every answer rests on a request sent after the question, or the run of waits that it is part of, began."""

    def __init__(self, client: Client, namespace: str) -> None:
        self.namespace = namespace
        self.pipeline = Pipeline(client.clock)
        self._client = client
        self._lease = CreatorLease(client, namespace)
        self._changes = Changes(client, namespace)
        self._burst = Burst(client.clock, self._list)
        self._slots = asyncio.Semaphore(_MOST_REQUESTS)
        self._removed: deque[GangObject] = deque(maxlen=REMOVED_KEPT)

    async def create(self, object_name: str, name: str, spec: Body, *, detached: bool) -> GangObject:
        metadata: Body = {"name": object_name, "namespace": self.namespace}
        if name != object_name:
            metadata["annotations"] = {GROUP_NAME: name}
        if not detached:
            await self._lease.hold()
            metadata["labels"] = {CREATOR_LABEL: self._lease.name}
            spec = spec | {"lease": self._lease.name}
        body = msgspec.json.encode({"apiVersion": API_VERSION, "kind": KIND, "metadata": metadata, "spec": spec})
        if name or detached:
            await self.pipeline.drain()
            body = await self._store(name, body)
        else:  # It can clash with no other, and is meant to end with this process.
            await self.pipeline.send(object_name, lambda: self._store(object_name, body))
        gang = reader_for(GangObject).item(body)
        if isinstance(gang, Unreadable):
            raise KubeError(f"cannot read the new Gang {gang.ref}: {gang.error}")
        self._burst.add(id_of(gang))
        return gang

    async def find(self, object_name: str) -> GangObject | None:
        try:
            async with self._request():
                gang = await self._client.get(GANGS, object_name, type=GangObject, namespace=self.namespace)
        except NotFound:
            return None
        return gang if _is_group(gang) else None

    async def refresh(self, gang: GangObject) -> GangObject | None:
        """None once it is removed, even if another group has taken its name."""
        await self.stored(gang)
        found = await self.find(gang.metadata.name)
        return found if found and id_of(found) == id_of(gang) else None

    async def stored(self, gang: GangObject) -> None:
        """Return once its creation is done, or raise what stopped that."""
        if error := await self.pipeline.settled(gang.metadata.name):
            raise error

    async def survey(self) -> tuple[list[GangObject], list[GangObject]]:
        """Those that exist, and the latest that this process removed."""
        await self.pipeline.drain()
        return await self._list(), list(self._removed)

    async def remove(self, gang: GangObject) -> None:
        self._burst.forget(id_of(gang))
        await self.pipeline.settled(gang.metadata.name)
        with suppress(NotFound, Conflict):
            async with self._request():
                await self._client.delete(GANGS, gang.metadata.name, namespace=self.namespace, uid=gang.metadata.uid)
            self._removed.append(gang)

    async def wait(self, gang: GangObject, seconds: float) -> bool:
        """Whether it is CREATED in time. The first read must be answered: only later ones are repeated."""
        clock = self._client.clock
        deadline, patience = clock.monotonic() + seconds, max(seconds, FIRST_ANSWER_SECONDS)
        with self._changes.listening(gang.metadata.name) as changed:
            following = self._changes.following
            try:
                async with clock.timeout(patience):
                    created = await self._burst.vouches_for(id_of(gang)) or await self._is_created(gang)
            except TimeoutError:
                raise Unreachable(f"the API server did not answer in {patience:g} s.") from None
            if not created and (left := deadline - clock.monotonic()) > 0:
                with suppress(TimeoutError):
                    async with clock.timeout(left):
                        await self._follow(gang, changed, following)
                    created = True
        if created:
            self._burst.seen_ready(id_of(gang))
            self._burst.answered()
        return created

    async def until_created(self, gang: GangObject) -> None:
        with self._changes.listening(gang.metadata.name) as changed:
            following = self._changes.following
            if not await self._is_created(gang):
                await self._follow(gang, changed, following)
        self._burst.seen_ready(id_of(gang))

    async def release(self) -> None:
        """End this process's groups. The Lease goes first, so that the scheduler finishes what is left undone."""
        self._changes.stop_lingering()
        await self.pipeline.drain()
        if self._lease.held:
            await self._lease.release()
            await asyncio.gather(*map(self.remove, await self._list(f"{CREATOR_LABEL}={self._lease.name}")))

    async def _store(self, name: str, body: bytes) -> bytes:
        try:
            async with self._request():
                return await self._client.create(GANGS, body, namespace=self.namespace)
        except Conflict:
            raise ValueError(
                f"a placement group or gang named {name!r} already exists in the namespace {self.namespace}."
            ) from None

    async def _follow(self, gang: GangObject, changed: asyncio.Event, following: bool) -> None:
        while True:
            await self._changes.pause(changed, was_following=following)
            following = self._changes.following
            try:
                if await self._is_created(gang):
                    return
            except (Unreachable, ApiError) as error:
                if isinstance(error, ApiError) and not error.may_pass:
                    raise
                log.info("cannot read the Gang %s: %s", gang.metadata.name, error)
                await self._client.clock.sleep(POLL_SECONDS)
                changed.set()

    async def _is_created(self, gang: GangObject) -> bool:
        current = await self.refresh(gang)
        if current is None:
            raise PlacementGroupRemoved(f"the placement group {self.namespace}/{gang.metadata.name} was removed.")
        return is_created(current)

    async def _list(self, label_selector: str = "") -> list[GangObject]:
        gangs = self._client.list_each(
            GANGS,
            type=GangObject,
            on_unreadable=lambda ref, _raw, error: log.warning("cannot read the Gang %s: %s", ref, error),
            namespace=self.namespace,
            label_selector=label_selector,
        )
        async with self._request():
            return [gang async for gang in gangs if _is_group(gang)]

    @asynccontextmanager
    async def _request(self) -> AsyncIterator[None]:
        try:
            async with self._slots:
                yield
        except NotFound as error:
            if '" not found' in error.message:  # It names an object or a namespace, so it knows the resource.
                raise
            raise KubeError(
                "this cluster has no Gang resource. Install it with: moorage crds | kubectl apply -f -"
            ) from None


def _is_group(gang: GangObject) -> bool:
    return not gang.spec.declared_by and not gang.metadata.deletion_timestamp
