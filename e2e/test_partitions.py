"""MIG instances, Ascend chips and vNPUs, on both routes."""

import json

import pytest

from e2e.probe import add_agent, granted, init, probe, seen
from e2e.rig.pods import pod
from moorage.kube.resources import PODS

pytestmark = pytest.mark.parametrize("route", ["cdi", "directory"])
ASCEND_CONTROL = {name: name for name in ("davinci_manager", "devmm_svm", "hisi_hdc")}


def partitions(agent):
    """What the simulated driver holds."""
    return json.loads(agent.node.run("cat", "/var/lib/moorage/simulated-partitions.json"))


def index_of(agent, share):
    return next(device["index"] for device in agent.inventory() if device["id"] == share["id"])


def test_a_mig_instance_is_made_for_its_pod_and_goes_with_it(cluster, route):
    agent = add_agent(cluster, route, route, {"machine": "a100-mig"})
    agent.ready()
    cluster.add(
        pod("small", probe("main", 1, 4000)),
        pod("large", probe("main", 1, 9000), initContainers=[init("prepare", 1, 18000)]),
    )
    for name, profile in (("small", "1g.5gb"), ("large", "2g.10gb")):
        sight, (share,) = seen(cluster, name), granted(cluster, name)
        (made,) = (each for each in partitions(agent) if each["partition"]["profile"] == profile)
        assert (share["id"], share["profile"]) == (made["device"], profile)
        names = [f"nvidia{index_of(agent, share)}", *made["nodes"], "nvidiactl", "nvidia-uvm"]
        assert sight.nodes == {name: name for name in names}
        assert sight.env["NVIDIA_VISIBLE_DEVICES"] == (made["handle"] if route == "cdi" else "void")
    assert sum(name.startswith("nvidia-caps/") for name in seen(cluster, "large", "prepare").nodes) == 1
    cluster.remove(PODS, "large")
    cluster.until(lambda: [each["partition"]["profile"] for each in partitions(agent)] == ["1g.5gb"])


def test_ascend_pods_get_their_chips_or_a_vnpu(cluster, route):
    agent = add_agent(cluster, route, route, {"machine": "910b"})
    agent.ready("huawei.com/Ascend910")
    part = {"huawei.com/Ascend910B3": 1, "huawei.com/Ascend910B3-memory": 16384}
    cluster.add(pod("chips", probe(limits={"huawei.com/Ascend910": 2})), pod("part", probe(limits=part)))

    sight, shares = seen(cluster, "chips", watched="ASCEND_VISIBLE_DEVICES"), granted(cluster, "chips")
    chips = [f"davinci{index_of(agent, share)}" for share in shares]
    assert len(set(chips)) == 2
    assert sight.nodes == {name: name for name in chips} | ASCEND_CONTROL
    assert sight.env == {"ASCEND_VISIBLE_DEVICES": ""}

    sight, (share,), (made,) = seen(cluster, "part"), granted(cluster, "part"), partitions(agent)
    assert share["id"] == made["device"]
    assert share not in shares
    assert sight.nodes == {f"davinci{made['handle']}": f"vdavinci{made['handle']}"} | ASCEND_CONTROL
    cluster.remove(PODS, "part")
    cluster.until(lambda: not partitions(agent))
