import math
from datetime import timedelta

from moorage.kube.resources import NODES, PODS
from moorage.model.requests import Policy
from tests.support.gangs import HOST, gang, in_state, remove, terminating
from tests.support.hami import ALLOCATED, LOCK, REGISTER, hami_node, holder_of, lock_of, serve, set_lock
from tests.support.manifests import GPU, container, node, pod
from tests.support.tables import cases
from tests.support.world import simulated


def stamp(world, seconds_ago=0):
    return (world.clock.now() - timedelta(seconds=seconds_ago)).strftime("%Y-%m-%dT%H:%M:%SZ")


def holder(**fields):
    return pod("holder", **{"nodeName": "n", "schedulerName": "other"} | fields)


@simulated
async def test_pods_of_one_node_are_handed_over_one_at_a_time(world):
    world.add(hami_node("n"), *(pod(f"p{n}", 1, 1000, cores=10) for n in range(3)))
    await world.start()
    await world.bound("p0")
    await world.pass_time(3)
    assert (list(world.placements()), lock_of(world, "n")[20:]) == (["p0"], ",default,p0")
    metadata = world.api.get(PODS, "p0")["metadata"]
    assert metadata["labels"] == {"hami.io/vgpu-node": "n"}
    assert (metadata["annotations"][ALLOCATED], metadata["annotations"]["hami.io/bind-phase"]) == (
        "n-gpu0,NVIDIA,1000,10:;",
        "allocating",
    )
    assert await serve(world, "n", 3) == ["p0", "p1", "p2"]


@simulated
async def test_only_pods_with_a_plugins_devices_take_the_lock_even_for_an_init_container(world):
    world.add(
        hami_node("n"),
        node("native"),
        pod("cpu", cpu=1, nodeSelector={HOST: "n"}),
        pod("own", 1, nodeSelector={HOST: "native"}),
    )
    await world.start()
    await world.until(lambda: len(world.placements()) == 2)
    assert world.writes("/nodes") == []
    world.add(pod("init", initContainers=[container("i", 1)]))
    assert await serve(world, "n", 1) == ["init"]


@cases(
    "age, fields, seconds",
    {
        "a live holder is waited for until the lock is five minutes old": (240, {}, 61),
        "an older lock is taken over": (301, {}, 0),
        "a holder that is gone": (0, None, 0),
        "a holder that has failed": (0, {"status": {"phase": "Failed"}}, 0),
        "a holder that is running": (0, {"status": {"phase": "Running"}}, 0),
        "a holder on another node, which is a namesake": (0, {"nodeName": "elsewhere"}, 0),
        "a holder that was never bound": (0, {"nodeName": ""}, 10),
    },
)
@simulated
async def test_taking_over(world, age, fields, seconds):
    world.add(
        hami_node("n", lock=f"{stamp(world, age)},default,holder"), *([] if fields is None else [holder(**fields)])
    )
    await world.start()
    began = world.clock.monotonic()
    world.add(pod("p", 1))
    await world.bound("p", within=400)
    assert (seconds - 1 <= world.clock.monotonic() - began <= seconds + 2, holder_of(world, "n")) == (True, "p")


@cases("text", {"malformed": "nonsense", "from the future": "2999-01-01T00:00:00Z,default,holder"})
@simulated
async def test_a_lock_whose_time_is_of_no_use_still_expires(world, text):
    world.add(hami_node("n", lock=text), holder(), pod("p", 1))
    await world.start()
    assert (await world.waiting("p", "node n is locked for its device plugin by"))[0] == "SchedulerError"
    await world.pass_time(280)
    assert (world.node_of("p"), len(world.writes("/pods/p/status"))) == (None, 1)
    await world.bound("p", within=30)


@cases("fate", {"deleted": "remove", "being deleted": "terminate", "rejected by the kubelet": "fail"})
@simulated
async def test_a_pod_that_dies_during_its_handover_delays_the_others_by_seconds(world, fate):
    world.add(hami_node("n", slots=20), pod("doomed", 1, 100))
    await world.start()
    await world.bound("doomed")
    world.add(*(pod(f"p{n}", 1, 100) for n in range(10)))
    await world.pass_time(0.5)
    if fate == "terminate":
        world.edit(PODS, "doomed", "metadata", deletionTimestamp="2030-01-01T00:00:00Z")
    else:
        remove(world, "doomed") if fate == "remove" else world.edit(PODS, "doomed", "status", phase="Failed")
    await world.until(lambda: holder_of(world, "n") != "doomed", within=3.5)
    assert len(set(await serve(world, "n", 10))) == 10


@simulated
async def test_a_locked_node_holds_up_no_other_and_its_pods_go_elsewhere(world):
    world.add(hami_node("n", 8, slots=100, lock=f"{stamp(world)},default,holder"), holder(), hami_node("free", 1))
    world.add(*(pod(f"stuck{n}", 1, 100, nodeSelector={HOST: "n"}) for n in range(200)))
    await world.start(policy="binpack")
    world.add(pod("pinned", 1, 16000, nodeSelector={HOST: "free"}), pod("anywhere", 1, 100))
    assert await serve(world, "free", 1) == ["pinned"]
    remove(world, "pinned")
    assert await serve(world, "free", 1, within=12) == ["anywhere"]


@simulated
async def test_a_rival_that_locks_first_is_never_overwritten(world):
    world.add(hami_node("n"), holder())
    leader = await world.start()
    leader.wire.hold(NODES)
    set_lock(world, "n", f"{stamp(world)},default,holder")
    world.add(pod("p", 1))
    await world.pass_time(30)
    assert (holder_of(world, "n"), world.node_of("p")) == ("holder", None)


@cases(
    "fault",
    {
        "the bind is refused": lambda wire: wire.answer(403, path="/binding", times=math.inf),
        "the lock's answer is lost": lambda wire: wire.lose_answer(method="PATCH", path="/nodes/", times=1),
        "the node always changes first": lambda wire: wire.answer(409, method="PATCH", path="/nodes/", times=5),
    },
)
@simulated
async def test_every_failure_leaves_the_node_unlocked_and_the_pod_unbound_and_unmarked(world, fault):
    world.add(hami_node("n"))
    leader = await world.start()
    fault(leader.wire)
    world.add(pod("p", 1))
    await world.waiting("p", "its bind was refused")
    assert (lock_of(world, "n"), world.node_of("p"), world.api.get(PODS, "p")["metadata"]["annotations"]) == (
        None,
        None,
        {},
    )
    leader.wire.heal()
    assert await serve(world, "n", 1, within=5) == ["p"]


@simulated
async def test_a_pod_that_is_deleted_between_lock_and_bind_frees_the_node(world):
    world.add(hami_node("n"))
    leader = await world.start()
    leader.wire.latency = 0.1
    world.add(pod("p", 1))
    await world.until(lambda: lock_of(world, "n"))
    remove(world, "p")
    await world.until(lambda: not lock_of(world, "n"), within=2)


@simulated
async def test_a_new_leader_carries_on_with_a_lock_that_the_last_one_took(world):
    world.add(hami_node("n", lock=f"{stamp(world)},default,p"), pod("p", 1))
    await world.start()
    await world.bound("p", within=1)


@simulated
async def test_a_gangs_members_on_one_node_are_reserved_together_and_handed_over_in_turn(world):
    world.add(hami_node("n", 3), *gang("g", 3, 1))
    await world.start()
    await world.bound("g-0")
    world.add(pod("urgent", 1, priority=100, preemptionPolicy="Never"))
    for rank in range(3):
        await world.pass_time(15)  # A slow kubelet.
        assert await serve(world, "n", 1) == [f"g-{rank}"]
    await in_state(world, "g", "CREATED")
    assert (world.node_of("urgent"), terminating(world)) == (None, [])


@simulated
async def test_a_pod_with_two_plugins_devices_takes_both_locks_in_one_write_or_neither(world):
    both = hami_node("n")
    both["metadata"]["annotations"] |= {
        "huawei.com/node-vnpu-register": "0,die-a,20,32768,NPU-ASCEND-910B4,true,0,soft,20:",
        "vnpu/mutex.lock": f"{stamp(world)},default,holder",
    }
    both["status"]["allocatable"]["huawei.com/vnpu-number"] = "20"
    world.add(
        both, holder(), pod("p", containers=[container("a", 1), container("b", limits={"huawei.com/vnpu-number": 1})])
    )
    await world.start()
    await world.pass_time(20)
    assert world.writes("/nodes") == []
    remove(world, "holder")
    await world.bound("p", within=2)
    [write] = world.writes("/nodes")
    assert sorted(write.body["metadata"]["annotations"]) == [LOCK, "vnpu/mutex.lock"]


@simulated
async def test_labels_that_a_burst_puts_off_still_arrive(world):
    world.add(*(hami_node(f"n{index}") for index in range(30)), *(pod(f"p{index}", 1) for index in range(30)))
    replica = world.standby("a")
    replica.wire.latency = 0.01
    await world.until(lambda: len(world.placements()) == 30)
    assert not all(p["metadata"]["labels"] for p in world.api.all(PODS))
    await world.until(
        lambda: all(
            p["metadata"]["labels"] == {"hami.io/vgpu-node": p["spec"]["nodeName"]} for p in world.api.all(PODS)
        )
    )


@cases("change", {name: (name,) for name in ("unhealthy", "none allocatable", "cordoned")})
@simulated
async def test_a_pod_is_not_bound_to_a_node_that_closed_while_it_waited(world, change):
    world.add(hami_node("n"), pod("holder", 1, 1000))
    await world.start()
    await world.bound("holder")
    world.add(pod("p", 1, 1000))
    await world.pass_time(1)
    closed = world.api.get(NODES, "n")
    annotations = closed["metadata"]["annotations"]
    if change == "unhealthy":
        annotations[REGISTER] = annotations[REGISTER].replace("true", "false")
    elif change == "cordoned":
        closed["spec"]["unschedulable"] = True
    else:
        closed["status"]["allocatable"][GPU] = "0"
    world.api.put(NODES, closed)
    await world.pass_time(1)
    world.edit(PODS, "holder", "status", phase="Failed")
    await world.pass_time(10)
    assert not world.node_of("p")
    assert not lock_of(world, "n")


@simulated
async def test_a_bind_in_doubt_keeps_its_node_and_the_next_pod_goes_elsewhere(world):
    world.add(hami_node("a"), hami_node("b"))
    leader = await world.start(policy=Policy.BINPACK)
    leader.wire.answer(500, path="/holder/binding", times=10_000)
    world.add(pod("holder", 1, 1000))
    await world.pass_time(1)
    world.add(pod("p", 1, 1000))
    await world.pass_time(10)
    assert (holder_of(world, "a"), world.node_of("p")) == ("holder", "b")


@cases("forced", {"terminating": (False,), "deleted by force": (True,)})
@simulated
async def test_the_grace_for_a_deleted_holder_counts_from_its_deletion(world, forced):
    world.add(hami_node("n"), pod("holder", 1, 1000))
    await world.start()
    await world.bound("holder")
    await world.pass_time(3)
    if forced:
        world.api.remove(PODS, "holder")
    else:
        world.edit(PODS, "holder", "metadata", deletionTimestamp="2030-01-01T00:00:33Z")
    world.add(pod("p", 1, 9000))
    await world.pass_time(1.9)
    assert not world.node_of("p")
    await world.bound("p")


@simulated
async def test_a_node_is_used_again_after_the_holder_that_kept_it_has_gone(world):
    world.add(hami_node("a"), hami_node("b"), pod("holder", 1, 1000))
    await world.start(policy=Policy.BINPACK)
    await world.bound("holder")
    world.add(pod("p", 1, 1000))
    await world.bound("p")
    set_lock(world, "b", None)
    for name in ("holder", "p"):
        world.api.remove(PODS, name)
    await world.pass_time(60)
    world.add(pod("q", 1, 1000))
    await world.bound("q")
    assert world.node_of("q") == "a"
