"""Assemblers that die, lose their answers or are deposed."""

import asyncio
import math

import pytest

from moorage.assembler.service import ROLE
from moorage.kube.resources import INSTANCES, PODS, Ref
from moorage.model.orders import Action, Activity
from tests.support.assembler import Launcher, Site
from tests.support.instances import instance, member
from tests.support.manifests import pod
from tests.support.world import simulated


async def assembling(site):
    site.api.put(INSTANCES, instance())
    launchers = [site.launch(member(0))]
    await site.reaches("Assembling")
    yield launchers
    launchers.append(site.launch(member(1)))


async def between_the_save_and_the_orders(site):
    launchers = site.create()
    site.replica.wire.latency = 0.5
    await site.reaches("Starting")
    assert [each.starts for each in launchers] == [[], []]
    yield launchers


async def starting(site):
    launchers = site.create(slow=True)
    await site.until(lambda: all(each.starts for each in launchers))
    yield launchers
    for each in launchers:
        each.say(Activity.READY)


async def running(site):
    yield await site.running()


async def restarting(site):
    launchers = await site.running()
    launchers[0].stuck = True
    launchers[1].say(Activity.FAILED)
    await site.reaches("Assembling")
    yield launchers
    launchers[0].stuck = False


async def backing_off(site):
    launchers = await site.running(restart={"backoffSeconds": 100})
    launchers[1].say(Activity.FAILED)
    await site.until(lambda: "backs off" in site.status().message)
    yield launchers
    assert site.status().phase == "Assembling"


PHASES = {assembling: 0, between_the_save_and_the_orders: 0, starting: 0, running: 0, restarting: 1, backing_off: 1}


@pytest.mark.parametrize(("phase", "restarts"), PHASES.items(), ids=[phase.__name__ for phase in PHASES])
@simulated
async def test_killing_the_assembler_loses_nothing_and_restarts_nothing(world, phase, restarts):
    site = Site(world)
    await site.start()
    steps = phase(site)
    launchers = await anext(steps)
    seats = site.status().seats
    await site.take_over()
    await world.pass_time(30)
    await anext(steps, None)
    await world.pass_time(120)
    status = site.status()
    assert (status.phase, status.restarts, site.serving()) == ("Running", restarts, {"job-0", "job-1"})
    assert seats in ((), status.seats)
    for rank, launcher in enumerate(launchers):
        assert [(s.generation, s.node_rank) for s in launcher.starts] == [(g + 1, rank) for g in range(restarts + 1)]
        assert launcher.stops == restarts


@pytest.mark.parametrize(("activity", "phase"), [(Activity.SUCCEEDED, "Succeeded"), (Activity.FAILED, "Failed")])
@simulated
async def test_the_next_assembler_announces_an_end_that_the_last_only_saved(world, activity, phase):
    site = Site(world)
    await site.start()
    launchers = await site.running(role="training", restart={"budget": 0})
    site.replica.wire.latency = 0.5
    site.replica.wire.hold()
    for each in launchers:
        each.say(activity)
    ended = await site.reaches(phase)
    assert {each.order.action for each in launchers} == {Action.RUN}
    await site.take_over()
    await world.pass_time(60)
    assert {(each.order.action, each.order.success) for each in launchers} == {(Action.EXIT, phase == "Succeeded")}
    assert (site.status(), site.ready()) == (ended, set())


@pytest.mark.parametrize(("parallel", "serving"), [({"data": 4}, "0123"), ({"data": 2, "tensor": 2}, "02")])
@simulated
async def test_a_new_assembler_routes_to_the_same_pods_without_a_write(world, parallel, serving):
    site = Site(world)
    await site.start()
    await site.running(pods=4, parallel=parallel)
    written = len(world.writes("/namespaces/"))
    await site.replica.kill()
    await world.pass_time(100)
    await site.start()
    await world.pass_time(60)
    assert site.serving() == site.ready() == {f"job-{index}" for index in serving}
    assert len(world.writes("/namespaces/")) == written


@simulated
async def test_no_order_is_given_while_the_status_cannot_be_saved(world):
    site = Site(world)
    wire = (await site.start()).wire
    wire.answer(500, method="PUT", path="/status", times=math.inf)
    launchers = site.create()
    await world.pass_time(60)
    assert [each.starts for each in launchers] == [[], []]
    wire.heal()
    await site.reaches("Running", restarts=0)


FAULTS = {
    "the request is lost": lambda wire, **which: wire.lose_request(**which),
    "the answer is lost": lambda wire, **which: wire.lose_answer(**which),
    "the request lands late": lambda wire, **which: wire.apply_late(7, **which),
    "another write came first": lambda wire, **which: wire.answer(409, **which),
}


@pytest.mark.parametrize("fault", FAULTS.values(), ids=list(FAULTS))
@simulated
async def test_a_restart_is_counted_once_whatever_becomes_of_its_write(world, fault):
    site = Site(world)
    wire = (await site.start()).wire
    launchers = await site.running()
    wire.hold(INSTANCES)
    fault(wire, method="PUT", path="/status", times=3)
    launchers[0].say(Activity.FAILED)
    status = await site.reaches("Running", restarts=1)
    await world.pass_time(10)
    wire.release()  # Every status since then arrives now, and all but the last are stale.
    await world.pass_time(30)
    assert site.status() == status
    assert [(len(each.starts), each.stops) for each in launchers] == [(2, 1), (2, 1)]
    assert [reason for reason, _ in site.events()] == ["Restarting"]


@simulated
async def test_an_edit_that_the_watch_has_not_shown_is_not_overruled(world):
    site = Site(world)
    wire = (await site.start()).wire
    launchers = await site.running(restart={"budget": 0})
    wire.hold(INSTANCES)
    world.edit(INSTANCES, "job", "spec", restart={"budget": 1})
    launchers[0].say(Activity.FAILED)
    await site.reaches("Running", restarts=1)


@simulated
async def test_an_instance_whose_writes_hang_holds_up_no_other(world):
    site = Site(world)
    wire = (await site.start()).wire
    send = wire.send

    async def hang_for_some(request):
        if request.method == "PUT" and "/instances/stuck" in request.path:
            await asyncio.Event().wait()
        return await send(request)

    wire.send = hang_for_some
    stuck = [launcher for number in range(40) for launcher in site.create(f"stuck{number}", pods=1)]
    site.create()
    await world.until(lambda: len(site.serving()) == 2, within=2)
    await world.pass_time(6)
    assert {launcher.order.action for launcher in stuck} == {Action.WAIT}  # Their check-ins are still answered.


@simulated
async def test_a_deadline_that_falls_among_check_ins_ends_in_one_outcome_for_all(world):
    site = Site(world)
    (await site.start()).wire.latency = 0.02
    world.add(*(member(index, f"job{n}") for n in range(12) for index in range(2)))
    for number in range(12):
        world.api.put(INSTANCES, instance(f"job{number}", assemblySeconds=10, restart={"budget": 0}))
    await world.pass_time(1)
    early, late = [Launcher(site, f"job{number}-0") for number in range(12)], []
    await world.pass_time(9.85)
    for number in range(12):
        late.append(Launcher(site, f"job{number}-1"))
        await world.pass_time(0.03)
    await world.pass_time(10)
    outcomes = {
        (site.status(f"job{number}").phase, early[number].order.action, late[number].order.action)
        for number in range(12)
    }
    assert outcomes == {("Running", Action.RUN, Action.RUN), ("Failed", Action.EXIT, Action.EXIT)}


@simulated
async def test_a_leader_that_was_paused_neither_writes_nor_answers(world):
    site = Site(world)
    old = await site.start()
    launchers = await site.running()
    held = asyncio.create_task(old.assembler.check_in(launchers[0].token, launchers[0].report()))
    await world.pass_time(0.1)
    written = len(world.writes())
    launchers[1].say(Activity.FAILED)
    await asyncio.sleep(0)
    old.wire.answer(500, path="/leases", times=math.inf)
    old.clock.suspend(60)
    await world.pass_time(6)
    assert (held.exception().status, len(world.writes())) == (503, written)
    await site.start()
    await site.reaches("Running", restarts=1)


@simulated
async def test_a_standby_refuses_and_takes_the_label_when_it_takes_over(world):
    site = Site(world)
    world.add(pod("a"), pod("b"))
    leader = await site.start(labelled_pod=Ref("default", "a", ""))
    site.replica = site.standby(labelled_pod=Ref("default", "b", ""))
    [launcher] = site.create(pods=1)
    await world.pass_time(5)
    assert (launcher.refusal.status, await site.replica.assembler.why_not_ready()) == (503, "")
    assert [site.labels(name)[ROLE] for name in "ab"] == ["leader", "follower"]
    await leader.kill()
    await world.until(lambda: [site.labels(name)[ROLE] for name in "ab"] == ["follower", "leader"])
    await site.reaches("Running")


@simulated
async def test_it_is_not_ready_until_the_crd_is_installed(world):
    site = Site(world)
    world.api.missing.add(INSTANCES)
    assembler = site.standby().assembler
    await world.pass_time(5)
    assert "moorage crds" in await assembler.why_not_ready()
    world.api.missing.clear()
    await world.until(assembler.current_term)


@simulated
async def test_a_status_of_a_later_version_is_left_alone_and_reported(world):
    site = Site(world)
    await site.start()
    launchers = await site.running()
    await site.replica.kill()
    world.edit(INSTANCES, "job", "status", version=2)
    before = world.api.get(INSTANCES, "job"), world.api.all(PODS)
    await site.start()
    await world.pass_time(60)
    assert (world.api.get(INSTANCES, "job"), world.api.all(PODS)) == before
    assert (launchers[0].refusal.status, "status.version is 2" in str(launchers[0].refusal)) == (409, True)
    assert [reason for reason, _ in site.events()] == ["UnreadableStatus"]
    world.edit(INSTANCES, "job", "status", version=1)
    await world.pass_time(60)
    assert (site.status().phase, [each.stops for each in launchers]) == ("Running", [0, 0])
    world.edit(INSTANCES, "job", "status", version=2)
    await world.pass_time(1)
    world.edit(INSTANCES, "job", "status", version=1, phase="Invalid")
    await world.until(lambda: not site.serving(), within=0.5)
