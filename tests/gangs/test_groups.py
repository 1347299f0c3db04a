from moorage.dialects.gang_objects import CREATOR_LABEL
from moorage.kube.resources import GANGS, LEASES, NODES, PODS
from tests.support.gangs import group, in_state, remove, seats, status, tenant, terminating
from tests.support.manifests import node, pod
from tests.support.queues import put, queue
from tests.support.tables import cases
from tests.support.world import simulated


async def created(world, manifest, *nodes):
    world.audit_every_change()
    world.add(*nodes)
    leader = await world.start()
    world.api.put(GANGS, manifest)
    await in_state(world, manifest["metadata"]["name"], "CREATED")
    return leader


@cases("stock", {"with an inventory": False, "with only a count": True})
@simulated
async def test_a_bundle_is_kept_from_others_and_serves_its_own_pods_in_turn(world, stock):
    await created(world, group("g", {"CPU": 4, "GPU": 2}), node("n", 3, cpu=6, stock=stock))
    assert [r.method for r in world.writes("/gangs")] == ["PUT"]
    world.add(pod("outside-0", 1), pod("outside-1", 1), *(tenant("g", f"in-{n}", 1, cpu=1) for n in range(3)))
    assert await world.waiting("in-2") == (
        "WaitingForGang",
        "placement group default/g has no room left for the pod in any bundle.",
    )
    assert sorted(world.placements()) == ["in-0", "in-1", "outside-0"]

    remove(world, "in-0", "in-1")
    await world.bound("in-2", within=1)
    await world.waiting("outside-1", "keeps it for placement group default/g")
    assert (world.node_of("outside-1"), status(world, "g")["state"]) == (None, "CREATED")


@simulated
async def test_pods_share_a_fractional_bundle_up_to_its_size(world):
    await created(world, group("g", {"GPU": 0.5}), node("n", 1, 16000))
    world.add(pod("outside", 1, 8000, cores=50), *(tenant("g", f"in-{n}", 1, 4000, cores=20, cpu=1) for n in range(3)))
    await world.waiting("in-2", "no room left")
    assert sorted(world.placements()) == ["in-0", "in-1", "outside"]


@cases(
    "fields, saying",
    {
        "more CPU than any bundle": ({"cpu": 3}, "asks for more than any bundle holds"),
        "more than its own bundle": ({"cpu": 2, "bundle": 0}, "asks for more than bundle 0 holds"),
        "a device that no bundle has": ({"gpus": 1}, "asks for more than any bundle holds"),
        "a bundle that does not exist": ({"bundle": 2}, "has bundles 0 to 1, but the pod's moorage.dev/bundle is 2"),
        "a bundle that is no number": ({"bundle": "first"}, "moorage.dev/bundle"),
    },
)
@simulated
async def test_a_pod_that_no_bundle_could_hold_is_told_so(world, fields, saying):
    await created(world, group("g", {"CPU": 1}, {"CPU": 2}), node("n"))
    world.add(tenant("g", "p", **fields))
    assert (await world.waiting("p", saying))[0] == "InvalidRequest"


@simulated
async def test_a_pod_may_come_before_its_group_and_runs_in_the_bundle_that_it_names(world):
    world.add(
        node("a", labels={"side": "left"}), node("b", labels={"side": "right"}), tenant("g", "p", cpu=1, bundle=1)
    )
    await world.start()
    await world.waiting("p", "is no placement group")
    assert world.api.all(GANGS) == []
    bundles = ({"resources": {"CPU": 1}, "labelSelector": {"side": side}} for side in ("!left", "in(left,up)"))
    world.api.put(GANGS, group("g", *bundles))
    assert (await world.bound("p", within=1), seats(world, "g")) == ("a", ["b", "a"])


@simulated
async def test_reservations_and_their_pods_survive_a_restart(world):
    leader = await created(world, group("g", {"GPU": 1}, {"GPU": 2, "CPU": 2}), node("n", 4))
    world.add(tenant("g", "inside", 1, cpu=1, bundle=1))
    await world.bound("inside")
    await world.pass_time(5)
    await leader.kill()
    before, saved = len(world.writes("/gangs")), status(world, "g")

    world.add(pod("outside-0", 1), pod("outside-1", 1), *(tenant("g", f"in-{n}", 1) for n in range(3)))
    await world.start("b")
    await world.pass_time(30)
    assert sorted(world.placements()) == ["in-0", "in-1", "inside", "outside-0"]
    assert (len(world.writes("/gangs")), status(world, "g")) == (before, saved)


@simulated
async def test_a_pod_that_its_bundle_left_on_another_device_counts_against_the_queue_beside_it(world):
    put(world, queue("team", default=True))
    leader = await created(world, group("g", {"GPU": 1}), node("n", 2, 16000))
    world.add(tenant("g", "left", 1, 4000))
    await world.bound("left")
    world.api.remove(NODES, "n")
    await in_state(world, "g", "RESCHEDULING")
    world.add(node("n", 2, 16000))
    await in_state(world, "g", "CREATED")
    usage, bookings = leader.term.cluster.queues.books.usage, leader.term.cluster.ledger.bookings.values()
    assert sum(sum(usage.size_of(booking).values()) for booking in bookings) == 1_250_000


@simulated
async def test_a_bundle_whose_cpu_another_scheduler_takes_is_placed_again(world):
    await created(world, group("g", {"CPU": 3}), node("a", cpu=4))
    world.add(pod("foreign", cpu=2, nodeName="a", schedulerName="default-scheduler"))
    await in_state(world, "g", "RESCHEDULING", within=1)
    world.add(node("b", cpu=4))
    await in_state(world, "g", "CREATED", within=1)
    assert seats(world, "g") == ["b"]


@simulated
async def test_a_bundle_with_pods_stays_through_a_cordon_and_a_theft(world):
    await created(world, group("g", {"CPU": 4}), node("a", cpu=4))
    world.add(tenant("g", "p", cpu=2))
    await world.bound("p")
    world.add(node("b", cpu=4))
    world.edit(NODES, "a", "spec", unschedulable=True)
    world.add(pod("foreign", cpu=1, nodeName="a", schedulerName="default-scheduler"))
    assert "has lost room of bundle 0 on a" in (await in_state(world, "g", "RESCHEDULING"))["message"]
    remove(world, "foreign")
    await in_state(world, "g", "CREATED")
    assert seats(world, "g") == ["a"]
    remove(world, "p")
    await world.until(lambda: seats(world, "g") == ["b"])


@cases("while_down", {"while a leader runs": False, "while none does": True})
@simulated
async def test_removing_a_group_frees_its_room_and_deletes_its_pods(world, while_down):
    leader = await created(world, group("g", {"GPU": 1}, {"GPU": 1}), node("n", 2))
    world.add(tenant("g", "inside", 1), pod("outside", 1))
    await world.bound("inside")
    if while_down:
        await leader.stop()
    world.api.remove(GANGS, "g")
    if while_down:
        await world.start("b")
    await world.bound("outside")
    await world.until(lambda: terminating(world) == ["inside"])


@simulated
async def test_a_group_ends_when_its_creator_stops_renewing_and_a_detached_one_does_not(world):
    def renew():
        metadata = {"name": "creator", "labels": {CREATOR_LABEL: "creator"}}
        spec = {"leaseDurationSeconds": 20, "renewTime": world.clock.now().isoformat()}
        world.api.put(LEASES, {"metadata": metadata, "spec": spec})

    await created(world, group("detached", {"CPU": 1}), node("n"))
    world.api.put(GANGS, group("mortal", {"CPU": 1}, lease="creator"))
    for _ in range(10):
        renew()
        await world.pass_time(15)
    assert status(world, "mortal")["state"] == "CREATED"
    await world.until(lambda: world.api.get(LEASES, "creator") is None, within=15)
    assert [gang["metadata"]["name"] for gang in world.api.all(GANGS)] == ["detached"]


@simulated
async def test_a_bad_group_says_which_field_and_stops_no_other(world):
    world.api.put(GANGS, group("bad", {"CPU": 1}, {"CPU": -1}))
    world.api.put(GANGS, group("garbled", {"CPU": 1}) | {"status": {"version": 1, "state": "CREATED", "seats": ["x"]}})
    await created(world, group("good", {"CPU": 3}), node("n", cpu=4))
    await world.until(lambda: "spec.bundles[1].resources.CPU" in status(world, "bad").get("message", ""))
    await world.until(lambda: seats(world, "garbled") == ["n"])


@simulated
async def test_a_bundle_stays_with_its_pod_through_an_outage_and_moves_once_that_is_evicted(world):
    unreachable = [{"key": "node.kubernetes.io/unreachable", "effect": "NoExecute"}]
    await created(world, group("g", {"GPU": 1}), node("a"))
    world.add(tenant("g", "p", 1))
    await world.bound("p")
    world.add(node("b"))
    for taints, state in ((unreachable, "RESCHEDULING"), ([], "CREATED"), (unreachable, "RESCHEDULING")):
        world.edit(NODES, "a", "spec", taints=taints)
        await in_state(world, "g", state)
        assert seats(world, "g") == ["a"]
    world.edit(PODS, "p", "metadata", deletionTimestamp="2030-01-01T00:00:00Z")
    await world.until(lambda: seats(world, "g") == ["b"])


@simulated
async def test_editing_a_group_or_its_pods_label_neither_moves_nor_deletes_anything(world):
    await created(world, group("g", {"GPU": 1}), node("a"))
    world.add(tenant("g", "p", 1))
    await world.bound("p")
    world.add(node("b"))
    world.edit(GANGS, "g", "spec", tolerations=[{"operator": "Exists"}])
    await world.pass_time(5)
    assert seats(world, "g") == ["a"]
    world.edit(PODS, "p", "metadata", labels={"moorage.dev/gang": "another"})
    await world.pass_time(5)
    assert terminating(world) == []


@cases("gpus", {"a whole device": 1, "half of one": 0.5})
@simulated
async def test_pods_in_a_bundle_add_nothing_to_what_its_queue_uses(world, gpus):
    put(world, queue("team", limit=gpus + 0.5, default=True))
    await created(world, group("pg", {"GPU": gpus}), node("n", 2))
    world.add(tenant("pg", "inside", 1, 4000))
    await world.bound("inside")
    world.add(pod("outside", 1, 8000))
    await world.bound("outside", within=1)
