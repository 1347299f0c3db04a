from moorage.kube.resources import PODS
from moorage.model.requests import Policy
from tests.support.hard_pods import hard_pod, near_misses
from tests.support.manifests import grant, node, pod
from tests.support.world import simulated


@simulated
async def test_a_hard_pod_holds_up_no_other_and_still_gets_the_last_node_tried(world):
    world.audit_every_change()
    world.add(*near_misses(25), node("z", 9), hard_pod("hard", priority=10))
    world.add(*(pod(f"easy{index}", cpu=index + 1) for index in range(5)))
    await world.start(policy=Policy.BINPACK)  # Idle nodes tie, so they are tried in order.
    assert await world.bound("hard") == "z"
    assert ["/hard/" in write.path for write in world.writes("/binding")] == [False] * 5 + [True]


@simulated
async def test_a_hard_pod_is_told_why_and_takes_room_that_comes_free(world):
    tenant = pod("tenant", 1, nodeName="z", annotations=grant(main=[("z-gpu0", 16000, 0)]))
    world.add(*near_misses(4), node("z", 9), tenant, hard_pod("patient"))
    await world.start()
    assert (await world.waiting("patient", "hit its limit"))[0] == "Unschedulable"
    world.api.remove(PODS, "tenant")
    assert await world.bound("patient", within=1) == "z"


@simulated
async def test_a_node_that_gains_room_after_it_was_tried_is_tried_again(world):
    tenant = pod("tenant", 1, nodeName="a", annotations=grant(main=[("a-gpu0", 16000, 0)]))
    world.add(node("a", 9), *near_misses(25), tenant, hard_pod("returns", priority=10), pod("signal"))

    def free_the_first_node():
        if world.node_of("signal") and world.api.get(PODS, "tenant"):
            world.api.on_commit.clear()
            world.api.remove(PODS, "tenant")

    world.api.on_commit.append(free_the_first_node)
    await world.start(policy=Policy.BINPACK)
    assert await world.bound("returns", within=1) == "a"
