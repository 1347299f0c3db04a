"""Builders of storage objects, and a simulated volume controller and provisioner."""

from moorage.dialects.storage.objects import SELECTED_NODE
from moorage.kube.resources import CLAIMS, NODES, PODS, VOLUMES
from moorage.scheduler.storage.inventory import ATTACHMENTS, CAPACITIES, CLASSES, CSI_NODES, DRIVERS

HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
DRIVER, NO_PROVISIONER = "csi.example.com", "kubernetes.io/no-provisioner"
_COMPLETED = {"pv.kubernetes.io/bind-completed": "yes"}
_RESOURCES = {
    "PersistentVolumeClaim": CLAIMS,
    "PersistentVolume": VOLUMES,
    "StorageClass": CLASSES,
    "CSINode": CSI_NODES,
    "CSIDriver": DRIVERS,
    "CSIStorageCapacity": CAPACITIES,
    "VolumeAttachment": ATTACHMENTS,
}


def resource_of(manifest):
    if "kind" in manifest:
        return _RESOURCES[manifest["kind"]]
    return PODS if "containers" in manifest["spec"] else NODES


def stored(kind, name, metadata=None, **fields):
    namespace = {"namespace": "default"} if _RESOURCES[kind].namespaced else {}
    return {"kind": kind, "metadata": {"name": name} | namespace | (metadata or {})} | fields


def storage_class(name="fast", provisioner=DRIVER, mode="WaitForFirstConsumer", **fields):
    return stored("StorageClass", name, provisioner=provisioner, volumeBindingMode=mode, **fields)


def claim(name, size="10Gi", *, metadata=None, phase="Pending", **spec):
    wish = {"storageClassName": "fast", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}
    return stored("PersistentVolumeClaim", name, metadata, spec=wish | spec, status={"phase": phase})


def volume(name, size="10Gi", *, on=None, metadata=None, phase="Available", **spec):
    offer = {"storageClassName": "fast", "accessModes": ["ReadWriteOnce"], "capacity": {"storage": size}}
    offer["csi"] = {"driver": DRIVER, "volumeHandle": name}
    if on:
        term = {"matchExpressions": [{"key": HOST, "operator": "In", "values": [on]}]}
        offer["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
    return stored("PersistentVolume", name, metadata, spec=offer | spec, status={"phase": phase})


def bound(name, *, modes=("ReadWriteOnce",), **of_volume):
    """A claim and its volume."""
    return [
        claim(name, metadata={"annotations": _COMPLETED}, phase="Bound", volumeName=f"pv-{name}", accessModes=modes),
        volume(f"pv-{name}", phase="Bound", claimRef={"namespace": "default", "name": name}, **of_volume),
    ]


def attach_limit(node, count, driver=DRIVER):
    return stored("CSINode", node, spec={"drivers": [{"name": driver, "allocatable": {"count": count}}]})


def mounts(*claims):
    return [{"name": f"v{at}", "persistentVolumeClaim": {"claimName": name}} for at, name in enumerate(claims)]


def selected_node(manifest):
    return manifest["metadata"].get("annotations", {}).get(SELECTED_NODE)


def put(world, *manifests):
    for manifest in manifests:
        world.api.put(resource_of(manifest), manifest)


async def provision(world, name, **of_volume):
    """Once the claim has a node, bind it to a new volume there. Returns the node."""
    node = await world.until(lambda: selected_node(world.api.get(CLAIMS, name)))
    put(world, *bound(name, **{"on": node} | of_volume))
    return node


def give_up(world, name):
    world.edit(CLAIMS, name, "metadata", annotations={})


async def bind_volumes_forever(world):
    """Finish binding each volume that names a claim, as the volume controller does."""
    while True:
        for one in world.api.all(VOLUMES):
            if (ref := one["spec"].get("claimRef")) and one["status"]["phase"] == "Available":
                world.edit(VOLUMES, one["metadata"]["name"], "status", phase="Bound")
                world.edit(CLAIMS, ref["name"], "spec", volumeName=one["metadata"]["name"])
                world.edit(CLAIMS, ref["name"], "metadata", annotations=_COMPLETED)
        await world.clock.sleep(0.5)
