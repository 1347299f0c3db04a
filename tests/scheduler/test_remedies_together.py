"""Where preemption, queues, moves and reservations meet."""

import random

import pytest

from moorage.kube.resources import PODS, QUOTAS, Ref
from moorage.scheduler.settings import Settings
from moorage.scheduler.views.diagnosis import diagnose, diagnose_gang
from tests.support.contest import Contest
from tests.support.extender import ask_filter, foreign
from tests.support.gangs import gang, remove, terminating
from tests.support.manifests import node, pod
from tests.support.moves import ended, replica, running, submit
from tests.support.queues import LABEL, pods, put, queue
from tests.support.world import simulated

IN_A, IN_B = {LABEL: "a"}, {LABEL: "b"}
HELD = "waiting for pods to leave: room is held for it on node {}."


def nominee(world, name):
    return world.api.get(PODS, name).get("status", {}).get("nominatedNodeName")


def fragment(world, **labels):
    """Each node has one free GPU of two, and only x may move."""
    world.add(node("a", 2), node("b", 2), running("fixed", "b", [0], movable=False))
    world.add(running("x", "a", [0], labels=labels.get("x", {})), pod("big", 2, labels=labels.get("big", {})))


async def why(leader, name):
    return (await diagnose(leader.term.client, "default", name, Settings())).summary


@simulated
async def test_room_under_a_limit_stays_nominated_through_a_slow_exit_and_a_new_leader(world):
    put(world, queue("a", limit=1))
    world.add(node("m"), node("n"), running("low", "m", [0], labels=IN_A, terminationGracePeriodSeconds=300))
    leader = await world.start(reserve=True)
    world.add(pod("urgent", 1, labels=IN_A, priority=10, nodeSelector={"kubernetes.io/hostname": "n"}))
    await world.until(lambda: terminating(world) == ["low"])
    assert nominee(world, "urgent") == "n"
    assert await why(leader, "urgent") == f"is {HELD.format('n')}"
    world.add(pod("rival", 1))
    await world.pass_time(45)
    await leader.kill()
    await world.start("b")
    await world.pass_time(10)
    assert (nominee(world, "urgent"), world.node_of("rival")) == ("n", None)
    remove(world, "low")
    assert await world.bound("urgent") == "n"


@simulated
async def test_a_new_leader_keeps_reclaimed_room_from_a_higher_priority(world):
    put(world, queue("a", 2), queue("b"))
    world.add(node("n", 2), *(running(f"b-{n}", "n", [n], labels=IN_B, priority=1000) for n in (0, 1)))
    world.add(*pods("a", 1, 2))
    leader = await world.start(reserve=True)
    await world.until(lambda: terminating(world) == ["b-0", "b-1"])
    await leader.kill()
    remove(world, "b-0")
    world.add(pod("again", 1, labels=IN_B, priority=1000))
    await world.start("b")
    await world.pass_time(10)
    assert world.node_of("again") is None


@pytest.mark.parametrize("waiting", [[pod("new-0", 2, priority=1)], gang("new", 2, 1, priority=1)], ids=["pod", "gang"])
@simulated
async def test_a_preemptor_says_that_it_waits_for_pods_to_leave_while_that_is_so(world, waiting):
    world.add(node("n", 2), running("low", "n", [0, 1]), *waiting)
    leader = await world.start(reserve=True)
    told = await world.waiting("new-0", "to leave")
    await world.pass_time(60)
    assert told == await world.waiting("new-0") == ("Unschedulable", HELD.format("n"))
    assert await why(leader, "new-0") == f"is {HELD.format('n')}"
    if len(waiting) > 1:
        assert HELD.format("n") in (await diagnose_gang(leader.term.client, "default", "new", Settings())).summary
    await world.pass_time(150)  # The victim is stuck.
    assert "to leave" not in (await world.waiting("new-0"))[1] + await why(leader, "new-0")


@simulated
async def test_a_pod_that_others_move_for_says_that_it_waits_for_them(world):
    fragment(world)
    leader = await world.start(reserve=True)
    await world.waiting("big")
    submit(world, "big", ("x", "b", [1]))
    assert await world.waiting("big", "to leave") == ("Unschedulable", HELD.format("a"))
    assert await why(leader, "big") == f"is {HELD.format('a')}"


def quota(world, mib=48000):
    world.api.put(QUOTAS, {"metadata": {"name": "q"}, "spec": {"hard": {"limits.nvidia.com/gpumem": str(mib)}}})


@pytest.mark.parametrize(
    ("restrict", "labels"),
    [
        (lambda world: put(world, queue("a", limit=1)), {"big": IN_A}),
        (lambda world: put(world, queue("a", limit=0)), {"x": IN_A}),
        (lambda world: put(world, queue("a", limit=2)), {"x": IN_A, "big": IN_A}),
        (lambda world: put(world, queue("a", parent="gone")), {"x": IN_A}),
        (quota, {}),
    ],
    ids=["the newcomer's limit", "the moved pod's limit", "a limit on both", "a closed queue", "a quota on both"],
)
@simulated
async def test_nothing_moves_unless_the_newcomer_and_every_replacement_would_be_admitted(world, restrict, labels):
    restrict(world)
    fragment(world, **labels)
    await world.start(reserve=True)
    submit(world, "big", ("x", "b", [1]))
    await world.pass_time(5)
    assert terminating(world) == []
    assert (await ended(world))[0] == "Failed"


@pytest.mark.parametrize("replaced_early", [True, False])
@simulated
async def test_a_moved_pod_keeps_its_part_of_a_limit_for_its_replacement(world, replaced_early):
    put(world, queue("a", limit=1))
    fragment(world, x=IN_A)
    world.add(node("c"), pod("sibling", 1, labels=IN_A))
    await world.start(reserve=True)
    submit(world, "big", ("x", "b", [1]))
    await world.until(lambda: terminating(world) == ["x"])
    steps = [lambda: remove(world, "x"), lambda: world.add(replica("x2", owner="x", labels=IN_A))]
    for step in reversed(steps) if replaced_early else steps:
        step()
        await world.pass_time(5)
    assert world.placements() == {"big": "a", "fixed": "b", "x2": "b"}
    assert (await ended(world))[0] == "Done"


@simulated
async def test_a_destination_waits_for_a_replacement_that_a_quota_holds_back(world):
    quota(world, 64000)
    fragment(world)
    await world.start(reserve=True)
    submit(world, "big", ("x", "b", [1]))
    await world.until(lambda: terminating(world) == ["x"])
    quota(world, 32000)
    world.add(pod("rival", 1), replica("x2", owner="x"))
    await world.waiting("x2", "quota")
    quota(world, 99000)
    assert await world.bound("x2") == "b"


@simulated
async def test_another_schedulers_nominee_counts_against_a_limit_for_all_but_itself(world):
    put(world, queue("a", limit=1))
    nominated = foreign("nominated", 1, labels=IN_A) | {"status": {"nominatedNodeName": "n"}}
    world.add(node("n", 2), nominated, foreign("other", 1, labels=IN_A))
    leader = await world.start(reserve=True)
    await world.pass_time(5)
    assert not (await ask_filter(world, leader, "other", "n")).get("NodeNames")
    assert (await ask_filter(world, leader, "nominated", "n"))["NodeNames"] == ["n"]


@pytest.mark.parametrize(("limit", "kept"), [(1, set()), (2, {"allowed"})])
@simulated
async def test_a_reservation_is_only_on_a_model_that_the_limit_allows(world, limit, kept):
    put(world, queue("a", devices=[{"model": "Z1", "limit": 1}, {"model": "Z2", "limit": limit}]))
    world.add(node("barred", 2), node("allowed", 2, model="Z2"), pod("big", 2, labels=IN_A))
    world.add(running("one", "barred", [0]), running("two", "allowed", [0, 1]))
    leader = await world.start(preempt=False, reserve=True)
    await world.pass_time(60)
    remove(world, "one")  # Now less than ever would stand in its way there.
    world.add(running("sliver", "barred", [0], 100))
    await world.pass_time(60)
    assert {name for hold in leader.term.cluster.holds.by_heir.values() for name in hold.nodes} == kept


@simulated
async def test_a_higher_priority_gets_reserved_room_as_it_comes_free(world):
    world.add(node("n", 2), running("old", "n", [0, 1], priority=9), pod("big", 2))
    leader = await world.start(reserve=True)
    await world.until(lambda: leader.term.cluster.holds.by_heir)
    world.add(pod("urgent", 1, priority=5))
    await world.waiting("urgent")
    remove(world, "old")
    await world.pass_time(5)
    assert (world.placements(), terminating(world)) == ({"urgent": "n"}, [])


@pytest.mark.parametrize("seed", range(10))
def test_freed_room_goes_to_parked_lines_as_it_would_if_all_had_just_arrived(seed):
    chance = random.Random(seed)
    nodes = [node(f"n{at}", 4) for at in range(3)]
    sizes = [(1, None), (2, None), (3, None), *((1, 1500 * step) for step in range(1, 10))]
    waiting = [pod(f"p{at}", *chance.choice(sizes), priority=at) for at in chance.sample(range(30), 30)]
    fresh, woken = (Contest(preempt=False, reserve=False, policy="binpack") for _ in range(2))
    fresh.add(*nodes, *waiting)
    woken.add(*nodes, *(running(f"old{at}", f"n{at}", range(4)) for at in range(3)), *waiting)
    woken.decide()
    for uid in [uid for uid in woken.pods if uid.startswith("old")]:
        woken.cluster.remove_pod(Ref("default", woken.pods.pop(uid)["metadata"]["name"], uid))
    fresh.decide()
    woken.decide()
    assert len(woken.running()) > 4
    assert woken.running() == fresh.running()
