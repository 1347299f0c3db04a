"""Keeps a copy of an Instance for each further group of its LeaderWorkerSet."""

import contextlib
from collections.abc import Callable

import msgspec

from moorage.assembler.chores import Chores
from moorage.assembly.peers import Key
from moorage.dialects.instances.objects import KIND, Instance
from moorage.dialects.objects import API_VERSION, OwnerReference
from moorage.dialects.writes import Body
from moorage.kube.client import Client
from moorage.kube.errors import NotFound
from moorage.kube.resources import INSTANCES

_WORKERS = 4


class Copies:
    def __init__(self, client: Client, original_of: Callable[[Key], str]) -> None:
        """`original_of` gives the name in the label of an instance's pods, or nothing if it has none."""
        self._client = client
        self._original_of = original_of
        self._instances: dict[Key, Instance] = {}
        self._copies: dict[Key, set[Key]] = {}  # Those that exist or are wanted, by their original.
        self._originals: dict[Key, Key] = {}  # The reverse.
        self._chores = Chores(client.clock, self._put_right, "keep a group's Instance", workers=_WORKERS)

    async def run(self) -> None:
        await self._chores.run()

    def see(self, key: Key, instance: Instance | None) -> None:
        """None if it is gone."""
        if instance:
            self._instances[key] = instance
        else:
            self._instances.pop(key, None)
        for each in (key, *self._copies.get(key, ())):
            self.review(each)

    def review(self, key: Key) -> None:
        self._chores.add(key)

    async def _put_right(self, key: Key) -> None:
        namespace, name = key
        copy, named = self._instances.get(key), self._original_of(key)
        original_key = (namespace, named) if named not in ("", name) else None
        self._link(key, original_key)
        original = self._instances.get(original_key) if original_key else None
        if copy is None:
            if original:
                await self._client.create(INSTANCES, _copy_of(original, name), namespace=namespace)
        elif (owner := _owner(copy)) is None or named == name:
            return  # A user's own.
        elif original is None or original.metadata.uid != owner.uid:
            with contextlib.suppress(NotFound):
                await self._client.delete(INSTANCES, name, namespace=namespace, uid=copy.metadata.uid)
        elif msgspec.json.decode(copy.spec) != msgspec.json.decode(original.spec):
            body, metadata = _copy_of(original, name), copy.metadata
            body["metadata"] |= {
                "resourceVersion": metadata.resource_version,
                "labels": metadata.labels,
                "annotations": metadata.annotations,
            }
            await self._client.replace(INSTANCES, name, body, namespace=namespace)

    def _link(self, key: Key, original: Key | None) -> None:
        if before := self._originals.pop(key, None):
            self._copies[before].remove(key)
            if not self._copies[before]:
                del self._copies[before]
        if original:
            self._originals[key] = original
            self._copies.setdefault(original, set()).add(key)


def _owner(instance: Instance) -> OwnerReference | None:
    owners = instance.metadata.owner_references
    return next((o for o in owners if o.controller and (o.api_version, o.kind) == (API_VERSION, KIND)), None)


def _copy_of(original: Instance, name: str) -> Body:
    owner = OwnerReference(API_VERSION, KIND, original.metadata.name, original.metadata.uid, controller=True)
    metadata = {"name": name, "labels": original.metadata.labels, "ownerReferences": [owner]}
    return {"apiVersion": API_VERSION, "kind": KIND, "metadata": metadata, "spec": original.spec}
