"""Pods that follow others into a gang get no more than they would on their own."""

import math

import pytest

from moorage.kube.resources import PODS, QUOTAS
from tests.support.gangs import HOST, gang, in_state, member, nodes_of, owned, rack, remove, status, succeed
from tests.support.queues import put, queue
from tests.support.world import simulated


def quota(world):
    world.api.put(QUOTAS, {"metadata": {"name": "q"}, "spec": {"hard": {"limits.nvidia.com/gpumem": "32000"}}})


@pytest.mark.parametrize("restrict", [quota, lambda world: put(world, queue("team", limit=2, default=True))])
@simulated
async def test_a_replacement_waits_for_the_limit_that_its_forerunner_still_uses(world, restrict):
    restrict(world)
    world.add(*rack("a", 1, 4), *gang("g", 2, 1))
    await world.start()
    await in_state(world, "g", "CREATED")
    world.api.delete(PODS, "g-1")
    world.add(member("g", "g-2", 2, 1))
    assert (await world.waiting("g-2"))[0] == "QuotaExceeded"

    remove(world, "g-1")
    await world.bound("g-2", within=1)


@simulated
async def test_a_saved_plan_is_not_used_for_namesakes_with_another_topology(world):
    world.add(*rack("a", 2, 2), *gang("g", 2, 1))
    first = world.standby("a")
    first.wire.lose_request(path="/binding", times=math.inf)
    await in_state(world, "g", "PREPARED")
    await first.kill()
    remove(world, "g-0", "g-1")
    world.add(*gang("g", 2, 1, topology=f"{HOST}=STRICT_SPREAD"))

    await world.start("b")
    await in_state(world, "g", "CREATED")
    assert sorted(nodes_of(world, "g").values()) == ["a-n0", "a-n1"]


@pytest.mark.parametrize(("owner", "bound"), [("o", 1), ("another", 0)])
@simulated
async def test_members_that_succeeded_count_only_for_their_own_owners_pods(world, owner, bound):
    world.add(*rack("a", 1, 4), *map(owned, gang("g", 2, 1)))
    await world.start()
    await in_state(world, "g", "CREATED")
    succeed(world, "g-0")
    await world.until(lambda: status(world, "g").get("finished"))
    successor = owned(member("g", "g-2", 2, 1))
    successor["metadata"]["ownerReferences"][0]["uid"] = owner
    remove(world, "g-0", "g-1")
    world.add(successor)

    await world.pass_time(10)
    assert len(nodes_of(world, "g")) == bound
