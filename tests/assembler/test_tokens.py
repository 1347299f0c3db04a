"""Who may check in, and how seldom the API server is asked."""

import asyncio

import pytest

from moorage.assembler import tokens
from moorage.assembler.metrics import Metrics
from moorage.assembler.refusals import Refusal
from moorage.assembler.tokens import Tokens
from moorage.kube.client import Client
from moorage.kube.resources import INSTANCES, PODS
from tests.support.assembler import Launcher, Site
from tests.support.instances import instance, member
from tests.support.manifests import pod
from tests.support.world import simulated


def reviewer(world):
    wire = world.api.transport()
    return Tokens(Client(wire, world.clock), Metrics()), wire


@simulated
async def test_no_stranger_can_take_the_free_seat(world):
    site = Site(world)
    await site.start()
    world.api.put(INSTANCES, instance())
    elsewhere = member(1)
    elsewhere["metadata"]["namespace"] = "elsewhere"
    world.add(member(1), elsewhere, pod("plain"))
    waiting = site.launch(member(0))
    [neighbour] = await site.running("other", pods=1)
    strangers = {
        "": 401,
        "not a token \udcff": 401,
        "forged": 401,
        world.api.token("job-1"): 401,
        site.token(None): 401,
        site.token("job-1", seconds=0): 401,
        site.token("plain"): 403,
        site.token("job-1", namespace="elsewhere"): 403,
    }
    assert {token: (await site.refusal(token))[0] for token in strangers} == strangers
    await world.pass_time(10)
    assert (waiting.starts, site.status().message) == ([], "waits for pod job-1 to check in")
    assert neighbour.variable("INSTANCE") == "other"


@simulated
async def test_a_pod_that_the_watch_has_yet_to_show_is_asked_to_try_again(world):
    site = Site(world)
    wire = (await site.start()).wire
    wire.hold(PODS)
    [launcher] = site.create(pods=1)
    await world.pass_time(3)
    assert launcher.refusal.status == 503
    wire.release()
    await site.reaches("Running")


@simulated
async def test_a_verdict_lasts_until_its_token_expires_or_its_pod_goes(world):
    site = Site(world)
    await site.start()
    [launcher] = await site.running(pods=1)
    launcher.token = site.token("job-0", seconds=100)
    await world.pass_time(95)
    assert (launcher.refusal, len(world.writes("/tokenreviews"))) == (None, 2)
    await world.pass_time(15)
    assert launcher.refusal.status == 401
    renewed = Launcher(site, "job-0")
    await world.until(lambda: renewed.order)
    world.api.remove(PODS, "job-0")
    await world.pass_time(1)
    assert (await site.refusal(renewed.token))[0] == 401


@simulated
async def test_reviews_are_shared_and_bounded(world, monkeypatch):
    monkeypatch.setattr(tokens, "MOST_WAITING", tokens.REVIEWS_AT_ONCE + 5)
    world.add(pod("a"))
    reviews, wire = reviewer(world)
    wire.latency = 1
    issued = [Site(world).token("a") for _ in range(tokens.MOST_WAITING + 1)]
    calls = [asyncio.create_task(reviews.pod_of(token)) for token in [issued[0], *issued]]
    await world.pass_time(0.5)
    assert (len(world.writes()), calls.pop().exception().status) == (tokens.REVIEWS_AT_ONCE, 503)
    calls.pop(0).cancel()
    assert {ref.name for ref in await asyncio.gather(*calls)} == {"a"}
    assert len(world.writes()) == tokens.MOST_WAITING


@simulated
async def test_memory_is_bounded_and_bad_tokens_push_out_no_good_one(world, monkeypatch):
    monkeypatch.setattr(tokens, "MOST_REMEMBERED", 2)
    world.add(pod("a"))
    reviews, _ = reviewer(world)
    first, second, third = (Site(world).token("a") for _ in range(3))

    async def costs_a_review(token):
        before = len(world.writes())
        await asyncio.gather(reviews.pod_of(token), return_exceptions=True)
        return len(world.writes()) > before

    asked = [first, second, "x", "x", "y", "z", "x", first, third, first, second]
    assert [int(await costs_a_review(token)) for token in asked] == [1, 1, 1, 0, 1, 1, 1, 0, 1, 0, 1]


@simulated
async def test_a_review_that_fails_is_no_verdict(world):
    world.add(pod("a"))
    reviews, wire = reviewer(world)
    token = Site(world).token("a")
    wire.answer(403)
    with pytest.raises(Refusal) as refused:
        await reviews.pod_of(token)
    assert (refused.value.status, (await reviews.pod_of(token)).name) == (503, "a")
