import math

import pytest

from moorage.kube.resources import CONFIG_MAPS, EVENTS, NODES, PODS, Resource
from moorage.model.errors import InvalidInput
from moorage.scheduler.healing.limits import Limits
from tests.support.gangs import IN_ONE_RACK, gang, in_state, member, owned, rack, remove, terminating
from tests.support.healing import FAILED, ask_to_reset, mark, marked, permit
from tests.support.manifests import INVENTORY, as_node, grant, node, pod
from tests.support.sandbox import wait_until
from tests.support.world import simulated

BRAKE = "moorage-scheduler-brake"
BUDGETS = Resource("policy", "v1", "poddisruptionbudgets", namespaced=True)


def on(name, device, node="n", **fields):
    return pod(name, 1, 100, nodeName=node, annotations=grant(main=[(f"{node}-gpu{device}", 100, 0)]), **fields)


def sample(replica, name, **labels):
    return replica.scheduler.metrics.registry.get_sample_value(name, labels)


def told(events, reason):
    return [(event["involvedObject"]["name"], event["message"]) for event in events if event["reason"] == reason]


@simulated
async def test_only_the_pods_on_the_device_are_evicted_and_at_once(world):
    world.add(node("n", 3), on("a", 0), on("b", 0), on("c", 1), on("d", 2), pod("plain", nodeName="n"))
    leader = await world.start()
    mark(world, "n", 1, closed="is cordoned")
    await world.pass_time()
    assert not world.writes()
    assert not [request for request in world.api.requests if "configmaps" in request.path]

    mark(world, "n", 0, **FAILED)
    await world.until(lambda: terminating(world) == ["a", "b"], within=0.1)
    await world.pass_time()
    sent = [request.body["deleteOptions"]["preconditions"]["uid"] for request in world.writes("/eviction")]
    assert sorted(sent) == sorted(world.api.get(PODS, name)["metadata"]["uid"] for name in "ab")
    assert ("a", "device n-gpu0 on node n has the fault Xid-79") in told(world.api.all(EVENTS), "DeviceEviction")
    assert (len(world.writes("configmaps")), sample(leader, "moorage_evictions_total")) == (1, 2)


@simulated
async def test_a_bind_that_lands_late_is_evicted(world):
    world.add(node("n"))
    leader = await world.start()
    leader.wire.apply_late(5, path="/binding")
    leader.wire.lose_request(path="/binding", times=math.inf)
    world.add(pod("late", 1))
    await world.until(lambda: world.writes("/binding"))
    mark(world, "n", 0, **FAILED)
    await world.bound("late")
    await world.until(lambda: terminating(world) == ["late"], within=0.1)


@simulated
async def test_a_queued_bind_is_not_sent_to_a_device_that_has_closed(world):
    world.add(node("n", 100, cpu=1000), *gang("g", 100, 1))
    leader = world.standby("a")
    leader.wire.latency = 0.5
    await world.until(lambda: world.writes("/binding"))
    leader.term.cluster.apply_node(_as_seen(world, range(100)))
    await world.pass_time(5)
    assert 0 < len(world.writes("/binding")) < 100


def _as_seen(world, indexes):
    mark(world, "n", *indexes, closed="is cordoned")
    return as_node(world.api.get(NODES, "n"))


@simulated
async def test_a_refusal_holds_up_no_other_pod_and_is_retried_only_while_the_fault_stands(world):
    world.add(node("n", 2), *(on(f"held{index}", 0) for index in range(40)), on("other", 1))
    leader = await world.start()
    leader.wire.answer(429, retry_after="10", path="/pods/held", times=math.inf)
    mark(world, "n", 0, 1, **FAILED)
    await world.until(lambda: terminating(world) == ["other"], within=0.1)
    await world.pass_time(100)
    assert len(world.writes("/held0/eviction")) == 8
    assert len(told(world.api.all(EVENTS), "EvictionBlocked")) == sample(leader, "moorage_evictions_blocked") == 40

    mark(world, "n", 0, closed="", evict=False)
    leader.wire.heal()
    await world.pass_time()
    assert (terminating(world), sample(leader, "moorage_evictions_blocked")) == (["other"], 0)


@simulated
async def test_a_gang_is_repaired_on_a_good_device_in_its_rack(world):
    world.audit_every_change()
    world.add(*rack("a", 2, 2), *rack("b", 2, 4), *map(owned, gang("g", 3, 1, topology=IN_ONE_RACK)))
    await world.start()
    await in_state(world, "g", "CREATED")
    bad = world.shares_of("g-1")["main"][0][0]
    mark(world, world.node_of("g-1"), int(bad[-1]), **FAILED)
    await world.until(lambda: terminating(world), within=0.1)
    world.add(owned(member("g", "g-3", 3, 1, topology=IN_ONE_RACK)))
    assert (await world.bound("g-3", within=1)).startswith("a-")
    assert world.shares_of("g-3")["main"][0][0] != bad
    await world.pass_time()
    assert terminating(world) == ["g-1"]


@simulated
async def test_the_brake_holds_across_a_change_of_leader_until_its_window_moves(world, caplog):
    world.add(node("n", 30), *(on(f"p{index}", index) for index in range(30)))
    limits = Limits(evict_floor=2, window_seconds=1000)
    leader = await world.start(brake=limits)
    mark(world, "n", 0, 1, 2, **FAILED)
    await world.pass_time()
    assert (len(terminating(world)), sample(leader, "moorage_brake_engaged", act="evict")) == (2, 1)
    assert caplog.text.count("the brake holds back evictions: 2 devices may be emptied in 1,000 s") == 1

    await leader.kill()
    remove(world, *terminating(world))
    successor = await world.start("b", brake=limits)
    await world.pass_time()
    assert (terminating(world), len(world.writes("configmaps"))) == ([], 1)
    await world.until(lambda: terminating(world), within=1000)
    await world.until(lambda: sample(successor, "moorage_brake_engaged", act="evict") == 0)


@simulated
async def test_nothing_is_evicted_when_much_of_the_cluster_fails_together(world):
    world.add(node("n", 30), *(on(f"p{index}", index) for index in range(30)))
    leader = await world.start()
    mark(world, "n", *range(20), **FAILED)
    await world.pass_time(8000)
    assert (world.writes(), sample(leader, "moorage_brake_engaged", act="evict")) == ([], 1)


@pytest.mark.parametrize("trouble", ["garbled", "forbidden"])
@simulated
async def test_nothing_is_evicted_that_cannot_be_counted(world, trouble, caplog):
    world.add(node("n"), on("p", 0))
    leader = await world.start()
    stored = '{"version":2}' if trouble == "garbled" else '{"version":1}'
    world.api.put(
        CONFIG_MAPS, {"metadata": {"name": BRAKE, "namespace": "kube-system"}, "data": {"spent.json": stored}}
    )
    leader.wire.answer(403, method="PUT", path="configmaps", times=math.inf)
    mark(world, "n", 0, **FAILED)
    await world.pass_time()
    assert not terminating(world)
    assert "its count cannot be kept" in caplog.text
    world.api.remove(CONFIG_MAPS, BRAKE, "kube-system")
    await world.until(lambda: terminating(world), within=5)


@simulated
async def test_a_permit_waits_for_pods_that_are_bound_or_being_bound(world):
    world.add(node("n"), on("old", 0))
    leader = await world.start()
    leader.wire.answer(500, path="/binding", times=math.inf)
    world.add(pod("new", 1, 100))
    await world.until(lambda: world.writes("/binding"))
    ask_to_reset(world, "n", "r1")
    await world.pass_time()
    remove(world, "old")
    await world.pass_time()
    assert (permit(world, "n"), sample(leader, "moorage_devices_by_phase", phase="AwaitingPermit")) == (None, 1)
    remove(world, "new")
    await world.until(lambda: permit(world, "n") == "r1", within=0.1)
    await world.pass_time()
    assert sample(leader, "moorage_reset_permits_total") == len(world.writes("/nodes/")) == 1


@simulated
async def test_a_permit_does_not_wait_for_a_pod_that_the_agent_keeps_from_starting(world):
    world.add(node("n"), on("refused", 0) | {"status": {"phase": "Pending"}})
    await world.start()
    ask_to_reset(world, "n", "r1")
    await world.until(lambda: permit(world, "n") == "r1")


@simulated
async def test_resets_are_bounded_at_once_and_in_a_window(world):
    limits = Limits(resets_at_once=1, reset_floor=2)
    world.add(*map(node, "abc"))
    leader = await world.start(brake=limits)
    for name in "abc":
        ask_to_reset(world, name, "r")
    await world.pass_time()
    await leader.kill()
    await world.start("b", brake=limits)
    await world.pass_time()
    assert [permit(world, name) for name in "abc"] == ["r", None, None]
    ask_to_reset(world, "a", "")
    await world.until(lambda: permit(world, "b"), within=0.5)
    ask_to_reset(world, "b", "")
    await world.pass_time()
    assert not permit(world, "c")
    await world.until(lambda: permit(world, "c"), within=3600)


@pytest.mark.parametrize("bad", [{"evict_fraction": math.nan}, {"reset_floor": -1}, {"window_seconds": 0}])
def test_bad_limits_name_their_flag(bad):
    with pytest.raises(InvalidInput, match=r"^--(evict-fraction|reset-floor|brake-window) is"):
        Limits(**bad)


def test_a_disruption_budget_delays_only_its_own_pod(live):
    live.add(node("n", 2), on("guarded", 0, labels={"app": "a"}), on("free", 0), on("elsewhere", 1))
    running = {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}
    live.call("PATCH", PODS.path("default", "guarded", "status"), running)
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": "a"}}}
    live.call("POST", BUDGETS.path("default"), {"metadata": {"name": "b"}, "spec": spec})

    def allow(disruptions):
        status = {"observedGeneration": 1, "disruptionsAllowed": disruptions, "expectedPods": 1}
        live.call("PATCH", BUDGETS.path("default", "b", "status"), {"status": status})

    def leaving():
        return {p["metadata"]["name"] for p in live.all(PODS) if "deletionTimestamp" in p["metadata"]}

    try:
        allow(0)
        live.start()
        inventory = marked(node("n", 2), 0, **FAILED)["metadata"]["annotations"][INVENTORY]
        live.call("PATCH", NODES.path(None, "n"), {"metadata": {"annotations": {INVENTORY: inventory}}})
        [(name, message)] = wait_until(lambda: told(live.all(EVENTS), "EvictionBlocked"))
        assert (name, "disruption budget" in message) == ("guarded", True)
        wait_until(lambda: leaving() == {"free"})
        allow(1)
        wait_until(lambda: leaving() == {"free", "guarded"})
    finally:
        live.remove(BUDGETS)
        live.call("DELETE", CONFIG_MAPS.path("kube-system", BRAKE))
