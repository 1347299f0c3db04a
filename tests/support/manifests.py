"""Builders of nodes and pods as the API server holds them. The devices are simulated."""

import json

import msgspec

from moorage.dialects import objects

GPU, GPU_MEMORY, GPU_PERCENT, GPU_CORES = (
    f"nvidia.com/{name}" for name in ("gpu", "gpumem", "gpumem-percentage", "gpucores")
)
INVENTORY, GRANT = "moorage.dev/devices", "moorage.dev/grant"


def node(name, gpus=1, mib=16000, *, slots=10, model="Z1", cpu=64, memory="256Gi", labels=None, stock=False, **spec):
    """With `stock`, it has only a count of GPUs, as NVIDIA's own device plugin leaves it."""
    fixed = {"vendor": "nvidia", "model": model, "memoryMiB": mib, "slots": slots, "numa": 0, "healthy": True}
    devices = [{"id": f"{name}-gpu{index}", "index": index} | fixed for index in range(gpus)]
    annotations = {INVENTORY: json.dumps({"version": 1, "devices": devices})} if gpus and not stock else {}
    resources = {"cpu": str(cpu), "memory": memory, "pods": "1000", GPU: str(gpus if stock else gpus * slots)}
    return {
        "metadata": {
            "name": name,
            "labels": {"kubernetes.io/hostname": name} | (labels or {}),
            "annotations": annotations,
        },
        "spec": spec,
        "status": {"allocatable": resources, "capacity": resources},
    }


def container(name="main", gpus=None, mib=None, *, percent=None, cores=None, cpu=None, limits=None, **fields):
    amounts = {GPU: gpus, GPU_MEMORY: mib, GPU_PERCENT: percent, GPU_CORES: cores, "cpu": cpu} | (limits or {})
    amounts = {resource: str(amount) for resource, amount in amounts.items() if amount is not None}
    return {"name": name, "image": "example.invalid/app", "resources": {"limits": amounts}} | fields


def sidecar(*args, **kwargs):
    return container(*args, restartPolicy="Always", **kwargs)


def pod(name, gpus=None, mib=None, *, cores=None, cpu=None, labels=None, annotations=None, status=None, **spec):
    defaults = {"schedulerName": "moorage", "containers": [container("main", gpus, mib, cores=cores, cpu=cpu)]}
    metadata = {"name": name, "namespace": "default", "labels": labels or {}, "annotations": annotations or {}}
    return {"metadata": metadata, "spec": defaults | spec, "status": status or {}}


def grant(**containers):
    """The annotation for containers given as lists of (device, MiB, cores)."""
    shares = {
        name: [{"id": device, "memoryMiB": mib, "cores": cores} for device, mib, cores in held]
        for name, held in containers.items()
    }
    return {GRANT: json.dumps({"version": 1, "containers": shares})}


def exited(*names, code=0):
    """The status of a pod whose named init containers have ended."""
    return {"initContainerStatuses": [{"name": name, "state": {"terminated": {"exitCode": code}}} for name in names]}


def as_pod(manifest):
    manifest["metadata"].setdefault("uid", manifest["metadata"]["name"])
    return msgspec.json.decode(json.dumps(manifest), type=objects.Pod)


def as_node(manifest):
    return msgspec.json.decode(json.dumps(manifest), type=objects.Node)


def shares_of(manifest):
    """A stored pod's grant, as {container: [(device, MiB, cores)]}."""
    record = json.loads(manifest["metadata"]["annotations"][GRANT])
    return {
        name: [(share["id"], share["memoryMiB"], share["cores"]) for share in held]
        for name, held in record["containers"].items()
    }


def condition_of(manifest):
    conditions = manifest.get("status", {}).get("conditions", [])
    return next((condition for condition in conditions if condition["type"] == "PodScheduled"), None)


def containers_of(pod):
    return pod["spec"].get("initContainers", []) + pod["spec"]["containers"]
