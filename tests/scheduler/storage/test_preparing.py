import asyncio

from moorage.kube.resources import CLAIMS, PODS, VOLUMES
from moorage.scheduler.binding.binder import MAX_IN_FLIGHT
from moorage.scheduler.storage.preparer import PATIENCE_SECONDS
from tests.support.gangs import in_state, member, rack, status, terminating
from tests.support.manifests import node, pod
from tests.support.volumes import (
    NO_PROVISIONER,
    attach_limit,
    bind_volumes_forever,
    bound,
    claim,
    give_up,
    mounts,
    provision,
    put,
    selected_node,
    storage_class,
    volume,
)
from tests.support.world import simulated

STATIC, DYNAMIC = storage_class(provisioner=NO_PROVISIONER), storage_class()


def user(name, *claims):
    return pod(name, volumes=mounts(*claims or [name]))


def gang_with_claims(size, gpus=8):
    names = [f"g-{index}" for index in range(size)]
    return [*map(claim, names), *(member("g", name, size, gpus, volumes=mounts(name)) for name in names)]


def selection(world, name):
    return world.until(lambda: selected_node(world.api.get(CLAIMS, name)))


def volumes_by_claim(world):
    kept = (one for one in world.api.all(VOLUMES) if "claimRef" in one["spec"])
    return {one["spec"]["claimRef"]["name"]: one["metadata"]["name"] for one in kept}


@simulated
async def test_a_pod_is_bound_only_once_its_volume_is_made(world):
    put(world, node("a"), node("b"), DYNAMIC, claim("p"), user("p"))
    await world.start()
    await world.waiting("p", "waits for claim default/p to be bound")
    assert world.placements() == {}
    assert await provision(world, "p") == await world.bound("p")
    assert len(world.writes("/persistentvolumeclaims")) == 1


@simulated
async def test_each_claim_takes_the_smallest_volume_that_nobody_has_been_promised(world):
    put(world, node("a"), STATIC, volume("large", "1Ti"), volume("small", "10Gi"), volume("tiny", "1Gi"))
    put(world, *map(claim, "pqr"), *map(user, "pqr"))
    replica = world.standby("a")
    replica.wire.hold(VOLUMES)  # So only what is assumed keeps the pods apart.
    await world.waiting("r", "no free volume suits claim default/r")
    assert volumes_by_claim(world) == {"p": "small", "q": "large"}
    replica.wire.release(VOLUMES)
    controller = asyncio.create_task(bind_volumes_forever(world))
    await world.until(lambda: len(world.placements()) == 2)
    put(world, volume("late"))
    await world.bound("r")
    controller.cancel()


@simulated
async def test_a_volume_that_a_person_kept_for_the_claim_is_not_marked_as_the_controllers(world):
    put(world, node("a"), STATIC, volume("v", claimRef={"namespace": "default", "name": "p"}), claim("p"), user("p"))
    await world.start()
    uid = await world.until(lambda: world.api.get(VOLUMES, "v")["spec"]["claimRef"].get("uid"))
    assert uid == world.api.get(CLAIMS, "p")["metadata"]["uid"]
    assert not world.api.get(VOLUMES, "v")["metadata"].get("annotations")


@simulated
async def test_a_volume_that_another_took_unseen_is_not_overwritten(world):
    put(world, node("a"), STATIC, volume("v"), claim("p"))
    replica = await world.start()
    replica.wire.hold(VOLUMES)
    world.edit(VOLUMES, "v", "spec", claimRef={"namespace": "default", "name": "other"})
    put(world, user("p"))
    await world.waiting("p", "cannot be given volume v")
    assert volumes_by_claim(world) == {"other": "v"}


@simulated
async def test_a_pod_is_tried_again_when_the_provisioner_gives_up(world):
    put(world, node("a"), DYNAMIC, claim("p"), user("p"))
    await world.start()
    assert await selection(world, "p") == "a"
    put(world, node("a", unschedulable=True), node("b"))
    give_up(world, "p")
    assert (await provision(world, "p"), await world.bound("p")) == ("b", "b")


@simulated
async def test_a_pod_gives_up_its_room_when_time_runs_out(world):
    put(world, node("a"), DYNAMIC, claim("p"), pod("p", 1, volumes=mounts("p")))
    await world.start()
    await selection(world, "p")
    put(world, pod("next", 1))
    await world.pass_time(PATIENCE_SECONDS - 10)
    assert world.placements() == {}
    assert await world.bound("next") == "a"


@simulated
async def test_a_refused_write_is_repeated_ever_more_slowly(world):
    put(world, node("a"), STATIC, volume("v"), claim("p"))
    replica = await world.start()
    for _ in range(50):
        replica.wire.answer(403, method="PATCH", path="/persistentvolumes")
    put(world, user("p"))
    await world.pass_time(30)
    assert 3 <= len(world.writes("/persistentvolumes")) <= 6


@simulated
async def test_slow_volumes_hold_up_no_other_pod(world):
    names = [f"p{index}" for index in range(MAX_IN_FLIGHT + 1)]
    put(world, node("a"), DYNAMIC, *map(claim, names), *map(user, names))
    await world.start()
    await world.until(lambda: all(map(selected_node, world.api.all(CLAIMS))))
    put(world, pod("plain"))
    await world.bound("plain", within=1)


@simulated
async def test_a_deleted_pod_frees_its_room_and_is_never_bound(world):
    put(world, node("a"), DYNAMIC, claim("p"), pod("p", 1, volumes=mounts("p")), pod("q", 1))
    await world.start()
    await selection(world, "p")
    world.api.remove(PODS, "p")
    await world.bound("q")
    await provision(world, "p")
    await world.pass_time(5)
    assert len(world.writes("/binding")) == 1


@simulated
async def test_a_new_leader_goes_on_with_the_selected_node(world):
    put(world, node("a"), node("b"), DYNAMIC, claim("p"), user("p"))
    leader = await world.start()
    chosen = await selection(world, "p")
    await leader.kill()
    await world.start("b")
    await world.pass_time(5)
    assert world.placements() == {}
    assert await provision(world, "p") == await world.bound("p") == chosen


@simulated
async def test_pods_that_share_a_new_claim_select_one_node(world):
    put(world, node("a"), node("b"), DYNAMIC, claim("data"))
    put(
        world,
        *(pod(name, cpu=1, annotations={"moorage.dev/policy": "spread"}, volumes=mounts("data")) for name in "pq"),
    )
    await world.start()
    assert await provision(world, "data") == await world.bound("p") == await world.bound("q")
    assert len(world.writes("/persistentvolumeclaims")) == 1


@simulated
async def test_a_raised_attach_limit_lets_a_pod_in(world):
    put(world, node("a"), attach_limit("a", 1), *bound("p"), *bound("q"), user("p"), user("q"))
    await world.start()
    await world.waiting("q")
    put(world, attach_limit("a", 2))
    assert await world.bound("q") == "a"


@simulated
async def test_no_member_is_bound_until_every_volume_is_ready(world):
    put(world, *rack("r", 3), DYNAMIC, claim("one"), claim("two"), member("g", "g-0", 3))
    put(world, member("g", "g-1", 3, volumes=mounts("one")), member("g", "g-2", 3, volumes=mounts("two")))
    await world.start()
    await provision(world, "one")
    await world.pass_time(120)
    assert world.placements() == {}
    assert "rolled back" not in str(status(world, "g"))
    await provision(world, "two")
    await in_state(world, "g", "CREATED")
    assert (len(world.placements()), terminating(world)) == (3, [])


@simulated
async def test_a_gang_starts_over_unbound_when_one_volume_fails(world):
    put(world, *rack("r", 2), DYNAMIC, *gang_with_claims(2))
    await world.start()
    first = await provision(world, "g-0")
    await world.pass_time(60)
    give_up(world, "g-1")
    await selection(world, "g-1")
    assert world.placements() == {}
    second = await provision(world, "g-1")
    await in_state(world, "g", "CREATED")
    assert (world.placements(), terminating(world)) == ({"g-0": first, "g-1": second}, [])


@simulated
async def test_a_gang_on_several_nodes_shares_a_new_claim(world):
    put(world, *rack("r", 2), DYNAMIC, claim("data", accessModes=["ReadWriteMany"]))
    put(world, *(member("g", n, 2, volumes=mounts("data")) for n in "pq"))
    await world.start()
    await provision(world, "data", on=None)
    await in_state(world, "g", "CREATED")
    assert len(world.writes("/persistentvolumeclaims")) == 1


@simulated
async def test_a_gang_that_shares_a_new_claim_for_one_node_is_planned_onto_one(world):
    put(world, node("a", 1), node("b", 1), DYNAMIC, claim("data"))
    put(world, *(member("g", name, 2, 1, volumes=mounts("data")) for name in "pq"))
    await world.start()
    await world.waiting("p")
    assert world.writes("/persistentvolumeclaims") == []
    put(world, node("c", 2))
    assert await provision(world, "data") == await world.bound("p") == await world.bound("q") == "c"


@simulated
async def test_a_gang_is_planned_where_there_are_local_volumes_for_all(world):
    put(world, *rack("r", 4), STATIC, *(volume(f"v{at}", on=f"r-n{at}") for at in range(4)), *gang_with_claims(4, 1))
    controller = asyncio.create_task(bind_volumes_forever(world))
    await world.start()
    assert (await in_state(world, "g", "CREATED"))["attempts"] == 1
    assert len(set(world.placements().values())) == 4
    controller.cancel()


@simulated
async def test_members_that_were_planned_onto_one_volume_are_planned_again(world):
    unsuited = (volume(f"small{at}", "1Gi", on=f"r-n{at}") for at in range(2))
    put(world, *rack("r", 2), STATIC, *unsuited, volume("v", on="r-n0"), volume("w", on="r-n1"))
    put(world, *gang_with_claims(2, 1))
    controller = asyncio.create_task(bind_volumes_forever(world))
    await world.start()
    await in_state(world, "g", "CREATED")
    assert (sorted(world.placements().values()), terminating(world)) == (["r-n0", "r-n1"], [])
    controller.cancel()
