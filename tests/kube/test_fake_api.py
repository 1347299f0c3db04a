"""Each test runs against the simulated server and a real one, so that the simulation cannot drift."""

import json

import pytest

from moorage.kube.clock import SystemClock
from moorage.kube.errors import Conflict, NotFound
from moorage.kube.resources import PODS
from tests.kube.helpers import Mirror, Named, World, pod, running
from tests.support.virtual_time import until


@pytest.fixture(params=["simulated", "real"])
def client(request):
    return request.getfixturevalue("real") if request.param == "real" else World(SystemClock()).client


async def read(client):
    return await client.get(PODS, "p", type=dict)


async def bind(client, **metadata):
    await client.post(PODS, "p", "binding", {"metadata": {"name": "p", **metadata}, "target": {"name": "n"}})


async def set_condition(client, **condition):
    await client.patch(PODS, "p", {"status": {"conditions": [condition]}}, subresource="status", strategy="strategic")


def conditions(obj):
    return {each["type"]: (each["status"], each.get("reason")) for each in obj["status"]["conditions"]}


async def test_an_objects_life(client):
    created = json.loads(await client.create(PODS, pod("p")))
    with pytest.raises(Conflict, match="AlreadyExists"):
        await client.create(PODS, pod("p"))
    created["metadata"]["labels"] = {"a": "1", "b": "2"}
    await client.replace(PODS, "p", created)
    with pytest.raises(Conflict):
        await client.replace(PODS, "p", created)
    with pytest.raises(Conflict):
        await client.patch(PODS, "p", {"metadata": {"resourceVersion": created["metadata"]["resourceVersion"]}})
    first, second = [await client.patch(PODS, "p", {"metadata": {"labels": {"a": None}}}) for _ in range(2)]
    assert json.loads(first)["metadata"]["labels"] == {"b": "2"}
    assert first == second, "a write that changes nothing keeps the version"
    with pytest.raises(Conflict):
        await client.delete(PODS, "p", uid="another")
    await client.delete(PODS, "p", uid=created["metadata"]["uid"])
    with pytest.raises(NotFound):
        await read(client)


async def test_status_is_written_apart_and_conditions_merge_by_type(client):
    await client.create(PODS, pod("p"))
    await set_condition(client, type="A", status="False", reason="Why")
    await set_condition(client, type="B", status="False")
    await set_condition(client, type="A", status="True")
    await client.patch(PODS, "p", {"status": {"conditions": None}})
    await client.patch(PODS, "p", {"spec": {"activeDeadlineSeconds": 5}}, subresource="status")
    stored = await read(client)
    assert conditions(stored) == {"A": ("True", "Why"), "B": ("False", None)}
    assert "activeDeadlineSeconds" not in stored["spec"]


async def test_a_selector_can_ask_whether_a_label_is_there(client):
    await client.create(PODS, pod("p") | {"metadata": {"name": "p", "labels": {"example.com/a": "1"}}})
    selectors = {"example.com/a": 1, "!example.com/a": 0, "example.com/a,!b": 1, "b": 0}
    assert {each: len(await client.list(PODS, type=dict, label_selector=each)) for each in selectors} == selectors


async def test_a_binding_sets_the_node_annotations_and_condition_once(client):
    await client.create(PODS, pod("p") | {"metadata": {"name": "p", "annotations": {"a": "old", "b": "kept"}}})
    await set_condition(client, type="PodScheduled", status="False", reason="Unschedulable")
    for wrong in ({"uid": "another"}, {"resourceVersion": "1"}):
        with pytest.raises(Conflict):
            await bind(client, **wrong)
    await bind(client, annotations={"a": "new"})
    with pytest.raises(Conflict, match="already assigned"):
        await bind(client, annotations={"a": "late"})
    stored = await read(client)
    assert (stored["spec"]["nodeName"], stored["metadata"]["annotations"]) == ("n", {"a": "new", "b": "kept"})
    assert conditions(stored) == {"PodScheduled": ("True", None)}


async def test_a_gated_pod_cannot_be_bound(client):
    await client.create(PODS, pod("p", schedulingGates=[{"name": "wait"}]))
    with pytest.raises(Conflict, match="schedulingGates"):
        await bind(client)


async def test_a_bound_pod_terminates_before_it_goes(client):
    await client.create(PODS, pod("p", nodeName="n"))
    await client.delete(PODS, "p")
    assert "deletionTimestamp" in (await read(client))["metadata"]
    with pytest.raises(Conflict, match="being deleted"):
        await bind(client)
    await client.delete(PODS, "p", grace_seconds=0)
    with pytest.raises(NotFound):
        await bind(client)


async def test_a_watch_follows_its_selectors_in_and_out(client):
    selectors = {"label_selector": "a=1", "field_selector": "status.phase!=Succeeded"}
    mirror = Mirror(client, PODS, Named, namespace=client.default_namespace, **selectors)
    async with running(mirror.informer.run()):
        await mirror.informer.synced.wait()
        await client.create(PODS, pod("p"))
        await client.patch(PODS, "p", {"metadata": {"labels": {"a": "1"}}})
        await bind(client)
        await client.patch(PODS, "p", {"status": {"phase": "Succeeded"}}, subresource="status")
        await until(lambda: "delete p" in mirror.calls, clock=client.clock)
    assert mirror.calls == ["change p", "change p", "delete p"]
