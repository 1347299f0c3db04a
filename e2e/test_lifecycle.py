"""The agent from a node's boot until nothing happens any more."""

import signal

from e2e.probe import add_agent, check_pod, init, probe, settled
from e2e.rig.pods import pod
from moorage.kube.resources import NODES


def test_a_late_driver_and_a_restarted_kubelet_need_no_help(cluster):
    agent = add_agent(cluster, "late", "cdi", {"machine": "h100", "missing": True}, slots=4)
    cluster.ready(agent.node)
    early = pod("early", probe("main", 1, 3000), initContainers=[init("prepare", 1, 2000)])
    cluster.add(early)
    cluster.waiting("early")
    cluster.until(lambda: "driver is missing" in str(cluster.get(NODES, "late")["metadata"].get("annotations")))
    assert (agent.inventory(), agent.allocatable(), agent.ask("/readyz")) == ([], 0, "")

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


def test_an_idle_agent_is_small_and_writes_nothing(cluster):
    agents = [
        add_agent(cluster, "gpus", "cdi", {"machine": "h100"}, "--survey-seconds=1"),
        add_agent(cluster, "npus", "directory", {"machine": "910b"}, "--survey-seconds=1"),
    ]
    for agent, resource in zip(agents, ("nvidia.com/gpu", "huawei.com/Ascend910"), strict=True):
        agent.ready(resource)
        cluster.add(pod(agent.node.name, probe(limits={resource: 1})))
    settled(cluster)

    def writes(agent, *, by_kubelet):
        own = (write for write in cluster.writes() if write["sourceIPs"] == [agent.node.address])
        return [write["requestURI"] for write in own if write["userAgent"].startswith("kubelet/") == by_kubelet]

    def pass_heartbeats(count):
        """The kubelet renews its Lease every ten seconds."""

        def heartbeats():
            return sum("/leases/" in uri for uri in writes(agents[0], by_kubelet=True))

        target = heartbeats() + count
        cluster.until(lambda: heartbeats() >= target)

    pass_heartbeats(1)
    before = [writes(agent, by_kubelet=False) for agent in agents]
    assert all(before)
    assert all("moorage_" in agent.ask("/metrics") for agent in agents)
    pass_heartbeats(2)
    assert [writes(agent, by_kubelet=False) for agent in agents] == before
    memory = [round(agent.memory_mib()) for agent in agents]
    print(f"MiB of each idle agent: {memory}")
    assert max(memory) <= 100
