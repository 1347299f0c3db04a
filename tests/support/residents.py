"""Builders of pods that run already."""

from tests.support.gangs import member
from tests.support.manifests import grant, pod


def running(name, node, *gpus, mib=16000, gang=None, since=None, annotations=None, **fields):
    """On the GPUs with these indexes. `gang` is a name and a minimum."""
    record = grant(main=[(f"{node}-gpu{index}", mib, 0) for index in gpus]) if gpus else {}
    ask = (len(gpus), mib) if gpus else (None, None)
    fields |= {"nodeName": node, "annotations": record | (annotations or {})}
    fields |= {"status": {"startTime": since}} if since else {}
    return member(gang[0], name, gang[1], *ask, **fields) if gang else pod(name, *ask, **fields)


def terminating(manifest, at="2027-01-15T08:00:30Z"):
    manifest["metadata"]["deletionTimestamp"] = at
    return manifest


def daemon(manifest):
    manifest["metadata"]["ownerReferences"] = [{"kind": "DaemonSet", "name": "d", "uid": "d", "controller": True}]
    return manifest
