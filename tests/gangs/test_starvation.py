import itertools

from moorage.kube.resources import NODES
from tests.support.gangs import HOST, IN_ONE_RACK, gang, nodes_of, rack, remove, status, succeed
from tests.support.manifests import node, pod
from tests.support.world import simulated


async def fill(world, count, prefix="small"):
    world.add(*(pod(f"{prefix}-{n}", 1) for n in range(count)))
    await world.until(lambda: len(nodes_of(world, prefix)) == count)


@simulated
async def test_freed_devices_accumulate_for_a_big_gang_while_small_pods_keep_coming(world):
    world.audit_every_change()
    world.add(*rack("r", 2))
    await world.start()
    await fill(world, 16)
    world.add(*gang("big", 2, priority=10))
    await world.until(lambda: "It is first in line, and keeps room" in status(world, "big").get("message", ""))
    for n in range(16):
        assert nodes_of(world, "big") == {}
        world.add(pod(f"later-{n}", 1))
        succeed(world, f"small-{n}")
        await world.pass_time(3)
        if n == 12:
            await world.waiting("later-12", "keeps it for gang default/big")
    assert (len(nodes_of(world, "big")), nodes_of(world, "later")) == (2, {})


@simulated
async def test_other_work_uses_what_the_gang_could_not(world):
    world.add(*rack("a", 2), *rack("b", 1), pod("blocker", 1, nodeSelector={HOST: "a-n0"}))
    await world.start()
    await world.bound("blocker")
    world.add(*gang("big", 2, cpu=60, topology=IN_ONE_RACK))
    await world.waiting("big-0", "needs 2 nodes in one rack; the best, a, has 1")
    world.add(pod("gpus", 8), pod("spare-cpu", cpu=4, nodeSelector={HOST: "a-n1"}), pod("more", 1))
    assert [await world.bound("gpus"), await world.bound("spare-cpu")] == ["b-n0", "a-n1"]
    await world.waiting("more", "reserved for a gang")


@simulated
async def test_a_more_urgent_pod_takes_claimed_room(world):
    world.audit_every_change()
    world.add(*rack("r", 2))
    await world.start()
    await fill(world, 15)
    world.add(*gang("big", 2), pod("plain", 1))
    await world.waiting("plain")
    world.add(pod("urgent-0", 1, priority=5), pod("urgent-1", 1, priority=5))
    await world.bound("urgent-0", within=1)
    await world.waiting("urgent-1")
    remove(world, "small-0")
    await world.bound("urgent-1", within=1)
    assert world.node_of("plain") is None


@simulated
async def test_a_gang_that_could_never_fit_claims_nothing_and_the_next_one_does(world):
    daemon = pod("daemon", cpu=10, nodeName="r-n0")
    daemon["metadata"]["ownerReferences"] = [{"kind": "DaemonSet", "name": "d", "uid": "d", "controller": True}]
    world.add(*rack("r", 2), daemon, *gang("huge", 2, cpu=60))
    await world.start()
    await world.waiting("huge-0", "It would not fit even if all other work ended")
    await fill(world, 2)
    world.add(*gang("next", 2), pod("late", 1))
    await world.waiting("late", "keeps it for gang default/next")
    remove(world, "next-0", "next-1")
    await world.bound("late", within=1)


@simulated
async def test_the_claim_moves_to_nodes_that_come_free_sooner(world):
    world.add(*rack("r", 4), *(pod(f"long-{n}", 8, nodeSelector={HOST: f"r-n{n}"}) for n in range(4)))
    await world.start()
    await world.until(lambda: len(world.placements()) == 4)
    world.add(*gang("big", 2), pod("later", 8))
    await world.waiting("later")
    for name in ("long-3", "long-2"):
        remove(world, name)
        await world.pass_time(5)
    assert sorted(nodes_of(world, "big").values()) == ["r-n2", "r-n3"]


@simulated
async def test_waiting_gangs_are_quiet_while_an_unsuitable_node_comes_and_goes(world):
    world.add(*rack("r", 1), *itertools.chain(*(gang(f"g{n}", 2) for n in range(20))))
    await world.start()
    await world.pass_time(30)
    before = len(world.writes())
    for _ in range(10):
        world.add(node("plain", 0))
        await world.pass_time(3)
        world.api.remove(NODES, "plain")
        await world.pass_time(3)
    assert len(world.writes()) == before
