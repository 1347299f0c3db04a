from moorage.kube.resources import GANGS
from tests.support.gangs import HOST, gang, group, in_state, member, nodes_of, owned, remove, seats, status
from tests.support.healing import mark, marked
from tests.support.manifests import node, pod
from tests.support.world import simulated

APART = f"{HOST}=STRICT_SPREAD"


def cut_off(name, gpus, *indexes):
    return marked(node(name, gpus), *indexes, networked=False)


@simulated
async def test_a_gang_that_spans_nodes_takes_only_networked_devices(world):
    world.add(cut_off("a", 3, 0, 1), cut_off("b", 3, 0, 2), *gang("g", 2, 1, topology=APART))
    await world.start()
    await in_state(world, "g", "CREATED")
    assert {world.shares_of(name)["main"][0][0] for name in ("g-0", "g-1")} == {"a-gpu2", "b-gpu1"}


@simulated
async def test_it_waits_and_says_why_while_a_single_pod_may_use_the_device(world):
    world.add(cut_off("a", 1, 0), node("b"), *gang("g", 2, 1))
    await world.start()
    await world.waiting("g-0", "cannot use devices with a network fault, such as a-gpu0 on a")
    world.add(pod("single", 1, nodeSelector={HOST: "a"}))
    assert await world.bound("single") == "a"
    remove(world, "single")
    mark(world, "a", 0, networked=True)
    await in_state(world, "g", "CREATED", within=1)


@simulated
async def test_a_gang_that_would_rather_spread_may_lie_on_one_node_and_then_stays_there(world):
    spread = f"{HOST}=SPREAD"
    world.add(cut_off("a", 2, 0, 1), node("b"), *map(owned, gang("g", 2, 1, topology=spread)))
    await world.start()
    await in_state(world, "g", "CREATED")
    assert set(nodes_of(world, "g").values()) == {"a"}

    mark(world, "a", int(world.shares_of("g-1")["main"][0][0][-1]), closed="is cordoned")
    remove(world, "g-1")
    world.add(owned(member("g", "g-2", 2, 1, topology=spread)))
    await world.waiting("g-2", "must stay on a, where it holds a device with a network fault")


@simulated
async def test_an_idle_bundle_moves_off_a_device_that_loses_its_network(world):
    world.add(*map(node, "abc"))
    world.api.put(GANGS, group("g", {"nvidia.com/gpu": 1}, {"nvidia.com/gpu": 1}))
    await world.start()
    await in_state(world, "g", "CREATED")
    lost = seats(world, "g")[0]
    mark(world, lost, 0, networked=False)
    await world.until(lambda: set(seats(world, "g")) == set("abc") - {lost})
    assert status(world, "g")["state"] == "CREATED"
