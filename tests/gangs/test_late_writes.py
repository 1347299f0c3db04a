from moorage.kube.resources import GANGS
from tests.support.gangs import gang, in_state, status
from tests.support.manifests import node
from tests.support.world import simulated


@simulated
async def test_an_old_status_that_lands_late_is_put_right_with_one_write(world):
    world.add(node("n", 2), *gang("g", 2, 1))
    await world.start()
    right = await in_state(world, "g", "CREATED")
    await world.pass_time(5)
    before = len(world.writes("/gangs"))

    world.api.patch(GANGS, "g", {"status": {"state": "RESCHEDULING", "placed": 1}})
    await world.pass_time(30)
    assert (status(world, "g"), len(world.writes("/gangs"))) == (right, before + 1)
