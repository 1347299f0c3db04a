"""A small object type, and the scaffolding that tests of several modules share."""

import asyncio
from contextlib import asynccontextmanager

from msgspec import Struct

from moorage.kube.client import Client
from moorage.kube.decoding import Metadata
from moorage.kube.informer import Informer
from moorage.kube.resources import Resource
from tests.support.fake_api import FakeApi
from tests.support.virtual_time import on_virtual_time, until

WIDGETS = Resource("test.moorage.dev", "v1", "widgets", namespaced=True)


class Widget(Struct):
    metadata: Metadata
    size: int


class Named(Struct):
    metadata: Metadata


def widget(name, size=1, **metadata):
    return {"apiVersion": "test.moorage.dev/v1", "kind": "Widget", "metadata": {"name": name, **metadata}, "size": size}


def pod(name, **spec):
    return {"metadata": {"name": name}, "spec": {"containers": [{"name": "main", "image": "none"}], **spec}}


class World:
    """A simulated server with one client."""

    def __init__(self, clock):
        self.clock = clock
        self.api = FakeApi(clock)
        self.wire = self.api.transport()
        self.client = Client(self.wire, clock)

    async def until(self, predicate, within=60):
        return await until(predicate, clock=self.clock, within=within)

    def times(self, path=""):
        return [request.time for request in self.api.requests if path in request.path]


simulated = on_virtual_time(World)


class Mirror:
    """Builds a copy of a collection from an informer's calls, and records the calls."""

    def __init__(self, client, resource=WIDGETS, type=Widget, **options):
        self.calls = []
        self.objects = {}  # By uid. An unreadable one is its error.
        callbacks = {"on_change": self._change, "on_delete": self._delete, "on_unreadable": self._unreadable}
        self.informer = Informer(client, resource, type=type, **callbacks | options)

    async def start(self):
        self.task = asyncio.create_task(self.informer.run())
        await self.informer.synced.wait()
        return self

    def _change(self, obj):
        self.calls.append(f"change {obj.metadata.name}")
        self.objects[obj.metadata.uid] = obj

    def _delete(self, ref):
        self.calls.append(f"delete {ref.name}")
        del self.objects[ref.uid]

    def _unreadable(self, ref, raw, error):
        self.calls.append(f"unreadable {ref.name}")
        self.objects[ref.uid] = error
        self.last_raw = raw


@asynccontextmanager
async def running(coroutine):
    task = asyncio.create_task(coroutine)
    try:
        yield task
    finally:
        task.cancel()
        await asyncio.wait([task])
        if not task.cancelled():
            task.result()
