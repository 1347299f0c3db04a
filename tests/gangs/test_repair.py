from moorage.kube.resources import GANGS, NODES, PODS
from tests.support.gangs import (
    HOST,
    IN_ONE_RACK,
    gang,
    group,
    in_state,
    member,
    nodes_of,
    owned,
    rack,
    remove,
    seats,
    status,
    succeed,
    tenant,
    terminating,
)
from tests.support.manifests import pod
from tests.support.world import simulated

BROKEN = [{"key": "broken", "effect": "NoSchedule"}]


def replacement(name, size=2, **fields):
    return owned(member("g", name, size, topology=IN_ONE_RACK, **fields))


async def running_gang(world, *nodes, size=2, **fields):
    world.audit_every_change()
    world.add(*nodes, *map(owned, gang("g", size, topology=IN_ONE_RACK, **fields)))
    leader = await world.start()
    await in_state(world, "g", "CREATED")
    return leader


@simulated
async def test_a_node_that_returns_goes_to_the_gang_and_not_to_an_older_pod(world):
    await running_gang(world, *rack("a", 2))
    world.add(pod("older", 8))
    await world.waiting("older")
    drained = world.node_of("g-1")
    world.edit(NODES, drained, "spec", unschedulable=True)
    remove(world, "g-1")
    world.add(replacement("g-2"))
    await world.waiting("g-2", "needs room for 1 more member in its rack; a has none")
    await in_state(world, "g", "RESCHEDULING")

    world.edit(NODES, drained, "spec", unschedulable=False)
    assert await world.bound("g-2", within=1) == drained
    await in_state(world, "g", "CREATED")
    assert world.node_of("older") is None


@simulated
async def test_a_replacement_avoids_the_tainted_node_and_stays_in_the_rack(world):
    await running_gang(world, *rack("a", 3), *rack("b", 4))
    for old, new in (("g-0", "g-2"), ("g-1", "g-3")):
        world.edit(NODES, world.node_of(old), "spec", taints=BROKEN)
        remove(world, old)
        world.add(replacement(new))
        await world.pass_time(10)
    assert nodes_of(world, "g") == {"g-2": "a-n2"}
    assert (await world.waiting("g-3", "in its rack"))[0] == "Unschedulable"


@simulated
async def test_a_lost_members_room_is_kept_until_the_repair_time_ends(world):
    await running_gang(world, *rack("a", 2))
    world.add(pod("other", 8))
    remove(world, "g-1")
    await world.pass_time(295)
    assert world.node_of("other") is None
    assert status(world, "g")["message"] == "waits for 1 of its 2 pods to be replaced"
    await world.bound("other", within=10)
    assert terminating(world) == []


@simulated
async def test_a_member_that_succeeds_is_not_lost_but_one_that_is_drained_cleanly_is(world):
    await running_gang(world, *rack("a", 3), size=3)
    world.add(pod("other-0", 8), pod("other-1", 8))
    succeed(world, "g-0")
    await world.bound("other-0", within=1)
    assert status(world, "g")["state"] == "CREATED"

    world.edit(PODS, "g-1", "metadata", deletionTimestamp="2030-01-01T00:00:00Z")
    succeed(world, "g-1")
    await in_state(world, "g", "RESCHEDULING")
    world.add(replacement("g-3", 3))
    await world.bound("g-3", within=1)
    await in_state(world, "g", "CREATED")


@simulated
async def test_when_every_member_is_lost_the_gang_moves(world):
    await running_gang(world, *rack("a", 2), *rack("b", 3))
    for name in ("a-n0", "a-n1"):
        world.api.remove(NODES, name)
    world.add(replacement("g-2"), replacement("g-3"))
    assert [(await world.bound(name, within=1))[0] for name in ("g-2", "g-3")] == ["b", "b"]


@simulated
async def test_after_the_repair_time_a_gang_moves_only_if_that_makes_it_whole(world):
    leader = await running_gang(world, *rack("a", 2), *rack("b", 1))
    world.api.remove(NODES, world.node_of("g-1"))
    remove(world, "g-1")
    world.add(replacement("g-2"))
    await world.pass_time(200)
    await leader.stop()
    await world.start("b")
    await world.pass_time(200)
    assert terminating(world) == []

    world.add(*rack("b", 2))
    await world.until(lambda: terminating(world) == ["g-0"], within=1)
    world.add(replacement("g-3"), pod("other", 8, nodeSelector={HOST: "b-n1"}))
    await world.pass_time(20)
    assert sorted(world.placements()) == ["g-0"]
    remove(world, "g-0")
    await in_state(world, "g", "CREATED", within=1)
    assert sorted(world.placements().items()) in (
        [("g-2", "b-n0"), ("g-3", "b-n1")],
        [("g-2", "b-n1"), ("g-3", "b-n0")],
    )


@simulated
async def test_a_gang_keeps_its_rack_for_the_whole_repair_time(world):
    await running_gang(world, *rack("a", 2), *rack("b", 3), annotations={"moorage.dev/repair-seconds": "60"})
    world.api.remove(NODES, world.node_of("g-1"))
    remove(world, "g-1")
    world.add(replacement("g-2", annotations={"moorage.dev/repair-seconds": "60"}))
    await world.pass_time(58)
    assert (terminating(world), world.node_of("g-2")) == ([], None)
    await world.until(lambda: terminating(world) == ["g-0"], within=4)


async def two_broken_groups(world, **spec):
    world.add(*rack("r", 4))
    await world.start()
    for name in "ab":
        world.api.put(GANGS, group(name, {"GPU": 8}, {"GPU": 8}, **spec))
        await in_state(world, name, "CREATED")
        world.add(tenant(name, f"{name}-pod", 8, bundle=0))
        await world.bound(f"{name}-pod")
    for name in "ab":
        world.api.remove(NODES, seats(world, name)[1])


@simulated
async def test_of_two_broken_groups_one_gives_way_after_its_repair_time(world):
    await two_broken_groups(world, repairSeconds=30)
    await world.pass_time(28)
    assert terminating(world) == []
    await world.until(lambda: terminating(world), within=5)
    await world.pass_time(200)
    assert terminating(world) == ["b-pod"]
    remove(world, "b-pod")
    await in_state(world, "a", "CREATED", within=1)
    await world.pass_time(200)
    assert (status(world, "a")["state"], status(world, "b")["state"], seats(world, "b")) == (
        "CREATED",
        "RESCHEDULING",
        ["", ""],
    )


@simulated
async def test_groups_with_no_repair_time_wait_for_ever(world):
    await two_broken_groups(world)
    await world.pass_time(3600)
    assert [status(world, name)["placed"] for name in "ab"] == [1, 1]
    assert terminating(world) == []


@simulated
async def test_room_for_a_member_that_is_not_replaced_yet_survives_a_change_of_leader(world):
    leader = await running_gang(world, *rack("a", 2))
    world.add(pod("other", 8))
    remove(world, "g-1")
    await in_state(world, "g", "RESCHEDULING")
    await leader.kill()
    await world.start("b")
    await world.waiting("other")
    await world.pass_time(60)
    world.add(replacement("g-2"))
    await world.bound("g-2", within=1)


@simulated
async def test_pods_that_nothing_would_replace_are_not_deleted_for_a_move(world):
    world.add(*rack("a", 2), *rack("b", 3), *gang("g", 2, topology=IN_ONE_RACK))
    await world.start()
    world.api.remove(NODES, await world.bound("g-1"))
    remove(world, "g-1")
    world.add(member("g", "g-2", 2, topology=IN_ONE_RACK))
    await world.pass_time(900)
    assert (terminating(world), status(world, "g")["state"]) == ([], "RESCHEDULING")


@simulated
async def test_a_deleted_pod_is_first_marked_as_disrupted(world):
    await two_broken_groups(world, repairSeconds=1)
    [name] = await world.until(lambda: terminating(world))
    conditions = {condition["type"]: condition for condition in world.api.get(PODS, name)["status"]["conditions"]}
    assert "gives way to placement group" in conditions["DisruptionTarget"]["message"]


@simulated
async def test_a_stray_pod_that_disagrees_disturbs_no_running_member(world):
    world.add(*rack("a", 3))
    leader = await world.start()
    leader.wire.latency = 0.1
    world.add(*gang("g", 2, topology=IN_ONE_RACK))
    await world.until(lambda: world.placements())
    world.add(replacement("stray", 3))
    assert (await world.waiting("stray", "gang-size is 2 and 3"))[0] == "InvalidRequest"
    await world.pass_time(60)
    assert (status(world, "g")["state"], terminating(world)) == ("CREATED", [])
    remove(world, "g-0")
    await in_state(world, "g", "RESCHEDULING")


@simulated
async def test_the_last_member_of_a_run_is_replaced_alone_but_a_second_wave_starts_whole(world):
    world.add(*rack("a", 2), *gang("g", 2))
    await world.start()
    await in_state(world, "g", "CREATED")
    succeed(world, "g-0")
    await world.pass_time(1)
    remove(world, "g-1")
    await world.pass_time(10)
    world.add(member("g", "g-2", 2))
    await world.bound("g-2", within=1)

    succeed(world, "g-2")
    world.add(pod("other", 8))
    await world.bound("other")
    for name in ("g-3", "g-4"):
        world.add(member("g", name, 2))
        await world.pass_time(5)
    await world.waiting("g-3", "needs 2 nodes")


@simulated
async def test_a_gang_is_whole_again_when_its_only_node_returns_with_its_pods(world):
    (home,) = rack("a", 1)
    world.add(home, *gang("g", 2, 1))
    await world.start()
    await in_state(world, "g", "CREATED")
    world.api.remove(NODES, "a-n0")
    await in_state(world, "g", "PENDING")
    world.add(home)
    await in_state(world, "g", "CREATED")
