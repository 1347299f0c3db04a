"""Installs Moorage's custom resource definitions, as `moorage crds | kubectl apply -f -` would."""

import asyncio

import yaml

from moorage.dialects.crds import definitions
from moorage.dialects.objects import Metadata, Wire
from moorage.kube.client import Client
from moorage.kube.errors import NotFound
from moorage.kube.resources import CRDS, Resource
from moorage.model.errors import MoorageError
from moorage.sandbox.control_plane import POLL_SECONDS, START_SECONDS


class _Any(Wire):
    metadata: Metadata


async def install_crds(client: Client) -> None:
    """Return once they are served, so that a service which starts now finds them at its first look."""
    crds = list(yaml.safe_load_all(definitions()))
    for crd in crds:
        await client.create(CRDS, crd)
    for spec in (crd["spec"] for crd in crds):
        version, plural = spec["versions"][0]["name"], spec["names"]["plural"]
        await _until_served(client, Resource(spec["group"], version, plural, spec["scope"] == "Namespaced"))


async def _until_served(client: Client, resource: Resource) -> None:
    for _ in range(int(START_SECONDS / POLL_SECONDS)):
        try:
            await client.list(resource, type=_Any)
        except NotFound:
            await asyncio.sleep(POLL_SECONDS)
        else:
            return
    raise MoorageError(f"the API server did not serve {resource} within {START_SECONDS} seconds of its definition.")
