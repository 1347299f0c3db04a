"""Pods that can be moved, and a stand-in for their controllers."""

from moorage.kube.resources import DEFRAGS, PODS
from tests.support.manifests import grant, pod

MOVABLE = {"moorage.dev/movable": "true"}


def replica(name, gpus=1, mib=None, *, owner=None, movable=True, annotations=None, **fields):
    """A pod that has a controller, which is named after it unless `owner` says otherwise."""
    manifest = pod(name, gpus, mib, annotations=(MOVABLE if movable else {}) | (annotations or {}), **fields)
    owner = owner or name
    manifest["metadata"]["ownerReferences"] = [{"kind": "ReplicaSet", "name": owner, "uid": owner, "controller": True}]
    return manifest


def running(name, node, devices, mib=None, *, annotations=None, **fields):
    """The same, bound to these devices. They have 16,000 MiB."""
    record = grant(main=[(f"{node}-gpu{index}", mib or 16000, 0) for index in devices])
    return replica(name, len(devices), mib, nodeName=node, annotations=record | (annotations or {}), **fields)


def submit(world, newcomer, *moves, name="plan"):
    """Each move is (pod, node, device indexes)."""

    def identity(name):
        return {"namespace": "default", "name": name, "uid": world.api.get(PODS, name)["metadata"]["uid"]}

    spec = {
        "newcomer": {"kind": "Pod"} | identity(newcomer),
        "moves": [
            identity(pod) | {"from": world.node_of(pod), "to": node, "devices": devices} for pod, node, devices in moves
        ],
    }
    world.api.put(DEFRAGS, {"metadata": {"name": name}, "spec": spec})


async def ended(world, within=60):
    """The phase and message of the only plan."""

    def outcome():
        status = next(iter(world.api.all(DEFRAGS)), {}).get("status", {})
        return status.get("phase") in ("Done", "Failed") and (status["phase"], status["message"])

    return await world.until(outcome, within)
