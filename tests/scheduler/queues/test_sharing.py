"""Queues in a running scheduler, on virtual time."""

import pytest
from prometheus_client import generate_latest

from moorage.kube.resources import GANGS, NODES, PODS, QUEUES
from moorage.model.queues import WHOLE
from moorage.scheduler.advice.queues import advise
from moorage.scheduler.settings import Settings
from moorage.scheduler.views.queues import views
from moorage.scheduler.views.snapshot import take_snapshot
from tests.support.gangs import gang, group, remove, status, tenant, terminating
from tests.support.manifests import node, pod
from tests.support.queues import LABEL, condition, pods, put, queue, running
from tests.support.world import simulated


async def settle(world, seconds=20):
    """Play the kubelet: evicted pods go. Returns their names."""
    gone = []
    for _ in range(seconds // 2):
        await world.pass_time(2)
        remove(world, *(names := terminating(world)))
        gone += names
    return gone


@simulated
async def test_with_no_queues_the_label_means_nothing_and_costs_nothing(world):
    world.add(node("n", 2), *pods("nowhere", 2))
    replica = await world.start()
    await world.until(lambda: running(world, "nowhere") == 2)
    assert not [o for o in replica.term.engine.ledger.observers if type(o).__module__.startswith("moorage.queues")]
    assert not replica.term.cluster.queues.demand.wishes


@pytest.mark.parametrize("limit", [0.75, "750m"])
@simulated
async def test_a_limit_counts_shares_and_lets_the_next_through_as_it_eases(world, limit):
    put(world, queue("a", limit=limit))
    world.add(node("n", 2), *pods("a", 5, mib=4000))
    await world.start()
    reason, message = await world.waiting("a-3")
    assert (reason, message) == ("QuotaExceeded", "exceeding the limit of the queue a, which allows 0.75 of Z1.")
    assert running(world, "a") == 3
    remove(world, "a-0")
    await world.bound("a-3")
    assert not world.node_of("a-4")
    put(world, queue("a", limit=1))
    await world.bound("a-4")


@pytest.mark.parametrize("model", ["Z1", "Z2"], ids=["others are left", "the last of its model"])
@simulated
async def test_a_pod_on_a_deleted_node_counts_until_it_goes(world, model):
    put(world, queue("a", limit=1), queue("b", guarantee=1))
    world.add(node("lost", 1), *pods("a", 1))
    replica = await world.start()
    await world.bound("a-0")
    world.api.remove(NODES, "lost")
    world.add(node("other", 1, model=model), *pods("b", 2))
    await world.bound("b-0")
    remove(world, "b-0")
    await world.bound("b-1")
    world.add(node("new", 1), *pods("a", 1, prefix="next", nodeSelector={"kubernetes.io/hostname": "new"}))
    assert (await world.waiting("next-0", "the queue a, which allows 1 of Z1"))[0] == "QuotaExceeded"
    assert replica.term.cluster.queues.statuses()["a"].standings[0].used == WHOLE
    remove(world, "a-0")
    assert await world.bound("next-0") == "new"


@simulated
async def test_pods_on_a_deleted_node_do_not_make_their_queue_a_borrower(world):
    on_kept = {"nodeSelector": {"kubernetes.io/hostname": "kept"}}
    put(world, queue("a", guarantee=2), queue("b", guarantee=2))
    world.add(node("lost", 2), *pods("a", 2))
    await world.start()
    await world.until(lambda: running(world, "a") == 2)
    world.api.remove(NODES, "lost")
    world.add(node("kept", 2), node("other", 2), *pods("a", 2, prefix="next", **on_kept))
    await world.until(lambda: running(world, "next") == 2)
    world.add(*pods("b", 2, **on_kept))
    assert await settle(world) == []

    world.add(node("lost", 2))
    assert sorted(await settle(world)) == ["next-0", "next-1"]


@simulated
async def test_a_queue_that_has_lost_its_node_reclaims_its_guarantee_but_only_up_to_its_limit(world):
    put(world, queue("a", guarantee=2, limit=3), queue("b"))
    world.add(node("lost", 2), *pods("a", 2))
    await world.start()
    await world.until(lambda: running(world, "a") == 2)
    world.api.remove(NODES, "lost")
    world.add(node("kept", 2), *pods("b", 2))
    await world.until(lambda: running(world, "b") == 2)
    world.add(*pods("a", 2, prefix="next"))
    assert len(await settle(world)) == running(world, "next") == 1


@simulated
async def test_a_parents_limit_binds_its_children_together(world):
    put(world, queue("lab", limit=3), queue("a", parent="lab"), queue("b", parent="lab"))
    world.add(node("n", 8), *pods("a", 3), *pods("b", 3))
    await world.start()
    await world.waiting("b-2", "the queue lab, which allows 3 of Z1")
    assert sorted([running(world, "a"), running(world, "b")]) == [1, 2]


@simulated
async def test_a_pod_goes_to_a_model_that_is_still_allowed(world):
    put(world, queue("a", limit=1))
    world.add(node("n1", 4), node("n2", 2, model="Z2"), *pods("a", 4))
    world.add(*pods("a", 1, prefix="pinned", nodeSelector={"kubernetes.io/hostname": "n1"}, priority=-1))
    await world.start(preempt=False)
    await world.waiting("a-3")
    assert sorted(world.placements().values()) == ["n1", "n2", "n2"]
    assert (await world.waiting("pinned-0"))[0] == "QuotaExceeded"
    remove(world, next(name for name, where in world.placements().items() if where == "n1"))
    assert await world.bound("a-3") == "n1"


@simulated
async def test_a_gang_passes_a_limit_whole_or_not_at_all(world):
    put(world, queue("a", limit=3))
    world.add(node("n", 8), *gang("g", 4, 1, labels={LABEL: "a"}))
    await world.start()
    assert (await world.waiting("g-0", "the queue a, which allows 3 of Z1"))[0] == "QuotaExceeded"
    assert not world.placements()
    world.add(node("other", 4, model="Z2"))
    await world.until(lambda: running(world, "g") == 4)
    assert set(world.placements().values()) == {"other"}


@simulated
async def test_a_placement_group_counts_in_its_namespaces_default_queue(world):
    put(world, queue("a", limit=2, default=True))
    world.add(node("n", 8))
    world.api.put(GANGS, group("held", {"GPU": 2}))
    await world.start()
    await world.until(lambda: status(world, "held").get("state") == "CREATED")
    world.add(pod("p", 1))
    await world.waiting("p", "the queue a")
    world.api.remove(GANGS, "held")
    await world.bound("p")


@simulated
async def test_a_pod_cannot_carry_a_bundle_into_another_queue(world):
    put(world, queue("a", default=True), queue("b", limit=0))
    world.api.put(GANGS, group("held", {"GPU": 2}))
    stranger = tenant("held", "stranger", 1)
    stranger["metadata"]["labels"][LABEL] = "b"
    world.add(node("n", 8), stranger, tenant("held", "native", 1))
    await world.start()
    await world.bound("native")
    await world.waiting("stranger", "it is in the queue b, and the group in the queue a")


REFUSALS = {
    "an unknown queue": ([], "the queue a does not exist"),
    "another namespace's queue": ([queue("a", namespaces=["other"])], "is not open to the namespace default"),
    "a cycle": ([queue("a", parent="c"), queue("c", parent="a")], "cycle: a > c > a"),
    "an unknown parent": ([queue("a", parent="gone")], "Its parent gone does not exist"),
    "a bad amount": ([queue("a", "lots")], "spec.devices[0].guarantee is 'lots'"),
    "a spec that cannot be decoded": ([queue("a", weight="heavy")], "It cannot be read"),
}


@pytest.mark.parametrize(("queues", "text"), REFUSALS.values(), ids=list(REFUSALS))
@simulated
async def test_work_in_an_unusable_queue_waits_and_stops_no_other(world, queues, text):
    put(world, queue("b"), *queues)
    world.add(node("n", 8), *pods("a", 1), *gang("g", 2, 1, labels={LABEL: "a"}), *pods("b", 1))
    await world.start()
    assert (await world.waiting("a-0", text))[0] == "QueueUnavailable"
    await world.waiting("g-0", text)
    await world.bound("b-0")
    put(world, queue("a"))
    await world.until(lambda: len(world.placements()) == 4)


@simulated
async def test_other_schedulers_queue_names_count_only_if_such_a_queue_exists(world):
    put(world, queue("a", limit=0))
    world.add(node("n", 8), pod("kueue", 1, labels={"kueue.x-k8s.io/queue-name": "a"}))
    world.add(pod("volcano", 1, annotations={"scheduling.volcano.sh/queue-name": "default"}))
    await world.start()
    await world.waiting("kueue", "the queue a")
    await world.bound("volcano")


@simulated
async def test_room_goes_to_guarantees_and_then_by_weight_whatever_the_priorities(world):
    put(world, queue("a", 2), queue("b", weight=3), queue("c"))
    world.add(node("n", 12), *pods("c", 12, priority=100), *pods("b", 12))
    world.add(*(member for n in range(6) for member in gang(f"a-{n}", 2, 1, labels={LABEL: "a"})))
    await world.start()
    assert await settle(world) == []
    assert [running(world, team) for team in "abc"] == [4, 6, 2]


@simulated
async def test_an_owner_gets_its_guarantee_back_after_the_minimum_run_time(world):
    put(world, queue("a", 2), queue("b", 2, minimumRunSeconds=40))
    world.add(node("n", 4), *pods("b", 4, priority=1000))
    await world.start()
    await world.until(lambda: running(world, "b") == 4)
    world.add(*pods("a", 4))
    assert await settle(world, 30) == []
    assert len(await settle(world, 30)) == 2
    assert (running(world, "a"), running(world, "b")) == (2, 2)


@simulated
async def test_priority_takes_nothing_from_a_queue_within_its_guarantee(world):
    put(world, queue("a", 2), queue("b"))
    world.add(node("n", 2), *pods("a", 2))
    await world.start()
    await world.until(lambda: running(world, "a") == 2)
    world.add(*pods("b", 1, priority=1000), pod("unqueued", 1, priority=1000))
    assert await settle(world) == []


BORROWERS = {
    "one large pod": pods("b", 1, 4),
    "a gang": gang("b", 4, 1, labels={LABEL: "b"}),
    "work in no queue": [pod("b-0", 4)],
}


@pytest.mark.parametrize("borrower", BORROWERS.values(), ids=list(BORROWERS))
@simulated
async def test_a_borrower_that_is_too_coarse_goes_whole_and_does_not_come_back(world, borrower):
    put(world, queue("a", 2), queue("b", 2))
    world.add(node("n", 4), *borrower)
    await world.start()
    await world.until(lambda: running(world, "b") == len(borrower))
    world.add(*pods("a", 1))
    assert len(await settle(world)) == len(borrower)
    world.add(*borrower)
    assert await settle(world) == []
    assert (running(world, "a"), running(world, "b")) == (1, 0)


@pytest.mark.parametrize("gpus", [4, 8], ids=["in a full cluster", "with room to spare"])
@pytest.mark.parametrize("owner", [pods("a", 2), gang("a", 2, 1, labels={LABEL: "a"})], ids=["pods", "a gang"])
@simulated
async def test_an_owner_reclaims_from_a_sibling_that_has_filled_their_parents_limit(world, gpus, owner):
    put(world, queue("lab", 4, 4), queue("a", 2, parent="lab"), queue("b", 2, parent="lab"))
    world.add(node("n", gpus), *pods("b", 6))
    await world.start()
    await world.until(lambda: running(world, "b") == 4)
    world.add(*owner)
    assert len(await settle(world, 30)) == 2
    assert (running(world, "a"), running(world, "b")) == (2, 2)


@simulated
async def test_priority_preempts_within_a_queue_at_its_limit(world):
    put(world, queue("a", limit=2))
    world.add(node("n", 8), *pods("a", 3))
    await world.start()
    await world.until(lambda: running(world, "a") == 2)
    world.add(*pods("a", 1, prefix="urgent", priority=10))
    assert len(await settle(world)) == 1
    assert (running(world, "urgent"), running(world, "a")) == (1, 1)


@simulated
async def test_a_borrowers_claim_does_not_keep_an_owner_from_free_room(world):
    put(world, queue("a", 2), queue("b", 2))
    world.add(node("n", 4), *pods("b", 1))
    await world.start(preempt=False)
    await world.bound("b-0")
    world.add(*gang("g", 4, 1, labels={LABEL: "b"}, priority=10))
    await world.waiting("g-0", "keeps room as it comes free")
    world.add(*pods("a", 1))
    await world.bound("a-0")
    remove(world, "a-0", "b-0")
    await world.until(lambda: running(world, "g") == 4)


@simulated
async def test_status_and_metrics_follow_use_and_nothing_is_written_when_steady(world):
    put(world, queue("a", 6, 8), queue("b", 2), queue("c", 1, model="Z9"))
    world.add(node("n", 4), *pods("a", 5))
    replica = await world.start()
    await world.pass_time(10)
    stored = world.api.get(QUEUES, "a")
    amounts = {"guarantee": "3", "limit": "8", "used": "4", "share": "4", "waiting": "1"}
    assert stored["status"]["devices"] == [{"model": "Z1"} | amounts]
    assert condition(stored, "Active")["status"] == "True"
    assert "guarantee of 6 of Z1 counts as 3, because the cluster has 4" in condition(stored, "AsSpecified")["message"]
    assert condition(world.api.get(QUEUES, "c"), "AsSpecified")["reason"] == "UnknownModel"
    assert b'moorage_queue_used_devices{model="Z1",queue="a"} 4.0' in generate_latest(replica.term.metrics.registry)
    before = len(world.writes())
    await world.pass_time(60)
    assert len(world.writes()) == before


@simulated
async def test_a_snapshot_shows_the_queues_and_says_what_binds(world):
    put(world, queue("lab", 4), queue("a", 1, 2, parent="lab"), queue("b", 2, parent="lab"))
    world.add(node("n", 4), *pods("a", 3), *pods("b", 2), *pods("b", 1, 2, prefix="more"), *pods("typo", 1))
    replica = await world.start()
    await world.waiting("more-0")
    cluster = (await take_snapshot(replica.term.client, Settings())).cluster
    rows = [(view.name, view.depth, view.models[0].used, view.models[0].waiting) for view in views(cluster)]
    assert rows == [("lab", 0, 4, 3), ("a", 1, 2, 1), ("b", 1, 2, 2)]

    def advice(name):
        return advise(cluster, cluster.pending[world.api.get(PODS, name)["metadata"]["uid"]]).text

    assert "the queue a, which allows 2 of Z1; 2 are in use, and it needs 1 or more. Raise the limit" in advice("a-2")
    assert "would be beyond both, so it waits for idle room. A guarantee of 4 would do." in advice("more-0")
    assert "the queue typo does not exist" in advice("typo-0")


@simulated
async def test_a_corrected_label_frees_a_waiting_pod_and_a_waiting_gang(world):
    put(world, queue("team"))
    members = gang("g", 2, 1)
    for member in members:
        member["metadata"]["labels"][LABEL] = "taem"
    world.add(node("n", 4), *pods("taem", 1), *members)
    await world.start()
    for name in ("taem-0", "g-0", "g-1"):
        await world.waiting(name, "taem")
    for name in ("taem-0", "g-0", "g-1"):
        world.edit(PODS, name, "metadata", labels=world.api.get(PODS, name)["metadata"]["labels"] | {LABEL: "team"})
    await world.until(lambda: len(world.placements()) == 3)


@simulated
async def test_a_pod_at_the_limit_of_one_model_starts_when_a_node_brings_another(world):
    put(world, queue("team", limit=1, model="*"))
    world.add(node("first", 2), *pods("team", 2))
    await world.start()
    assert (await world.waiting("team-1"))[0] == "QuotaExceeded"
    world.add(node("second", 1, model="Z2"))
    assert await world.bound("team-1", within=1) == "second"
