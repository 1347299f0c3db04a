"""From a fault under a running gang until all is well again, with nobody's help."""

import json

import pytest

from e2e.probe import add_agent, check_pod, granted, on, probe, settled
from e2e.rig.pods import pod
from moorage.kube.resources import CONFIG_MAPS, GANGS, NODES, PODS
from tests.support.gangs import IN_ONE_RACK, RACK
from tests.support.manifests import node

JOBS = "/apis/batch/v1/namespaces/default/jobs"
POLICY = "moorage-fault-policy"


@pytest.fixture
def cluster(cluster):
    """Its devices are reset after one idle second, not sixty."""
    policy = {"metadata": {"name": POLICY}, "data": {"policy.yaml": "reset: {idleSeconds: 1}"}}
    cluster.call("POST", CONFIG_MAPS.path("kube-system"), policy)
    yield cluster
    print(cluster.kubectl("get", "pods,gangs", "--output=wide"))  # They are gone before the outer fixture prints.
    cluster.call("DELETE", JOBS, {"propagationPolicy": "Background"})
    cluster.remove(PODS)
    cluster.until(lambda: not cluster.all(PODS) and not cluster.all(GANGS))
    for name in (POLICY, "moorage-scheduler-brake"):
        cluster.call("DELETE", CONFIG_MAPS.path("kube-system", name))


def indexed_job(name, members, gpus):
    template = pod(name, probe("main", gpus), restartPolicy="Never", terminationGracePeriodSeconds=1)
    spec = {
        "completionMode": "Indexed",
        "completions": members,
        "parallelism": members,
        "backoffLimit": 0,  # So the Job fails if a kubelet refuses any of its pods.
        "podFailurePolicy": {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]},
        "template": {"metadata": {"annotations": {"moorage.dev/topology": IN_ONE_RACK}}, "spec": template["spec"]},
    }
    return {"metadata": {"name": name}, "spec": spec}


def test_a_fault_moves_one_member_within_its_rack_and_the_device_returns_to_service(cluster):
    routes = {"left": "cdi", "right": "directory"}
    agents = {name: add_agent(cluster, name, route, health={"reset": True}) for name, route in routes.items()}
    for name, agent in agents.items():
        agent.ready()
        cluster.call("PATCH", NODES.path(None, name), {"metadata": {"labels": {RACK: "near"}}})

    def running(name):
        """The pod's node and devices, once its container has shown that it has just those."""
        host = cluster.bound(name)
        assert host in agents
        check_pod(cluster, cluster.get(PODS, name), agents[host].inventory(), routes[host])
        return host, {share["id"] for share in granted(cluster, name)}

    def names():
        return {each["metadata"]["name"] for each in cluster.all(PODS)}

    def rank(name):
        return cluster.get(PODS, name)["metadata"]["annotations"]["batch.kubernetes.io/job-completion-index"]

    # Two members fill one node, so the only four good devices for a replacement are on the other.
    cluster.call("POST", JOBS, indexed_job("train", members=3, gpus=4))
    cluster.until(lambda: len(names()) == 3)
    seats = {name: running(name) for name in sorted(names())}
    spare, full = sorted(agents, key=[host for host, _ in seats.values()].count)
    victim = next(name for name, (host, _) in seats.items() if host == full)
    bad, lost_rank, before = min(seats[victim][1]), rank(victim), settled(cluster)
    cluster.add(node("elsewhere", 4, 81920, labels={RACK: "far"}))  # An exact fit, with no kubelet behind it.

    agents[full].simulate({"machine": "h100", "faults": [{"device": bad, "code": "Xid-48", "once": True}]})
    (replacement,) = cluster.until(lambda: names() - set(seats))
    host, devices = running(replacement)
    assert (host, rank(replacement)) == (spare, lost_rank)
    assert all(devices.isdisjoint(held) for _, held in seats.values())

    def history():
        report = json.loads(cluster.get(NODES, full)["metadata"]["annotations"]["moorage.dev/health"])
        return [(each.get("device"), each["kind"]) for each in report["history"]]

    cluster.until(lambda: (bad, "DeviceResetSucceeded") in history())
    assert [device for device, kind in history() if kind == "DeviceResetSucceeded"] == [bad]
    cluster.add(pod("after", probe("main", 4), **on(agents[full])))
    assert running("after") == seats[victim]

    cluster.until(lambda: victim not in names())
    after = settled(cluster)
    assert set(after) == set(seats) - {victim} | {replacement, "after"}
    assert all(after[name] == before[name] for name in seats if name != victim)
    cluster.until(lambda: [gang["status"]["state"] for gang in cluster.all(GANGS)] == ["CREATED"])
