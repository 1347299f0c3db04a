"""The client, informer and election against a real kube-apiserver."""

import asyncio
import json

import pytest
import yaml

from moorage.kube import client as client_module
from moorage.kube import informer as informer_module
from moorage.kube.client import connect
from moorage.kube.decoding import Bookmark
from moorage.kube.errors import ApiError, Expired
from moorage.kube.lease import LeaderElector
from moorage.kube.resources import CRDS, LEASES, NODES, PODS
from tests.kube.helpers import WIDGETS, Mirror, Named, pod, running, widget
from tests.support.virtual_time import until

SCHEMA = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
WIDGET_CRD = {
    "metadata": {"name": str(WIDGETS)},
    "spec": {
        "group": WIDGETS.group,
        "scope": "Namespaced",
        "names": {"plural": WIDGETS.plural, "kind": "Widget"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": SCHEMA}],
    },
}


async def test_an_informer_pages_and_follows_across_the_ends_of_watches(real, monkeypatch, caplog):
    monkeypatch.setattr(client_module, "PAGE_SIZE", 2)
    monkeypatch.setattr(client_module, "WATCH_SECONDS", 1)
    watches, watch = [], real.watch
    real.watch = lambda *args, **options: watches.append(options) or watch(*args, **options)
    for name in "abcde":
        await real.create(PODS, pod(name))
    mirror = Mirror(real, PODS, Named, namespace=real.default_namespace, field_selector="spec.nodeName=")
    async with running(mirror.informer.run()):
        await mirror.informer.synced.wait()
        assert mirror.calls == [f"change {name}" for name in "abcde"]
        await real.patch(PODS, "a", {"metadata": {"annotations": {"long": "x" * 250_000}}})
        await until(lambda: len(watches) > 1, clock=real.clock)
        await real.post(PODS, "b", "binding", {"metadata": {"name": "b"}, "target": {"name": "n"}})
        await real.delete(PODS, "c")
        await until(lambda: "delete c" in mirror.calls, clock=real.clock)
    assert mirror.calls[5:7] == ["change a", "delete b"]
    assert caplog.text == ""


async def test_an_optional_informer_follows_its_definition_in_and_out(real):
    mirror = Mirror(real, optional=True)
    async with running(mirror.informer.run()):
        await mirror.informer.synced.wait()
        assert not mirror.informer.available
        await real.create(CRDS, WIDGET_CRD)
        try:
            await until(lambda: mirror.informer.available, clock=real.clock)
            await real.create(WIDGETS, widget("bad", "big"))
            await real.create(WIDGETS, widget("good"))
            await until(lambda: len(mirror.calls) == 2, clock=real.clock)
            assert mirror.calls == ["unreadable bad", "change good"]
            with pytest.raises(Expired):
                await real.watch(WIDGETS, type=Named, resource_version="1", on_event=print)
        finally:
            await real.delete(CRDS, str(WIDGETS))
        await until(lambda: not mirror.informer.available, clock=real.clock)
    assert mirror.objects == {}


async def test_an_object_nested_deeper_than_python_recurses_stops_nothing(real):
    tree = '{"f:a":' * 3000 + "{}" + "}" * 3000
    owner = {"manager": "deep", "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1", "fieldsV1": "TREE"}
    patch = json.dumps({"metadata": {"managedFields": [owner], "annotations": {"a": '\\"[{' * 200}}})
    mirror = Mirror(real, PODS, Named, namespace=real.default_namespace)
    await real.create(PODS, pod("deep"))
    async with running(mirror.informer.run()):
        await mirror.informer.synced.wait()
        assert (await real.patch(PODS, "deep", patch.replace('"TREE"', tree).encode())).count(b'"f:a"') >= 3000
        await until(lambda: mirror.calls == ["change deep"] * 2, clock=real.clock, within=10)
    assert len(await real.list(PODS, type=Named, namespace=real.default_namespace)) == 1
    assert (await real.get(PODS, "deep", type=Named)).metadata.name == "deep"


async def test_a_bookmark_carries_a_watch_past_changes_that_it_does_not_select(real, monkeypatch):
    monkeypatch.setattr(client_module, "WATCH_SECONDS", 4)  # The server sends one 2 s before the end.
    version = json.loads(await real.create(PODS, pod("p")))["metadata"]["resourceVersion"]
    events = []
    while not events:
        watch = real.watch(PODS, type=Named, resource_version=version, on_event=events.append, label_selector="none")
        async with running(watch) as watching:
            while not events and not watching.done():
                await real.patch(PODS, "p", {"metadata": {"annotations": {"at": real.clock.now().isoformat()}}})
                await real.clock.sleep(0.2)
    assert isinstance(events[0], Bookmark)
    assert int(events[0].resource_version) > int(version)


async def test_a_nudge_proves_a_quiet_watch_fresh_without_a_list(real, monkeypatch):
    monkeypatch.setattr(informer_module, "FEW_OBJECTS", 0)
    monkeypatch.setattr(informer_module, "PROOF_SECONDS", 20)
    lists = []
    await real.create(PODS, pod("old"))
    mirror = Mirror(real, PODS, Named, namespace=real.default_namespace, on_listed=lists.append)
    async with running(mirror.informer.run()):
        await mirror.informer.synced.wait()
    await real.create(PODS, pod("missed"))
    await real.create(LEASES, {"metadata": {"name": "later"}})  # So the present is past every change to a pod.

    async def nudge(version):
        await real.patch(PODS, "old", {"metadata": {"annotations": {"nudge": version}}})

    await mirror.informer.catch_up(nudge)
    assert (mirror.calls[:2], lists) == (["change old", "change missed"], [True])


async def test_a_glimpse_shows_the_selected_objects_as_of_a_version_or_later(real):
    await real.create(PODS, pod("bound", nodeName="n"))
    version = json.loads(await real.create(PODS, pod("waiting")))["metadata"]["resourceVersion"]
    page = await real.glimpse(
        PODS, type=Named, since=version, field_selector="spec.nodeName=", namespace=real.default_namespace
    )
    assert [item.metadata.name for item in page.items] == ["waiting"]


async def test_a_json_patch(real):
    await real.create(PODS, pod("p"))
    steps = [{"op": "add", "path": "/metadata/labels", "value": {"a": "b"}}]
    assert json.loads(await real.patch(PODS, "p", steps, strategy="json"))["metadata"]["labels"] == {"a": "b"}


async def test_impersonation_costs_the_administrator_its_rights(control_plane, tmp_path):
    document = yaml.safe_load(control_plane.kubeconfig.read_text())
    document["users"][0]["user"]["as"] = "nobody"
    (tmp_path / "config").write_text(json.dumps(document))
    async with connect(tmp_path / "config") as client:
        with pytest.raises(ApiError, match=r'403 Forbidden: .*User "nobody" cannot list'):
            await client.list(NODES, type=Named)


async def test_one_of_several_candidates_leads_and_each_hands_over(real):
    leaders, tasks = [], {}

    async def spec():
        return (await real.get(LEASES, "lock", type=dict))["spec"]

    def campaign(identity):
        async def lead():
            leaders.append(identity)
            await asyncio.Event().wait()

        timing = {"lease_seconds": 600, "renew_deadline_seconds": 300, "retry_seconds": 0.1}
        return LeaderElector(real, name="lock", namespace=real.default_namespace, identity=identity, **timing).run(lead)

    async with running(campaign("a")) as tasks["a"], running(campaign("b")) as tasks["b"]:
        await until(lambda: leaders, clock=real.clock)
        while (record := await spec())["renewTime"] == record["acquireTime"]:
            await real.clock.sleep(0.05)
        assert leaders == [record["holderIdentity"]]
        tasks[leaders[0]].cancel()
        await until(lambda: sorted(leaders) == ["a", "b"], clock=real.clock)
    record = await spec()
    assert (record.get("holderIdentity"), record["leaseTransitions"]) == (None, 1)
