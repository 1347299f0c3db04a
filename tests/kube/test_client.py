import asyncio
import math

import pytest

from moorage.kube import client as client_module
from moorage.kube.errors import ApiError, Conflict, Expired, KubeError, NotFound, NotLeader, Unreachable
from moorage.kube.resources import LEASES, NODES, PODS
from tests.kube.helpers import WIDGETS, Widget, simulated, widget

PATHS = {
    "all namespaces": (PODS, (), "/api/v1/pods"),
    "a subresource": (PODS, ("ns", "p", "binding"), "/api/v1/namespaces/ns/pods/p/binding"),
    "a cluster-wide object has no namespace": (NODES, ("ns", "n"), "/api/v1/nodes/n"),
    "a named group": (LEASES, ("ns",), "/apis/coordination.k8s.io/v1/namespaces/ns/leases"),
    "a name stays a name": (NODES, (None, "a b?c#é"), "/api/v1/nodes/a%20b%3Fc%23%C3%A9"),
}

WRITES = {
    "create": lambda client: client.create(WIDGETS, widget("new")),
    "replace": lambda client: client.replace(WIDGETS, "w", widget("w", 2)),
    "patch": lambda client: client.patch(WIDGETS, "w", {"size": 2}),
    "delete": lambda client: client.delete(WIDGETS, "w"),
    "post": lambda client: client.post(WIDGETS, "w", "eviction", {}),
}
each_write = pytest.mark.parametrize("write", WRITES.values(), ids=list(WRITES))

PAUSES = {
    "seconds are honoured": ("3", 3),
    "a date is honoured": ("Tue, 01 Jan 2030 00:00:07 GMT", 7),
    "a past date means now": ("Mon, 01 Jan 2029 00:00:00 GMT", 0),
    "a long wait is capped": ("86400", 10),
    "no header means a second": ("", 1),
    "so does nonsense": ("-soon", 1),
}


@pytest.mark.parametrize(("resource", "parts", "expected"), PATHS.values(), ids=list(PATHS))
def test_paths(resource, parts, expected):
    assert resource.path(*parts) == expected


@pytest.mark.parametrize("name", ["", ".", "..", "a/status", "a%2Fstatus"])
@simulated
async def test_a_name_that_would_address_something_else_is_never_sent(world, name):
    with pytest.raises(KubeError, match="not a Kubernetes name"):
        await world.client.delete(PODS, name)
    assert world.api.requests == []


@pytest.mark.parametrize(("status", "kind"), [(404, NotFound), (409, Conflict), (410, Expired), (403, ApiError)])
@simulated
async def test_a_failure_has_its_own_type_and_the_servers_words(world, status, kind):
    world.wire.answer(status)
    with pytest.raises(ApiError) as raised:
        await world.client.get(WIDGETS, "w", type=Widget)
    error = raised.value
    assert (type(error), error.status, error.reason) == (kind, status, "Injected")
    assert str(error) == f"the API server answered {status} Injected: {error.message}"


@pytest.mark.parametrize(("retry_after", "seconds"), PAUSES.values(), ids=list(PAUSES))
@simulated
async def test_429_waits_as_told(world, retry_after, seconds):
    world.wire.answer(429, retry_after=retry_after)
    await world.client.create(WIDGETS, widget("w"))
    assert world.times() == [0, seconds]
    assert world.api.get(WIDGETS, "w")


@pytest.mark.parametrize(("status", "attempts"), [(429, 5), (401, 2), (500, 1), (504, 1)])
@simulated
async def test_attempts_are_bounded(world, status, attempts):
    world.wire.answer(status, times=math.inf)
    with pytest.raises(ApiError, match=str(status)):
        await world.client.create(WIDGETS, widget("w"))
    assert len(world.api.requests) == attempts


@simulated
async def test_a_watch_honours_429_too(world):
    world.wire.answer(429, retry_after="4")
    world.api.put(WIDGETS, widget("w"))
    events = []
    await world.client.watch(WIDGETS, type=Widget, resource_version="1", on_event=events.append)
    assert world.times() == [0, 4]
    assert (events[0].type, events[0].object.size) == ("ADDED", 1)


@each_write
@simulated
async def test_a_write_whose_answer_is_lost_is_not_sent_again(world, write):
    before = world.api.put(WIDGETS, widget("w"))
    world.wire.lose_answer()
    with pytest.raises(Unreachable):
        await write(world.client)
    assert len(world.api.requests) == 1
    assert world.api.all(WIDGETS) != [before]


@simulated
async def test_a_request_that_hangs_times_out(world):
    world.wire.partition(hang=True)
    with pytest.raises(Unreachable, match=r"simulated\.invalid did not finish GET /api/v1/nodes in 30 s"):
        await world.client.list(NODES, type=Widget)


@each_write
@simulated
async def test_a_guard_is_asked_again_before_a_retry(world, write):
    def check():
        if world.clock.monotonic() > 1:
            raise NotLeader("deposed")

    before = world.api.put(WIDGETS, widget("w"))
    world.wire.answer(429, retry_after="2")
    guarded = world.client.guarded(check).guarded(lambda: None)
    with pytest.raises(NotLeader):
        await write(guarded)
    assert world.api.all(WIDGETS) == [before]
    assert (await guarded.get(WIDGETS, "w", type=Widget)).size == 1, "reads are free"
    await write(world.client)  # And so is the original client.


@simulated
async def test_a_guard_is_asked_after_slow_credentials_and_not_before(world):
    asked_at = []
    world.wire.authenticate = lambda: asyncio.sleep(20)
    await world.client.guarded(lambda: asked_at.append(world.clock.monotonic())).create(WIDGETS, widget("w"))
    assert asked_at == [20]


@simulated
async def test_list_each_fetches_pages_as_they_are_needed_and_sets_bad_objects_aside(world, monkeypatch):
    monkeypatch.setattr(client_module, "PAGE_SIZE", 2)
    for name, size in {"a": 1, "b": "big", "c": 3, "d": 4, "e": 5}.items():
        world.api.put(WIDGETS, widget(name, size))
    bad = []
    each = world.client.list_each(WIDGETS, type=Widget, on_unreadable=lambda *details: bad.append(details))
    assert [(item.size, len(world.api.requests)) async for item in each] == [(1, 1), (3, 2), (4, 2), (5, 3)]
    [(ref, raw, error)] = bad
    assert (str(ref), error) == ("default/b", "Expected `int`, got `str` - at `$.size`")
    assert b'"size":"big"' in raw


@simulated
async def test_get_and_list_name_an_object_that_they_cannot_read(world):
    world.api.put(WIDGETS, widget("w", "big"))
    complaint = r"cannot read widgets\.test\.moorage\.dev default/w: Expected `int`"
    with pytest.raises(KubeError, match=complaint):
        await world.client.get(WIDGETS, "w", type=Widget)
    with pytest.raises(KubeError, match=complaint):
        await world.client.list(WIDGETS, type=Widget)
