"""Nodes whose inventories describe their links. The devices are simulated, and each one's id is its index."""

import json

from tests.support.manifests import GPU, INVENTORY, container, grant, node, pod

ASCEND_910 = "huawei.com/Ascend910"


def wired_node(count, *, name="n", vendor="nvidia", model="Z1", resource=GPU, links=None, counts=None, **fields):
    """Each of `fields` is a function from a device's index to its value."""
    fixed = {"vendor": vendor, "model": model, "memoryMiB": 16000, "slots": 10, "healthy": True}
    devices = [
        {"id": str(index), "index": index} | fixed | {field: value(index) for field, value in fields.items()}
        for index in range(count)
    ]
    inventory = {"version": 1, "devices": devices}
    if links:
        inventory["links"] = links
    if counts:
        inventory["counts"] = {vendor: counts}
    manifest = node(name, 0)
    manifest["metadata"]["annotations"][INVENTORY] = json.dumps(inventory)
    manifest["status"]["allocatable"][resource] = str(10 * count)
    return manifest


def ascend_node(count, model, **fields):
    return wired_node(count, vendor="ascend", model=model, resource=ASCEND_910, **fields)


def ascend_910a(**fields):
    return ascend_node(8, "Ascend910A", ring=lambda index: index // 4, counts=[1, 2, 4, 8], **fields)


def ascend_box16(**fields):
    return ascend_node(16, "Ascend910B2", ring=lambda index: index // 8, **fields)


def ascend_a3(**fields):
    return ascend_node(16, "Ascend910", module=lambda index: index // 2, **fields)


def npu_pod(name, *counts, **fields):
    """With a container for each count."""
    containers = [container(f"c{at}", limits={ASCEND_910: count}) for at, count in enumerate(counts)]
    return pod(name, containers=containers, **fields)


def holding(*indexes, mib=16000, on="n"):
    """A bound pod with that much of each device."""
    annotations = grant(main=[(str(index), mib, 0) for index in indexes])
    return pod(f"holds-{on}-{indexes}", nodeName=on, annotations=annotations)


def indexes_of(booking):
    """For each container."""
    return [[int(share.device) for share in held.shares] for held in booking.grants]
