"""The other tests here lean on the plugins' double and on the audit, so both must notice what is wrong."""

import json

from moorage.kube.resources import PODS
from tests.hami.fleet import B3, card, chip, job, mig_card, npu, placed, served_node, xpu_node
from tests.support.device_plugins import HAMI_LOCK, MIG, NVIDIA, XPU, annotations_of, simulated_kubelets
from tests.support.hami import lock_of
from tests.support.manifests import container, exited, sidecar
from tests.support.plugin_audit import overbooked
from tests.support.tables import cases
from tests.support.world import simulated
from tests.support.xpu import vnpu

ONE = container("main", 1)


def first_slice(position):
    where = {"containerIndex": position, "deviceIndex": 0, "gpuUUID": "M"}
    return {MIG: json.dumps([where | {"profile": "1g.5gb", "placement": {"start": 0, "size": 1}}])}


@cases(
    "work_list, annotations, complaint",
    {
        "no list": ("", {}, "the work list is empty"),
        "two cards for one": (";A,NVIDIA,1,0:A,NVIDIA,1,0:;", {}, "wants 1 devices and the work list has 2"),
        "a model for the vendor's word": (";A,NVIDIA Z1,1,0:;", {}, "is no NVIDIA card"),
        "no memory limit": (";A,NVIDIA,0,0:;", {}, "is no limit"),
        "a shifted MIG index": (";M,NVIDIA,4864,15:;", first_slice(0), "no MIG allocation has containerIndex 1"),
    },
)
@simulated
async def test_the_plugin_fails_a_pod_and_unlocks(world, work_list, annotations, complaint):
    lock = {HAMI_LOCK: "2026-03-04T05:06:07Z,default,p"}
    written = {NVIDIA.work_list: work_list} | annotations
    world.add(served_node("n", card("A"), mig_card("M"), annotations=lock))
    world.add(job("p", ONE, inits=[container("setup")], nodeName="n", annotations=written))
    (kubelets := simulated_kubelets(world)).admit_new_pods()
    assert complaint in kubelets.refusals["p"]
    assert (annotations_of(world.api.get(PODS, "p"))[NVIDIA.phase], lock_of(world, "n")) == ("failed", None)


@simulated
async def test_the_plugin_serves_whichever_pod_the_lock_names(world):
    world.add(served_node("n", card("A"), annotations={HAMI_LOCK: "2026-03-04T05:06:07Z,default,q"}))
    world.add(*(job(name, ONE, nodeName="n", annotations={NVIDIA.work_list: "A,NVIDIA,1,0:;"}) for name in "pq"))
    (kubelets := simulated_kubelets(world)).admit_new_pods()
    assert kubelets.refusals == {"p": "it got the devices of q", "q": "the lock of n names no pod"}


def after(init):
    return placed("p", "n", "A,NVIDIA,4500,0:;" * 2, ONE, inits=[init], status=exited("init"))


HALF = {B3.resource: json.dumps([{"UUID": "N", "temp": "vir10_3c_32g", "memory": 32768}] * 2)}


@cases(
    "tenant, measures",
    {
        "memory and cores": (placed("p", "n", "A,NVIDIA,8001,51:;", ONE), {"mib", "cores"}),
        "an init container that has ended": (after(container("init", 1)), set()),
        "a sidecar": (after(sidecar("init", 1)), {"mib"}),
        "a slice": (placed("p", "n", "M,NVIDIA,4864,15:;", ONE, annotations=first_slice(0)), {"slice 0"}),
        "templates": (
            placed("p", "npu", "N,Ascend910B3,32768,0:;" * 2, npu(1), npu(1, name="b"), plugin=B3, annotations=HALF),
            {"mib", "ai_cores", "ai_cpus"},
        ),
        "a vNPU's number": (placed("p", "xpu", "0,die,NPU,1024,10,0,:", vnpu(), plugin=XPU), {"vid 0"}),
    },
)
def test_the_audit_of_two_like_pods(tenant, measures):
    nodes = [served_node("n", card("A"), mig_card("M")), served_node("npu", chip("N"), plugin=B3)]
    nodes.append(xpu_node("xpu", "die", "soft"))
    assert overbooked(nodes, [tenant]) == {}
    assert {measure for _, measure in overbooked(nodes, [tenant, tenant])} == measures
