"""The extender's calls on virtual time. Its HTTP side is tested against the real kube-scheduler."""

import asyncio

import pytest

from moorage.dialects.extender import BindCall, read_bind, read_filter
from moorage.kube.resources import LEASES, PODS, QUOTAS, Ref
from moorage.model.errors import InvalidInput
from moorage.model.requests import Policy
from tests.support import queues
from tests.support.extender import ask_bind, ask_filter, events, foreign
from tests.support.gangs import gang, remove
from tests.support.hami import ALLOCATED, hami_node, holder_of, lock_of, serve
from tests.support.manifests import container, node, pod
from tests.support.tables import cases
from tests.support.world import simulated


@simulated
async def test_filter_books_on_the_native_paths_ledger_and_bind_writes_the_record(world):
    volume = {"name": "v", "persistentVolumeClaim": {"claimName": "c"}}
    tainted = hami_node("n", taints=[{"key": "k", "effect": "NoSchedule"}])
    world.add(tainted, hami_node("other"), foreign("p", 1, 10000, volumes=[volume]))
    leader = await world.start()
    assert (await ask_filter(world, leader, "p", "n", "unknown"))["NodeNames"] == ["n"]
    assert world.writes("/pods") == []

    world.add(
        pod("native", 1, 10000, nodeSelector={"kubernetes.io/hostname": "n"}, tolerations=[{"operator": "Exists"}])
    )
    await world.waiting("native", "lacks 4,000 MiB")
    assert await ask_bind(world, leader, "p", "other") == "pod default/p is booked on node n, not on other"
    assert [await ask_bind(world, leader, "p", "n"), holder_of(world, "n")] == ["", "p"]
    assert world.api.get(PODS, "p")["metadata"]["annotations"][ALLOCATED] == "n-gpu0,NVIDIA,10000,0:;"
    await world.until(
        lambda: ("Normal", "BindingSucceed", "Successfully binding node [n] to default/p") in events(world)
    )
    assert await ask_bind(world, leader, "p", "n") == ""
    with pytest.raises(InvalidInput, match="is bound, or being bound, to node n"):
        await ask_filter(world, leader, "p", "other")


@simulated
async def test_a_booking_that_is_never_bound_expires_and_a_second_filter_replaces_the_first(world):
    world.add(hami_node("a"), hami_node("b"), foreign("p", 1), foreign("q", 1))
    leader = await world.start()
    await ask_filter(world, leader, "p", "a")
    await ask_filter(world, leader, "p", "b")
    assert (await ask_filter(world, leader, "q", "a", "b"))["NodeNames"] == ["a"]
    world.add(pod("native", 1))
    await world.pass_time(55)
    assert world.placements() == {}
    await world.bound("native", within=10)
    assert "has no booking" in await ask_bind(world, leader, "p", "b")


@simulated
async def test_a_failed_bind_leaves_no_booking_lock_or_record(world):
    world.add(hami_node("n"), foreign("p", 1), foreign("q", 1))
    leader = await world.start()
    leader.wire.answer(403, path="/p/binding")
    await ask_filter(world, leader, "p", "n")
    assert "403" in await ask_bind(world, leader, "p", "n")
    assert (lock_of(world, "n"), world.api.get(PODS, "p")["metadata"]["annotations"]) == (None, {})
    assert (await ask_filter(world, leader, "q", "n"))["NodeNames"] == ["n"]
    await world.until(lambda: ("Warning", "BindingFailed") in [event[:2] for event in events(world)])


@simulated
async def test_binds_to_one_node_wait_their_turn_and_give_up_behind_a_stuck_holder(world):
    world.add(hami_node("n"), *(foreign(name, 1, 100) for name in "pqr"))
    leader = await world.start()
    for name in "pqr":
        await ask_filter(world, leader, name, "n")
    binds = asyncio.gather(*(ask_bind(world, leader, name, "n") for name in "pqr"))
    assert await serve(world, "n", 1) == ["p"]
    assert await binds == ["", "", "node n is locked for its device plugin by pod default/q"]


@simulated
async def test_annotations_that_a_user_wrote_on_an_unbound_pod_book_nothing(world):
    forged = {"hami.io/vgpu-node": "n", ALLOCATED: "n-gpu0,NVIDIA,16000,100:;"}
    world.add(hami_node("n"), foreign("forged", 1, annotations=forged), pod("p", 1))
    await world.start()
    await world.bound("p")


@simulated
async def test_no_fit_is_explained_for_each_node_and_repeats_make_no_more_events(world):
    world.api.put(QUOTAS, {"metadata": {"name": "q"}, "spec": {"hard": {"limits.nvidia.com/gpumem": "5000"}}})
    world.add(hami_node("small", 1, 1000), hami_node("big"), node("bare", 0), foreign("p", 1, 6000))
    leader = await world.start()
    for _ in range(3):
        answer = await ask_filter(world, leader, "p", "small", "big", "bare")
    assert (answer["NodeNames"], answer["Error"]) == (None, "")
    assert answer["FailedNodes"] == {
        "small": "1/1 CardInsufficientMemory",
        "big": "ResourceQuotaNotFit: exceeding resource quota q, whose limits.nvidia.com/gpumem allows 5,000 MiB",
        "bare": "node unregistered",
    }
    await world.pass_time(5)
    messages = [message for _, _, message in events(world)]
    assert (len(messages), messages[0], messages[-1]) == (
        4,
        "1 nodes CardInsufficientMemory(small)",
        "no available node, 3 nodes do not meet",
    )


@simulated
async def test_a_simulation_takes_its_nodes_as_empty_and_books_and_writes_nothing(world):
    world.add(hami_node("n"), pod("tenant", 1), foreign("p", 1, 8000), foreign("cpu", cpu=1))
    leader = await world.start()
    await serve(world, "n", 1)
    before = len(world.writes()), dict(leader.term.engine.ledger.bookings)
    nodes = {"items": [hami_node("tiny", 1, 100), hami_node("n") | {"kept": "whole"}]}
    assert (await ask_filter(world, leader, "p", Nodes=nodes))["Nodes"]["items"] == nodes["items"][1:]
    assert (await ask_filter(world, leader, "cpu", Nodes=nodes))["Nodes"]["items"] == nodes["items"]
    answer = await ask_filter(world, leader, "p", Nodes={"items": nodes["items"][:1]})
    assert (answer["Nodes"]["items"], answer["FailedNodes"]) == ([], {"tiny": "1/1 CardInsufficientMemory"})
    await world.pass_time(5)
    assert (len(world.writes()), leader.term.engine.ledger.bookings) == before


@simulated
async def test_a_pod_with_no_device_passes_unchanged_and_can_be_bound(world):
    world.add(hami_node("n"), foreign("cpu", cpu=1))
    leader = await world.start()
    assert (await ask_filter(world, leader, "cpu", "n", "x"))["NodeNames"] == ["n", "x"]
    assert [await ask_bind(world, leader, "cpu", "n"), world.node_of("cpu"), lock_of(world, "n")] == ["", "n", None]


@simulated
async def test_room_that_a_waiting_gang_has_claimed_is_only_for_more_urgent_pods(world):
    world.add(node("n", 2), pod("blocker", 1), foreign("plain", 1), foreign("urgent", 1, priority=9))
    leader = await world.start()
    await world.bound("blocker")
    world.add(*gang("g", 2, 1, priority=1))
    await world.waiting("g-0")
    assert (await ask_filter(world, leader, "plain", "n"))["NodeNames"] is None
    assert (await ask_filter(world, leader, "urgent", "n"))["NodeNames"] == ["n"]
    remove(world, "urgent", "blocker")
    await world.bound("g-1", within=1)


@cases(
    "body, saying",
    {
        "not JSON": (b"{", "the body cannot be read"),
        "a list": (b"[]", "the body cannot be read"),
        "no pod": (b'{"Pod": null, "NodeNames": []}', "the body has no Pod"),
        "neither node field": (b'{"pod": {"metadata": {}, "spec": {}}}', "neither NodeNames nor Nodes"),
        "names that are numbers": (
            b'{"POD": {"metadata": {}, "spec": {}}, "nodenames": [1]}',
            "NodeNames cannot be read",
        ),
        "deep nesting": (b'{"Pod":' + b"[" * 100_000, "the body cannot be read"),
    },
)
def test_a_malformed_filter_call_says_what_is_wrong(body, saying):
    with pytest.raises(InvalidInput, match=saying):
        read_filter(body)


def test_a_bind_call_matches_names_in_any_case():
    assert read_bind(b'{"podname": "p", "podNamespace": "ns", "PodUID": "u", "NODE": "n"}') == BindCall(
        "ns", "p", "u", "n"
    )


@simulated
async def test_only_the_replica_beside_the_leading_kube_scheduler_leads_and_carries_the_label(world):
    async def kube_scheduler_leads_on(host, seconds):
        for _ in range(seconds // 2):
            now = world.clock.now().isoformat()
            spec = {"holderIdentity": f"{host}_uuid", "leaseDurationSeconds": 15, "renewTime": now}
            world.api.put(LEASES, {"metadata": {"name": "hami", "namespace": "kube-system"}, "spec": spec})
            await world.pass_time(2)
            assert sum(replica.scheduler.extender() is not None for replica in replicas.values()) <= 1

    def roles():
        return {
            host: (
                bool(replica.scheduler.extender()),
                world.api.get(PODS, host)["metadata"]["labels"].get("hami.io/scheduler-role"),
            )
            for host, replica in replicas.items()
        }

    replicas = {}
    for host in ("sched-1", "sched-10"):
        world.add(foreign(host, labels={"app.kubernetes.io/component": "hami-scheduler"}))
        own, followed = Ref("default", host, ""), Ref("kube-system", "hami", "")
        replicas[host] = world.standby(host, followed_lease=followed, hostname=host, labelled_pod=own)
    await kube_scheduler_leads_on("sched-10", 10)
    assert roles() == {"sched-1": (False, "follower"), "sched-10": (True, "leader")}
    await kube_scheduler_leads_on("sched-1", 8)
    assert roles() == {"sched-1": (True, "leader"), "sched-10": (False, "follower")}

    await replicas["sched-1"].kill()
    await kube_scheduler_leads_on("sched-10", 20)
    assert roles() == {"sched-1": (False, "follower"), "sched-10": (True, "leader")}
    await world.pass_time(20)
    assert replicas["sched-10"].scheduler.extender() is None


@simulated
async def test_filter_avoids_a_node_that_one_holder_keeps_locked(world):
    world.add(hami_node("a"), hami_node("b"), foreign("holder", 1, 1000), foreign("p", 1, 1000))
    leader = await world.start(policy=Policy.BINPACK)
    await ask_filter(world, leader, "holder", "a")
    await ask_bind(world, leader, "holder", "a")
    assert (await ask_filter(world, leader, "p", "a", "b"))["NodeNames"] == ["a"]
    assert "is locked" in await ask_bind(world, leader, "p", "a")
    assert (await ask_filter(world, leader, "p", "a"))["NodeNames"] == ["a"]
    assert (await ask_filter(world, leader, "p", "a", "b"))["NodeNames"] == ["b"]


@simulated
async def test_a_pod_with_no_device_is_bound_outside_the_node_selector(world):
    world.add(hami_node("a", labels={"gpu": "on"}), node("plain", 0), foreign("p", 0))
    leader = await world.start(node_selector="gpu=on")
    assert (await ask_filter(world, leader, "p", "a", "plain"))["NodeNames"] == ["a", "plain"]
    assert await ask_bind(world, leader, "p", "plain") == ""
    assert world.node_of("p") == "plain"


@simulated
async def test_an_unknown_vendors_pod_passes_only_nodes_that_have_its_resource(world):
    resource, equipped = "cambricon.com/vmlu", node("equipped", 0)
    equipped["status"]["allocatable"][resource] = "4"
    world.add(node("plain", 0), equipped, foreign("p", containers=[container(limits={resource: 1})]))
    answer = await ask_filter(world, await world.start(), "p", "plain", "equipped")
    assert answer["NodeNames"] == ["equipped"]
    assert answer["FailedNodes"] == {"plain": f"the node has no {resource}"}


@simulated
async def test_a_deleted_pod_is_not_booked_again_while_its_bind_is_under_way(world):
    world.add(hami_node("a"), foreign("p", 1, 1000))
    leader = await world.start()
    await ask_filter(world, leader, "p", "a")
    leader.wire.answer(500, path="/p/binding", times=100)
    assert "still under way" in await ask_bind(world, leader, "p", "a")
    body = world.api.get(PODS, "p")
    world.api.remove(PODS, "p")
    await world.pass_time(0.01)
    with pytest.raises(InvalidInput, match="being bound"):
        await ask_filter(world, leader, "p", "a", Pod=body)
    await world.pass_time(60)
    assert not leader.term.engine.ledger.bookings


@simulated
async def test_a_pod_bound_and_deleted_during_a_gap_in_the_watch_frees_its_room(world):
    world.add(hami_node("a"))
    leader = await world.start()
    leader.wire.hold(PODS)
    world.add(foreign("p", 1))
    await ask_filter(world, leader, "p", "a")
    assert await ask_bind(world, leader, "p", "a") == ""
    await world.pass_time(90)
    assert leader.term.engine.ledger.bookings
    world.api.remove(PODS, "p")
    world.api.expire_history()
    leader.wire.release(PODS)
    await world.until(lambda: not leader.term.engine.ledger.bookings, 5)


@simulated
async def test_filter_holds_a_pod_to_its_queue(world):
    queues.put(world, queues.queue("team", limit=1))
    labels = {"first": "team", "second": "team", "lost": "nowhere"}
    world.add(node("n", 4), *(foreign(name, 1, labels={queues.LABEL: team}) for name, team in labels.items()))
    leader = await world.start()
    assert (await ask_filter(world, leader, "first", "n"))["NodeNames"] == ["n"]
    assert (
        "exceeding the limit of the queue team" in (await ask_filter(world, leader, "second", "n"))["FailedNodes"]["n"]
    )
    assert "nowhere" in (await ask_filter(world, leader, "lost", "n"))["FailedNodes"]["n"]
