"""The node has the last word, and the pod's owner is told why."""

import json

from e2e.probe import add_agent, check_pod, on, probe, settled
from e2e.rig.pods import pod
from e2e.rig.release import SCHEDULER
from moorage.kube.resources import PODS
from tests.support.helm import NAMESPACE
from tests.support.manifests import grant

UNHOOKED = {"hami.io/webhook": "ignore"}


def unscheduled(name, agent):
    return pod(f"{agent.node.name}-{name}", probe("main", 1), schedulerName="nobody", labels=UNHOOKED)


def bind_by_hand(cluster, name, agent, annotations=None):
    """As a scheduler that has gone wrong would. The admission policy lets no other account write a grant."""
    cluster.add(manifest := unscheduled(name, agent))
    name = manifest["metadata"]["name"]
    binding = {"metadata": {"name": name, "annotations": annotations}, "target": {"name": agent.node.name}}
    account = f"--as=system:serviceaccount:{NAMESPACE}:{SCHEDULER}"
    path = PODS.path("default", name, "binding")
    cluster.kubectl("create", account, "--raw", path, "--filename=-", stdin=json.dumps(binding))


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
        bind_by_hand(cluster, "no-grant", agent)
        bind_by_hand(cluster, "greedy", agent, grant(main=[(own, 81920, 100)]))
        bind_by_hand(cluster, "foreign", agent, grant(main=[(foreign, 81920, 100)]))
        assert_refused(cluster, f"{route}-no-grant", "has no grant")
        assert_refused(cluster, f"{route}-foreign", f"{foreign}', which this node does not offer")
        assert_refused(cluster, f"{route}-greedy", f"would over-commit the device {own}")
        cluster.remove(PODS, f"{route}-tenant")
    # Once there is room, the same grant is sound.
    for agent in agents:
        check_pod(cluster, unscheduled("greedy", agent), agent.inventory(), agent.node.name)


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
