from collections import Counter

from moorage.kube.resources import NODES, PODS
from moorage.scheduler.reporting.reporter import PODS_PER_SECOND
from tests.support.manifests import condition_of, node, pod
from tests.support.world import simulated


@simulated
async def test_a_long_queue_is_quiet_while_a_useless_node_comes_and_goes(world):
    world.add(node("n"), *(pod(f"big{index}", 1, 20000 + index % 50) for index in range(5000)))
    await world.start()
    world.add(pod("early", 1, 100))
    await world.bound("early", within=0.1)
    await world.until(lambda: len(world.writes("/events")) == 5000)
    per_second = Counter(int(write.time) for write in world.writes("/status"))
    assert per_second.total() == 5000
    assert max(per_second.values()) <= 1.1 * PODS_PER_SECOND

    written = len(world.writes())
    # The first is a nearer miss than "n", and for another reason.
    for visitor in [node("visitor", mib=30000, cpu=0, slots=0), node("visitor", 0), node("visitor", mib=19000)] * 3:
        world.add(visitor)
        await world.pass_time(7)
        world.api.remove(NODES, "visitor")
        await world.pass_time(7)
    world.add(pod("late", 1, 100))
    await world.bound("late", within=0.1)
    assert [write.path for write in world.writes()[written:]] == ["/api/v1/namespaces/default/pods/late/binding"]


@simulated
async def test_the_condition_follows_a_real_change_of_cause(world):
    world.add(node("a", unschedulable=True, mib=100), node("b", unschedulable=True, cpu=1), pod("p", 1, 110, cpu=64))
    await world.start()
    await world.waiting("p", "cordoned: ")
    since = condition_of(world.api.get(PODS, "p"))["lastTransitionTime"]
    world.edit(NODES, "b", "spec", unschedulable=False)
    await world.waiting("p", "short of CPU: b lacks 63 CPU")
    world.api.remove(NODES, "b")
    await world.waiting("p", "cordoned: ")
    assert condition_of(world.api.get(PODS, "p"))["lastTransitionTime"] == since


@simulated
async def test_a_new_leader_does_not_repeat_what_is_written(world):
    world.add(node("n"), pod("big", 2), pod("bad", 1, "1Gi"))
    first = await world.start("a")
    await world.pass_time()
    await first.stop()
    world.add(node("m"))
    await world.start("b")
    await world.pass_time()
    assert {write.client for write in world.writes()} == {"a"}


@simulated
async def test_a_late_condition_never_lands_on_a_bound_pod(world):
    world.add(pod("p", 1))
    world.standby("a").wire.apply_late(10, path="/status")
    await world.waiting("p", "no nodes")
    world.add(node("n"))
    await world.pass_time()
    assert condition_of(world.api.get(PODS, "p"))["status"] == "True"
