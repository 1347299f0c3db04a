"""The agent from a node's boot until nothing happens any more."""

import signal

import pytest

from e2e.probe import add_agent, check_pod, init, probe, settled
from e2e.rig import audit
from e2e.rig.pods import pod
from moorage.kube.resources import NODES


def test_a_late_driver_and_a_restarted_kubelet_need_no_help(cluster):
    agent = add_agent(cluster, "late", "cdi", {"machine": "h100", "missing": True}, slots=4)
    cluster.ready(agent.node)
    early = pod("early", probe("main", 1, 3000), initContainers=[init("prepare", 1, 2000)])
    cluster.add(early)
    cluster.waiting("early")
    cluster.until(lambda: "driver is missing" in str(cluster.get(NODES, "late")["metadata"].get("annotations")))
    assert (agent.inventory(), agent.allocatable(), agent.pod.is_ready()) == ([], 0, False)

    agent.simulate({"machine": "h100"})
    assert check_pod(cluster, early, cluster.until(agent.inventory), "cdi") == 2
    before, inventory = settled(cluster), agent.inventory()
    assert agent.allocatable() == sum(device["slots"] for device in inventory) == 32

    for name, upset in (
        ("restarted", agent.node.restart_kubelet),
        ("hung-up", lambda: agent.daemon.send(signal.SIGHUP)),
    ):
        registrations = agent.daemon.log().count("registered with the kubelet")
        upset()
        cluster.until(lambda n=registrations: agent.daemon.log().count("registered with the kubelet") > n)
        agent.ready()
        cluster.add(later := pod(name, probe("main", 2)))
        assert check_pod(cluster, later, inventory, "cdi") == 1
        assert settled(cluster)["early"] == before["early"]
        assert (agent.inventory(), agent.allocatable()) == (inventory, 32)


@pytest.mark.parametrize(
    ("machine", "route", "resource"),
    [("h100", "cdi", "nvidia.com/gpu"), ("910b", "directory", "huawei.com/Ascend910")],
    ids=["nvidia", "ascend"],
)
def test_an_idle_agent_is_small_and_writes_nothing(cluster, machine, route, resource):
    agent = add_agent(cluster, "idle", route, {"machine": machine}, "--survey-seconds=1")
    agent.ready(resource)
    cluster.add(pod("tenant", probe(limits={resource: 1})))
    settled(cluster)

    def writes(*, by_kubelet):
        own = (write for write in audit.writes() if write["sourceIPs"] == [agent.node.address])
        return [write["requestURI"] for write in own if write["userAgent"].startswith("kubelet/") == by_kubelet]

    def pass_heartbeats(count):
        """The kubelet renews its Lease every ten seconds."""

        def heartbeats():
            return sum("/leases/" in uri for uri in writes(by_kubelet=True))

        target = heartbeats() + count
        cluster.until(lambda: heartbeats() >= target)

    pass_heartbeats(1)
    before = writes(by_kubelet=False)
    assert before
    assert "moorage_" in agent.pod.ask("/metrics")
    pass_heartbeats(2)
    assert writes(by_kubelet=False) == before
    print(f"MiB of the idle agent: {agent.memory_mib():.0f}")
    assert agent.memory_mib() <= 100
