"""Builders of gangs, and questions about where they went."""

from moorage.kube.resources import GANGS, PODS
from tests.support.manifests import node, pod

RACK, HOST = "example.com/rack", "kubernetes.io/hostname"
IN_ONE_RACK = f"{RACK}=STRICT_PACK"


def rack(name, nodes, gpus=8, **fields):
    labels = {RACK: name} | fields.pop("labels", {})
    return [node(f"{name}-n{index}", gpus, labels=labels, **fields) for index in range(nodes)]


def member(gang, name, size, gpus=8, mib=None, *, topology=None, annotations=None, labels=None, **fields):
    declared = {"moorage.dev/gang-size": str(size)} | ({"moorage.dev/topology": topology} if topology else {})
    labels = {"moorage.dev/gang": gang} | (labels or {})
    return pod(name, gpus, mib, labels=labels, annotations=declared | (annotations or {}), **fields)


def gang(name, size, gpus=8, mib=None, **fields):
    return [member(name, f"{name}-{index}", size, gpus, mib, **fields) for index in range(size)]


def group(name, *bundles, topology=(), **spec):
    levels = [{"key": key, "strategy": strategy} for key, strategy in dict(topology).items()]
    spec = {"bundles": [bundle if "resources" in bundle else {"resources": bundle} for bundle in bundles]} | spec
    return {"metadata": {"name": name}, "spec": spec | ({"topology": levels} if levels else {})}


def tenant(group, name, gpus=None, mib=None, *, bundle=None, **fields):
    annotations = {} if bundle is None else {"moorage.dev/bundle": str(bundle)}
    return pod(name, gpus, mib, labels={"moorage.dev/gang": group}, annotations=annotations, **fields)


def status(world, name):
    return (world.api.get(GANGS, name) or {}).get("status", {})


def seats(world, name):
    """Each saved seat's node, by rank. Empty for one that has none."""
    return [[*seat.split("/"), ""][1] for seat in status(world, name).get("seats", [])]


def nodes_of(world, gang):
    return {name: node for name, node in world.placements().items() if name.startswith(f"{gang}-")}


async def in_state(world, name, state, within=60):
    await world.until(lambda: status(world, name).get("state") == state, within)
    return status(world, name)


def terminating(world):
    return sorted(p["metadata"]["name"] for p in world.api.all(PODS) if "deletionTimestamp" in p["metadata"])


def remove(world, *names):
    for name in names:
        world.api.remove(PODS, name)


def succeed(world, *names):
    for name in names:
        world.edit(PODS, name, "status", phase="Succeeded")


def owned(manifest):
    manifest["metadata"]["ownerReferences"] = [{"kind": "ReplicaSet", "name": "o", "uid": "o", "controller": True}]
    return manifest
