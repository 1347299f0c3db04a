"""The node has the last word, and the pod's owner is told why."""

from e2e.probe import add_agent, check_pod, on, probe, settled
from e2e.rig.pods import pod
from moorage.kube.resources import PODS
from tests.support.manifests import grant

UNHOOKED = {"hami.io/webhook": "ignore"}


def bound_by_hand(name, agent, annotations=None):
    node = agent.node.name
    return pod(f"{node}-{name}", probe("main", 1), nodeName=node, labels=UNHOOKED, annotations=annotations)


def assert_refused(cluster, name, saying):
    cluster.until(lambda: any(saying in message for message in cluster.events(name)))
    (status,) = cluster.until(lambda: cluster.get(PODS, name)["status"].get("containerStatuses"))
    assert "containerID" not in status


def test_a_pod_without_a_sound_grant_does_not_start(cluster):
    agents = [add_agent(cluster, route, route) for route in ("cdi", "directory")]
    for agent in agents:
        agent.ready()
        wanted = {"nvidia.com/use-gpuuuid": agent.inventory()[0]["id"]}
        cluster.add(pod(f"{agent.node.name}-tenant", probe("main", 1, 60000), annotations=wanted, **on(agent)))
    settled(cluster)
    for agent, other in (agents, reversed(agents)):
        route, own, foreign = agent.node.name, agent.inventory()[0]["id"], other.inventory()[0]["id"]
        greedy = bound_by_hand("greedy", agent, grant(main=[(own, 81920, 100)]))
        cluster.add(bound_by_hand("no-grant", agent), greedy)
        cluster.add(bound_by_hand("foreign", agent, grant(main=[(foreign, 81920, 100)])))
        assert_refused(cluster, f"{route}-no-grant", "has no grant")
        assert_refused(cluster, f"{route}-foreign", f"{foreign}', which this node does not offer")
        assert_refused(cluster, f"{route}-greedy", f"would over-commit the device {own}")
        cluster.remove(PODS, f"{route}-tenant")
    # Once there is room, the same grant is sound.
    for agent in agents:
        check_pod(cluster, bound_by_hand("greedy", agent), agent.inventory(), agent.node.name)


def test_without_the_webhook_only_the_directory_route_refuses_a_share(cluster):
    agents = {route: add_agent(cluster, route, route) for route in ("cdi", "directory")}
    for route, agent in agents.items():
        agent.ready()
        share = pod(f"{route}-share", probe("main", 1, 4000, cores=20), labels=UNHOOKED, **on(agent))
        whole = pod(f"{route}-whole", probe("main", 1), labels=UNHOOKED, **on(agent))
        cluster.add(share, whole)
        check_pod(cluster, whole, agent.inventory(), route)
        if route == "cdi":
            check_pod(cluster, share, agent.inventory(), route)
    assert_refused(cluster, "directory-share", "--wire-limits")
