from moorage.kube.resources import PODS
from tests.support.manifests import node, pod
from tests.support.world import simulated


@simulated
async def test_each_new_leader_catches_up_and_a_deposed_one_stops_writing(world):
    world.audit_every_change()
    world.add(node("n", 2))
    first = await world.start("a")
    second = world.standby("b")
    second.wire.hold(PODS)
    world.add(pod("early", 1))
    await world.bound("early")

    first.wire.answer(500, path="/leases", times=1000)
    await world.until(lambda: second.term)
    assert not first.term
    deposed_at = len(world.writes())
    second.wire.release()
    world.add(pod("last-card", 1), pod("too-late", 1))
    await world.waiting("too-late")
    assert {write.client for write in world.writes()[deposed_at:]} == {"b"}

    first.wire.heal()
    await second.kill()
    await world.until(lambda: first.term)
    await world.pass_time()
    assert world.placements() == {"early": "n", "last-card": "n"}
    world.api.remove(PODS, "early")
    assert await world.bound("too-late") == "n"


@simulated
async def test_a_leader_that_wakes_from_a_pause_writes_nothing_before_it_has_listed_again(world):
    world.add(node("n"))
    await world.start()
    seen = len(world.api.requests)
    world.clock.suspend(11)
    world.add(pod("p", 1))
    await world.bound("p")
    paths = [request.path for request in world.api.requests[seen:]]
    assert paths.index("/api/v1/nodes?limit=500") < paths.index("/api/v1/namespaces/default/pods/p/binding")


@simulated
async def test_a_leader_that_wakes_from_a_pause_does_not_say_that_it_leads(world):
    replica = await world.start()
    world.clock.suspend(11)
    assert (replica.term, replica.scheduler.extender()) == (None, None)
    assert b"moorage_leader 0.0" in b"".join(replica.scheduler.scrape())


@simulated
async def test_a_clean_stop_waits_for_binds_and_hands_over_at_once(world):
    world.audit_every_change()
    world.add(node("n"))
    first = await world.start("a")
    second = world.standby("b")
    first.wire.latency = 0.5
    world.add(pod("p", 1))
    await world.until(lambda: world.writes("/binding"))
    await first.stop()
    assert world.node_of("p") == "n"
    await world.until(lambda: second.term, within=3)


@simulated
async def test_readiness_needs_a_server_that_answers(world):
    replica = await world.start()
    assert await replica.scheduler.why_not_ready() == ""
    replica.wire.partition()
    assert "cannot reach the API server" in await replica.scheduler.why_not_ready()
