import asyncio
import itertools
import logging
import math
import random

import msgspec
import pytest

from moorage.kube import client as client_module
from moorage.kube import informer as informer_module
from moorage.kube.decoding import Page
from tests.kube.helpers import WIDGETS, Mirror, Widget, running, simulated, widget
from tests.support.fake_api import FakeApi

LIST, WATCH = "limit=", "watch=true"


def fill(world, names):
    for name in names:
        world.api.put(WIDGETS, widget(name))


def change_at_random(api, chance, names, faults):
    """Write or remove one widget, and sometimes strike with a fault."""
    name = chance.choice(names)
    if api.get(WIDGETS, name) and chance.random() < 0.4:
        api.remove(WIDGETS, name)
    else:
        api.put(WIDGETS, widget(name, chance.randrange(100)))
    if chance.random() < 0.3:
        chance.choice(faults)()


@simulated
async def test_lists_and_then_follows(world):
    fill(world, "ab")
    mirror = await Mirror(world.client).start()
    assert mirror.calls == ["change a", "change b"]
    assert mirror.informer.available
    world.api.put(WIDGETS, widget("a", 2))
    world.api.remove(WIDGETS, "b")
    await world.until(lambda: len(mirror.calls) == 4)
    assert mirror.calls[2:] == ["change a", "delete b"]
    assert [obj.size for obj in mirror.objects.values()] == [2]


@simulated
async def test_an_object_that_stops_matching_is_deleted(world):
    world.api.put(WIDGETS, widget("a", labels={"tier": "x"}))
    world.api.put(WIDGETS, widget("b", labels={"tier": "x"}, namespace="other"))
    mirror = await Mirror(world.client, namespace="default", label_selector="tier=x").start()
    world.api.put(WIDGETS, widget("a", labels={"tier": "y"}))
    await world.until(lambda: not mirror.objects)
    assert mirror.calls == ["change a", "delete a"]


@simulated
async def test_a_dropped_watch_resumes_without_a_list(world, caplog):
    mirror = await Mirror(world.client).start()
    fill(world, "a")
    await world.until(lambda: mirror.calls)
    world.wire.break_watches()
    fill(world, "b")
    await world.until(lambda: len(mirror.objects) == 2)
    assert mirror.calls == ["change a", "change b"]
    assert len(world.times(LIST)) == 1
    assert "lost the watch of widgets.test.moorage.dev" in caplog.text
    assert "the watch was reset" in caplog.text


@simulated
async def test_bookmarks_carry_a_quiet_watch_forward(world):
    await Mirror(world.client, label_selector="tier=x").start()
    unseen = world.api.put(WIDGETS, widget("a"))
    await world.until(lambda: world.times(f"resourceVersion={unseen['metadata']['resourceVersion']}&"))
    assert len(world.times(LIST)) == 1


@pytest.mark.parametrize("how", ["as an event", "as a status", "as a version from the future"])
@simulated
async def test_expired_history_is_made_good_by_a_list(world, how):
    fill(world, ["edited", "gone", "reborn", "same"])
    mirror = await Mirror(world.client).start()
    await world.until(lambda: world.times(WATCH))
    mirror.calls.clear()
    world.wire.hold()
    world.api.put(WIDGETS, widget("edited", 2))
    world.api.remove(WIDGETS, "gone")
    world.api.remove(WIDGETS, "reborn")
    fill(world, ["new", "reborn"])
    if how == "as an event":
        world.api.expire_history()
        world.wire.release()
    else:
        world.wire.answer(410 if how == "as a status" else 504, path=WATCH)
        world.wire.break_watches()
    await world.until(lambda: "delete gone" in mirror.calls)
    assert mirror.calls == ["change edited", "change new", "delete reborn", "change reborn", "delete gone"]


@simulated
async def test_a_list_that_expires_half_way_starts_again_and_is_not_called_synced(world, monkeypatch):
    monkeypatch.setattr(client_module, "PAGE_SIZE", 2)
    world.wire.latency = 1
    fill(world, "abcd")
    mirror = Mirror(world.client)
    starting = asyncio.create_task(mirror.start())
    await world.until(lambda: mirror.calls)
    world.api.remove(WIDGETS, "a")
    world.api.expire_history()
    await starting
    assert mirror.calls == ["change a", "change b", "change c", "change d", "delete a"]


@simulated
async def test_a_silent_watch_is_given_up(world, caplog):
    await Mirror(world.client).start()
    await world.until(lambda: world.times(WATCH))
    world.wire.partition(hang=True)
    await world.until(lambda: len(world.times(WATCH)) == 2)
    assert world.times(WATCH) == [0, 40]
    assert "did not finish" in caplog.text


@pytest.mark.parametrize(("status", "path"), [(403, LIST), (404, LIST), (503, WATCH), (410, WATCH)])
@simulated
async def test_failures_back_off_to_a_cap_and_recover(world, status, path, caplog):
    caplog.set_level(logging.INFO)
    world.wire.answer(status, path=path, times=math.inf)
    mirror = Mirror(world.client)
    starting = asyncio.create_task(mirror.start())
    await world.until(lambda: len(world.times(path)) == 9)
    pauses = [later - earlier for earlier, later in itertools.pairwise(world.times(path))]
    assert pauses == pytest.approx([0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 5, 5])
    assert starting.done() == (path == WATCH)
    assert f"answered {status}" in caplog.text
    world.wire.heal()
    fill(world, "a")
    await world.until(lambda: mirror.objects, within=6)


@simulated
async def test_an_unreadable_object_stops_no_other_and_is_still_followed(world):
    world.api.put(WIDGETS, widget("a", "big"))
    fill(world, "b")
    mirror = await Mirror(world.client).start()
    world.api.put(WIDGETS, widget("b", []))
    world.api.put(WIDGETS, widget("a", 2))
    await world.until(lambda: len(mirror.calls) == 4)
    stored = world.api.get(WIDGETS, "b")
    assert mirror.objects[stored["metadata"]["uid"]] == "Expected `int`, got `array` - at `$.size`"
    assert msgspec.json.decode(mirror.last_raw) == stored
    world.api.remove(WIDGETS, "b")
    await world.until(lambda: len(mirror.calls) == 5)
    assert mirror.calls == ["unreadable a", "change b", "unreadable b", "change a", "delete b"]


@simulated
async def test_a_callback_that_raises_is_logged_and_survived(world, caplog):
    seen = []

    def on_change(obj):
        seen.append(obj.metadata.name)
        raise RuntimeError("a bug")

    fill(world, "a")
    await Mirror(world.client, on_change=on_change).start()
    fill(world, "b")
    await world.until(lambda: seen == ["a", "b"])
    assert [(record.object, record.exc_info[0]) for record in caplog.records] == [
        ("default/a", RuntimeError),
        ("default/b", RuntimeError),
    ]


@simulated
async def test_other_tasks_run_during_a_burst(world):
    mirror = await Mirror(world.client).start()
    fill(world, map(str, range(1000)))
    progress = [0]
    while progress[-1] < 1000:
        await asyncio.sleep(0)
        progress.append(len(mirror.calls))
    assert max(later - earlier for earlier, later in itertools.pairwise(progress)) <= 128


@pytest.mark.parametrize("why", ["not installed", "forbidden"])
@simulated
async def test_an_optional_resource_comes_and_goes_quietly(world, why, caplog):
    def take_away():
        if why == "forbidden":
            world.wire.answer(403, times=math.inf)
        else:
            world.api.missing.add(WIDGETS)
        world.wire.break_watches()

    fill(world, "a")
    take_away()
    mirror = await Mirror(world.client, optional=True).start()
    await world.clock.sleep(60)
    assert (mirror.informer.available, mirror.calls, caplog.text) == (False, [], "")
    world.wire.heal()
    world.api.missing.clear()
    await world.until(lambda: mirror.informer.available, within=6)
    take_away()
    await world.until(lambda: not mirror.informer.available)
    assert mirror.calls == ["change a", "delete a"]


@simulated
async def test_an_outage_does_not_empty_an_optional_resource(world):
    fill(world, "a")
    mirror = await Mirror(world.client, optional=True).start()
    world.wire.answer(500, path=LIST, times=math.inf)
    world.api.expire_history()
    await world.until(lambda: len(world.times(LIST)) > 3)
    assert (mirror.informer.available, mirror.calls) == (True, ["change a"])


@pytest.mark.parametrize("seed", range(25))
@simulated
async def test_the_mirror_converges_after_any_faults(world, seed, monkeypatch, caplog):
    monkeypatch.setattr(client_module, "PAGE_SIZE", 3)
    chance, api, wire = random.Random(seed), world.api, world.wire
    wire.latency = 0.05
    mirror = await Mirror(world.client).start()
    faults = [
        *(wire.hold, wire.break_watches, wire.partition, wire.lose_request, api.expire_history),
        *(lambda: wire.partition(hang=True), lambda: wire.answer(chance.choice([410, 429, 500]))),
        *[wire.heal] * 4,
    ]
    for _ in range(300):
        change_at_random(api, chance, "abcdefghij", faults)
        await world.clock.sleep(chance.choice([0, 0.03, 0.1, 5]))
    wire.heal()
    truth = {obj["metadata"]["uid"]: msgspec.convert(obj, Widget) for obj in api.all(WIDGETS)}
    await world.until(lambda: mirror.objects == truth)
    assert "failed to handle" not in caplog.text, "something was deleted twice, or before it was added"


@simulated
async def test_an_absent_resource_is_asked_for_at_leisure(world):
    world.api.missing.add(WIDGETS)
    await Mirror(world.client, optional=True).start()
    await world.clock.sleep(12)
    assert len(world.times(LIST)) == 3


@pytest.fixture
def _none_are_few(monkeypatch):
    monkeypatch.setattr(informer_module, "FEW_OBJECTS", 0)


async def stopped_mirror(world, names, **options):
    fill(world, names)
    mirror = await Mirror(world.client, **options).start()
    mirror.task.cancel()
    await asyncio.wait([mirror.task])
    return mirror


async def no_nudge(_version):
    pytest.fail("nothing should have been written")


@pytest.mark.usefixtures("_none_are_few")
@simulated
async def test_a_busy_collection_is_caught_up_with_by_its_watch_alone(world):
    mirror = await stopped_mirror(world, "a")
    fill(world, "bc")
    await mirror.informer.catch_up(no_nudge)
    assert (mirror.calls, len(world.times("limit=500"))) == (["change a", "change b", "change c"], 1)
    assert world.clock.monotonic() == 0


@pytest.mark.usefixtures("_none_are_few")
@simulated
async def test_a_server_that_has_gone_back_in_time_is_listed_again(world):
    mirror = await stopped_mirror(world, "abc")
    world.wire.api = restored = FakeApi(world.clock)
    restored.put(WIDGETS, widget("a"))
    await mirror.informer.catch_up(no_nudge)
    assert [obj.metadata.name for obj in mirror.objects.values()] == ["a"]


@simulated
async def test_deletions_after_a_list_let_other_work_run_and_outlast_a_cancellation(world):
    names = [f"w{number}" for number in range(500)]
    listed = asyncio.Event()
    mirror = await stopped_mirror(world, names, on_listed=lambda _available: listed.set())
    listed.clear()
    for name in names:
        world.api.remove(WIDGETS, name)
    world.api.expire_history()
    async with running(mirror.informer.run()):
        await listed.wait()
    assert 0 < len(mirror.objects) < len(names)
    async with running(mirror.informer.run()):
        await world.until(lambda: not mirror.objects)


@simulated
async def test_news_does_not_wait_for_a_long_relist_and_is_not_undone_by_it(world, monkeypatch):
    monkeypatch.setattr(client_module, "PAGE_SIZE", 2)
    fill(world, "abcde")
    mirror = await Mirror(world.client).start()
    mirror.calls.clear()
    world.wire.answer(429, retry_after="10", path="continue=", times=4)
    world.wire.hold()
    world.api.remove(WIDGETS, "b")
    world.api.put(WIDGETS, widget("d", 2))
    world.api.expire_history()
    world.wire.release()
    await world.until(lambda: world.times("continue=")[2:])
    await world.clock.sleep(client_module.WATCH_SECONDS + 1)
    world.api.put(WIDGETS, widget("d", 3))
    world.api.remove(WIDGETS, "e")
    fill(world, "f")
    await world.until(lambda: mirror.calls == ["change d", "delete e", "change f"], within=1)
    await world.clock.sleep(60)
    assert mirror.calls == ["change d", "delete e", "change f", "delete b"]
    assert {obj.metadata.name: obj.size for obj in mirror.objects.values()} == {"a": 1, "c": 1, "d": 3, "f": 1}


@simulated
async def test_an_urgent_object_that_the_watch_missed_does_not_wait_for_its_page(world, monkeypatch):
    monkeypatch.setattr(client_module, "PAGE_SIZE", 2)
    fill(world, "abc")
    mirror = await Mirror(world.client, urgent="metadata.name=z").start()
    world.wire.answer(429, retry_after="10", path="continue=")
    world.wire.hold()
    fill(world, "yz")
    world.api.expire_history()
    world.wire.release()
    await world.until(lambda: mirror.calls[3:] == ["change z"], within=1)
    await world.clock.sleep(60)
    assert mirror.calls[3:] == ["change z", "change y"]


@simulated
async def test_an_urgent_object_must_match_the_other_selectors_too(world, monkeypatch):
    monkeypatch.setattr(client_module, "PAGE_SIZE", 2)
    for name in "abc":
        world.api.put(WIDGETS, widget(name, labels={"tier": "x"}))
    mirror = await Mirror(world.client, label_selector="tier=x", urgent="metadata.name=z").start()
    world.wire.answer(429, retry_after="10", path="continue=")
    world.wire.hold()
    fill(world, "z")
    world.api.expire_history()
    world.wire.release()
    await world.clock.sleep(60)
    assert world.times("NotOlderThan")
    assert mirror.calls[3:] == []


@pytest.mark.parametrize("seed", range(20))
@simulated
async def test_versions_only_rise_through_relists_that_fail_or_are_cancelled(world, seed, monkeypatch):
    monkeypatch.setattr(client_module, "PAGE_SIZE", 2)
    chance, api, wire = random.Random(seed), world.api, world.wire
    wire.latency = 0.05
    caches, told, versions, gone = [], {}, {}, []

    def stale_glimpse(since, **_):
        cache = chance.choice([objects for version, objects in caches if version >= int(since)] or [[]])
        return asyncio.sleep(chance.random() / 5, Page(msgspec.convert(cache, list[Widget]), since, ""))

    def on_change(obj):
        versions.setdefault(obj.metadata.name, []).append(int(obj.metadata.resource_version))
        told[obj.metadata.uid] = obj

    api.on_commit.append(lambda: caches.append((api._version, api.all(WIDGETS))))
    world.client.glimpse = lambda _resource, **options: stale_glimpse(**options)
    options = {"on_change": on_change, "on_delete": lambda ref: gone.append(told.pop(ref.uid))}
    mirror = await Mirror(world.client, urgent="size=1", **options).start()
    faults = [wire.hold, wire.release, wire.release, api.expire_history, lambda: wire.lose_request(path="continue=")]
    for _ in range(200):
        change_at_random(api, chance, "abcdefghijkl", faults)
        if chance.random() < 0.03:
            mirror.task.cancel()
            await asyncio.wait([mirror.task])
            await mirror.start()
        await world.clock.sleep(chance.choice([0, 0.03, 0.1, 0.5]))
    wire.heal()
    truth = {obj["metadata"]["uid"]: msgspec.convert(obj, Widget) for obj in api.all(WIDGETS)}
    await world.until(lambda: told == truth)
    assert versions == {name: sorted(set(seen)) for name, seen in versions.items()}
    assert len(gone) == len({obj.metadata.uid for obj in gone})
