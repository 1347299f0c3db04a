"""A real `moorage scheduler`, with no kube-scheduler and no webhook, takes over a cluster that HAMi has filled."""

import json

import pytest

from moorage.kube.resources import EVENTS, GANGS, NODES, PODS
from tests.hami.fleet import (
    B3,
    HAMI,
    HARD,
    add_with_status,
    card,
    chip,
    job,
    mig_card,
    npu,
    placed,
    served_node,
    started,
    xpu_node,
)
from tests.support.device_plugins import MIG, NVIDIA, XPU, live_kubelets
from tests.support.gangs import HOST, gang
from tests.support.live import LiveCluster
from tests.support.manifests import container, exited, sidecar
from tests.support.xpu import TEMPLATES, vnpu

OURS = {"labels": {"gpu": "on"}}
DEVICE_CONFIG = "nvidia: {defaultMemory: 1234}"


def instance(position, profile, start, size):
    created = {"migUUID": f"MIG-{start}", "gpuInstanceID": start, "computeInstanceID": 0}
    where = {"containerIndex": position, "deviceIndex": 0, "gpuUUID": "OLD-M"}
    return {MIG: json.dumps([where | {"profile": profile, "placement": {"start": start, "size": size}} | created])}


def inherited():
    """Each plain card has 12,000 MiB in use. The MIG card has slices 4 and 5 free, and the chip a quarter."""
    main, setup, large = container("main", 1, 12000), container("setup"), container("main", 1, 6000)
    loader = container("loader", 1, 12000)
    return [
        placed("padded", "old", ";OLD-0,NVIDIA,12000,0:;;", main, container("logs"), inits=[setup]),
        placed("unpadded", "old", "OLD-1,NVIDIA,12000,0:;", main, inits=[setup], status=exited("setup")),
        placed("loading", "old", "OLD-2,NVIDIA,12000,0:;OLD-2,NVIDIA,6000,0:;", large, inits=[loader]),
        placed(
            "loaded",
            "old",
            "OLD-3,NVIDIA,16000,0:;OLD-3,NVIDIA,6000,0:;OLD-3,NVIDIA,6000,0:;",
            large,
            inits=[container("loader", 1, 16000), sidecar("proxy", 1, 6000)],
            status=exited("loader"),
        ),
        placed("terminating", "old", "OLD-4,NVIDIA,12000,0:;", main),
        placed("finished", "old", "OLD-4,NVIDIA,4000,0:;", container("main", 1, 4000), status={"phase": "Succeeded"}),
        placed(
            "mig-0",
            "old-mig",
            ";OLD-M,NVIDIA,9984,29:;",
            large,
            inits=[setup],
            annotations=instance(1, "2g.10gb", 0, 2),
        ),
        placed("mig-2", "old-mig", "OLD-M,NVIDIA,9984,29:;", large, annotations=instance(0, "2g.10gb", 2, 2)),
        placed(
            "mig-6",
            "old-mig",
            "OLD-M,NVIDIA,4864,15:;",
            container("main", 1, 100),
            annotations=instance(0, "1g.5gb", 6, 1),
        ),
        *(
            placed(
                template.replace("_", "-"),
                "old-npu",
                f"OLD-N,Ascend910B3,{mib},0:;",
                npu(mib),
                plugin=B3,
                annotations={B3.resource: json.dumps([{"UUID": "OLD-N", "temp": template, "memory": mib}])},
            )
            for template, mib in (("vir10_3c_32g", 32768), ("vir05_1c_16g", 16384))
        ),
        placed("xpu", "old-xpu", "0,old-die,NPU,16384,60,0,:", vnpu(1, 60, 16), plugin=XPU),
    ]


def versions(live):
    return {one["metadata"]["name"]: one["metadata"]["resourceVersion"] for one in live.all(PODS) + live.all(NODES)}


def on(node, name, *containers, **fields):
    return job(name, *containers, nodeSelector={HOST: node}, **fields)


@pytest.fixture(scope="module")
def cluster(control_plane, installed_crds, tmp_path_factory):
    live, directory = LiveCluster(control_plane), tmp_path_factory.mktemp("hami")
    (directory / "device-config.yaml").write_text(DEVICE_CONFIG)
    (directory / "templates.yaml").write_text(TEMPLATES)
    stamp = {"hami.io/node-handshake": "Requesting_2020-03-04 05:06:07"}
    try:
        live.add(
            served_node("old", *(card(f"OLD-{index}") for index in range(5)), annotations=stamp, **OURS),
            served_node("old-mig", mig_card("OLD-M"), **OURS),
            served_node("old-npu", chip("OLD-N"), plugin=B3, **OURS),
            xpu_node("old-xpu", "old-die", "soft", **OURS),
            served_node("shared", card("A"), **OURS),
            served_node("mig", mig_card("M"), **OURS),
            served_node("npu", chip("N-0"), plugin=B3, **OURS),
            served_node("for-gang", card("G-0"), card("G-1"), **OURS),
            xpu_node("soft", "die-s", "soft", **OURS),
            xpu_node("hard", "die-h", "hard", **OURS),
            served_node("not-ours", card("X")),
        )
        add_with_status(live, *inherited())
        live.call("DELETE", PODS.path("default", "terminating"), {"gracePeriodSeconds": 3600})
        before = versions(live)
        live.start(
            *("--scheduler-name", HAMI, "--node-selector", "gpu=on"),
            *("--device-config", directory / "device-config.yaml", "--xpu-templates", directory / "templates.yaml"),
        )
        with live_kubelets(live) as kubelets:
            yield live, kubelets, before
    finally:
        live.close(GANGS, EVENTS)


def test_hamis_pods_are_adopted_untouched_and_exactly_their_leftovers_are_given_out(cluster):
    live, kubelets, before = cluster
    too_large = [
        on("old", "over", container("main", 1, 4001)),
        on("old-mig", "over-mig", container("main", 2, 6000)),
        on("old-npu", "over-npu", npu(16385)),
        on("old-xpu", "over-xpu", vnpu(1, 41, 1)),
    ]
    live.add(*too_large)
    for manifest in too_large:
        assert live.waiting(manifest["metadata"]["name"])["reason"] == "Unschedulable"
    nodes = {"old", "old-mig", "old-npu", "old-xpu"}
    pods = {manifest["metadata"]["name"] for manifest in inherited()}
    assert versions(live).items() >= {name: before[name] for name in nodes | pods}.items()

    fillers = [f"filler-{index}" for index in range(5)]
    live.add(*(on("old", name, container("main", 1, 4000)) for name in fillers))
    live.add(on("old-mig", "slice", container("main", 1, 6000)), on("old-npu", "quarter", npu(1)))
    live.add(on("old-xpu", "rest", vnpu(1, 40, 16)))
    sliced, quarter, rest, *filled = started(live, kubelets, "slice", "quarter", "rest", *fillers)
    assert sorted(one[NVIDIA.record] for one in filled) == [f"OLD-{index},NVIDIA,4000,0:;" for index in range(5)]
    assert json.loads(sliced[MIG])[0]["placement"] == {"start": 4, "size": 2}
    assert (quarter[B3.record], rest[XPU.record]) == ("OLD-N,Ascend910B3,16384,0:;", "0,old-die,NPU,16384,40,1,:")
    assert versions(live).items() >= {name: before[name] for name in pods}.items()

    live.remove(PODS, "terminating")
    assert started(live, kubelets, "over")[0][NVIDIA.record] == "OLD-4,NVIDIA,4001,0:;"


def test_fractions_mig_instances_and_vnpus_reach_their_containers(cluster):
    live, kubelets, _ = cluster
    live.add(
        on("shared", "fractions", container("a", 1, 2000, cores=10), container("b"), container("c", 1, percent=25)),
        on("mig", "instances", container("main", 1, 6000), inits=[container("setup"), container("warm", 1, 4000)]),
        on("npu", "template", npu(20000)),
    )
    _, instances, template = started(live, kubelets, "fractions", "instances", "template")
    assert kubelets.given["fractions"] == {"a": [["A", "NVIDIA", "2000", "10"]], "c": [["A", "NVIDIA", "4000", "0"]]}
    created = [(one["containerIndex"], one["profile"]) for one in json.loads(instances[MIG]) if one["migUUID"]]
    assert created == [(1, "1g.5gb"), (2, "2g.10gb")]
    assert json.loads(template[B3.resource]) == [{"UUID": "N-0", "temp": "vir10_3c_32g", "memory": 32768}]


def test_xpus_soft_and_hard_pods_are_served_through_its_own_lock(cluster):
    live, kubelets, _ = cluster
    live.add(
        on("soft", "soft", vnpu(1, 30, 4), container("plain"), vnpu(1, 20, 2, "second")),
        *(on("hard", name, vnpu(1, 30), annotations=HARD) for name in ("hard-0", "hard-1")),
    )
    soft, *hard = written = started(live, kubelets, "soft", "hard-0", "hard-1")
    assert soft[XPU.record] == "0,die-s,NPU,4096,30,0,:;0,die-s,NPU,2048,20,1,:"
    assert sorted(one[XPU.record] for one in hard) == [f"0,die-h,NPU,0,0,{vid},t10a:" for vid in (0, 1)]
    assert {(one[XPU.phase], len(one["huawei.com/bind-time"])) for one in written} == {("success", 19)}


def test_a_gang_on_one_node_is_handed_over_member_by_member(cluster):
    live, kubelets, _ = cluster
    live.add(*gang("g", 4, 1, 8000, schedulerName=HAMI, nodeSelector={HOST: "for-gang"}))
    written = started(live, kubelets, *(f"g-{index}" for index in range(4)))
    assert sorted(one[NVIDIA.record] for one in written) == [f"G-{index},NVIDIA,8000,0:;" for index in (0, 0, 1, 1)]


def test_a_node_is_used_only_while_it_matches_the_selector(cluster):
    live, kubelets, _ = cluster
    live.add(on("not-ours", "outside", container("main", 1, 100)))
    live.waiting("outside")
    live.call("PATCH", NODES.path(name="not-ours"), {"metadata": OURS})
    assert started(live, kubelets, "outside")[0][NVIDIA.record] == "X,NVIDIA,100,0:;"


def test_the_device_config_sets_the_default_memory(cluster):
    live, kubelets, _ = cluster
    live.add(on("shared", "defaulted", container("main", 1)))
    assert started(live, kubelets, "defaulted")[0][NVIDIA.record] == "A,NVIDIA,1234,0:;"
