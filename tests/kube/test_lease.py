import asyncio
import math
import random

import pytest

from moorage.kube.client import Client
from moorage.kube.errors import NotLeader
from moorage.kube.lease import LeaderElector
from moorage.kube.resources import LEASES
from moorage.model.errors import InvalidInput
from tests.kube.helpers import WIDGETS, simulated, widget
from tests.support.virtual_time import VirtualClock


class Candidate:
    """Campaigns at once, and records when its terms began and ended."""

    def __init__(self, world, identity, work=None):
        self.clock = VirtualClock()
        self.wire = world.api.transport(identity)
        self.client = Client(self.wire, self.clock)
        self.elector = LeaderElector(self.client, name="lock", namespace="default", identity=identity)
        self.began, self.ended = [], []
        self._world = world
        self._work = work or (lambda _: asyncio.Event().wait())
        self.task = asyncio.create_task(self.elector.run(self._lead))

    async def _lead(self):
        self.began.append(self._world.clock.monotonic())
        try:
            await self._work(self)
        finally:
            self.ended.append(self._world.clock.monotonic())

    async def stop(self):
        self.task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await self.task


def spec(world):
    return world.api.get(LEASES, "lock")["spec"]


async def leader_and_standby(world, work=None):
    """At 5 s: the leader has renewed at 2 and 4, and the standby has watched since 1."""
    leader = Candidate(world, "a", work)
    await world.clock.sleep(1)
    standby = Candidate(world, "b")
    await world.clock.sleep(4)
    return leader, standby


@simulated
async def test_the_first_leads_at_once_and_keeps_the_lease(world):
    a, b = await leader_and_standby(world)
    await world.clock.sleep(300)
    assert (a.began, a.ended, b.began) == ([0], [], [])
    a.elector.check()
    with pytest.raises(NotLeader, match="b does not hold the lease default/lock"):
        b.elector.check()


@pytest.mark.parametrize("hang", [False, True])
@simulated
async def test_a_leader_that_is_cut_off_stops_before_the_standby_starts_and_can_lead_again(world, hang):
    a, b = await leader_and_standby(world)
    a.wire.partition(hang=hang)
    await world.until(lambda: b.began)
    assert (a.ended, b.began) == ([4 + 10], [4 + 15])
    a.wire.heal()
    await b.stop()
    await world.until(lambda: len(a.began) == 2)
    assert (spec(world)["holderIdentity"], spec(world)["leaseTransitions"]) == ("a", 2)


BLIND_SPOTS = {
    "a silent watch": lambda wire: wire.hold(LEASES),
    "no right to watch": lambda wire: wire.answer(403, path="fieldSelector", times=math.inf),
}


@pytest.mark.parametrize("blind", BLIND_SPOTS.values(), ids=list(BLIND_SPOTS))
@simulated
async def test_a_standby_that_cannot_watch_takes_over_a_little_later(world, blind):
    a = Candidate(world, "a")
    await world.clock.sleep(1)
    b = Candidate(world, "b")
    blind(b.wire)
    await world.clock.sleep(60.5)
    assert b.began == []
    a.wire.partition()
    assert await world.until(lambda: b.began) == [61 + 15]


@simulated
async def test_the_deadline_counts_from_when_the_renewal_was_sent(world):
    a = Candidate(world, "a")
    await world.clock.sleep(1)
    a.wire.latency = 0.9
    await world.clock.sleep(2.9)  # The renewal sent at 2 s was answered at 3.8 s.
    a.wire.partition()
    await world.until(lambda: a.ended)
    assert a.ended == [pytest.approx(12)]


@simulated
async def test_a_leader_whose_term_lapsed_waits_as_long_as_a_rival_would(world):
    a = Candidate(world, "a")
    await world.clock.sleep(5)
    a.wire.partition()
    await world.until(lambda: a.ended)
    a.wire.heal()
    await world.until(lambda: len(a.began) == 2)
    assert (a.ended, a.began) == ([4 + 10], [0, 4 + 15])


@simulated
async def test_stopping_just_after_a_term_lapsed_lets_no_rival_start_sooner(world):
    a, b = await leader_and_standby(world)
    a.wire.partition()
    await world.until(lambda: a.ended)
    a.wire.heal()
    await a.stop()
    await world.until(lambda: b.began)
    assert b.began == [4 + 15]


@simulated
async def test_a_suspended_leader_knows_on_waking_and_starts_a_new_term(world):
    a, _ = await leader_and_standby(world)
    a.clock.suspend(11)
    assert not a.elector.held()
    await world.until(lambda: len(a.began) == 2)
    assert len(a.ended) == 1


@simulated
async def test_a_renewal_answered_after_the_deadline_does_not_revive_the_term(world):
    a, _ = await leader_and_standby(world)
    world.api.on_commit.append(lambda: (world.api.on_commit.clear(), a.clock.suspend(9)))
    await world.until(lambda: a.ended)
    assert a.ended == [6]


@pytest.mark.parametrize("grouped", [False, True])
@simulated
async def test_a_refused_write_ends_the_term_and_not_the_election(world, grouped):
    async def write_once_deposed(candidate):
        if candidate.ended:
            await asyncio.Event().wait()
        candidate.clock.suspend(11)
        write = candidate.client.guarded(candidate.elector.check).create(WIDGETS, widget("w"))
        async with asyncio.TaskGroup() if grouped else asyncio.timeout(None) as group:
            await (group.create_task(write) if grouped else write)

    a = Candidate(world, "a", write_once_deposed)
    await world.until(lambda: len(a.began) == 2)
    assert world.api.all(WIDGETS) == []


HICCUPS = {
    "a lost answer": lambda wire: wire.lose_answer(method="PUT"),
    "three lost requests": lambda wire: wire.lose_request(times=3),
    "a renewal that lands late": lambda wire: wire.apply_late(1, method="PUT"),
    "server errors": lambda wire: wire.answer(500, times=2),
    "being told to wait too long": lambda wire: wire.answer(429, retry_after="10"),
}


@pytest.mark.parametrize("hiccup", HICCUPS.values(), ids=list(HICCUPS))
@simulated
async def test_a_hiccup_does_not_end_the_term(world, hiccup):
    a, b = await leader_and_standby(world)
    hiccup(a.wire)
    await world.clock.sleep(60)
    assert (a.ended, b.began) == ([], [])


@simulated
async def test_an_edit_by_someone_else_is_kept(world):
    a, _ = await leader_and_standby(world)
    lease = world.api.get(LEASES, "lock")
    lease["metadata"]["labels"] = {"team": "x"}
    world.api.put(LEASES, lease)
    await world.clock.sleep(60)
    assert a.ended == []
    assert world.api.get(LEASES, "lock")["metadata"]["labels"] == {"team": "x"}


@simulated
async def test_a_claim_whose_answer_is_lost_is_recognised(world):
    a = Candidate(world, "a")
    a.wire.lose_answer(method="POST")
    assert await world.until(lambda: a.began) == [0]  # The watch shows it.


@simulated
async def test_seeing_another_holder_ends_the_term_at_once(world):
    a, _ = await leader_and_standby(world)
    world.api.put(LEASES, {"metadata": {"name": "lock"}, "spec": {"holderIdentity": "usurper"}})
    assert await world.until(lambda: a.ended) == [6]


@pytest.mark.parametrize("renewed", ["2000-01-01T00:00:00.000000Z", "2099-01-01T00:00:00.000000Z"])
@simulated
async def test_a_dead_holder_is_given_its_own_duration_whatever_its_clock_said(world, renewed):
    record = {"holderIdentity": "dead", "leaseDurationSeconds": 40, "renewTime": renewed}
    world.api.put(LEASES, {"metadata": {"name": "lock"}, "spec": record})
    a = Candidate(world, "a")
    assert await world.until(lambda: a.began) == [40]


@simulated
async def test_deleting_the_lease_does_not_make_two_leaders(world):
    a, b = await leader_and_standby(world)
    a.wire.partition()
    world.api.remove(LEASES, "lock")
    await world.until(lambda: b.began)
    assert a.ended[0] < b.began[0]


@simulated
async def test_a_twin_with_the_same_identity_stands_by(world):
    first, _ = await leader_and_standby(world)
    twin = Candidate(world, "a")
    await world.clock.sleep(60)
    await twin.stop()
    assert (first.ended, twin.began, spec(world)["holderIdentity"]) == ([], [], "a")


@simulated
async def test_shutdown_stops_the_work_then_hands_over(world):
    async def slow_to_stop(_):
        try:
            await asyncio.Event().wait()
        finally:
            await world.clock.sleep(3)

    a, b = await leader_and_standby(world, slow_to_stop)
    await a.stop()
    assert not a.elector.held()
    await world.until(lambda: b.began)
    assert (a.ended, b.began) == ([8], [8])


@simulated
async def test_shutdown_does_not_wait_long_for_a_dead_server(world):
    a, _ = await leader_and_standby(world)
    a.wire.partition(hang=True)
    await a.stop()
    assert world.clock.monotonic() == 5 + 3


@simulated
async def test_a_failure_of_the_work_releases_the_lease_and_is_raised(world):
    async def crash(_):
        raise RuntimeError("a bug")

    with pytest.raises(RuntimeError, match="a bug"):
        await Candidate(world, "a", crash).task
    assert not spec(world).get("holderIdentity")


@simulated
async def test_work_that_finishes_releases_the_lease(world):
    await Candidate(world, "a", lambda _: world.clock.sleep(5)).task
    assert not spec(world).get("holderIdentity")


@simulated
async def test_a_lasting_refusal_is_logged_once(world, caplog):
    a = Candidate(world, "a")
    a.wire.answer(403, times=math.inf)
    await world.clock.sleep(60)
    [record] = caplog.records
    assert "403" in record.message
    assert (record.lease, a.began) == ("default/lock", [])


@pytest.mark.parametrize("setting", [{"lease_seconds": 10}, {"retry_seconds": 0}, {"identity": ""}])
@simulated
async def test_unsafe_settings_are_refused(world, setting):
    with pytest.raises(InvalidInput):
        LeaderElector(world.client, **{"name": "lock", "namespace": "default", "identity": "a"} | setting)


@pytest.mark.parametrize("seed", range(25))
@simulated
async def test_no_faults_make_two_leaders_and_one_emerges_afterwards(world, seed):
    chance = random.Random(seed)
    candidates = [Candidate(world, identity) for identity in "abc"]
    faults = [
        lambda wire: wire.partition(hang=chance.random() < 0.5),
        lambda wire: wire.lose_answer(times=chance.randrange(1, 9)),
        lambda wire: wire.apply_late(chance.uniform(0, 30), times=chance.randrange(1, 9), method="PUT"),
        lambda wire: setattr(wire, "latency", chance.choice([0, 0.3, 2, 4])),
        *[lambda wire: wire.heal()] * 2,
    ]
    for _ in range(150):
        chance.choice(faults)(chance.choice(candidates).wire)
        await world.clock.sleep(chance.uniform(0, 8))
    for candidate in candidates:
        candidate.wire.heal()
        candidate.wire.latency = 0
    await world.clock.sleep(60)
    assert sum(candidate.elector.held() for candidate in candidates) == 1
    terms = sorted(term for each in candidates for term in zip(each.began, [*each.ended, math.inf], strict=False))
    moments = [moment for term in terms for moment in term]
    assert len(terms) > 2
    assert moments == sorted(moments)
