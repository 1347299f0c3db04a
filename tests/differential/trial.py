"""Puts cases to Moorage and then to kube-scheduler, on one API server.

Each scheduler starts once everything is stored, so it cannot judge from a stale cache. Between the two, whatever a
scheduler may write to is deleted and created again: both see the same manifests.
"""

import asyncio
import copy
import json
from dataclasses import dataclass

from moorage.kube.client import connect
from moorage.kube.resources import CLAIMS, NAMESPACES, NODES, PODS, VOLUMES, Resource
from moorage.sandbox.binaries import find_binaries
from moorage.sandbox.control_plane import ControlPlane
from tests.differential.case import PRIORITIES, SCHEDULER, name_of
from tests.support.live import LiveScheduler
from tests.support.manifests import condition_of

_RESOURCES = {
    "Namespace": NAMESPACES,
    "Node": NODES,
    "Pod": PODS,
    "PersistentVolume": VOLUMES,
    "PersistentVolumeClaim": CLAIMS,
    "PriorityClass": Resource("scheduling.k8s.io", "v1", "priorityclasses", namespaced=False),
    "RuntimeClass": Resource("node.k8s.io", "v1", "runtimeclasses", namespaced=False),
    "StorageClass": Resource("storage.k8s.io", "v1", "storageclasses", namespaced=False),
    "CSIDriver": Resource("storage.k8s.io", "v1", "csidrivers", namespaced=False),
    "CSINode": Resource("storage.k8s.io", "v1", "csinodes", namespaced=False),
    "CSIStorageCapacity": Resource("storage.k8s.io", "v1", "csistoragecapacities", namespaced=True),
    "VolumeAttachment": Resource("storage.k8s.io", "v1", "volumeattachments", namespaced=False),
    "DeviceClass": Resource("resource.k8s.io", "v1", "deviceclasses", namespaced=False),
    "ResourceSlice": Resource("resource.k8s.io", "v1", "resourceslices", namespaced=False),
    "ResourceClaim": Resource("resource.k8s.io", "v1", "resourceclaims", namespaced=True),
}
SELECTED_NODE = "volume.kubernetes.io/selected-node"
_WRITABLE = "writable-in-case"  # The label of what a scheduler may write to.
_CASES_AT_ONCE = 8
_POLL_SECONDS, _PATIENCE_SECONDS = 0.5, 120


@dataclass(frozen=True)
class Verdict:
    fits: bool | None  # None if the scheduler said nothing, or failed.
    message: str


_SILENCE = Verdict(None, "it said nothing")


@dataclass(frozen=True)
class Verdicts:
    moorage: Verdict
    kubernetes: Verdict


def judge(cases):
    """Both verdicts on each case, by its name."""
    binaries = find_binaries()
    # No controller runs that would lift this plugin's finalizers from claims and volumes.
    flags = ["--disable-admission-plugins=StorageObjectInUseProtection"]
    with ControlPlane(binaries, controllers=False, apiserver_args=flags) as plane:
        return asyncio.run(_judge(cases, plane, binaries))


async def _judge(cases, plane, binaries):
    async with connect(plane.kubeconfig) as client:
        for name, value in PRIORITIES.items():
            priority = {"metadata": {"name": name}, "value": value, "preemptionPolicy": "Never"}
            await client.create(_RESOURCES["PriorityClass"], priority)
        await _store(client, cases, lambda manifest: True)
        ours = await _hear(client, cases, LiveScheduler(plane, "--no-leader-elect").process)
        for resource in (PODS, CLAIMS, VOLUMES):
            await _remove_writable(client, resource)
        await _store(client, cases, _is_writable)
        theirs = await _hear(client, cases, _start_kube_scheduler(plane, binaries))
    return {case.name: Verdicts(ours[case.name], theirs[case.name]) for case in cases}


def _start_kube_scheduler(plane, binaries):
    """With its default plugins, under Moorage's name."""
    configuration = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(plane.kubeconfig), "qps": 2000, "burst": 2000},
        "leaderElection": {"leaderElect": False},
        "profiles": [{"schedulerName": SCHEDULER}],
    }
    path = plane.directory / "kube-scheduler.json"
    path.write_text(json.dumps(configuration))
    argv = [binaries.path("kube-scheduler"), f"--config={path}", "--secure-port=0"]
    return plane.processes.start("kube-scheduler", argv)


def _is_writable(manifest):
    if manifest["kind"] == "Pod":
        return "nodeName" not in manifest["spec"]
    is_storage = manifest["kind"] in ("PersistentVolume", "PersistentVolumeClaim")
    return is_storage and "deletionTimestamp" not in manifest["metadata"]


async def _each(work, items):
    queue = iter(items)

    async def worker():
        for item in queue:
            await work(item)

    await asyncio.gather(*(worker() for _ in range(_CASES_AT_ONCE)))


async def _store(client, cases, wanted):
    async def store(case):
        uids = {}
        for manifest in filter(wanted, case.manifests):
            uids[name_of(manifest)] = await _create(client, case, copy.deepcopy(manifest), uids)

    await _each(store, cases)


async def _create(client, case, manifest, uids):
    resource, metadata = _RESOURCES[manifest["kind"]], manifest["metadata"]
    name, namespace = metadata["name"], metadata.get("namespace")
    if _is_writable(manifest):
        metadata["labels"][_WRITABLE] = case.name
    for reference in (*metadata.get("ownerReferences", ()), manifest.get("spec", {}).get("claimRef", {})):
        if reference.get("uid", "") is None:
            reference["uid"] = uids[reference["name"]]
    manifest["apiVersion"] = f"{resource.group}/{resource.version}".lstrip("/")
    stored = json.loads(await client.create(resource, manifest, namespace=namespace))
    if "status" in manifest and resource is not NODES:
        await client.patch(resource, name, {"status": manifest["status"]}, namespace=namespace, subresource="status")
    if "deletionTimestamp" in metadata:
        await client.delete(resource, name, namespace=namespace, grace_seconds=3600)
    return stored["metadata"]["uid"]


async def _writable(client, resource):
    return await client.list(resource, type=dict, label_selector=_WRITABLE)


async def _remove_writable(client, resource):
    async def remove(stored):
        await client.delete(resource, name_of(stored), namespace=stored["metadata"].get("namespace"), grace_seconds=0)

    await _each(remove, await _writable(client, resource))


async def _hear(client, cases, scheduler):
    """Let a scheduler run until it has judged every probe, or has judged none for a long time."""
    unheard, deadline = len(cases), client.clock.monotonic() + _PATIENCE_SECONDS
    while unheard and client.clock.monotonic() < deadline:
        await asyncio.sleep(_POLL_SECONDS + len(cases) / 500)
        scheduler.check()
        before, unheard = unheard, list((await _verdicts(client, cases)).values()).count(_SILENCE)
        if unheard < before:
            deadline = client.clock.monotonic() + _PATIENCE_SECONDS
    scheduler.kill()
    return await _verdicts(client, cases)


async def _verdicts(client, cases):
    stored = {case.name: {} for case in cases}
    for resource in (PODS, CLAIMS, VOLUMES):
        for each in await _writable(client, resource):
            stored[each["metadata"]["labels"][_WRITABLE]][name_of(each)] = each
    return {case.name: _verdict(case, stored[case.name]) for case in cases}


def _verdict(case, stored):
    probe = stored[name_of(case.probe)]
    if node := probe["spec"].get("nodeName"):
        return Verdict(True, f"bound to {node}")
    # Nothing here binds or provisions volumes, so a pod that waits for one gets no further than the scheduler's choice.
    for written in filter(_is_writable, case.manifests):
        if (choice := _storage_choice(stored[name_of(written)])) and not _storage_choice(written):
            return Verdict(True, f"chose {choice} for {name_of(written)}")
    condition = condition_of(probe)
    if condition and condition["status"] == "False":
        # A pod that passed the rules and then failed to bind was not refused by them.
        fits = None if condition["reason"] == "SchedulerError" else False
        return Verdict(fits, f"{condition['reason']}: {condition['message']}")
    return _SILENCE


def _storage_choice(manifest):
    claim = manifest["spec"].get("claimRef", {})
    return claim["name"] if "uid" in claim else manifest["metadata"].get("annotations", {}).get(SELECTED_NODE)
