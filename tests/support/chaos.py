"""Hand-made objects for the chaos run's auditor."""

import json

import msgspec

from chaos.auditor.books import Limits
from chaos.auditor.objects import Gang, Instance, Node, Pod
from chaos.auditor.safety import Auditor

LIMITS = Limits(quotas={"capped": {"nvidia.com/gpumem": 1000, "nvidia.com/gpucores": 50}}, queues={"team": 1})
QUEUED = {"moorage.dev/queue": "team"}


def node(name, rack="r1", **marks):
    """With the devices NAME0 and NAME1. `marks` apply to the first."""
    devices = [{"id": f"{name}{n}", "model": "X", "memoryMiB": 1000, "slots": 3, "healthy": True} for n in range(2)]
    devices[0] |= marks
    annotations = {"moorage.dev/devices": json.dumps({"version": 1, "devices": devices})}
    metadata = {"name": name, "uid": name, "labels": {"rack": rack, "host": name}, "annotations": annotations}
    return msgspec.convert({"metadata": metadata, "status": {"allocatable": {"cpu": "8000m", "pods": "5"}}}, Node)


def pod(name, *devices, mib=1000, cores=0, cpu=1, asks=None, on=None, gang=None, status=None, **metadata):
    """It asks for what it is granted unless `asks` says otherwise, and is on the node of its first device."""
    limits = {"gpu": len(devices) or 1, "gpumem": mib, "gpucores": cores} | (asks or {})
    limits = {f"nvidia.com/{key}": str(value) for key, value in limits.items() if value} | {"cpu": str(cpu)}
    shares = [{"id": device, "memoryMiB": mib, "cores": cores} for device in devices]
    annotations = {"moorage.dev/grant": json.dumps({"version": 1, "containers": {"main": shares}})} if devices else {}
    if gang:
        annotations |= {"moorage.dev/gang-size": "2", "moorage.dev/topology": gang}
        metadata["labels"] = {"moorage.dev/gang": "g"}
    spec = {
        "nodeName": on or (devices[0][0] if devices else ""),
        "containers": [{"name": "main", "resources": {"limits": limits}}],
    }
    metadata = {"name": name, "uid": name, "annotations": annotations} | metadata
    status = {"conditions": [{"type": "PodScheduled", "message": "no room"}]} | (status or {})
    return msgspec.convert({"metadata": metadata, "spec": spec, "status": status}, Pod)


def gang(*seats, state="CREATED", bundles=0):
    spec = {"bundles": [{"resources": {"CPU": 1, "GPU": 1}}] * bundles}
    spec["topology"] = [{"key": "rack", "strategy": "STRICT_PACK"}] if bundles else []
    status = {"state": state, "seats": seats}
    return msgspec.convert({"metadata": {"name": "g", "uid": "g"}, "spec": spec, "status": status}, Gang)


def instance(*uids, phase="Running"):
    status = {"phase": phase, "seats": [f"{uid}/{uid}/launcher" for uid in uids]}
    return msgspec.convert({"metadata": {"name": "i", "uid": "i"}, "status": status}, Instance)


def audited(*history):
    """An auditor that has seen each object in an event of its own."""
    auditor = Auditor(LIMITS)
    see = {Pod: auditor.see_pods, Node: auditor.see_nodes, Gang: auditor.see_gangs, Instance: auditor.see_instances}
    for item in history:
        see[type(item)]([item])
    auditor.review()
    auditor.review()
    return auditor
