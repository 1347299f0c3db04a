"""Pods and owners as their controllers make them."""

import json

import msgspec

from moorage.dialects.gangs import OWNER_KINDS, Owners, declare
from tests.support.manifests import as_pod, pod

KINDS = {kind.noun: kind for kind in OWNER_KINDS}
GANG, SIZE, TOPOLOGY, REPAIR, RANK, BUNDLE = (
    f"moorage.dev/{name}" for name in ("gang", "gang-size", "topology", "repair-seconds", "rank", "bundle")
)
NODE = "kubernetes.io/hostname"
KUEUE, LWS, JOBSET = "kueue.x-k8s.io/", "leaderworkerset.sigs.k8s.io/", "jobset.sigs.k8s.io/"
COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"


def member(labels=None, annotations=None, *, job=None, job_uid="uid-1"):
    manifest = pod("member", labels=labels, annotations=annotations, containers=[])
    if job:
        reference = {"apiVersion": "batch/v1", "kind": "Job", "name": job, "uid": job_uid, "controller": True}
        manifest["metadata"]["ownerReferences"] = [reference]
    return as_pod(manifest)


def declared(labels=None, annotations=None, owners=None, **fields):
    return declare(member(labels, annotations, **fields), owners or Owners())


def apply(owners, noun, spec, status=None, **metadata):
    metadata = {"name": "train", "namespace": "default", "uid": "uid-1"} | metadata
    text = json.dumps({"metadata": metadata, "spec": spec, "status": status or {}})
    return owners.apply(KINDS[noun], msgspec.json.decode(text, type=KINDS[noun].type))


def owning(noun, spec, status=None, **metadata):
    owners = Owners()
    apply(owners, noun, spec, status, **metadata)
    return owners


def indexed(parallelism, completions=None):
    return {"completionMode": "Indexed", "parallelism": parallelism, "completions": completions or parallelism}


def levels(declaration):
    """Its topology, without the node's level where that is the default."""
    return str(declaration.spec.topology).removesuffix(f"{NODE}=PACK").rstrip(",")
