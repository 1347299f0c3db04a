"""A new leader puts every saved reservation back before it gives any room away."""

from moorage.kube.resources import GANGS
from tests.support.gangs import gang, group, in_state, remove, status, tenant
from tests.support.manifests import node
from tests.support.world import simulated


@simulated
async def test_one_groups_pods_do_not_take_the_slot_of_anothers_bundle(world):
    world.add(node("n", 1, 16000, slots=2))
    leader = await world.start()
    for name in "ab":
        world.api.put(GANGS, group(name, {"GPU": 0.5}))
        saved = await in_state(world, name, "CREATED")
    await leader.kill()

    world.add(*(tenant("a", f"in-{n}", 1, 4000) for n in range(2)))
    await world.start("b")
    await world.pass_time(30)
    assert (list(world.placements()), status(world, "b")) == (["in-0"], saved)


@simulated
async def test_a_member_that_was_lost_meanwhile_is_not_seated_on_a_bundles_device(world):
    world.add(node("n", 3))
    leader = await world.start()
    world.api.put(GANGS, group("z", {"GPU": 1}))
    saved = await in_state(world, "z", "CREATED")
    world.add(*gang("a", 2, 1))
    await in_state(world, "a", "CREATED")
    await leader.kill()

    remove(world, "a-1")
    await world.start("b")
    await world.pass_time(30)
    assert status(world, "z") == saved
