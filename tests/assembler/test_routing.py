"""The labels and readiness that routers select on."""

import math

import pytest

from moorage.assembler.routing import WORKERS
from moorage.dialects.instances import keys
from moorage.kube.resources import INSTANCES, PODS
from moorage.kube.transport import HttpRequest
from moorage.model.orders import Activity
from tests.support.assembler import Site
from tests.support.instances import member
from tests.support.world import simulated

BOTH = {"job-0", "job-1"}
SPLIT = {"parallel": {"tensor": 2}}
WHO = {
    "every replica serves": ({}, BOTH, BOTH),
    "a follower does not": (SPLIT, {"job-0"}, {"job-0"}),
    "a follower may be ready all the same": (SPLIT | {"readyFollowers": True}, {"job-0"}, BOTH),
    "a trainer is only ready": ({"role": "training"}, set(), BOTH),
}


@pytest.mark.parametrize(("spec", "serving", "ready"), WHO.values(), ids=list(WHO))
@simulated
async def test_who_is_routed_to_and_not_before_all_are_ready(world, spec, serving, ready):
    site = Site(world)
    await site.start()
    first, second = site.create(slow=True, **spec)
    await world.until(lambda: first.starts)
    first.say(Activity.READY)
    await world.pass_time(10)
    assert world.writes("/pods") == []
    second.say(Activity.READY)
    await world.pass_time(1)
    assert (site.serving(), site.ready()) == (serving, ready)


@simulated
async def test_a_pod_gets_its_routers_marks_and_keeps_what_it_had_of_its_own(world):
    site = Site(world)
    await site.start()
    wanted = {"pool": "a", "app": "ours"}
    [launcher] = site.create(pods=1, slow=True, role="prefill", engine="sglang", servingLabels=wanted)
    site.relabel("job-0", {"app": "its-own"})
    own = site.labels("job-0")
    await world.until(lambda: launcher.starts)
    launcher.say(Activity.READY)
    await world.until(site.ready)
    assert site.labels("job-0") == own | {"pool": "a", "llm-d.ai/role": "prefill", keys.SERVING: "true"}
    annotations = world.api.get(PODS, "job-0")["metadata"]["annotations"]
    assert (annotations["llm-d.ai/active-ports"], annotations["sglang.ai/bootstrap-port"]) == ("8000", "8998")

    site.relabel("job-0", {"pool": None})
    await world.until(lambda: "pool" in site.labels("job-0"))
    await site.replica.kill()
    world.api.remove(INSTANCES, "job")
    await site.start()
    await world.until(lambda: not site.ready())
    assert (site.labels("job-0"), world.api.get(PODS, "job-0")["metadata"]["annotations"]) == (own, {})


BREAKS = {
    "an engine fails": lambda site, launcher: launcher.say(Activity.FAILED),
    "an engine fails its probe": lambda site, launcher: launcher.say(Activity.UNREADY),
    "a pod is deleted": lambda site, launcher: site.api.remove(PODS, launcher.pod),
    "a pod leaves": lambda site, launcher: site.relabel(launcher.pod, {keys.INSTANCE: None}),
    "a pod joins another instance": lambda site, launcher: site.relabel(launcher.pod, {keys.INSTANCE: "other"}),
    "the Instance is deleted": lambda site, launcher: site.api.remove(INSTANCES, "job"),
}


@pytest.mark.parametrize("breaks", BREAKS.values(), ids=list(BREAKS))
@simulated
async def test_all_are_withdrawn_at_once_even_if_the_status_cannot_be_saved(world, breaks):
    site = Site(world)
    wire = (await site.start()).wire
    launchers = await site.running()
    wire.answer(500, method="PUT", path="/instances", times=math.inf)
    breaks(site, launchers[1])
    await world.until(lambda: not (site.serving() or site.ready()), within=0.1)
    written = len(world.writes("/pods"))
    await world.pass_time(30)
    assert len(world.writes("/pods")) == written


@simulated
async def test_a_pod_that_left_while_no_assembler_ran_is_withdrawn(world):
    site = Site(world)
    await site.start()
    await site.running(pods=1)
    await site.replica.kill()
    site.relabel("job-0", {keys.INSTANCE: None})
    await site.start()
    await world.until(lambda: not (site.serving() or site.ready()))


@simulated
async def test_failed_patches_are_tried_again_and_one_that_lands_late_does_no_harm(world):
    site = Site(world)
    wire = (await site.start()).wire
    wire.apply_late(20, method="PATCH")
    wire.answer(500, method="PATCH", times=3)
    wire.lose_answer(method="PATCH")
    [launcher] = site.create(pods=1)
    await world.until(site.ready, within=10)
    wire.lose_request(method="PATCH", times=3)
    launcher.say(Activity.UNREADY)
    await world.until(lambda: not (site.serving() or site.ready()), within=5)
    seen = []
    world.api.on_commit.append(lambda: seen.extend(site.serving()))
    await world.pass_time(30)
    assert seen == []


@simulated
async def test_a_patch_spares_a_new_pod_of_the_same_name(world):
    site = Site(world)
    wire = (await site.start()).wire
    [launcher] = await site.running(pods=1)
    wire.hold(PODS)
    world.api.remove(PODS, "job-0")
    namesake = world.api.put(PODS, member(0, labels={"llm-d.ai/role": "its-own"}))
    launcher.say(Activity.UNREADY)
    await site.reaches("Unready")
    await world.pass_time(10)
    assert world.writes("/pods")[-1].body["metadata"]["labels"][keys.SERVING] is None
    assert world.api.get(PODS, "job-0") == namesake


@simulated
async def test_patches_that_a_webhook_undoes_are_not_sent_without_pause(world, caplog):
    site = Site(world)
    wire = (await site.start()).wire
    wire.latency, send = 0.001, wire.send
    wire.send = lambda request: send(HttpRequest("GET", request.path) if request.method == "PATCH" else request)
    site.create(pods=1)
    await world.pass_time(30)
    assert "its changes do not last" in caplog.text
    assert sum("/pods/job-0" in request.path for request in world.api.requests) < 100


@simulated
async def test_patches_run_together_within_a_bound_and_withdrawals_go_first(world):
    site = Site(world)
    wire = (await site.start()).wire
    [failing] = await site.running("failing", pods=1)
    wire.latency, written = 0.1, len(world.writes("/pods"))
    site.create(pods=4 * WORKERS)
    await world.until(lambda: len(world.writes("/pods")) > written)
    assert len(world.writes("/pods")) == written + WORKERS
    failing.say(Activity.UNREADY)
    await world.until(lambda: "failing-0" not in site.serving())
    assert len(site.serving()) <= WORKERS
    await world.until(lambda: len(site.ready()) == 4 * WORKERS)
    assert len(world.writes("/pods")) == written + 2 * (4 * WORKERS + 1)
