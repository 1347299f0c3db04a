"""Keeps each Gang object in step with its gang. Plans and states are written at once, and mere news at leisure."""

import asyncio
import contextlib
import logging
from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from moorage.dialects.gang_objects import GangObject, pod_gang_body, status_body
from moorage.gangs.gang import Gang, Key
from moorage.gangs.status import status_of
from moorage.kube.client import Client
from moorage.kube.decoding import Metadata, read_answer
from moorage.kube.errors import ApiError, Conflict, KubeError, NotFound, RequestFailed
from moorage.kube.resources import GANGS, Ref
from moorage.scheduler.gangs.records import Record
from moorage.scheduler.state.cluster import Cluster

log = logging.getLogger(__name__)

_WRITERS = 16
_NEWS_DELAY_SECONDS, _NEWS_PER_SECOND = 0.5, 50
_PAUSE_AFTER_FAILURE_SECONDS = 1.0


class _Written(Struct):
    metadata: Metadata


class Writer:
    def __init__(self, client: Client, cluster: Cluster, on_refused: Callable[[Gang, str], None]) -> None:
        self._client = client
        self._cluster = cluster
        self._on_refused = on_refused
        self._queue: asyncio.Queue[Key] = asyncio.Queue()
        self._due: set[Key] = set()  # In the queue, or to be put there when the write under way has ended.
        self._writing: set[Key] = set()
        self._failing: set[Key] = set()  # Only retried at leisure, however urgent.
        self._news: dict[Key, None] = {}
        self._has_news = asyncio.Event()

    def changed(self, gang: Gang) -> None:
        record = self._cluster.records.stored.get(gang.key)
        new_state = record and record.status and record.status.state is not gang.state
        if (gang.revision != gang.saved_revision or new_state or not record) and gang.key not in self._failing:
            self.write_soon(gang.key)
        else:
            self._write_later(gang.key)

    def write_soon(self, key: Key) -> None:
        self._news.pop(key, None)
        if key not in self._due and key not in self._writing:
            self._queue.put_nowait(key)
        self._due.add(key)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for _ in range(_WRITERS):
                tasks.create_task(self._write_forever())
            while True:
                await self._has_news.wait()
                await self._client.clock.sleep(_NEWS_DELAY_SECONDS)
                self._has_news.clear()
                for key in list(self._news):
                    if key in self._news:
                        self.write_soon(key)
                        await self._client.clock.sleep(1 / _NEWS_PER_SECOND)

    async def _write_forever(self) -> None:
        while True:
            key = await self._queue.get()
            self._due.remove(key)
            self._writing.add(key)
            try:
                await self._write(key)
                self._failing.discard(key)
            except RequestFailed as error:
                self._failed(key, error)
            self._writing.remove(key)
            if key in self._due:
                self._queue.put_nowait(key)

    def _failed(self, key: Key, error: Exception) -> None:
        log.warning("cannot write the Gang %s: %s", "/".join(key), error)
        gang = self._cluster.keeper.gangs.get(key)
        if gang and isinstance(error, ApiError) and error.status < 500 and not isinstance(error, Conflict):
            self._on_refused(gang, str(error))
        self._failing.add(key)
        self._due.discard(key)
        self._write_later(key)

    def _write_later(self, key: Key) -> None:
        self._news[key] = None
        self._has_news.set()

    async def _write(self, key: Key) -> None:
        keeper, records, (namespace, name) = self._cluster.keeper, self._cluster.records, key
        gang, record = keeper.gangs.get(key), records.stored.get(key)
        if not keeper.can_save:
            return
        if gang is None or not (gang.outlives_its_pods or _source(gang)):
            if keeper.succession.is_passing_on(key):
                self._write_later(key)
            elif record:
                with contextlib.suppress(NotFound, Conflict):
                    await self._client.delete(GANGS, name, namespace=namespace, uid=record.uid)
                records.remove(Ref(*key, record.uid))
            return
        try:
            if record:
                await self._write_status(gang, record)
            else:
                await self._create(gang)
        except NotFound:
            if not record:
                raise
            records.remove(Ref(*key, record.uid))
        except Conflict:
            await self._look_again(key)

    async def _create(self, gang: Gang) -> None:
        namespace, name = gang.key
        answer = await self._client.create(GANGS, pod_gang_body(name, _source(gang) or "its pods"), namespace=namespace)
        metadata = read_answer(answer, _Written).metadata
        self._cluster.records.stored.setdefault(gang.key, Record(metadata.uid, metadata.resource_version))
        self._cluster.keeper.touch(self._cluster.keeper.gang(gang.key))

    async def _write_status(self, gang: Gang, record: Record) -> None:
        record.catch_up()
        revision, status = gang.revision, status_of(gang, self._cluster.ledger)
        if record.status != replace(status, attempts=record.status.attempts if record.status else 0):
            namespace, name = gang.key
            body = status_body(name, record.uid, record.version, status)
            try:
                answer = await self._client.replace(GANGS, name, body, namespace=namespace, subresource="status")
            except KubeError:
                record.status = None  # It may have landed, so even a return to the old status must be written.
                raise
            record.version, record.status = read_answer(answer, _Written).metadata.resource_version, status
        if self._cluster.records.stored.get(gang.key) is record:
            self._cluster.keeper.saved(gang, revision)

    async def _look_again(self, key: Key) -> None:
        """Someone else has written the object, or the answer to a write of ours was lost."""
        with contextlib.suppress(NotFound):
            current = await self._client.get(GANGS, key[1], type=GangObject, namespace=key[0])
            record = self._cluster.records.stored.get(key)
            if record and record.uid == current.metadata.uid:
                record.version, record.status = current.metadata.resource_version, None
                self.write_soon(key)
                return
        await self._client.clock.sleep(
            _PAUSE_AFTER_FAILURE_SECONDS
        )  # It is another object, which the watch will bring.
        self.write_soon(key)


def _source(gang: Gang) -> str:
    """What declares a gang of pods. Empty if nothing does, as when its pods only await a placement group."""
    declarations = (member.declaration for member in gang.members.values() if not (member.succeeded or member.tenancy))
    return next((d.source for d in declarations if d.spec or (d.bundle is None and (d.problem or d.awaited))), "")
