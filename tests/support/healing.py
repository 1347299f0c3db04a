"""Plays an agent's part in healing, by editing what its node publishes."""

import json

from moorage.dialects import health
from moorage.kube.resources import NODES
from moorage.model.health import DeviceReport, Phase, Report
from tests.support.manifests import INVENTORY

FAILED = {"closed": "has the fault Xid-79", "evict": True}


def marked(manifest, *indexes, **fields):
    annotations = manifest["metadata"]["annotations"]
    inventory = json.loads(annotations[INVENTORY])
    for index in indexes:
        inventory["devices"][index] |= fields
    annotations[INVENTORY] = json.dumps(inventory)
    return manifest


def reporting(manifest, report):
    manifest["metadata"]["annotations"][health.REPORT] = health.write(report)
    return manifest


def mark(world, name, *indexes, **fields):
    world.api.put(NODES, marked(world.api.get(NODES, name), *indexes, **fields))


def ask_to_reset(world, name, request):
    """For the node's first device. An empty request ends the reset."""
    devices = {f"{name}-gpu0": DeviceReport(phase=Phase.AWAITING_PERMIT)} if request else {}
    manifest = marked(world.api.get(NODES, name), 0, closed="awaits a reset" if request else "")
    world.api.put(NODES, reporting(manifest, Report(devices=devices, reset_request=request)))


def permit(world, name):
    return world.api.get(NODES, name)["metadata"]["annotations"].get(health.RESET_PERMIT)
