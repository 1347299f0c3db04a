"""Input that can be decoded, but holds what the code behind the decoder must never be given."""

import json
from datetime import UTC, datetime

import msgspec
import pytest

from moorage.dialects import extender, gang_objects, objects
from moorage.dialects.catalog import DEFAULT_CATALOG
from moorage.dialects.defrag import Room
from moorage.dialects.legacies import read_legacy, write_legacy
from moorage.dialects.nodes import read_node
from moorage.dialects.pods import read_booking, read_request
from moorage.health.state import DeviceState
from moorage.kube.decoding import Unreadable, failure, read_answer, reader_for
from moorage.launch.errors import NoAnswer
from moorage.launch.protocol import read_order
from moorage.model.errors import InvalidInput
from moorage.model.gangs import GangSpec, GangStatus, Legacy
from moorage.model.rules import Operator, Requirement
from moorage.placement.engine import Engine
from moorage.placement.reasons import explain
from moorage.placement.steps import finish
from moorage.replay.timed.capture import Capture, read_capture
from moorage.replay.timed.staging import Wishes, stage
from moorage.scheduler.extender.filtering import load_nodes
from moorage.scheduler.settings import Settings
from moorage.sdk import arguments
from tests.support.hami import hami_node
from tests.support.manifests import as_node, as_pod, node, pod

DEEP = "[" * 20_000 + "]" * 20_000


def test_a_bound_pod_with_an_absurd_amount_fills_its_node_and_others_are_told_why():
    engine = Engine()
    engine.set_node(read_node(as_node(node("n"))))
    engine.book("big", read_booking(as_pod(pod("big", cpu="1e400", nodeName="n"))))
    request = read_request(as_pod(pod("p", cpu=1)))
    assert engine.choose(request) is None
    assert "cpu" in finish(explain(engine.ledger, request)).short_form().lower()


def test_a_bound_too_long_to_be_a_number_matches_no_label():
    assert not Requirement("size", Operator.LESS, ("9" * 5000,)).accepts("4")


@pytest.mark.parametrize(("weight", "is_readable"), [(2**31 - 1, True), (2**31, False)])
def test_a_weight_that_the_api_server_could_not_store_makes_only_its_pod_unreadable(weight, is_readable):
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": weight}]}}
    item = reader_for(objects.Pod).item(json.dumps(pod("p", affinity=affinity)).encode())
    assert isinstance(item, Unreadable) != is_readable


@pytest.mark.parametrize("name", ["a,b", "a:b", "a;b", " a"])
def test_a_device_whose_id_would_garble_a_pods_list_is_not_offered(name):
    read = read_node(as_node(hami_node(name)))
    assert (read.devices, "could not hold" in read.device_fault) == ((), True)


def test_saved_room_cannot_be_negative():
    with pytest.raises(msgspec.ValidationError):
        msgspec.convert({"node": "n", "shares": [["a", -1, 0]]}, Room)


@pytest.mark.parametrize("field", ['"minimum":', '"count":', '"memory_mib":', '"cores":', '"pods",'])
def test_an_instances_saved_requests_are_dropped_if_no_pod_could_have_made_them(field):
    legacy = Legacy({}, GangSpec(minimum=1), (read_request(as_pod(pod("p", 1, 99, cores=5))),))
    text = write_legacy(legacy)
    assert read_legacy(text, 1) == legacy
    assert read_legacy(text.replace(field, f"{field}-"), 1) is None


def test_a_time_beyond_the_last_year_can_be_written_back():
    since = datetime.fromisoformat("9999-12-31T23:59:59-23:59").timestamp()
    body = gang_objects.status_body("g", "", "", GangStatus(unsettled_since=since))
    assert body["status"]["unsettledSince"].startswith("9999-")


def test_one_garbled_node_leaves_the_others_in_a_simulation():
    items = [node("bad", unschedulable="yes"), node("good")]
    call = extender.read_filter(msgspec.json.encode({"Pod": pod("p", 1), "Nodes": {"items": items}}))
    _, faults = finish(load_nodes(engine := Engine(), call.nodes, DEFAULT_CATALOG))
    assert (list(engine.ledger.nodes), list(faults)) == (["good"], ["bad"])


def test_one_deep_object_or_distant_date_does_not_spoil_a_snapshot(tmp_path):
    listed = {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": "n", "creationTimestamp": "9999-12-31T23:59:59Z"},
    }
    (path := tmp_path / "s.json").write_text(json.dumps({"items": [listed | {"x": "DEEP"}]}).replace('"DEEP"', DEEP))
    capture = read_capture(path)
    assert (len(capture.objects["nodes"]), capture.taken_at) == (1, datetime(1970, 1, 1, tzinfo=UTC))
    path.write_text(json.dumps({"version": 1, "takenAt": "9999-12-31T23:59:59Z", "objects": {}}))
    with pytest.raises(InvalidInput, match="takenAt"):
        read_capture(path)


def test_an_item_that_is_no_object_is_set_aside_from_a_snapshot():
    listed = {"nodes": [node("n")], "pods": [5, {"metadata": {"uid": 5}}, pod("", 1), pod("p", 1)]}
    scenario, _ = stage(Wishes(), Capture(taken_at=datetime.now(UTC), objects=listed), Settings(), print)
    assert ([job.pod.metadata.name for job in scenario.jobs], len(scenario.others["pods"])) == (["p"], 3)


def test_the_answer_to_a_write_is_read_however_deep_its_author_nested_it():
    answer = f'{{"metadata": {{"name": "p", "managedFields": {DEEP}}}, "spec": {{}}}}'.encode()
    assert read_answer(answer, objects.Pod).metadata.name == "p"


def test_a_deep_answer_from_a_proxy_is_still_its_failure():
    assert failure(502, f'{{"x": {DEEP}}}'.encode()).status == 502


def test_a_launcher_waits_at_most_a_day_and_retries_after_a_deep_order():
    assert read_order(b'{"action": "wait", "tag": "t", "holdSeconds": 1e308}').hold_seconds == 86_400
    with pytest.raises(NoAnswer):
        read_order(DEEP.encode())


def test_a_stored_fault_is_filed_under_its_own_code():
    stored = {"entries": {"wrong": {"code": "Xid-48", "scope": "chip", "since": 0}}}
    assert list(msgspec.convert(stored, DeviceState).entries) == ["chip/Xid-48"]


def test_the_sdk_names_the_argument_that_cannot_be_sent():
    with pytest.raises(ValueError, match=r"^name is"):
        arguments.object_name("\udcff")
    with pytest.raises(ValueError, match=r"^tolerations must"):
        arguments.group_spec([{"CPU": 1}], None, None, None, None, [{"key": "\udcff"}])
