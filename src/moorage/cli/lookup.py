"""Finds objects by name alone."""

from collections.abc import AsyncIterator

from msgspec import Struct

from moorage.cli.targets import Target
from moorage.kube.client import Client
from moorage.kube.resources import GANGS, INSTANCES, NAMESPACES, NODES, PODS, Ref, Resource
from moorage.model.errors import InvalidInput, NoSuchObject

RESOURCES = {"pod": PODS, "gang": GANGS, "instance": INSTANCES, "node": NODES, "namespace": NAMESPACES}


class _Metadata(Struct):
    name: str
    namespace: str = ""
    uid: str = ""


class _Object(Struct):
    metadata: _Metadata


async def each_ref(client: Client, resource: Resource, namespace: str | None, selector: str = "") -> AsyncIterator[Ref]:
    async for each in client.list_each(
        resource, type=_Object, on_unreadable=lambda *_: None, namespace=namespace, field_selector=selector
    ):
        yield Ref(each.metadata.namespace, each.metadata.name, each.metadata.uid)


async def namespace_of(client: Client, target: Target) -> str:
    """The one namespace that has such an object."""
    refs = each_ref(client, RESOURCES[target.kind], None, f"metadata.name={target.name}")
    found = sorted([ref.namespace async for ref in refs if ref.name == target.name])
    if not found:
        raise NoSuchObject(f"there is no {target.kind} {target.name} in any namespace.")
    if len(found) > 1:
        raise InvalidInput(f"{', '.join(found)} each have the {target.kind} {target.name}. Choose one with -n.")
    return found[0]
