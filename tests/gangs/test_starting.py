import math
import random

from moorage.kube.resources import GANGS, NODES, PODS, Resource
from tests.support.gangs import (
    HOST,
    IN_ONE_RACK,
    RACK,
    gang,
    in_state,
    member,
    nodes_of,
    rack,
    remove,
    seats,
    status,
    succeed,
    terminating,
)
from tests.support.manifests import node, pod
from tests.support.tables import cases
from tests.support.world import simulated

JOBS = Resource("batch", "v1", "jobs", namespaced=True)
VOLCANO = Resource("scheduling.volcano.sh", "v1beta1", "podgroups", namespaced=True)


@simulated
async def test_of_two_interleaved_gangs_with_room_for_one_the_other_follows_when_it_is_done(world):
    world.audit_every_change()
    world.add(*rack("r", 4))
    await world.start()
    for pair in zip(gang("a", 4), gang("b", 4), strict=True):
        world.add(*pair)
    await in_state(world, "a", "CREATED")
    reason, message = await world.waiting("b-2")
    assert (reason, nodes_of(world, "b")) == ("Unschedulable", {})
    assert message.startswith("gang default/b needs room for 4 members; the cluster has none")

    succeed(world, "a-0", "a-1", "a-2")
    await world.pass_time(30)
    assert (status(world, "a")["state"], nodes_of(world, "b")) == ("CREATED", {})
    succeed(world, "a-3")
    await in_state(world, "b", "CREATED", within=1)
    await world.until(lambda: world.api.get(GANGS, "a") is None)


@simulated
async def test_nothing_binds_until_every_member_exists_and_the_plan_is_saved(world):
    world.add(*rack("r", 3), *gang("g", 3)[:2])
    await world.start()
    assert await world.waiting("g-0") == ("WaitingForGang", "gang default/g has 2 of the 3 pods that it needs.")
    world.add(pod("single", 8))
    await world.bound("single")
    remove(world, "single")

    world.add(gang("g", 3)[2])
    await in_state(world, "g", "CREATED")
    writes = [r for r in world.writes() if "/gangs" in r.path or r.path.endswith("/binding")]
    first_bind = next(index for index, r in enumerate(writes) if "/g-" in r.path)
    plan = writes[first_bind - 1].body["status"]
    assert plan["state"] == "PREPARED"
    assert [seat.split("/")[1:3] for seat in plan["seats"]] == [
        [node, pod] for pod, node in nodes_of(world, "g").items()
    ]


@simulated
async def test_fractional_members_of_different_sizes_share_devices(world):
    world.audit_every_change()
    world.add(
        node("n", 2, 10000),
        *(member("g", f"g-{mib}-{n}", 6, 1, mib) for n, mib in enumerate([5000, 4000, 4000, 3000, 2000, 2000])),
    )
    await world.start()
    assert (await in_state(world, "g", "CREATED"))["placed"] == 6


@simulated
async def test_a_new_run_waits_for_the_terminating_pods_of_the_last(world):
    world.add(*rack("r", 4), *gang("g", 2))
    await world.start()
    await in_state(world, "g", "CREATED")
    for name in ("g-0", "g-1"):
        world.edit(PODS, name, "metadata", deletionTimestamp="2030-01-01T00:00:00Z")
    world.add(member("g", "g-new0", 2), member("g", "g-new1", 2))
    await world.waiting("g-new0", "waits for its previous run: 2 of those pods are terminating")
    remove(world, "g-0")
    await world.waiting("g-new0", "1 of those pods")
    remove(world, "g-1")
    await world.bound("g-new1", within=1)


@simulated
async def test_members_beyond_the_minimum_join_in_the_same_rack_as_room_allows(world):
    world.add(*rack("a", 4), *rack("b", 1), pod("other", 8, nodeSelector={HOST: "a-n3"}))
    await world.start()
    await world.bound("other")
    world.add(*(member("g", f"g-{n}", 2, topology=IN_ONE_RACK) for n in range(6)))
    await world.waiting("g-5", "has its minimum, and to grow needs room for 1 more member in its rack; a has none")
    assert sorted(nodes_of(world, "g")) == ["g-0", "g-1", "g-2"]
    remove(world, "other")
    assert await world.bound("g-3", within=1) == "a-n3"
    assert (await in_state(world, "g", "CREATED"))["domain"] == "a"


@cases("seed", {f"order {seed}": seed for seed in range(4)})
@simulated
async def test_ranks_follow_the_wiring_whatever_the_order_of_creation(world, seed):
    nodes = rack("a", 4) + rack("b", 4)
    pods = [
        member(
            "g",
            f"g-{'lead' if rank == 0 else 'w'}{9 - rank}",
            8,
            cpu=2 if rank else 8,
            topology=f"{RACK}=PACK",
            annotations={"moorage.dev/rank": str(rank)},
        )
        for rank in range(8)
    ]
    rng = random.Random(seed)
    world.add(*rng.sample(nodes, 8), *rng.sample(pods, 8))
    await world.start()
    await in_state(world, "g", "CREATED")
    assert "".join(world.node_of(p["metadata"]["name"])[0] for p in pods) in ("aaaabbbb", "bbbbaaaa")


@cases(
    "second, saying",
    {
        "a size that is no number": ({"moorage.dev/gang-size": "two"}, "moorage.dev/gang-size"),
        "an unknown strategy": ({"moorage.dev/topology": f"{RACK}=TIGHT"}, "moorage.dev/topology"),
        "sizes that differ": ({"moorage.dev/gang-size": "1"}, "disagree: moorage.dev/gang-size is 2 and 1"),
        "topologies that differ": ({"moorage.dev/topology": IN_ONE_RACK}, "disagree: moorage.dev/topology"),
    },
)
@simulated
async def test_a_bad_declaration_names_its_field_and_holds_nothing(world, second, saying):
    world.add(*rack("r", 2), member("g", "g-0", 2), member("g", "g-1", 2, annotations=second))
    await world.start()
    for name in ("g-0", "g-1"):
        assert (await world.waiting(name, saying))[0] == "InvalidRequest"
    world.add(*gang("fine", 2))
    await in_state(world, "fine", "CREATED", within=1)
    assert nodes_of(world, "g") == {}


@simulated
async def test_one_invalid_member_is_named_to_the_others(world):
    world.add(*rack("r", 2), member("g", "g-0", 2), member("g", "g-1", 2, 1, "8Gi"))
    await world.start()
    await world.waiting("g-1", "write 8192")
    await world.waiting("g-0", "because pod g-1 cannot be placed, as its condition says")


@simulated
async def test_without_the_crd_gangs_say_how_to_install_it_and_other_pods_run(world):
    world.api.missing |= {GANGS, VOLCANO}
    world.add(*rack("r", 3), *gang("g", 2), pod("single", 8))
    await world.start()
    await world.bound("single")
    await world.waiting("g-0", "moorage crds | kubectl apply -f -")
    world.api.missing.remove(GANGS)
    await in_state(world, "g", "CREATED")


@simulated
async def test_a_pod_group_that_comes_after_its_pods_is_awaited(world):
    world.add(*rack("r", 2), *(pod(f"v-{n}", 8, annotations={"scheduling.k8s.io/group-name": "v"}) for n in range(2)))
    await world.start()
    await world.waiting("v-0", "v does not exist")
    world.api.put(VOLCANO, {"metadata": {"name": "v"}, "spec": {"minMember": 3}})
    await world.waiting("v-0", "has 2 of the 3 pods")
    world.api.put(VOLCANO, {"metadata": {"name": "v"}, "spec": {"minMember": 2}})
    await world.bound("v-1", within=1)


def lws_pod(index, gpus=8, **fields):
    prefix = "leaderworkerset.sigs.k8s.io"
    labels = {"name": "serve", "group-index": "0", "worker-index": str(index), "template-revision-hash": "h"}
    labels = {f"{prefix}/{key}": value for key, value in labels.items()}
    return pod(f"serve-{index}", gpus, labels=labels, annotations={f"{prefix}/size": "3"}, **fields)


@simulated
async def test_a_lone_leader_binds_only_with_room_kept_for_its_workers(world):
    world.audit_every_change()
    world.add(*rack("r", 2), lws_pod(0))
    await world.start()
    await world.waiting("serve-0", "needs 3 nodes; the cluster has 2")
    world.add(*rack("s", 1))
    await world.bound("serve-0")

    world.add(pod("other", 1))
    await world.waiting("other", "keeps it for gang default/lws-serve-0")
    await world.pass_time(900)  # The leader takes its time to become ready.
    world.add(lws_pod(1, cpu=3), lws_pod(2, cpu=3))
    await world.until(lambda: len(nodes_of(world, "serve")) == 3, within=1)
    assert (world.node_of("other"), terminating(world)) == (None, [])


@simulated
async def test_a_new_leader_finishes_a_gang_whose_binds_were_cut_short(world):
    world.audit_every_change()
    world.add(*rack("a", 4), *rack("b", 5))
    first = await world.start("a")
    for name in ("g-2", "g-3"):
        first.wire.lose_request(path=f"/{name}/binding", times=math.inf)
    world.add(*gang("g", 4, topology=IN_ONE_RACK))
    await world.until(lambda: len(nodes_of(world, "g")) == 2)
    plan = seats(world, "g")
    await first.kill()

    world.add(*(pod(f"urgent-{n}", 8, priority=100, nodeSelector={RACK: "a"}) for n in range(2)))
    await world.pass_time(600)
    await world.start("b")
    await in_state(world, "g", "CREATED")
    assert (list(nodes_of(world, "g").values()), nodes_of(world, "urgent")) == (plan, {})


@cases("code", {"refused": 403, "in doubt": 500})
@simulated
async def test_a_gang_that_cannot_be_bound_whole_is_rolled_back_once(world, code):
    world.add(*rack("r", 3))
    leader = await world.start()
    leader.wire.answer(code, path="/g-1/binding", times=math.inf)
    world.add(*gang("g", 3))
    await world.until(lambda: terminating(world) == ["g-0", "g-2"])

    remove(world, "g-0", "g-2")
    world.add(member("g", "g-3", 3), member("g", "g-4", 3))
    await world.pass_time(300)
    assert nodes_of(world, "g") == {}
    assert (await world.waiting("g-1"))[0] == "SchedulerError"
    leader.wire.heal()
    await world.until(lambda: len(nodes_of(world, "g")) == 3 or terminating(world), within=120)
    if code == 403:
        assert terminating(world) == []


@simulated
async def test_a_gang_whose_node_went_and_returned_during_its_binds_is_still_rolled_back(world):
    world.add(node("n", 2))
    leader = await world.start()
    leader.wire.answer(500, path="/binding", times=math.inf)
    world.add(*gang("g", 2, 1))
    await in_state(world, "g", "PREPARED")
    await world.pass_time(1)
    world.api.remove(NODES, "n")
    await in_state(world, "g", "PENDING")
    world.add(node("n", 2))
    await world.pass_time(1)

    leader.wire.heal()
    leader.wire.answer(500, path="/g-1/binding", times=math.inf)
    await world.until(lambda: terminating(world) == ["g-0"], within=200)


@simulated
async def test_a_bind_that_is_refused_for_a_while_keeps_its_place(world):
    world.add(*rack("r", 3))
    leader = await world.start()
    leader.wire.answer(403, path="/g-1/binding", times=2)
    world.add(*gang("g", 3), pod("other", 8))
    await in_state(world, "g", "CREATED")
    assert (terminating(world), world.node_of("other")) == ([], None)


@simulated
async def test_a_plan_that_cannot_be_saved_binds_nothing_and_says_why(world):
    world.add(*rack("r", 2))
    leader = await world.start()
    leader.wire.answer(403, method="PUT", path="/gangs", times=math.inf)
    world.add(*gang("g", 2))
    assert (await world.waiting("g-0", "the plan cannot be saved"))[0] == "SchedulerError"
    assert world.placements() == {}
    leader.wire.heal()
    await in_state(world, "g", "CREATED")


@cases("method", {"its creation": "POST", "its plan": "PUT"})
@simulated
async def test_a_lost_answer_about_the_gang_object_does_no_harm(world, method):
    world.add(*rack("r", 2))
    leader = await world.start()
    leader.wire.lose_answer(method=method, path="/gangs")
    world.add(*gang("g", 2))
    await in_state(world, "g", "CREATED", within=5)


@simulated
async def test_each_wave_of_an_indexed_job_with_its_own_size_starts_whole_and_the_last_may_be_short(world):
    def wave(succeeded, *indexes):
        spec = {"completionMode": "Indexed", "parallelism": 2, "completions": 5}
        world.api.put(JOBS, {"metadata": {"name": "w", "uid": "w"}, "spec": spec, "status": {"succeeded": succeeded}})
        for index in indexes:
            manifest = member(
                "w", f"w-{index}", 2, annotations={"batch.kubernetes.io/job-completion-index": str(index)}
            )
            owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "w", "uid": "w", "controller": True}
            manifest["metadata"]["ownerReferences"] = [owner]
            world.add(manifest)

    world.add(*rack("r", 2))
    await world.start()
    wave(0, 0, 1)
    await world.bound("w-1")
    succeed(world, "w-0", "w-1")
    world.add(pod("other", 8))
    await world.bound("other")
    wave(2, 2, 3)
    await world.waiting("w-2", "needs 2 nodes")
    remove(world, "other")
    await world.bound("w-3")
    succeed(world, "w-2", "w-3")
    wave(4, 4)
    await world.bound("w-4")


@simulated
async def test_a_roll_back_deletes_a_member_whose_condition_lost_a_race(world):
    world.add(*rack("r", 2))
    leader = await world.start()
    leader.wire.answer(403, path="/g-1/binding", times=math.inf)
    leader.wire.answer(409, path="/g-0/status")
    world.add(*gang("g", 2))
    await world.until(lambda: terminating(world) == ["g-0"])
