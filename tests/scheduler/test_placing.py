from moorage.kube.resources import EVENTS, NODES, PODS
from tests.support.manifests import GRANT, INVENTORY, container, exited, grant, node, pod, sidecar
from tests.support.tables import cases
from tests.support.world import simulated

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


@simulated
async def test_one_write_places_a_pod(world):
    world.add(node("n"), pod("p", 1, 8192, cores=10), pod("plain", cpu=1))
    await world.start()
    await world.pass_time()
    assert [write.path.split("/pods/")[1] for write in world.writes()] == ["p/binding", "plain/binding"]
    assert world.shares_of("p") == {"main": [("n-gpu0", 8192, 10)]}
    assert GRANT not in world.api.get(PODS, "plain")["metadata"]["annotations"]


@simulated
async def test_a_burst_fills_a_card_while_the_watch_lags(world):
    world.audit_every_change()
    world.add(node("n", mib=24000, slots=20), *(pod(f"p{index:02}", 1, 2100) for index in range(12)))
    replica = world.standby("a")
    replica.wire.hold(PODS)
    reason, message = await world.waiting("p11")
    assert (reason, len(world.placements())) == ("Unschedulable", 11)
    assert message.startswith("short of GPU memory: n lacks 1,200 MiB on its roomiest GPU.")
    assert [event["message"] for event in world.api.all(EVENTS)] == [message]
    replica.wire.release()
    await world.pass_time()
    assert len(world.placements()) == 11


@simulated
async def test_a_delete_missed_by_the_watch_is_made_good(world):
    world.add(node("n", 8), pod("old", 8))
    replica = await world.start()
    await world.bound("old")
    replica.wire.hold()
    world.api.remove(PODS, "old")
    world.api.expire_history()
    world.add(pod("new", 8))
    replica.wire.release()
    assert await world.bound("new") == "n"


@simulated
async def test_init_containers_are_charged_their_peak_and_then_nothing(world):
    inits = [container(name, 1, 9000) for name in "abc"]
    world.add(node("n"), pod("first", 1, 6000, initContainers=inits), pod("second", 1, 7000), pod("third", 1, 3000))
    await world.start()
    assert "lacks 3,000 MiB" in (await world.waiting("third"))[1]
    assert world.placements() == {"first": "n", "second": "n"}
    world.edit(PODS, "first", "status", **exited("a", "b", "c"))
    assert await world.bound("third") == "n"


@simulated
async def test_a_sidecar_adds_to_the_main_container(world):
    world.add(node("n"), pod("first", 1, 6000, initContainers=[sidecar("proxy", 1, 9000)]), pod("second", 1, 2000))
    await world.start()
    assert "lacks 1,000 MiB" in (await world.waiting("second"))[1]


@simulated
async def test_bad_pods_and_nodes_get_messages_and_stop_nothing_else(world):
    garbled = node("garbled", 8)
    garbled["metadata"]["annotations"][INVENTORY] = "{"
    world.add(garbled, node("doubted", 8), node("undecodable", 8), node("good"), node("odd", taints=7))
    world.add(pod("holder", 1, nodeName="doubted", annotations={GRANT: "?"}))
    world.add(pod("strange", nodeName="undecodable", priority="high"))
    world.add(pod("bytes", 1, "8Gi"), pod("claims", resourceClaims=[{"name": "c"}]), pod("fine", 1), pod("more", 1))
    await world.start()
    assert await world.bound("fine") == "good"
    assert await world.waiting("bytes") == (
        "InvalidRequest",
        "pod default/bytes: container 'main' sets nvidia.com/gpumem to 8Gi, but it counts MiB and takes no unit. "
        "If you meant 8Gi bytes, write 8192.",
    )
    assert (await world.waiting("claims", "spec.resourceClaims"))[0] == "UnsupportedRule"
    _, message = await world.waiting("more")
    for count in (
        "1 with GPUs in unknown use",
        "1 with an unreadable device inventory",
        "1 closed by an unreadable pod",
    ):
        assert count in message


@simulated
async def test_a_grant_that_a_pod_arrives_with_is_replaced(world):
    copied = grant(main=[("n-gpu0", 16000, 100)])
    world.add(node("n"), pod("copy", cpu=1, annotations=copied), pod("gpu", 1, 100, annotations=copied))
    await world.start()
    await world.bound("gpu")
    assert (world.shares_of("copy"), world.shares_of("gpu")) == ({}, {"main": [("n-gpu0", 100, 0)]})


@simulated
async def test_priority_then_age_decides_who_gets_freed_room(world):
    world.add(node("n"), pod("holder", 1))
    await world.start()
    for name, mib, priority in [("old", 9000, 0), ("young", 9000, 0), ("low", 9001, -1), ("urgent", 9002, 5)]:
        world.add(pod(name, 1, mib, priority=priority))
        await world.waiting(name)
    for leaver, heir in [("holder", "urgent"), ("urgent", "old"), ("old", "young"), ("young", "low")]:
        world.api.remove(PODS, leaver)
        assert await world.until(world.placements) == {heir: "n"}


@simulated
async def test_gated_terminating_and_foreign_pods_are_left_alone(world):
    leaving = pod("leaving")
    leaving["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z"
    world.add(node("n"), leaving, pod("gated", schedulingGates=[{"name": "g"}]), pod("theirs", schedulerName="other"))
    await world.start()
    await world.pass_time()
    assert world.writes() == []
    world.edit(PODS, "gated", "spec", schedulingGates=[])
    assert await world.bound("gated") == "n"


@cases(
    "change",
    {
        "a pod is deleted": lambda world: world.api.remove(PODS, "holder"),
        "a pod finishes": lambda world: world.edit(PODS, "holder", "status", phase="Succeeded"),
        "a node joins": lambda world: world.add(node("new")),
        "a node grows": lambda world: world.add(node("full", 2)),
        "a taint goes": lambda world: world.edit(NODES, "tainted", "spec", taints=[]),
        "the pod gains a toleration": lambda world: world.edit(PODS, "p", "spec", tolerations=[{"operator": "Exists"}]),
    },
)
@simulated
async def test_a_waiting_pod_is_retried_by_events_and_not_by_time(world, change):
    world.add(
        node("full"), node("tainted", taints=[{"key": "k", "effect": "NoSchedule"}]), pod("holder", 1), pod("p", 1)
    )
    replica = await world.start()
    await world.waiting("p")
    world.edit(PODS, "holder", "metadata", deletionTimestamp="2030-01-01T00:00:00Z")
    await world.pass_time(600)
    assert replica.scheduler.metrics.registry.get_sample_value("moorage_decisions_total") == 2
    change(world)
    assert await world.bound("p", within=0.05)


@simulated
async def test_a_bound_pods_anti_affinity_keeps_newcomers_out_of_its_domain(world):
    rule = {REQUIRED: [{"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "noisy"}}}]}
    world.add(node("a", labels={"zone": "x"}), node("b", labels={"zone": "x"}))
    world.add(pod("noisy", labels={"app": "noisy"}), pod("quiet"))
    world.add(pod("shy", nodeName="a", schedulerName="default-scheduler", affinity={"podAntiAffinity": rule}))
    await world.start()
    await world.waiting("noisy", "2 barred by another pod's anti-affinity")
    await world.bound("quiet")
    world.api.remove(PODS, "shy")
    assert await world.bound("noisy")
