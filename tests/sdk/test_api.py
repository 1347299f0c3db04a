"""The calls, against a real API server."""

import asyncio
import concurrent.futures
import math
import pickle
import time

import pytest

from moorage import (
    NODE_ID_LABEL_KEY,
    get_placement_group,
    placement_group,
    placement_group_table,
    remove_placement_group,
)
from moorage.dialects.gang_objects import CREATOR_LABEL, pod_gang_body
from moorage.kube.errors import NotFound
from moorage.kube.resources import GANGS, LEASES
from moorage.model.gangs import Obstacle, SavedSeat, State
from moorage.sdk import PlacementGroupRemoved

ONE = [{"CPU": 1}]
RACK = "ray.io/gpu-domain"


def test_the_object_holds_what_was_asked(scheduler, live):
    group = placement_group(
        [{"CPU": 1.0, "GPU": 0.5}, {"memory": 2**30}],
        name="train",
        bundle_label_selector=[{"zone": "!in(a,b)"}, {}],
        topology_strategy={NODE_ID_LABEL_KEY: "STRICT_SPREAD", "zone": "SPREAD", RACK: "STRICT_PACK"},
        repair_seconds=60,
        tolerations=[{"key": "gpu", "operator": "Exists"}],
    )
    (lease,) = live.all(LEASES)
    assert CREATOR_LABEL in lease["metadata"]["labels"]
    assert lease["spec"]["leaseDurationSeconds"] == 20
    assert live.get(GANGS, "train")["spec"] == {
        "bundles": [
            {"resources": {"CPU": 1, "GPU": 0.5}, "labelSelector": {"zone": "!in(a,b)"}},
            {"resources": {"memory": 2**30}},
        ],
        "topology": [
            {"key": "zone", "strategy": "SPREAD"},
            {"key": RACK, "strategy": "STRICT_PACK"},
            {"key": "kubernetes.io/hostname", "strategy": "STRICT_SPREAD"},
        ],
        "tolerations": [{"key": "gpu", "operator": "Exists"}],
        "repairSeconds": 60,
        "lease": lease["metadata"]["name"],
    }
    assert (group.name, group.namespace, group.bundle_count) == ("train", "default", 2)
    assert repr(group.bundle_specs) == repr([{"CPU": 1.0, "GPU": 0.5}, {"memory": 2.0**30}])
    assert group.labels == group.bundle_labels(-1) == {"moorage.dev/gang": "train"}
    assert group.bundle_labels(1) == {"moorage.dev/gang": "train", "moorage.dev/bundle": "1"}
    with pytest.raises(ValueError, match="Use 0 to 1"):
        group.bundle_labels(2)


def test_the_table_follows_the_status(scheduler):
    group = placement_group(ONE * 2, topology_strategy={RACK: "STRICT_PACK"}, lifetime="detached")
    fresh = placement_group_table(group)
    assert (fresh["state"], fresh["stats"]["scheduling_state"]) == ("PENDING", "QUEUED")
    assert fresh["bundles_to_node_id"] == {0: "", 1: ""}
    scheduler.say(
        group,
        State.RESCHEDULING,
        obstacle=Obstacle.NO_ROOM,
        message="needs 1 more node",
        domains={RACK: "rack-1"},
        seats=(SavedSeat(0), SavedSeat(1, "b")),
        attempts=3,
        waited_ms=12.5,
        planning_ms=0.5,
    )
    expected = {
        "placement_group_id": group.id.hex(),
        "name": "",
        "namespace": "default",
        "bundles": {0: {"CPU": 1.0}, 1: {"CPU": 1.0}},
        "bundles_to_node_id": {0: "", 1: "b"},
        "strategy": "PACK",
        "state": "RESCHEDULING",
        "message": "needs 1 more node",
        "stats": {
            "end_to_end_creation_latency_ms": 12.5,
            "scheduling_latency_ms": 0.5,
            "scheduling_attempt": 3,
            "highest_retry_delay_ms": 0.0,
            "scheduling_state": "NO_RESOURCES",
        },
        "is_detached": True,
        "topology_strategy": {RACK: "STRICT_PACK"},
        "topology_assignments": {RACK: "rack-1"},
    }
    assert placement_group_table(group) == expected
    assert placement_group_table() == {group.id: expected}


def test_waits_block_again_during_rescheduling(scheduler):
    group = placement_group(ONE)
    for broken in (State.PENDING, State.PREPARED, *[State.RESCHEDULING] * 20):
        scheduler.say(group, broken)
        assert group.wait(0) is False
        ready = group.ready()
        assert group.wait(0.01) is False
        assert not ready.done()
        scheduler.say(group, State.CREATED)
        assert ready.result(20) is group
        assert group.wait(0) is True


def test_removal_ends_every_wait(scheduler):
    with placement_group(ONE, "SPREAD", "train") as group, concurrent.futures.ThreadPoolExecutor() as pool:
        ready, waiting = group.ready(), pool.submit(group.wait, 250)
        assert not group.wait(0.05)
        remove_placement_group(group)
        assert waiting.result(20) is False
        assert isinstance(ready.exception(20), PlacementGroupRemoved)
    assert placement_group_table(group)["state"] == placement_group_table()[group.id]["state"] == "REMOVED"
    assert placement_group_table(group)["strategy"] == "SPREAD"


def test_a_with_block_removes_its_group_even_on_an_error(scheduler, live):
    with pytest.raises(ZeroDivisionError), placement_group(ONE):
        raise ZeroDivisionError
    assert live.all(GANGS) == []


def test_an_old_handle_is_not_that_of_a_successor_of_its_name(scheduler):
    old = placement_group(ONE, name="train")
    remove_placement_group(old)
    new = placement_group(ONE, name="train")
    scheduler.say(new, State.CREATED)
    remove_placement_group(old)
    assert old != new
    assert (old.wait(250), new.wait(0)) == (False, True)
    assert placement_group_table(old)["state"] == "REMOVED"


@pytest.mark.parametrize("name", ["train", "My Group/1"])
def test_names_are_unique_in_a_namespace(scheduler, name):
    group = placement_group(ONE, name=name)
    with pytest.raises(ValueError, match="already exists"):
        placement_group(ONE, name=name)
    with placement_group(ONE, name=name, namespace="kube-system") as other:
        assert get_placement_group(name, namespace="kube-system") == other != group
    found = get_placement_group(name)
    assert {found, group} == {group}
    assert found.name == placement_group_table(found)["name"] == name
    with pytest.raises(ValueError, match="no placement group 'other'"):
        get_placement_group("other")


def test_a_missing_namespace_is_not_blamed_on_the_crd(scheduler):
    for lifetime in (None, "detached"):
        with pytest.raises(NotFound, match='namespaces "nowhere" not found'):
            placement_group(ONE, lifetime=lifetime, namespace="nowhere")


def test_the_table_lists_plain_yaml_groups_even_bad_ones_but_no_gangs_of_pods(scheduler, live):
    live.call("POST", GANGS.path("default"), pod_gang_body("pods", "Job train"))
    spec = {"bundles": [{"resources": {"CPU": "500m", "memory": "lots"}}]}
    live.call("POST", GANGS.path("default"), pod_gang_body("plain", "") | {"spec": spec})
    live.call("PATCH", GANGS.path("default", "plain", "status"), {"status": {"version": 2}})
    (record,) = placement_group_table().values()
    assert (record["name"], record["is_detached"], record["bundles"][0]["CPU"]) == ("plain", True, 0.5)
    assert math.isnan(record["bundles"][0]["memory"])
    assert "status.version is 2" in record["message"]
    with pytest.raises(ValueError, match="no placement group"):
        get_placement_group("pods")


def test_a_handle_keeps_to_its_cluster_and_a_pickled_one_follows_kubeconfig(scheduler, tmp_path, monkeypatch):
    group = placement_group(ONE, name="My Group")
    scheduler.say(group, State.CREATED)
    copy = pickle.loads(pickle.dumps(group))
    assert (copy, copy.name, copy.bundle_specs, copy.wait(0)) == (group, "My Group", ONE, True)
    other = tmp_path / "other"
    text = (tmp_path / "kubeconfig").read_text()
    other.write_text(text.replace("- context:\n", "- context:\n    namespace: kube-system\n"))
    monkeypatch.setenv("KUBECONFIG", str(other))
    with placement_group(ONE) as later:
        assert later.namespace == "kube-system"
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    assert group.wait(0)


async def test_it_works_inside_an_event_loop(scheduler):
    group = placement_group(ONE)
    ready = asyncio.wrap_future(group.ready())
    scheduler.say(group, State.CREATED)
    assert await ready is group


def test_a_future_can_be_cancelled_and_its_callbacks_may_make_calls(scheduler):
    group = placement_group(ONE)
    dropped, kept, seen = group.ready(), group.ready(), concurrent.futures.Future()
    assert dropped.cancel()
    kept.add_done_callback(lambda _: seen.set_result(placement_group_table(group)["state"]))
    scheduler.say(group, State.CREATED)
    assert seen.result(20) == "CREATED"
    assert concurrent.futures.wait([dropped, kept], 20).not_done == set()


def test_many_threads_share_one_lease(scheduler, live):
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        groups = list(pool.map(lambda _: placement_group(ONE), range(40)))
        began, waits = time.monotonic(), [pool.submit(group.wait, 250) for group in groups]
        for group in groups:
            scheduler.say(group, State.CREATED)
        assert all(wait.result() for wait in waits)
    assert time.monotonic() - began < 25  # The watch woke them, not the periodic check.
    assert (len(set(groups)), len(live.all(LEASES))) == (40, 1)
