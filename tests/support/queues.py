"""Builders of queues and of the pods in them."""

from moorage.kube.resources import PODS, QUEUES
from tests.support.manifests import pod

LABEL = "moorage.dev/queue"


def queue(name, guarantee=None, limit=None, *, model="Z1", **spec):
    terms = {key: amount for key, amount in (("guarantee", guarantee), ("limit", limit)) if amount is not None}
    spec = {"namespaces": ["default"], "devices": [{"model": model} | terms] if terms else []} | spec
    return {"apiVersion": "moorage.dev/v1alpha1", "kind": "Queue", "metadata": {"name": name}, "spec": spec}


def put(world, *queues):
    for manifest in queues:
        world.api.put(QUEUES, manifest)


def pods(team, count, gpus=1, mib=None, *, prefix=None, **fields):
    return [pod(f"{prefix or team}-{n}", gpus, mib, labels={LABEL: team}, **fields) for n in range(count)]


def running(world, prefix):
    """How many are bound and have not been told to leave."""
    found = (p for p in world.api.all(PODS) if p["metadata"]["name"].startswith(f"{prefix}-"))
    return sum("nodeName" in p["spec"] and "deletionTimestamp" not in p["metadata"] for p in found)


def condition(manifest, kind):
    return next((c for c in manifest.get("status", {}).get("conditions", []) if c["type"] == kind), {})
