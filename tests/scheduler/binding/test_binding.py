import asyncio
import gc
import math

import pytest

from moorage.kube.client import Client
from moorage.kube.resources import PODS
from moorage.scheduler.binding.binder import LATEST_LANDING_SECONDS
from moorage.scheduler.metrics.counters import Metrics
from moorage.scheduler.settings import Settings
from moorage.scheduler.term import Term
from tests.support.manifests import node, pod
from tests.support.tables import cases
from tests.support.world import simulated

FIRST = {"method": "POST", "path": "first/binding"}


async def two_pods_for_one_card(world, fault):
    world.audit_every_change()
    world.add(node("n"), pod("first", 1), pod("second", 1))
    replica = world.standby("a")
    fault(replica.wire)
    return replica


@cases(
    "fault",
    {
        "the answer is lost": lambda wire: wire.lose_answer(**FIRST),
        "the answer is lost and the watch lags": lambda wire: (wire.lose_answer(**FIRST), wire.hold(PODS)),
        "the request is lost": lambda wire: wire.lose_request(times=5, **FIRST),
        "the server fails": lambda wire: wire.answer(504, times=3, **FIRST),
        "the request lands late, after repeats were refused": lambda wire: (
            wire.apply_late(45, **FIRST),
            wire.answer(403, times=math.inf, **FIRST),
        ),
    },
)
@simulated
async def test_a_bind_in_doubt_stays_booked(world, fault):
    await two_pods_for_one_card(world, fault)
    await world.pass_time()
    assert world.placements() == {"first": "n"}


@simulated
async def test_a_leader_that_stops_gives_a_bind_in_doubt_time_to_land_before_the_next_decides(world):
    world.add(node("n", 1))
    leader = await world.start()
    world.standby("b")
    await world.pass_time(5)
    leader.wire.apply_late(4.5, **FIRST)
    leader.wire.answer(429, times=math.inf, **FIRST)
    world.add(pod("first", 1))
    await world.until(lambda: world.writes("first/binding"))
    world.add(pod("second", 1, priority=9, preemptionPolicy="Never"))
    await leader.stop()
    await world.pass_time()
    assert world.placements() == {"first": "n"}


@simulated
async def test_a_bind_in_doubt_ends_when_its_pod_is_deleted(world):
    await two_pods_for_one_card(world, lambda wire: wire.lose_request(times=math.inf, **FIRST))
    await world.waiting("second")
    world.api.remove(PODS, "first")
    assert await world.bound("second") == "n"
    sent = len(world.writes("first/binding"))
    await world.pass_time()
    assert len(world.writes("first/binding")) == sent


@simulated
async def test_a_refused_bind_frees_its_room_says_why_and_backs_off(world):
    replica = await two_pods_for_one_card(world, lambda wire: wire.answer(403, times=math.inf, **FIRST))
    assert await world.bound("second") == "n"
    world.api.remove(PODS, "second")
    assert (await world.waiting("first", "403"))[0] == "SchedulerError"
    await world.pass_time(300)
    assert len(world.writes("first/binding")) < 15
    replica.wire.heal()
    assert await world.bound("first", within=61) == "n"


@simulated
async def test_binds_in_doubt_do_not_use_up_the_room_for_others(world):
    world.add(node("n"), *(pod(f"doomed{index}") for index in range(100)), pod("fine"))
    world.standby("a").wire.lose_request(times=math.inf, path="/doomed")
    assert await world.bound("fine", within=1) == "n"


@simulated
async def test_a_pod_replaced_under_its_name_does_not_get_the_old_grant(world):
    world.add(node("n"), pod("p", 1, 1000))
    world.standby("a").wire.latency = 1
    await world.until(lambda: world.writes("/binding"))
    world.api.remove(PODS, "p")
    world.add(pod("p", 1, 2000))
    await world.bound("p")
    assert world.shares_of("p") == {"main": [("n-gpu0", 2000, 0)]}


@simulated
async def test_a_bind_in_doubt_says_so_and_frees_its_room_once_it_cannot_land(world):
    replica = await two_pods_for_one_card(world, lambda wire: wire.answer(500, times=math.inf, **FIRST))
    assert (await world.waiting("first", "in doubt"))[0] == "SchedulerError"
    await world.pass_time(2 * LATEST_LANDING_SECONDS)
    assert world.placements() == {}
    replica.wire.heal()
    replica.wire.answer(403, times=math.inf, **FIRST)
    await world.pass_time(LATEST_LANDING_SECONDS - 10)  # The last 500 came up to 8 seconds before the change.
    assert world.placements() == {}
    assert await world.bound("second", within=20) == "n"


@simulated
async def test_a_term_that_fails_just_after_a_decision_leaves_no_bind_behind(world, recwarn):
    async def fail():
        raise LookupError

    term = Term(Client(world.api.transport("a"), world.clock), Settings(), Metrics())
    term.elected.set()
    world.add(node("n"))
    running = asyncio.create_task(term.run(None))
    await term.caught_up.wait()
    began = world.clock.monotonic()
    # The failure comes in the turn of the event loop before the decision, so the bind's task never starts.
    term.stirred = lambda stir=term.stirred: (term.spawn(fail()), stir())
    world.add(pod("first", 1))
    with pytest.raises(ExceptionGroup):
        await running
    assert (len(term.cluster.assumed), world.placements()) == (1, {})
    took = world.clock.monotonic() - began
    del running
    gc.collect()
    assert ([str(each.message) for each in recwarn], took) == ([], pytest.approx(0, abs=1))
