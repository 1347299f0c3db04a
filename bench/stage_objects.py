"""The manifests that benchmarks put on the in-memory API server."""

from collections.abc import Mapping
from typing import Any

from bench.memory_api import Manifest
from bench.workload import Job, pod_manifest

HOST = "kubernetes.io/hostname"
MOVABLE = {"moorage.dev/movable": "true"}


def pod(
    job: Job,
    namespace: str,
    *,
    labels: Mapping[str, str] = {},
    annotations: Mapping[str, str] = {},
    cpu_milli: int = 0,
    **spec: Any,
) -> Manifest:
    """It has a controller, so that it may be moved if it says so."""
    manifest = pod_manifest(job)
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": job.name, "uid": job.name, "controller": True}
    manifest["metadata"] |= {
        "namespace": namespace,
        "labels": dict(labels),
        "annotations": dict(annotations),
        "ownerReferences": [owner],
    }
    if cpu_milli:
        manifest["spec"]["containers"][0]["resources"]["limits"]["cpu"] = f"{cpu_milli}m"
    manifest["spec"] |= spec
    return manifest


def gang(name: str, namespace: str, size: int, gpus: int, *, topology: str = "", **spec: Any) -> list[Manifest]:
    labels = {"moorage.dev/gang": name, "app": name}
    annotations = {"moorage.dev/gang-size": str(size)} | ({"moorage.dev/topology": topology} if topology else {})
    jobs = (Job(f"{name}-{rank}", gpus) for rank in range(size))
    return [pod(job, namespace, labels=labels, annotations=annotations, **spec) for job in jobs]


def apart_from(app: str) -> Manifest:
    """An affinity that keeps a pod off the nodes of those with that `app` label."""
    term = {"topologyKey": HOST, "labelSelector": {"matchLabels": {"app": app}}, "namespaceSelector": {}}
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def queue(name: str, namespace: str, **terms: int) -> Manifest:
    """The default for a namespace. `terms` are its guarantee and limit."""
    spec = {"namespaces": [namespace], "default": True, "devices": [{"model": "*", **terms}]}
    return {"metadata": {"name": name}, "spec": spec}
