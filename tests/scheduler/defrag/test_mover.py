import pytest

from moorage.kube.resources import BUDGETS, DEFRAGS, PODS, QUOTAS
from tests.support.gangs import gang, nodes_of, remove, terminating
from tests.support.manifests import node, pod
from tests.support.moves import ended, replica, running, submit
from tests.support.world import simulated


def fragment(world, *waiting):
    """Each node has one free GPU of two, and only x may move."""
    world.audit_every_change()
    world.add(node("a", 2), node("b", 2), running("x", "a", [0]), running("fixed", "b", [0], movable=False))
    world.add(*waiting or [pod("big", 2)])


async def under_way(world):
    fragment(world)
    leader = await world.start()
    submit(world, "big", ("x", "b", [1]))
    await world.until(lambda: terminating(world) == ["x"])
    return leader


@simulated
async def test_a_late_replacement_gets_its_destination_before_a_rival(world):
    leader = await under_way(world)
    world.add(pod("rival", 1))
    remove(world, "x")
    assert await world.bound("big") == "a"
    await world.pass_time(20)
    world.add(replica("smaller", 1, 100, owner="x"), replica("x2", owner="x"))
    assert await ended(world) == ("Done", "moved 1 pod, and pod default/big waits no more")
    assert world.placements() == {"big": "a", "fixed": "b", "x2": "b"}
    assert leader.term.cluster.holds.by_heir == {}

    await world.pass_time(3700)
    assert world.api.all(DEFRAGS) == []


@pytest.mark.parametrize("replaced", ["before the change", "with no leader", "after the change"])
@simulated
async def test_a_new_leader_carries_on(world, replaced):
    leader = await under_way(world)
    if replaced == "before the change":
        world.add(replica("x2", owner="x"))
        await world.bound("x2")
    await leader.kill()
    world.add(pod("rival", 1, priority=0))
    remove(world, "x")
    if replaced == "with no leader":
        world.add(replica("x2", owner="x"))
    await world.start("b")
    assert await world.bound("big") == "a"
    if replaced == "after the change":
        world.add(replica("x2", owner="x"))
    assert (await ended(world))[0] == "Done"
    assert world.placements() == {"big": "a", "fixed": "b", "x2": "b"}


@simulated
async def test_a_plans_end_is_stored_again_if_an_earlier_write_lands_after_it(world):
    await under_way(world)
    remove(world, "x")
    world.add(replica("x2", owner="x"))
    outcome = await ended(world)
    world.api.patch(DEFRAGS, world.api.all(DEFRAGS)[0]["metadata"]["name"], {"status": {"phase": "Moving"}})
    assert await ended(world) == outcome


def forbid(world):
    budget = {"metadata": {"name": "b"}, "spec": {"selector": {}}, "status": {"disruptionsAllowed": 0}}
    world.api.put(BUDGETS, budget)


STALE = {
    "its destination is taken": (lambda world: world.add(running("y", "b", [1])), [("x", "b", [1])], "no room for"),
    "the pod does not allow it": (lambda _: None, [("fixed", "a", [1])], "lacks the annotation"),
    "one good move does not excuse a bad one": (lambda _: None, [("x", "b", [1]), ("fixed", "a", [1])], "lacks the"),
    "it would not help": (lambda _: None, [("x", "a", [1])], "would not fit after these moves"),
    "a pod is listed twice": (lambda _: None, [("x", "b", [1])] * 2, "listed twice"),
    "the device does not exist": (lambda _: None, [("x", "b", [7])], "does not have the devices"),
    "a budget objects": (forbid, [("x", "b", [1])], "disruption budget"),
}


@pytest.mark.parametrize(("change", "moves", "cause"), STALE.values(), ids=list(STALE))
@simulated
async def test_a_bad_plan_is_refused_whole(world, change, moves, cause):
    fragment(world)
    change(world)
    leader = await world.start()
    submit(world, "big", *moves)
    phase, message = await ended(world)
    assert (phase, world.writes("/eviction"), leader.term.cluster.holds.by_heir) == ("Failed", [], {})
    assert cause in message


@simulated
async def test_an_unreadable_plan_stops_no_other(world):
    world.api.put(DEFRAGS, {"metadata": {"name": "z"}, "spec": {"version": 2}})
    await under_way(world)
    assert "status" not in world.api.get(DEFRAGS, "z")


@simulated
async def test_a_refused_eviction_fails_the_plan_and_frees_its_room(world):
    fragment(world)
    leader = await world.start()
    leader.wire.answer(429, path="/eviction")
    submit(world, "big", ("x", "b", [1]))
    phase, message = await ended(world)
    assert (phase, message[:31], terminating(world)) == ("Failed", "pod default/x cannot be evicted", [])
    world.add(pod("other", 1, nodeSelector={"kubernetes.io/hostname": "b"}))
    assert await world.bound("other") == "b"


@simulated
async def test_a_destination_is_given_up_if_no_replacement_comes(world):
    await under_way(world)
    remove(world, "x")
    world.add(pod("rival", 1))
    assert await ended(world, 700) == ("Failed", "out of time after 600 s: pod default/x was not replaced")
    assert await world.bound("rival") == "b"


@simulated
async def test_deleting_a_plan_frees_its_room(world):
    await under_way(world)
    world.add(pod("rival", 1, nodeSelector={"kubernetes.io/hostname": "b"}))
    await world.waiting("rival")
    world.api.remove(DEFRAGS, "plan")
    assert await world.bound("rival") == "b"


@simulated
async def test_nothing_moves_unasked(world):
    fragment(world)
    await world.start()
    await world.pass_time(300)
    assert (world.api.all(DEFRAGS), terminating(world)) == ([], [])


@pytest.mark.parametrize("waiting", [[pod("big-0", 2)], gang("big", 1, 2)], ids=["pod", "gang"])
@simulated
async def test_automatic_mode_moves_for_work_that_has_waited(world, waiting):
    fragment(world, *waiting)
    await world.start(auto_defrag=True)
    await world.pass_time(50)
    assert terminating(world) == []
    await world.until(lambda: terminating(world) == ["x"])
    world.add(replica("x2", owner="x"))
    remove(world, "x")
    assert (await ended(world))[0] == "Done"
    await world.until(lambda: nodes_of(world, "big") == {"big-0": "a"})
    assert (world.node_of("x2"), world.api.all(DEFRAGS)[0]["spec"]["automatic"]) == ("b", True)


@simulated
async def test_automatic_mode_lets_an_owner_rest_between_moves(world):
    world.add(*(node(name, 2) for name in "abcd"), pod("big-0", 2), pod("big-1", 2))
    world.add(*(running(name, name, [0], owner="o", movable=name in "cd") for name in "abcd"))
    await world.start(auto_defrag=True)
    await world.until(lambda: terminating(world), 90)
    await world.pass_time(500)
    assert len(terminating(world)) == 1
    remove(world, *terminating(world))
    world.add(replica("again", owner="o", movable=False))
    await world.until(lambda: terminating(world), 1000)


@simulated
async def test_automatic_mode_leaves_more_urgent_pods_alone(world):
    fragment(world)
    world.edit(PODS, "big", "spec", priority=-1)
    await world.start(auto_defrag=True)
    await world.pass_time(300)
    assert world.api.all(DEFRAGS) == []


@pytest.mark.parametrize("siblings", [[pod("sibling", 1)], gang("sibling", 1, 1)], ids=["a pod", "a gang"])
@simulated
async def test_the_quota_that_a_moved_pod_frees_is_kept_for_its_replacement(world, siblings):
    world.api.put(QUOTAS, {"metadata": {"name": "q"}, "spec": {"hard": {"limits.nvidia.com/gpumem": "64000"}}})
    await under_way(world)
    remove(world, "x")
    await world.bound("big")
    world.add(node("spare", 1), *siblings)
    assert (await world.waiting(siblings[0]["metadata"]["name"]))[0] == "QuotaExceeded"
    world.add(replica("x2", owner="x"))
    assert await world.bound("x2", within=1) == "b"


@simulated
async def test_an_eviction_that_loses_a_race_fails_the_plan_at_once(world):
    fragment(world)
    leader = await world.start()
    leader.wire.answer(409, path="/eviction")
    submit(world, "big", ("x", "b", [1]))
    assert "pod default/x cannot be evicted" in (await ended(world, within=5))[1]


@simulated
async def test_a_status_that_loses_a_race_is_written_again(world):
    fragment(world)
    leader = await world.start()
    leader.wire.answer(409, path="/defrags/plan/status", times=2)
    submit(world, "big", ("x", "b", [1]))
    await world.until(lambda: terminating(world) == ["x"])
