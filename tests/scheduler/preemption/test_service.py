"""Preemption by whole schedulers, on virtual time and on a real API server."""

import math

import pytest

from moorage.kube.resources import BUDGETS, EVENTS, GANGS, NODES, PODS, Resource
from tests.support.contest import budget
from tests.support.extender import ask_filter, foreign
from tests.support.gangs import IN_ONE_RACK, gang, group, in_state, nodes_of, rack, remove, tenant, terminating
from tests.support.manifests import GPU, node, pod
from tests.support.queues import LABEL, put, queue
from tests.support.residents import running
from tests.support.sandbox import wait_until
from tests.support.tables import cases
from tests.support.world import simulated

PRIORITY_CLASSES = Resource("scheduling.k8s.io", "v1", "priorityclasses", namespaced=False)
GUARDED = {"app": "guarded"}


def nominee(cluster, name):
    return cluster.get(PODS, name).get("status", {}).get("nominatedNodeName")


def disruption(cluster, name):
    conditions = cluster.get(PODS, name).get("status", {}).get("conditions", [])
    return next(((c["reason"], c["message"]) for c in conditions if c["type"] == "DisruptionTarget"), None)


def told(cluster, reason):
    return [(e["involvedObject"]["name"], e["message"]) for e in cluster.all(EVENTS) if e["reason"] == reason]


@simulated
async def test_freed_room_is_held_for_the_preemptor_and_the_victims_are_told(world):
    world.add(node("n", 2), running("a", "n", 0), running("b", "n", 1), pod("small", 1), pod("new", 2, priority=1))
    world.audit_every_change()
    await world.start()
    await world.until(lambda: len(told(world.api, "Preempted")) == 2)
    assert ("a", "Preempted by pod default/new") in told(world.api, "Preempted")
    assert disruption(world.api, "a") == ("PreemptionByScheduler", "Preempted by pod default/new")
    assert nominee(world.api, "new") == "n"
    remove(world, "a")
    await world.pass_time(60)
    assert world.node_of("small") is None
    remove(world, "b")
    assert await world.bound("new") == "n"


@simulated
async def test_a_refused_dry_run_evicts_nobody_and_is_tried_ever_more_seldom(world):
    world.add(node("n", 2), running("a", "n", 0), running("b", "n", 1))
    leader = await world.start()
    leader.wire.answer(429, times=math.inf, path="/b/eviction")
    world.add(pod("new", 2, priority=1))
    await world.pass_time(120)
    assert (terminating(world), nominee(world.api, "new")) == ([], None)
    assert 2 <= len(world.writes("/b/eviction")) <= 4
    assert "pod default/b cannot be evicted for pod default/new" in told(world.api, "PreemptionRefused")[0][1]
    leader.wire.heal()
    await world.until(lambda: terminating(world) == ["a", "b"], within=120)


@simulated
async def test_a_budget_that_runs_out_after_the_dry_run_spares_the_rest(world):
    world.add(node("n", 3), running("free", "n", 2), *(running(f"g{i}", "n", i, labels=GUARDED) for i in (0, 1)))
    world.api.put(BUDGETS, budget("guard", 2, **GUARDED))
    leader = await world.start()
    leader.wire.hold(BUDGETS)
    world.api.put(BUDGETS, budget("guard", 1, **GUARDED))
    world.add(pod("new", 3, priority=1))
    await world.pass_time(30)
    assert terminating(world) == ["g0"]


@simulated
async def test_an_eviction_whose_answer_is_lost_is_sent_again(world):
    world.add(node("n"), running("a", "n", 0))
    leader = await world.start()
    leader.wire.lose_answer(times=2, path="/eviction")
    world.add(pod("new", 1, priority=1))
    await world.until(lambda: terminating(world) == ["a"], within=5)


@simulated
async def test_a_new_leader_keeps_the_room_and_evicts_no_second_set(world):
    world.add(
        node("m", 2), node("n", 2), running("a", "m", 0), running("b", "m", 1), running("c", "n", 0, 1, priority=1)
    )
    world.add(pod("older", 1, priority=5, preemptionPolicy="Never"), pod("new", 2, priority=5))
    leader = await world.start()
    await world.until(lambda: terminating(world) == ["a", "b"])
    await leader.kill()
    remove(world, "a")
    await world.start("b")
    await world.pass_time(30)
    assert (terminating(world), world.node_of("older"), nominee(world.api, "new")) == (["b"], None, "m")
    remove(world, "b")
    assert await world.bound("new") == "m"


@simulated
async def test_a_gang_replaces_a_gang_across_a_change_of_leader(world):
    world.add(*rack("r1", 2), *rack("r2", 2), *gang("low", 2, topology=IN_ONE_RACK))
    world.add(*gang("mid", 2, topology=IN_ONE_RACK, priority=1))
    world.audit_every_change()
    leader = await world.start()
    await in_state(world, "low", "CREATED")
    await in_state(world, "mid", "CREATED")
    home = set(nodes_of(world, "low").values())
    world.add(*gang("new", 2, topology=IN_ONE_RACK, priority=5))
    await world.until(lambda: terminating(world) == ["low-0", "low-1"])
    assert {nominee(world.api, name) for name in ("new-0", "new-1")} == home
    await leader.kill()
    remove(world, "low-0")
    world.add(gang("low", 2, topology=IN_ONE_RACK)[0], pod("small", 1))
    await world.start("b")
    await world.pass_time(20)
    assert (terminating(world), world.node_of("small"), world.node_of("low-0")) == (["low-1"], None, None)
    remove(world, "low-1")
    await in_state(world, "new", "CREATED")
    assert set(nodes_of(world, "new").values()) == home


@cases(
    "rivals",
    {
        "an older pod": lambda: [pod("older", 1, priority=5, preemptionPolicy="Never")],
        "an older gang that has become whole": lambda: gang("older", 2, 4, priority=5, preemptionPolicy="Never"),
    },
)
@simulated
async def test_a_new_leader_holds_a_gangs_room_before_it_places_anything(world, rivals):
    early, *late = rivals()
    world.add(node("m", 8), node("n", 8), running("a", "m", *range(8)), running("b", "n", *range(8)), early)
    leader = await world.start()
    await world.pass_time(5)
    world.add(*gang("new", 2, priority=5))
    await world.until(lambda: terminating(world) == ["a", "b"])
    await leader.kill()
    remove(world, "a")
    world.add(*late)
    await world.start("b")
    await world.pass_time(20)
    assert world.placements() == {"b": "n"}
    assert {nominee(world.api, name) for name in ("new-0", "new-1")} == {"m", "n"}
    remove(world, "b")
    await in_state(world, "new", "CREATED")


@simulated
async def test_a_gang_keeps_its_room_when_a_new_leader_finds_that_its_queue_bars_a_model(world):
    queued = {"labels": {LABEL: "team"}}
    put(world, queue("team", limit=0, model="Z2"))
    world.add(node("m", 8), node("n", 8), node("barred", 8, model="Z2"))
    world.add(running("a", "m", *range(8), **queued), running("b", "n", *range(8), **queued))
    world.add(*gang("new", 2, priority=5, **queued))
    leader = await world.start()
    await world.until(lambda: terminating(world) == ["a", "b"])
    await leader.kill()
    remove(world, "a")
    world.add(pod("urgent", 1, priority=6, preemptionPolicy="Never", **queued))
    await world.start("b")
    await world.pass_time(20)
    assert world.placements() == {"b": "n"}
    remove(world, "b")
    await in_state(world, "new", "CREATED")


@simulated
async def test_the_claim_of_an_older_gang_does_not_end_the_hold_of_its_equal(world):
    early, late = gang("older", 2, 4, priority=5, preemptionPolicy="Never")
    world.add(node("n", 8), running("a", "n", *range(4)), running("b", "n", *range(4, 8)), early)
    await world.start()
    await world.pass_time(5)
    world.add(pod("new", 8, priority=5))
    await world.until(lambda: terminating(world) == ["a", "b"])
    remove(world, "a")
    world.add(late)
    await world.pass_time(20)
    assert nominee(world.api, "new") == "n"
    remove(world, "b")
    assert await world.bound("new") == "n"


@simulated
async def test_a_broken_gang_gives_up_its_reserved_seats_with_its_pods(world):
    world.add(node("n", 2), *gang("low", 2, 1))
    await world.start()
    await in_state(world, "low", "CREATED")
    remove(world, "low-1")
    await in_state(world, "low", "RESCHEDULING")
    world.add(pod("new", 2, priority=5))
    await world.until(lambda: terminating(world) == ["low-0"])
    remove(world, "low-0")
    world.add(*gang("low", 2, 1))
    await world.bound("new")
    assert nodes_of(world, "low") == {}


@simulated
async def test_a_placement_group_and_its_pods_are_never_victims(world):
    world.add(node("n", 2), tenant("pg", "inside", 1))
    world.api.put(GANGS, group("pg", {GPU: "1"}, {GPU: "1"}))
    await world.start()
    await world.bound("inside")
    world.add(pod("new", 1, priority=5))
    await world.pass_time(30)
    assert (terminating(world), world.node_of("new")) == ([], None)


@simulated
async def test_a_hold_is_planned_again_when_a_higher_priority_takes_it_and_cleared_when_its_node_goes(world):
    world.add(node("m"), node("n"), running("a", "m", 0), running("b", "n", 0, priority=1), pod("new", 1, priority=5))
    await world.start()
    await world.until(lambda: terminating(world) == ["a"])
    world.add(pod("higher", 1, priority=9))
    await world.until(lambda: terminating(world) == ["a", "b"])
    assert (nominee(world.api, "higher"), nominee(world.api, "new")) == ("m", "n")
    world.api.remove(NODES, "n")
    await world.until(lambda: nominee(world.api, "new") is None)


@simulated
async def test_another_schedulers_nominee_counts_for_equal_and_lower_priorities(world):
    theirs = pod("theirs", cpu=3, priority=5, schedulerName="other", status={"nominatedNodeName": "n"})
    world.add(node("n", cpu=4), theirs, pod("equal", cpu=2, priority=5))
    await world.start()
    await world.waiting("equal")
    world.add(pod("higher", cpu=2, priority=6))
    await world.bound("higher")
    remove(world, "theirs")
    await world.bound("equal")


@simulated
async def test_a_nomination_of_its_own_gives_a_pod_no_right_to_the_room_of_another_schedulers_nominee(world):
    nominated = {"cpu": 3, "priority": 5, "status": {"nominatedNodeName": "n"}}
    world.add(node("n", cpu=4), pod("ours", **nominated), pod("theirs", schedulerName="other", **nominated))
    await world.start()
    await world.pass_time(60)
    assert world.node_of("ours") is None
    remove(world, "theirs")
    await world.bound("ours")


@simulated
async def test_of_two_nominees_that_exclude_each_other_the_one_whose_victim_is_leaving_keeps_the_node(world):
    nominated = {"cpu": 33, "priority": 5, "status": {"nominatedNodeName": "n"}}
    world.add(node("n", 1, cpu=64), running("victim", "n", 0), pod("heir", 1, **nominated))
    leader = await world.start()
    await world.until(lambda: terminating(world) == ["victim"])
    await leader.kill()
    world.add(pod("rival", **nominated))
    await world.start("b")
    await world.pass_time(20)
    assert (nominee(world.api, "heir"), nominee(world.api, "rival"), world.node_of("rival")) == ("n", None, None)
    remove(world, "victim")
    assert await world.bound("heir") == "n"


@simulated
async def test_a_pod_tries_its_nominee_first_and_loses_one_that_is_of_no_use(world):
    world.add(node("m", 2), node("n", 2), running("a", "m", 0))
    world.add(pod("p", 1, status={"nominatedNodeName": "n"}), pod("q", 3, status={"nominatedNodeName": "m"}))
    await world.start()
    assert await world.bound("p") == "n"
    await world.until(lambda: nominee(world.api, "q") is None)


@simulated
async def test_the_extender_gives_held_room_only_to_a_higher_priority(world):
    world.add(node("n", 2), running("a", "n", 0), pod("new", 2, priority=5))
    world.add(foreign("equal", 1, priority=5), foreign("higher", 1, priority=6))
    leader = await world.start()
    await world.until(lambda: terminating(world))
    assert not (await ask_filter(world, leader, "equal", "n")).get("NodeNames")
    assert (await ask_filter(world, leader, "higher", "n"))["NodeNames"] == ["n"]


def test_a_real_budget_delays_preemption_until_it_allows_the_whole_set(live):
    live.add(node("n", 2), *(running(name, "n", index, labels=GUARDED) for index, name in enumerate("ab")))
    for name in "ab":
        ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        live.call("PATCH", PODS.path("default", name, "status"), {"status": ready})
    live.call("POST", PRIORITY_CLASSES.path(), {"metadata": {"name": "urgent"}, "value": 100})
    spec = {"minAvailable": 0, "selector": {"matchLabels": GUARDED}}
    live.call("POST", BUDGETS.path("default"), {"metadata": {"name": "guard"}, "spec": spec})

    def allow(disruptions):
        status = {"observedGeneration": 1, "disruptionsAllowed": disruptions, "expectedPods": 2}
        live.call("PATCH", BUDGETS.path("default", "guard", "status"), {"status": status})

    try:
        allow(1)
        live.start()
        live.add(pod("new", 2, priorityClassName="urgent"))
        live.waiting("new")
        assert not [p for p in live.all(PODS) if "deletionTimestamp" in p["metadata"]]
        allow(2)
        named = ("PreemptionByScheduler", "Preempted by pod default/new")
        wait_until(lambda: disruption(live, "a") == disruption(live, "b") == named)
        assert (nominee(live, "new"), live.get(BUDGETS, "guard")["status"]["disruptionsAllowed"]) == ("n", 0)
        live.remove(PODS, "a")
        live.remove(PODS, "b")
        assert live.bound("new") == "n"
    finally:
        live.remove(BUDGETS)
        live.remove(PRIORITY_CLASSES, "urgent")


@pytest.mark.parametrize("fault", ["the clearing loses a race", "the nomination lands after the clearing"])
@simulated
async def test_a_nomination_that_no_longer_holds_is_cleared_in_the_end(world, fault):
    world.add(node("n", 1), running("a", "n", 0))
    leader = await world.start()
    world.add(pod("new", 1, priority=1))
    await world.until(lambda: terminating(world))
    await world.pass_time(5)
    if fault == "the clearing loses a race":
        leader.wire.answer(409, path="/new/status", times=3)
    world.edit(NODES, "n", "spec", unschedulable=True)
    await world.until(lambda: not nominee(world.api, "new"))
    if fault == "the nomination lands after the clearing":
        world.edit(PODS, "new", "status", nominatedNodeName="n")
        await world.until(lambda: not nominee(world.api, "new"))


@simulated
async def test_a_nomination_is_cleared_when_the_bind_that_used_it_is_refused(world):
    world.add(node("n", 1), running("a", "n", 0), pod("new", 1, priority=1))
    leader = await world.start()
    await world.until(lambda: terminating(world))
    leader.wire.answer(403, path="/binding")
    remove(world, "a")
    await world.waiting("new", "refused")
    world.api.remove(NODES, "n")
    await world.until(lambda: not nominee(world.api, "new"))
