"""Checks stored pods against stored nodes, with none of the code under test."""

import json
from collections import Counter

from tests.support.manifests import GPU, GPU_CORES, GPU_MEMORY, GRANT, INVENTORY, shares_of


def overcommitments(nodes, pods):
    """What is promised beyond capacity. Amounts must be plain numbers."""
    capacity, promised = {}, Counter()
    for node in nodes:
        name = node["metadata"]["name"]
        for resource in ("cpu", GPU):
            capacity[name, resource] = float(node["status"]["allocatable"][resource])
        inventory = node["metadata"].get("annotations", {}).get(INVENTORY, '{"devices": []}')
        for device in json.loads(inventory)["devices"]:
            limits = {GPU_MEMORY: device["memoryMiB"], GPU_CORES: 100, "slots": device["slots"]}
            capacity |= {(device["id"], resource): limit for resource, limit in limits.items()}
    for pod in pods:
        if pod["spec"].get("nodeName") and pod.get("status", {}).get("phase") not in ("Succeeded", "Failed"):
            promised += _peak(pod)
    return {key: (amount, capacity[key]) for key, amount in promised.items() if amount > capacity.get(key, amount)}


def _peak(pod):
    shares = shares_of(pod) if GRANT in pod["metadata"].get("annotations", {}) else {}
    ended = {status["name"] for status in pod.get("status", {}).get("initContainerStatuses", [])}
    inits = pod["spec"].get("initContainers", [])
    running, peak = Counter(), Counter()
    for container in inits + pod["spec"]["containers"]:
        limits = container["resources"].get("limits", {})
        load = Counter({(pod["spec"]["nodeName"], name): float(limits.get(name, 0)) for name in ("cpu", GPU)})
        for device, mib, cores in [] if container["name"] in ended else shares.get(container["name"], []):
            load += Counter({(device, GPU_MEMORY): mib, (device, GPU_CORES): cores, (device, "slots"): 1})
        peak |= running + load
        if container not in inits or container.get("restartPolicy") == "Always":
            running += load
    return peak
