"""Requests, time and a faulty network, against the in-memory API server."""

import asyncio

import pytest

from moorage.kube.client import Client
from moorage.kube.errors import ApiError, KubeError, Unreachable
from moorage.kube.resources import GANGS, LEASES
from moorage.sdk.groups import Groups, PlacementGroupRemoved
from tests.support.fake_api import FakeApi
from tests.support.virtual_time import on_virtual_time

SPEC = {"bundles": [{"resources": {"CPU": 1}}]}


class Rig:
    def __init__(self, clock):
        self.clock = clock
        self.api = FakeApi(self.clock)
        self.wire = self.api.transport()
        self.groups = Groups(Client(self.wire, self.clock), "default")

    async def create(self, name="a", detached=True):
        return await self.groups.create(name, name, SPEC, detached=detached)

    def say(self, state, name="a"):
        self.api.put(GANGS, self.api.get(GANGS, name) | {"status": {"version": 1, "state": state}})


on_a_rig = on_virtual_time(Rig)


@on_a_rig
async def test_a_missing_crd_is_named_with_its_cure(rig):
    rig.api.missing.add(GANGS)
    for call in (rig.create, rig.groups.survey, lambda: rig.groups.find("a")):
        with pytest.raises(KubeError, match=r"moorage crds \| kubectl apply -f -"):
            await call()


@on_a_rig
async def test_a_long_burst_overlaps_its_writes_and_loses_no_error(rig):
    async def create(number):
        return await rig.groups.create(f"pg-{number}", "", SPEC, detached=False)

    rig.wire.latency = 0.5
    gangs = [await create(number) for number in range(16 + 80)]
    assert len((await rig.groups.survey())[0]) == 96
    assert rig.clock.monotonic() == 1 + 16 + 80 / 8 + 1

    gangs = [await create(number) for number in range(100, 116)]
    rig.wire.answer(403, method="POST", times=2)
    gangs.append(await create(116))
    for call in (lambda gang: rig.groups.wait(gang, 9), rig.groups.until_created, rig.groups.refresh):
        with pytest.raises(ApiError, match="403"):
            await call(gangs[-1])
    with pytest.raises(ApiError, match="403"):
        await create(117)


@on_a_rig
async def test_a_removal_or_an_exit_does_not_overtake_a_creation(rig):
    gangs = [await rig.groups.create(f"pg-{number}", "", SPEC, detached=False) for number in range(20)]
    assert rig.groups.pipeline.busy
    await rig.groups.remove(gangs[-1])
    assert await rig.groups.refresh(gangs[-1]) is None
    await rig.groups.create("pg-last", "", SPEC, detached=False)
    await rig.groups.release()
    await rig.clock.sleep(1)
    assert rig.api.all(GANGS) == []


async def burst(rig):
    gangs = [await rig.create(f"g{number}", detached=False) for number in range(50)]
    for gang in gangs:
        rig.say("CREATED", gang.metadata.name)
    return gangs


@on_a_rig
async def test_a_burst_costs_a_write_for_each_group_and_a_few_reads(rig):
    assert all([await rig.groups.wait(gang, 30) for gang in await burst(rig)])
    methods = [request.method for request in rig.api.requests]
    assert (methods.count("POST"), methods.count("GET")) == (1 + 50, 5)


@on_a_rig
async def test_a_shared_list_vouches_for_no_group_twice_and_for_none_after_a_pause(rig):
    gangs = await burst(rig)
    assert all([await rig.groups.wait(gang, 0) for gang in gangs[:10]])
    for name in ("g9", "g10"):
        rig.say("RESCHEDULING", name)
    assert not await rig.groups.wait(gangs[9], 0)
    await rig.groups.remove(gangs[11])
    with pytest.raises(PlacementGroupRemoved):
        await rig.groups.wait(gangs[11], 0)
    await rig.clock.sleep(0.002)
    assert not await rig.groups.wait(gangs[10], 0)


@on_a_rig
async def test_waiters_share_one_watch_which_ends_after_them(rig):
    gangs = [await rig.create(f"g{number}") for number in range(20)]
    waits = asyncio.gather(*(rig.groups.wait(gang, 60) for gang in gangs))
    await rig.clock.sleep(2)
    for gang in gangs:
        rig.say("CREATED", gang.metadata.name)
    assert all(await waits)
    assert rig.clock.monotonic() == 2
    await rig.clock.sleep(300)
    assert sum("watch=true" in request.path for request in rig.api.requests) == 1


@pytest.mark.parametrize(("seconds", "watches"), [(1, 1), (60, 2)])
def test_a_release_ends_the_watch_unless_somebody_waits(seconds, watches):
    async def test(rig):
        waiting = asyncio.create_task(rig.groups.wait(await rig.create(), seconds))
        await rig.clock.sleep(2)
        await rig.groups.release()
        rig.wire.break_watches()
        await rig.clock.sleep(5)
        assert sum("watch=true" in request.path for request in rig.api.requests) == watches
        assert not await waiting

    on_a_rig(test)()


@on_a_rig
async def test_a_lagging_watch_gives_no_stale_answer(rig):
    gang = await rig.create()
    assert not await rig.groups.wait(gang, 1)
    rig.wire.hold()
    rig.say("CREATED")
    rig.say("RESCHEDULING")
    waiting = asyncio.create_task(rig.groups.wait(gang, 3))
    await rig.clock.sleep(1)
    rig.wire.release()
    assert not await waiting


@on_a_rig
async def test_a_wait_outlasts_an_outage_but_does_not_start_in_one(rig):
    gang = await rig.create()
    waiting = asyncio.create_task(rig.groups.until_created(gang))
    await rig.clock.sleep(1)
    rig.wire.partition()
    with pytest.raises(Unreachable):
        await rig.groups.wait(gang, 10)
    await rig.clock.sleep(100)
    rig.say("CREATED")
    rig.wire.heal()
    await waiting
    assert 101 <= rig.clock.monotonic() < 103


@on_a_rig
async def test_a_silent_server_does_not_hold_a_short_wait_for_long(rig):
    gang = await rig.create()
    rig.wire.partition(hang=True)
    with pytest.raises(Unreachable, match="did not answer in 5 s"):
        await rig.groups.wait(gang, 1)


@on_a_rig
async def test_the_lease_is_renewed_and_comes_back_if_it_vanishes(rig):
    await rig.create("detached")
    assert rig.api.all(LEASES) == []
    name = (await rig.create(detached=False)).spec.lease
    await rig.clock.sleep(11)
    assert rig.api.get(LEASES, name)["spec"]["renewTime"] == "2030-01-01T00:00:10.000000Z"
    rig.api.remove(LEASES, name)
    await rig.clock.sleep(5)
    assert rig.api.get(LEASES, name)["spec"]["leaseDurationSeconds"] == 20
    rig.wire.partition()
    await rig.clock.sleep(6.5)
    rig.wire.heal()
    await rig.clock.sleep(1)
    assert rig.api.get(LEASES, name)["spec"]["renewTime"] == "2030-01-01T00:00:23.000000Z"


@on_a_rig
async def test_lost_answers_are_raised_and_leave_nothing_behind_at_exit(rig):
    for resource in (LEASES, GANGS):
        rig.wire.lose_answer(method="POST", path=resource.plural)
        with pytest.raises(Unreachable):
            await rig.create(detached=False)
    assert (len(rig.api.all(GANGS)), len(rig.api.all(LEASES))) == (1, 1)
    await rig.groups.release()
    await rig.clock.sleep(60)
    assert rig.api.all(GANGS) == rig.api.all(LEASES) == []
