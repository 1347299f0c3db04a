import json
import math
import re
from pathlib import Path

import msgspec
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from moorage.dialects import objects
from moorage.dialects.bundles import read_bundle
from moorage.dialects.gang_objects import GangObject, pod_gang_body, read_group, read_status, status_body
from moorage.dialects.pods import read_request
from moorage.kube.resources import GANGS
from moorage.model.errors import InvalidInput
from moorage.model.gangs import MAX_GANG_SIZE, GangStatus, Obstacle, SavedSeat, State
from moorage.model.rules import NODE_NAME_KEY, Taint
from tests.support.live import moorage
from tests.support.sandbox import kubectl

EXAMPLE = Path(__file__).parents[2] / "examples/gangs/placement-group.yaml"
ONE = {"resources": {"CPU": 1}}


def decoded(body):
    return msgspec.json.decode(json.dumps(body), type=GangObject)


def manifest(**spec):
    return pod_gang_body("g", "") | {"spec": {"bundles": [ONE]} | spec}


def group(**spec):
    return read_group(decoded(manifest(**spec)))


def test_a_bundle_asks_what_a_pod_would():
    (bundle,) = group(
        bundles=[{"resources": {"CPU": 0.1 + 0.2, "GPU": 2, "nvidia.com/gpumem": 8000, "memory": "1Gi", "a.io/b": 0}}]
    ).bundles
    limits = {"cpu": "300m", "nvidia.com/gpu": 2, "nvidia.com/gpumem": "8k", "memory": 2**30}
    container = objects.Container("main", objects.Resources(limits=limits))
    assert bundle.request == read_request(objects.Pod(objects.Metadata(), objects.PodSpec((container,))))
    assert bundle.limited == {"cpu", "memory"}


@pytest.mark.parametrize(
    ("resources", "share"),
    [
        ({"GPU": 0.5}, (1, 50, 50)),
        ({"GPU": 0.07}, (1, 7, 7)),
        ({"GPU": 1 / 3}, (1, 34, 34)),
        ({"GPU": 1e-9}, (1, 1, 1)),
        ({"GPU": 0.5, "nvidia.com/gpucores": 10}, (1, 50, 10)),
        ({"GPU": 2.0}, (2, 100, 0)),
    ],
)
def test_a_fraction_is_a_share_of_one_gpu(resources, share):
    (ask,) = read_bundle(resources, {}).request.asks
    assert (ask.count, ask.memory_percent, ask.cores) == share


def test_equal_bundles_are_one_request():
    first = group(bundles=[ONE, {"resources": {"cpu": "1000m"}}])
    assert first.bundles[0].request is first.bundles[1].request is group().bundles[0].request
    assert (first.minimum, first.repair_seconds, first.lease) == (2, None, "")


@pytest.mark.parametrize(
    ("text", "accepted"),
    [("a", ["a"]), ("!a", ["b", "", None]), ("in(a, b)", ["a", "b"]), ("!in(a,b)", ["", None]), ("", [""])],
)
def test_selectors(text, accepted):
    (requirement,) = read_bundle({"CPU": 1}, {"zone": text}).request.rules.selector
    assert [value for value in ("a", "b", "", None) if requirement.accepts(value)] == accepted


def test_the_node_id_is_the_node():
    spec = group(
        bundles=[ONE | {"labelSelector": {"ray.io/node-id": "n1"}}],
        topology=[{"key": "rack", "sliceSize": 2}, {"key": "ray.io/node-id", "strategy": "SPREAD"}],
        tolerations=[{"key": "gpu", "operator": "Exists"}],
        repairSeconds=0,
    )
    rules = spec.bundles[0].request.rules
    assert (rules.selector[0].key, rules.tolerates(Taint("gpu", "yes"))) == (NODE_NAME_KEY, True)
    assert (str(spec.topology), spec.repair_seconds) == ("rack=PACK/2,kubernetes.io/hostname=SPREAD", 0)


@pytest.mark.parametrize("amount", [-1, -0.5, math.nan, math.inf, True, None, [1], "lots", 1e300, 2**62, 10**30, "9E"])
def test_a_bad_amount_is_named(amount):
    with pytest.raises(InvalidInput, match=r"^resources\.CPU is"):
        read_bundle({"CPU": amount}, {})


@pytest.mark.parametrize(
    ("spec", "named"),
    [
        ({"bundles": []}, "spec.bundles has 0"),
        ({"bundles": "x"}, "spec.bundles cannot be read"),
        ({"bundles": [ONE, ONE, {"resources": {"CPU": -1}}]}, "spec.bundles[2].resources.CPU is -1"),
        ({"bundles": [ONE, {"resources": 1}]}, "spec.bundles[1].resources cannot be read"),
        ({"bundles": [None]}, "spec.bundles[0].resources reserves nothing"),
        ({"bundles": [{"resources": {"GPU": 1.5}}]}, "spec.bundles[0].resources.GPU is 1.5"),
        ({"bundles": [{"resources": {"GPU": 5000}}]}, "spec.bundles[0].resources sets nvidia.com/gpu to 5,000"),
        ({"bundles": [{"resources": {"nvidia.com/gpumem": 1}}]}, "spec.bundles[0].resources sets nvidia.com/gpumem"),
        ({"bundles": [{"resources": {"CPU": 1, "cpu": 1}}]}, "spec.bundles[0].resources.cpu is the same"),
        ({"bundles": [{"resources": {"pods": 2}}]}, "spec.bundles[0].resources.pods"),
        ({"bundles": [ONE | {"labelSelector": {"a": "in()"}}]}, "spec.bundles[0].labelSelector.a"),
        ({"bundles": [ONE | {"labelSelector": {"a b": "c"}}]}, "spec.bundles[0].labelSelector has the key"),
        ({"topology": [{"key": "a", "strategy": "TIGHT"}]}, "spec.topology[0].strategy"),
        ({"topology": [{"key": "a", "sliceSize": "2"}]}, "spec.topology[0].sliceSize"),
        ({"topology": [{}]}, "spec.topology[0].key"),
        ({"topology": [{"key": "a"}, {"key": "a"}]}, "spec.topology names the label a twice"),
        ({"tolerations": [{"value": "a"}]}, "spec.tolerations[0].key"),
        ({"repairSeconds": -1}, "spec.repairSeconds"),
        ({"repairSeconds": "5m"}, "spec.repairSeconds"),
    ],
)
def test_a_bad_spec_decodes_and_then_is_named(spec, named):
    gang = decoded(manifest(**spec))
    with pytest.raises(InvalidInput, match=f"^{re.escape(named)}"):
        read_group(gang)


@pytest.mark.parametrize(
    ("status", "named"),
    [
        ({"version": 2, "state": 5}, "status.version is 2, and this Moorage reads only version 1"),
        ({"state": "CREATED"}, "status.version is missing"),
        ("fine", "status cannot be read"),
        ({"version": 1, "state": "DONE"}, "status.state"),
        ({"version": 1, "state": "CREATED", "unsettledSince": "noon"}, "status.unsettledSince"),
        ({"version": 1, "state": "CREATED", "seats": ["0/a", "b"]}, "status.seats[1]"),
        ({"version": 1, "state": "CREATED", "seats": ["0/a//-1"]}, "status.seats[0]"),
    ],
)
def test_a_bad_status_decodes_and_then_is_named(status, named):
    gang = decoded(manifest() | {"status": status})
    with pytest.raises(InvalidInput, match=f"^{re.escape(named)}"):
        read_status(gang)


def test_an_absent_status_is_none():
    assert [read_status(decoded(manifest() | more)) for more in ({}, {"status": None}, {"status": {}})] == [None] * 3


NAMES = st.sampled_from(["", "a", "node-1.example.com"])
COUNTS = st.integers(0, MAX_GANG_SIZE)
SEATS = st.builds(SavedSeat, COUNTS, NAMES, NAMES, st.lists(st.integers(0, 1023), max_size=3).map(tuple))


@settings(derandomize=True, max_examples=50)
@given(
    st.builds(
        GangStatus,
        state=st.sampled_from(State),
        obstacle=st.sampled_from(Obstacle),
        message=st.text(),
        size=COUNTS,
        placed=COUNTS,
        finished=COUNTS,
        domains=st.dictionaries(NAMES, NAMES),
        seats=st.lists(SEATS).map(tuple),
        unsettled_since=st.none() | st.integers(0, 2**33).map(lambda quarters: quarters / 4),
        attempts=COUNTS,
        waited_ms=st.floats(0, 1e9),
        planning_ms=st.floats(0, 1e9),
    )
)
def test_a_status_reads_back_as_written(status):
    assert read_status(decoded(status_body("g", "u", "1", status))) == status


@pytest.fixture
def server(live, installed_crds):
    yield live
    live.remove(GANGS)


def test_the_server_stores_the_largest_plan_and_kubectl_shows_it(server, binaries):
    metadata = server.call("POST", GANGS.path("default"), pod_gang_body("g", "Job train"))["metadata"]
    seats = tuple(SavedSeat(n, f"{n:n>63}", f"{n:p>63}", tuple(range(8))) for n in range(MAX_GANG_SIZE))
    status = GangStatus(
        state=State.PREPARED, message="binding", size=8192, placed=7, domains={"zone": "z", "rack": "r"}, seats=seats
    )
    body = status_body("g", metadata["uid"], metadata["resourceVersion"], status)
    stored = decoded(server.call("PUT", GANGS.path("default", "g", "status"), body))
    assert (stored.spec.declared_by, read_status(stored)) == ("Job train", status)
    head, row = map(str.split, kubectl(binaries, server.plane.kubeconfig, "get", "gangs").splitlines())
    assert head == ["NAME", "STATE", "PLACED", "SIZE", "DOMAIN", "AGE", "MESSAGE"]
    assert row[:5] + row[6:] == ["g", "PREPARED", "7", "8192", "z/r", "binding"]


def test_the_largest_group_can_be_given_a_status(server):
    bundle = {"resources": {"CPU": 8, "GPU": 0.5, "memory": "64Gi"}, "labelSelector": {"zone": "in(a,b)"}}
    metadata = server.call("POST", GANGS.path("default"), manifest(bundles=[bundle] * MAX_GANG_SIZE))["metadata"]
    seats = tuple(SavedSeat(n, f"{n:n>50}", "", (1,)) for n in range(MAX_GANG_SIZE))
    body = status_body("g", metadata["uid"], metadata["resourceVersion"], GangStatus(seats=seats))
    assert read_group(decoded(server.call("PUT", GANGS.path("default", "g", "status"), body))).minimum == MAX_GANG_SIZE


def test_the_server_refuses_mistakes_and_changes(server):
    with pytest.raises(AssertionError, match=r"spec\.topology\[0\]\.strategy: Unsupported value"):
        server.call("POST", GANGS.path("default"), manifest(topology=[{"key": "rack", "strategy": "TIGHT"}]))
    server.call("POST", GANGS.path("default"), manifest())
    for change in ({"bundles": [{"resources": {"CPU": 2}}]}, {"bundles": None}, {"topology": [{"key": "rack"}]}):
        with pytest.raises(AssertionError, match="cannot be changed"):
            server.call("PATCH", GANGS.path("default", "g"), {"spec": change})
    changed = server.call("PATCH", GANGS.path("default", "g"), {"spec": {"repairSeconds": 9}})
    assert read_group(decoded(changed)).repair_seconds == 9


def test_kubectl_takes_the_printed_crds_and_the_example(server, binaries):
    kubeconfig = server.plane.kubeconfig
    assert "gangs.moorage.dev" in kubectl(binaries, kubeconfig, "apply", "-f", "-", stdin=moorage("crds").stdout)
    kubectl(binaries, kubeconfig, "apply", "--dry-run=server", "-f", EXAMPLE)
    assert read_group(decoded(next(yaml.safe_load_all(EXAMPLE.read_text())))).minimum == 3
