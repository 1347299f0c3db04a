"""A standby that has kept its books warm takes over."""

import gc
import math
import weakref

import pytest

from moorage.dialects.writes import NUDGE
from moorage.kube import client, informer
from moorage.kube.resources import LEASES, NODES, PODS
from tests.support.gangs import gang, in_state, nodes_of, rack, remove, seats
from tests.support.manifests import container, grant, node, pod
from tests.support.residents import running
from tests.support.world import simulated

LEASE_SECONDS = 15


@pytest.fixture(autouse=True)
def _every_cluster_is_large(monkeypatch):
    monkeypatch.setattr(informer, "FEW_OBJECTS", 0)


async def leader_and_standby(world):
    leader, standby = await world.start("a"), world.standby("b")
    await world.pass_time(1)
    return leader, standby


async def kill_after_a_renewal(world, leader):
    """Returns when that was."""
    before = world.api.all(LEASES)
    await world.until(lambda: world.api.all(LEASES) != before)
    await leader.kill()
    return world.clock.monotonic()


def lists_since(world, moment):
    paths = [request.path for request in world.api.requests if request.client == "b" and request.time >= moment]
    return {kind for kind in ("nodes", "pods") if any(f"/{kind}?limit=500" in path for path in paths)}


@simulated
async def test_binds_resume_as_the_lease_expires_with_no_list_of_nodes_or_pods(world):
    world.add(node("n", 2), pod("early", 1))
    leader, _ = await leader_and_standby(world)
    killed_at = await kill_after_a_renewal(world, leader)
    world.add(pod("late", 1))
    await world.bound("late")
    assert LEASE_SECONDS - 0.1 < world.writes("/binding")[-1].time - killed_at < LEASE_SECONDS + 0.1
    assert lists_since(world, killed_at) == set()
    assert world.shares_of("late") != world.shares_of("early")


UPSETS = {
    "a stalled watch": (lambda world, wire: None, {"nodes", "pods"}),
    "a watch that is slow": (lambda world, wire: world.api.on_change.append(released_by_a_nudge(wire)), set()),
    "history that has expired": (lambda world, wire: world.api.expire_history(), {"nodes", "pods"}),
    "no present version": (lambda world, wire: wire.answer(500, path="?limit=1", times=2), {"nodes", "pods"}),
}


def released_by_a_nudge(wire):
    return lambda change: NUDGE in (change.new or {}).get("metadata", {}).get("annotations", {}) and wire.release()


@pytest.mark.parametrize(("upset", "listed"), UPSETS.values(), ids=list(UPSETS))
@simulated
async def test_a_new_leader_sees_what_its_watches_had_not_shown(world, upset, listed):
    world.add(node("full"), node("cordoned", 2), node("deleted", 2), node("freed"))
    world.add(pod("old", 1, nodeName="freed", annotations=grant(main=[("freed-gpu0", 16000, 0)])))
    leader, standby = await leader_and_standby(world)
    world.audit_every_change()
    standby.wire.hold(PODS)
    standby.wire.hold(NODES)
    world.add(pod("unseen", 1, nodeSelector={"kubernetes.io/hostname": "full"}))
    await world.bound("unseen")
    killed_at = await kill_after_a_renewal(world, leader)
    world.edit(NODES, "cordoned", "spec", unschedulable=True)
    world.api.remove(NODES, "deleted")
    world.add(pod("first", 1), pod("second", 1))
    upset(world, standby.wire)
    await world.until(lambda: standby.term)
    assert lists_since(world, killed_at) == listed
    standby.wire.release()
    await world.waiting("second")
    remove(world, "old")
    await world.pass_time()
    assert world.placements() == {"unseen": "full", "first": "freed"}


@simulated
async def test_a_leader_that_may_not_nudge_lists_again(world):
    world.add(node("n", 2), pod("early", 1))
    leader, standby = await leader_and_standby(world)
    standby.wire.answer(403, method="PATCH", path="/nodes/", times=math.inf)
    killed_at = await kill_after_a_renewal(world, leader)
    world.add(pod("late", 1))
    await world.bound("late")
    assert "nodes" in lists_since(world, killed_at)


@simulated
async def test_only_moorages_own_pods_are_nudged(world):
    world.add(node("n", 2), pod("a-stranger", nodeName="n", schedulerName="other"), pod("ours", 1))
    leader, standby = await leader_and_standby(world)
    await leader.stop()
    await world.until(lambda: standby.term)
    nudged = [each["metadata"]["name"] for each in world.api.all(PODS) if NUDGE in each["metadata"]["annotations"]]
    assert nudged == ["ours"]


@simulated
async def test_a_standby_writes_nothing_and_keeps_nothing_of_what_has_come_and_gone(world):
    world.add(*rack("r", 2))
    _, standby = await leader_and_standby(world)
    waiting = standby.scheduler._term
    for number in range(3):
        nominee = pod(f"nominee-{number}", 99, status={"nominatedNodeName": "r-n0"})
        world.add(*gang(f"g{number}", 2), pod(f"plain-{number}", cpu=1), nominee)
        await in_state(world, f"g{number}", "CREATED")
        cluster = waiting.cluster
        assert [bool(booking.grants) for booking in cluster.ledger.bookings.values()].count(True) == 2
        assert not any(booking.holder for booking in cluster.ledger.bookings.values())
        assert not any((cluster.pending, cluster.keeper.gangs, cluster.holds.by_heir, waiting.decider.lines))
        remove(world, *(each["metadata"]["name"] for each in world.api.all(PODS)))
        await world.pass_time()
    assert not any((cluster.ledger.bookings, cluster.occupants.by_uid, waiting.informers._set_aside))
    assert {request.method for request in world.api.requests if request.client == "b"} == {"GET"}


@simulated
async def test_a_new_leader_finishes_the_last_plan_of_the_old_one(world):
    world.add(*rack("r", 4))
    leader, standby = await leader_and_standby(world)
    leader.wire.lose_request(path="/binding", times=math.inf)
    world.add(*gang("g", 2))
    await in_state(world, "g", "PREPARED")
    planned = seats(world, "g")
    await leader.kill()
    world.add(*rack("a", 2), *(pod(f"rival-{number}", 8) for number in range(6)))
    await in_state(world, "g", "CREATED")
    assert list(nodes_of(world, "g").values()) == planned
    assert {write.client for write in world.writes("/binding")[-2:]} == {standby.wire.name}


@simulated
async def test_a_deposed_leader_forgets_the_bookings_that_it_had_only_assumed(world):
    world.add(node("n"))
    first, second = await leader_and_standby(world)
    first.wire.lose_request(path="/binding", times=math.inf)
    world.add(pod("p", 1))
    await world.until(lambda: first.term.cluster.assumed)
    books = weakref.ref(first.term.cluster)
    second.wire.lose_request(path="/binding", times=math.inf)
    first.wire.answer(500, path="/leases", times=math.inf)
    await world.until(lambda: second.term)
    first.wire.heal()
    await second.kill()
    assert await world.bound("p") == "n"
    gc.collect()
    assert books() is None


@simulated
async def test_a_new_leader_knows_the_members_of_a_running_gang(world):
    world.add(*rack("r", 2), *(members := gang("g", 2)))
    leader, standby = await leader_and_standby(world)
    await in_state(world, "g", "CREATED")
    before = nodes_of(world, "g")
    await leader.kill()
    await world.until(lambda: standby.term)
    world.add(pod("rival", 8))
    remove(world, "g-1")
    await in_state(world, "g", "RESCHEDULING")
    world.add(members[1])
    await in_state(world, "g", "CREATED")
    assert world.placements() == before


@simulated
async def test_a_pod_that_is_set_aside_does_not_keep_its_page(world):
    main = container(gpus=1, env=[{"name": "A", "value": "b"}])
    world.add(pod("p", containers=[main], volumes=[{"name": "v", "emptyDir": {}}]))
    _, standby = await leader_and_standby(world)
    [kept] = standby.scheduler._term.informers._set_aside.values()
    raws = [kept.spec.containers[0].env, *kept.spec.volumes[0].values()]
    assert all(raw.copy() is raw for raw in raws)  # Only a view is copied.


@simulated
async def test_a_standby_is_ready_once_it_has_listed(world):
    await world.start("a")
    standby = world.standby("b")
    standby.wire.answer(500, path="/pods", times=math.inf)
    await world.pass_time(10)
    assert await standby.scheduler.why_not_ready() == "catching up with the cluster"
    standby.wire.heal()
    await world.pass_time(10)
    assert await standby.scheduler.why_not_ready() == ""


@simulated
async def test_a_replica_that_was_ready_stays_so_while_it_catches_up_again_but_not_for_ever(world):
    leader, standby = await leader_and_standby(world)
    assert await standby.scheduler.why_not_ready() == ""
    standby.wire.answer(500, path="/pods", times=math.inf)
    await leader.stop()
    await world.pass_time(60)
    assert (standby.term, await standby.scheduler.why_not_ready()) == (None, "")
    await world.pass_time(300)
    assert await standby.scheduler.why_not_ready() == "catching up with the cluster"


@simulated
async def test_nobody_is_evicted_for_room_that_a_relist_is_about_to_show_free(world, monkeypatch):
    monkeypatch.setattr(client, "PAGE_SIZE", 1)
    world.add(node("m"), node("n"), running("stays", "m", 0), running("gone", "n", 0, priority=5))
    leader = await world.start()
    leader.wire.answer(429, retry_after="10", path="continue=", times=5)
    leader.wire.hold()
    remove(world, "gone")
    world.add(pod("urgent", 1, priority=1))
    world.api.expire_history()
    leader.wire.release()
    assert await world.bound("urgent") == "n"
    assert world.writes("/eviction") == []
