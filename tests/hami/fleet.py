"""Nodes as the stock device plugins register them, and pods as HAMi leaves them. The devices are simulated."""

import json

from moorage.kube.resources import NODES, PODS
from tests.dialects.foreign import MIG_PROFILES
from tests.support.device_plugins import ASCEND, HAMI_LOCK, NVIDIA, XPU, XPU_LOCK, annotations_of
from tests.support.manifests import container, node, pod
from tests.support.plugin_audit import overbooked
from tests.support.sandbox import wait_until

HAMI = "hami-scheduler"
B3 = ASCEND["Ascend910B3"]
HARD = {"huawei.com/vnpu-mode": "hard"}


def card(id, **fields):
    usual = {"count": 10, "devmem": 16000, "devcore": 100, "type": "NVIDIA Z1", "mode": "hami-core", "health": True}
    return {"id": id} | usual | fields


def mig_card(id):
    return card(id, mode="mig", devmem=40960, count=7, migProfiles=MIG_PROFILES)


def chip(id, plugin=B3, mib=65536):
    return card(id, type=plugin.word, devmem=mib, devcore=20, count=4, mode="")


def served_node(name, *cards, plugin=NVIDIA, annotations=None, labels=None):
    # Go leaves out whatever is 0.
    listed = [{key: value for key, value in (one | {"index": n}).items() if value} for n, one in enumerate(cards)]
    written = {plugin.register: json.dumps(listed)} | (annotations or {})
    return _node(name, written, plugin, sum(one["count"] for one in cards), labels)


def xpu_node(name, die, mode, *, slots=20, healthy="true", labels=None):
    register = f"0,{die},{slots},32768,NPU-ASCEND-910B4,{healthy},0,{mode},20:"
    return _node(name, {XPU.register: register}, XPU, slots, labels)


def _node(name, annotations, plugin, slots, labels):
    manifest = node(name, 0, labels=labels)
    manifest["metadata"]["annotations"] = annotations
    manifest["status"]["allocatable"][plugin.resource] = str(slots)
    return manifest


def npu(mib, plugin=B3, count=1, name="main"):
    return container(name, limits={plugin.resource: count, f"{plugin.resource}-memory": mib})


def job(name, *containers, inits=(), **fields):
    return pod(name, containers=list(containers), initContainers=list(inits), **{"schedulerName": HAMI} | fields)


def placed(name, node_name, record, *containers, plugin=NVIDIA, annotations=None, status=None, **fields):
    written = {plugin.record: record, plugin.work_list: ";;", plugin.phase: "success"}
    written["huawei.com/vnpu-node" if plugin is XPU else "hami.io/vgpu-node"] = node_name
    status = {"phase": "Running"} | (status or {})
    return job(
        name, *containers, nodeName=node_name, annotations=written | (annotations or {}), status=status, **fields
    )


def add_with_status(live, *manifests):
    for manifest in manifests:
        live.add(manifest)
        live.call("PATCH", PODS.path("default", manifest["metadata"]["name"], "status"), {"status": manifest["status"]})


def started(live, kubelets, *names):
    """The pods' annotations, once the plugins have served them all. Checks what must hold by then."""
    wait_until(lambda: live.plane.processes.check() or kubelets.given.keys() >= set(names), 60)
    nodes, pods = live.all(NODES), live.all(PODS)
    assert (kubelets.refusals, overbooked(nodes, pods)) == ({}, {})
    assert [one["metadata"]["name"] for one in nodes if annotations_of(one).keys() & {HAMI_LOCK, XPU_LOCK}] == []
    written = {one["metadata"]["name"]: annotations_of(one) for one in pods}
    return [written[name] for name in names]
