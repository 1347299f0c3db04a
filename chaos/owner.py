"""Plays the controllers: it keeps the wanted jobs' objects in existence, and no others, through any outage."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine, Iterable, Iterator
from functools import partial
from typing import Any

from chaos.auditor.books import Books
from chaos.auditor.objects import Metadata, Object
from chaos.workload import Job, Manifest
from moorage.kube.client import Client
from moorage.kube.errors import ApiError, KubeError
from moorage.kube.resources import GANGS, INSTANCES, PODS, Resource
from moorage.sandbox.tasks import run_together

log = logging.getLogger(__name__)

_PASS_SECONDS = 0.2
_REPEAT_SECONDS = 2  # A write is sent again if the watch has not shown its effect by then.
_ORPHAN_SECONDS = 10  # For which a deleted node's pods stay. So a rack may return with its pods, or without.
_IN_FLIGHT = 8
_MALFORMED = (400, 422)

_Key = tuple[Resource, str]
_Write = Callable[[], Coroutine[Any, Any, object]]


class Owner:
    """It sees the cluster through the auditor's books. Like a StatefulSet, it replaces a pod under the same name."""

    def __init__(self, client: Client, books: Books) -> None:
        self._client = client
        self._books = books
        self._wanted: dict[_Key, Manifest] = {}
        self._doomed: set[str] = set()  # Uids.
        self._sent: dict[str, float] = {}
        self._missed_since: dict[str, float] = {}  # By node.
        self._due: asyncio.Queue[tuple[str, _Write]] = asyncio.Queue()

    def add(self, jobs: Iterable[Job]) -> None:
        self._wanted |= {(each.resource, each.name): each for job in jobs for each in job.manifests}

    def remove(self, jobs: Iterable[Job]) -> None:
        for manifest in (each for job in jobs for each in job.manifests):
            del self._wanted[manifest.resource, manifest.name]

    def remove_all(self) -> None:
        self._wanted.clear()

    def lose(self, pod: Manifest) -> None:
        """Delete it, and then replace it."""
        self._doomed |= {uid for uid, each in self._books.pods.items() if each.metadata.name == pod.name}

    def backlog(self) -> list[str]:
        return [f"the workload has yet to {what}" for what, _ in self._writes()]

    async def run(self) -> None:
        await run_together([self._reconcile(), *(self._send() for _ in range(_IN_FLIGHT))])

    async def _reconcile(self) -> None:
        while True:
            now, writes = time.monotonic(), dict(self._writes())
            self._sent = {what: at for what, at in self._sent.items() if now - at < _REPEAT_SECONDS}
            self._doomed &= self._books.pods.keys()
            missing = self._books.hardware.keys() - self._books.present
            self._missed_since = {node: self._missed_since.get(node, now) for node in missing}
            for what in (what for what in writes if what not in self._sent):
                self._due.put_nowait((what, writes[what]))
            await self._due.join()
            await asyncio.sleep(_PASS_SECONDS)

    async def _send(self) -> None:
        while True:
            what, write = await self._due.get()
            try:
                await write()
            except KubeError as error:
                if isinstance(error, ApiError) and error.status in _MALFORMED:
                    raise
                log.debug("cannot %s: %s", what, error)
            self._sent[what] = time.monotonic()
            self._due.task_done()

    def _writes(self) -> Iterator[tuple[str, _Write]]:
        books = self._books
        groups = (gang for gang in books.gangs.values() if gang.spec.bundles)  # Other Gangs are the scheduler's.
        kinds: dict[Resource, Iterable[Object]] = {
            PODS: books.pods.values(),
            GANGS: groups,
            INSTANCES: books.instances.values(),
        }
        existing = {(resource, each.metadata.name): each.metadata for resource in kinds for each in kinds[resource]}
        # As Kubernetes' pod collector does: no kubelet is left to end these.
        lost = {node for node, since in self._missed_since.items() if time.monotonic() - since > _ORPHAN_SECONDS}
        orphans = {uid for uid, pod in books.pods.items() if pod.node in lost}
        for key, metadata in existing.items():
            if metadata.uid in orphans:
                yield self._deletion(key[0], metadata, grace_seconds=0)
            elif (key not in self._wanted or metadata.uid in self._doomed) and not metadata.deletion_timestamp:
                yield self._deletion(key[0], metadata)
        for key, each in self._wanted.items():
            if key not in existing:
                create = partial(self._client.create, each.resource, each.body, namespace=each.namespace)
                yield f"create {each.resource}/{each.name}", create

    def _deletion(self, resource: Resource, target: Metadata, grace_seconds: int | None = None) -> tuple[str, _Write]:
        delete = partial(self._client.delete, namespace=target.namespace, uid=target.uid, grace_seconds=grace_seconds)
        return f"delete {resource}/{target.name}", partial(delete, resource, target.name)
