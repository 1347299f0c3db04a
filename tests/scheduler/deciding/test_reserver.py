import pytest

from moorage.kube.resources import NODES, QUOTAS
from tests.support.gangs import gang, nodes_of, remove
from tests.support.manifests import node, pod
from tests.support.moves import running
from tests.support.world import simulated


def fill(world, **busy):
    """Nodes of four GPUs, with a pod on each of the first few."""
    world.audit_every_change()
    for name, count in busy.items():
        world.add(node(name, 4), *(running(f"{name}{index}", name, [index]) for index in range(count)))


def kept(leader):
    cluster = leader.term.cluster
    return {cluster.pending[uid].ref.name: min(hold.nodes) for uid, hold in cluster.holds.by_heir.items()}


@pytest.mark.parametrize(("reserve", "winner"), [(True, "big"), (False, "small")])
@simulated
async def test_small_pods_cannot_starve_a_large_one(world, reserve, winner):
    fill(world, a=2, b=4)
    world.add(pod("big", 4))
    await world.start(reserve=reserve)
    await world.pass_time(45)
    world.add(pod("small", 1))
    await world.pass_time(5)
    remove(world, "a0", "a1")
    await world.pass_time(5)
    assert {"big", "small"} & world.placements().keys() == {winner}


@simulated
async def test_a_reservation_moves_only_to_where_less_is_in_its_way(world):
    fill(world, a=2, b=3)
    world.add(pod("big", 4))
    leader = await world.start(reserve=True)
    await world.until(lambda: kept(leader) == {"big": "a"})
    remove(world, "b0")
    await world.pass_time(30)
    assert kept(leader) == {"big": "a"}
    remove(world, "b1")
    await world.until(lambda: kept(leader) == {"big": "b"})


@simulated
async def test_only_a_small_share_is_kept_and_it_passes_to_the_next_in_line(world):
    fill(world, a=1, b=2)
    world.add(pod("big-0", 4), pod("big-1", 4))
    leader = await world.start(reserve=True)
    await world.pass_time(60)
    assert kept(leader) == {"big-0": "a"}
    world.add(pod("small", 1, nodeSelector={"kubernetes.io/hostname": "a"}))
    remove(world, "b0", "b1")
    assert await world.bound("big-0") == "b"
    assert (kept(leader), world.node_of("small")) == ({"big-1": "a"}, None)


@simulated
async def test_nothing_is_kept_for_a_pod_that_could_not_run_anyway(world):
    fill(world, a=1)
    hard = {"requests.nvidia.com/gpumem": "70000", "limits.nvidia.com/gpumem": "70000"}
    world.api.put(QUOTAS, {"metadata": {"name": "q"}, "spec": {"hard": hard}})
    world.add(pod("too-big", 8), pod("too-hungry", 4, cpu=999), pod("over-quota", 4))
    leader = await world.start(reserve=True)
    await world.pass_time(60)
    assert kept(leader) == {}


@simulated
async def test_a_reservation_leaves_a_node_that_is_cordoned(world):
    fill(world, a=1, b=2)
    world.add(pod("big", 4))
    leader = await world.start(reserve=True)
    await world.until(lambda: kept(leader) == {"big": "a"})
    world.edit(NODES, "a", "spec", unschedulable=True)
    await world.until(lambda: kept(leader) == {"big": "b"})


@pytest.mark.parametrize("gang_is_first", [True, False])
@simulated
async def test_a_gang_and_a_large_pod_that_want_the_same_node_both_run(world, gang_is_first):
    fill(world, a=1, b=1)
    await world.start(reserve=True)
    for manifests in (gang("g", 2, 4), [pod("big", 4)])[:: 1 if gang_is_first else -1]:
        world.add(*manifests)
        await world.pass_time(45)
    remove(world, "a0", "b0")
    await world.pass_time(15)
    first = set(world.placements())
    assert first == ({"g-0", "g-1"} if gang_is_first else {"big"})
    remove(world, *first)
    await world.until(lambda: world.node_of("big") if gang_is_first else len(nodes_of(world, "g")) == 2)
