"""The public Python API and `moorage` processes against the real API server. Only the nodes are simulated."""

import json
import subprocess

import pytest

from moorage import NODE_ID_LABEL_KEY, placement_group, placement_group_table, remove_placement_group
from moorage.kube.resources import GANGS, LEASES, NODES, PODS
from tests.sdk.playing import end_session
from tests.support.gangs import IN_ONE_RACK, gang, rack, tenant
from tests.support.manifests import node
from tests.support.sandbox import wait_until

DOMAIN = "ray.io/gpu-domain"


@pytest.fixture
def cluster(live, installed_crds, tmp_path, monkeypatch):
    kubeconfig = tmp_path / "kubeconfig"
    kubeconfig.write_bytes(live.plane.kubeconfig.read_bytes())
    monkeypatch.setenv("KUBECONFIG", str(kubeconfig))
    yield live
    end_session()
    live.close(GANGS, LEASES)


def domain(name, nodes, cpu):
    return [node(f"{name}-n{index}", 0, cpu=cpu, labels={DOMAIN: name}) for index in range(nodes)]


def four_bundles(node_strategy=None):
    strategies = {DOMAIN: "STRICT_PACK"} | ({NODE_ID_LABEL_KEY: node_strategy} if node_strategy else {})
    group = placement_group([{"CPU": 1}] * 4, topology_strategy=strategies, lifetime="detached")
    assert group.wait(60)
    return group


def places(group):
    return list(placement_group_table(group)["bundles_to_node_id"].values())


def reaches(group, state):
    return wait_until(lambda: placement_group_table(group)["state"] == state)


def test_a_group_waits_for_its_rack_and_moves_only_when_all_of_it_is_gone(cluster):
    cluster.add(*domain("rack1", 4, cpu=1))
    cluster.start()
    group = four_bundles()
    cluster.add(*domain("rack2", 4, cpu=1))
    cluster.remove(NODES, "rack1-n0")
    reaches(group, "RESCHEDULING")

    # A later group gets all of rack 2, so the scheduler knew of that rack and left it alone.
    other = four_bundles()
    assert not group.wait(0)
    assert sorted(places(group)) == ["", "rack1-n1", "rack1-n2", "rack1-n3"]
    remove_placement_group(other)

    ready = group.ready()
    for index in (1, 2, 3):
        cluster.remove(NODES, f"rack1-n{index}")
    ready.result(60)
    assert sorted(places(group)) == [f"rack2-n{index}" for index in range(4)]


def test_strict_pack_puts_all_bundles_on_one_node_where_a_pod_then_runs(cluster):
    cluster.add(*domain("rack1", 2, cpu=4))
    cluster.start()
    group = four_bundles("STRICT_PACK")
    [home] = set(places(group))
    [stored] = cluster.all(GANGS)
    cluster.add(tenant(stored["metadata"]["name"], "p", cpu=1, bundle=2))
    assert cluster.bound("p") == home


def test_strict_spread_gives_each_bundle_its_own_node_in_the_rack(cluster):
    cluster.add(*domain("rack1", 6, cpu=2), *domain("rack2", 3, cpu=2))
    cluster.start()
    nodes = places(four_bundles("STRICT_SPREAD"))
    assert (len(set(nodes)), {name[:5] for name in nodes}) == (4, {"rack1"})


def test_losing_two_nodes_moves_just_their_bundles_inside_the_rack(cluster):
    cluster.add(*domain("rack1", 6, cpu=1), *domain("rack2", 7, cpu=1))
    cluster.start()
    group = four_bundles("PACK")
    before = places(group)
    for name in before[1:3]:
        cluster.remove(NODES, name)
    spare = {f"rack1-n{index}" for index in range(6)} - set(before)
    wait_until(lambda: set(places(group)[1:3]) == spare)
    assert places(group)[::3] == before[::3]
    assert group.wait(60)


def test_a_scheduler_killed_halfway_through_a_gangs_binds_leaves_a_plan_that_the_next_finishes(cluster):
    admission = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolic"
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/binding"]}
    check = {"expression": "!(object.metadata.name in ['g-2', 'g-3'])"}
    policy = {"matchConstraints": {"resourceRules": [rule]}, "validations": [check]}
    cluster.add(*rack("a", 4), *rack("b", 5))

    def halfway_is_barred():
        path = PODS.path("default", "g-2", "binding") + "?dryRun=All"
        try:
            cluster.call("POST", path, {"metadata": {"name": "g-2"}, "target": {"name": "a-n0"}})
        except AssertionError as refusal:
            return "halfway" in str(refusal)
        return False

    cluster.add(*gang("g", 4, topology=IN_ONE_RACK))
    cluster.call("POST", f"{admission}ies", {"metadata": {"name": "halfway"}, "spec": policy})
    binding = {"policyName": "halfway", "validationActions": ["Deny"]}
    cluster.call("POST", f"{admission}ybindings", {"metadata": {"name": "halfway"}, "spec": binding})
    try:
        wait_until(halfway_is_barred)
        first = cluster.start("--no-leader-elect")
        cluster.bound("g-0"), cluster.bound("g-1")
        first.process.kill()
    finally:
        cluster.call("DELETE", f"{admission}ybindings/halfway")
        cluster.call("DELETE", f"{admission}ies/halfway")
    saved = cluster.get(GANGS, "g")["status"]
    assert (saved["state"], cluster.get(PODS, "g-3")["spec"].get("nodeName")) == ("PREPARED", None)

    cluster.start("--no-leader-elect")
    assert [cluster.bound(f"g-{rank}") for rank in range(4)] == [seat.split("/")[1] for seat in saved["seats"]]
    wait_until(lambda: cluster.get(GANGS, "g")["status"]["state"] == "CREATED")


def test_why_status_and_kubectl_cover_gangs(cluster, binaries):
    cluster.add(*rack("rack-1", 2), *rack("rack-3", 6), *gang("small", 2, topology=IN_ONE_RACK))
    cluster.start()
    cluster.bound("small-1")
    cluster.add(*gang("big", 8, topology=IN_ONE_RACK))
    shortfall = "needs 8 nodes in one rack; the best, rack-3, has 6"
    assert cluster.waiting("big-0", shortfall)["reason"] == "Unschedulable"
    wait_until(lambda: shortfall in cluster.get(GANGS, "big").get("status", {}).get("message", ""))

    for subject in ("big-3", "gang/big"):
        assert f"gang default/big {shortfall}" in " ".join(cluster.moorage("why", subject).stdout.split())
    assert cluster.moorage("why", "gang/small").stdout == "gang default/small is whole, on 2 nodes.\n"
    assert "there is no gang nothing" in cluster.moorage("why", "gang/nothing").stderr
    gangs = json.loads(cluster.moorage("status", "-o", "json").stdout)["gangs"]
    assert [(g["name"], g["state"], g["placed"], g["size"]) for g in gangs] == [
        ("default/big", "PENDING", 0, 8),
        ("default/small", "CREATED", 2, 2),
    ]
    assert "default/small CREATED 2/2 rack-1" in " ".join(cluster.moorage("status").stdout.split())
    kubectl = [binaries.path("kubectl"), "--kubeconfig", cluster.plane.kubeconfig, "--cache-dir=", "get", "gangs"]
    assert "small CREATED 2 2 rack-1" in " ".join(subprocess.check_output(kubectl, text=True).split())
