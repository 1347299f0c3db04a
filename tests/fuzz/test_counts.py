"""The counts and sizes in docs/limits.md, each at its limit and just past it."""

import json

import msgspec
import pytest

from moorage.dialects import extender, gang_objects, lists, native
from moorage.dialects.admission.review import read_review
from moorage.dialects.bundles import read_bundle
from moorage.dialects.catalog import DEFAULT_CATALOG
from moorage.dialects.gangs.values import read_size
from moorage.dialects.nodes import read_node
from moorage.dialects.pods import read_request
from moorage.dialects.quantity import parse
from moorage.model.errors import InvalidInput
from moorage.placement.engine import Engine
from moorage.placement.steps import finish
from moorage.replay import table
from moorage.scheduler.extender import filtering
from tests.support.manifests import GRANT, INVENTORY, as_node, as_pod, container, grant, node, pod


def request(**fields):
    return read_request(as_pod(pod("p", **fields)))


def devices_in_all(count):
    return request(containers=[container(f"c{at}", min(1000, count - at)) for at in range(0, count, 1000)])


def group(**spec):
    stored = {"metadata": {}, "spec": {"bundles": [{"resources": {"CPU": 1}}]} | spec}
    return gang_objects.read_group(msgspec.json.decode(json.dumps(stored), type=gang_objects.GangObject))


def filter_call(**fields):
    return extender.read_filter(msgspec.json.encode({"Pod": pod("p", 1)} | fields))


def review(levels):
    head = '{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": '
    asked = json.dumps({"uid": "u", "kind": {"kind": "Pod"}, "operation": "CREATE"})
    return read_review(f'{head}{asked}, "x": {"[" * (levels - 1)}{"]" * (levels - 1)}}}'.encode())


def labels(count):
    return {f"k{number}": "v" for number in range(count)}


LIMITS = {
    "containers": (1024, lambda n: request(containers=[{"name": f"c{at}"} for at in range(n)])),
    "containers with devices": (128, lambda n: request(containers=[container(f"c{at}", 1) for at in range(n)])),
    "devices of a container": (1024, lambda n: request(gpus=n)),
    "devices of a pod": (4096, devices_in_all),
    "host ports": (1024, lambda n: request(containers=[container(ports=[{"hostPort": at + 1} for at in range(n)])])),
    "node labels in a pod's rules": (256, lambda n: request(nodeSelector=labels(n))),
    "node labels in a bundle's": (256, lambda n: read_bundle({"CPU": 1}, labels(n))),
    "devices in an inventory": (
        1024,
        lambda n: native.read_inventory(node("n", n)["metadata"]["annotations"][INVENTORY]),
    ),
    "devices in a list of HAMi's": (1024, lambda n: lists.records("a,NVIDIA,1,1:" * n)),
    "devices in a grant": (1024, lambda n: native.read_grant(grant(main=[("a", 1, 0)] * n)[GRANT])),
    "resources of a node": (
        512,
        lambda n: read_node(as_node(node("n", 0) | {"status": {"allocatable": dict.fromkeys(labels(n), 1)}})),
    ),
    "members of a gang": (8192, lambda n: read_size("size", str(n))),
    "bundles": (8192, lambda n: group(bundles=[{"resources": {"CPU": 1}}] * n)),
    "tolerations of a group": (256, lambda n: group(tolerations=[{"key": "k"}] * n)),
    "digits of a quantity": (40, lambda n: parse("1" * n)),
    "the exponent of a quantity": (999, lambda n: parse(f"1e{n}")),
    "names in a call": (100_000, lambda n: filter_call(NodeNames=["n"] * n)),
    "nodes in a call": (100_000, lambda n: filter_call(Nodes={"items": [{}] * n})),
    "bytes in a part of a call": (8 * 2**20, lambda n: filter_call(NodeNames=["n" * (n - len('[""]'))])),
    "levels of a review": (100, review),
}


@pytest.mark.parametrize(("limit", "read"), LIMITS.values(), ids=list(LIMITS))
def test_input_is_read_at_its_limit_and_refused_past_it(limit, read):
    assert read(limit)
    with pytest.raises(InvalidInput):
        read(limit + 1)


def test_a_simulation_stops_at_its_limit_of_devices(monkeypatch):
    monkeypatch.setattr(filtering, "MAX_SIMULATED_DEVICES", 16)
    nodes = filter_call(Nodes={"items": [node("a", 8), node("b", 8), node("c", 1)]}).nodes
    assert list(finish(filtering.load_nodes(Engine(), nodes[:2], DEFAULT_CATALOG))[0]) == ["a", "b"]
    with pytest.raises(InvalidInput, match="limit of 16 devices"):
        finish(filtering.load_nodes(Engine(), nodes, DEFAULT_CATALOG))


def test_a_trace_stops_at_its_limit_of_lines(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "MOST_LINES", 3)
    (path := tmp_path / "t.csv").write_text("name\na\nb\n")
    assert len(list(table.read_table(path, ["name"]))) == 2
    path.write_text("name\na\nb\nc\n")
    with pytest.raises(InvalidInput, match="limit of 3 lines"):
        list(table.read_table(path, ["name"]))


@pytest.mark.parametrize(("lines", "fault"), [(100, ""), (101, "a quotation mark is never closed")])
def test_a_quoted_field_may_span_only_so_many_lines(tmp_path, lines, fault):
    (path := tmp_path / "t.csv").write_text('name,note\na,"' + "\n" * (lines - 1) + '"\n')
    assert next(table.read_table(path, ["name"])).fault.partition(".")[0] == fault
