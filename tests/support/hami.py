"""Nodes as HAMi's device plugin leaves them, and that plugin's part in the lock, for the simulated API server."""

import json

from moorage.kube.resources import NODES
from tests.support.manifests import node

LOCK, REGISTER, ALLOCATED = "hami.io/mutex.lock", "hami.io/node-nvidia-register", "hami.io/vgpu-devices-allocated"


def hami_node(name, gpus=1, mib=16000, *, slots=10, lock=None, **fields):
    card = {"count": slots, "devmem": mib, "devcore": 100, "type": "NVIDIA Z1", "mode": "hami-core", "health": True}
    manifest = node(name, gpus, mib, slots=slots, **fields)
    cards = [{"id": f"{name}-gpu{index}", "index": index} | card for index in range(gpus)]
    manifest["metadata"]["annotations"] = {REGISTER: json.dumps(cards)} | ({LOCK: lock} if lock else {})
    return manifest


def lock_of(world, name):
    return world.api.get(NODES, name)["metadata"]["annotations"].get(LOCK)


def holder_of(world, name):
    return (lock_of(world, name) or "").rpartition(",")[2]


def set_lock(world, name, text):
    annotations = {
        key: value for key, value in world.api.get(NODES, name)["metadata"]["annotations"].items() if key != LOCK
    }
    world.edit(NODES, name, "metadata", annotations=annotations | ({LOCK: text} if text else {}))


async def serve(world, name, count, within=1):
    """Play the plugin for so many pods. Returns them in the order that the lock named them."""
    served = []
    for _ in range(count):
        served.append(await world.until(lambda: (pod := holder_of(world, name)) and world.node_of(pod) and pod, within))
        set_lock(world, name, None)
    return served
