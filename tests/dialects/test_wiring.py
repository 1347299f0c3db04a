import json

import pytest

from moorage.dialects.nodes import read_node
from moorage.dialects.pods import read_booking, read_request
from moorage.dialects.vendors import ASCEND_310, ASCEND_310P, ASCEND_910, kind_of
from moorage.model.errors import InvalidInput
from tests.support.engines import engine_with, place
from tests.support.manifests import INVENTORY, as_node, as_pod, container, node, pod
from tests.support.tables import cases
from tests.support.wired import ascend_910a, indexes_of, npu_pod, wired_node


def edited(manifest, **fields):
    annotations = manifest["metadata"]["annotations"]
    annotations[INVENTORY] = json.dumps(json.loads(annotations[INVENTORY]) | fields)
    return manifest


@cases(
    ("manifest", "saying"),
    {
        "a row too few": (wired_node(2, links=[[0, 1]]), "must be 2 rows of 2 scores"),
        "a short row": (wired_node(2, links=[[0, 1], [1]]), "must be 2 rows of 2 scores"),
        "a negative score": (wired_node(2, links=[[0, -1], [1, 0]]), "links[0][1]"),
        "a score in words": (wired_node(2, links=[[0, 1], ["NV4", 0]]), "links[1][0]"),
        "a ring in words": (wired_node(2, ring=lambda index: "left"), "devices[0].ring"),
        "a device with no ring": (wired_node(2, ring=[0, None].__getitem__), "a ring to some of its GPUs"),
        "rings and modules": (wired_node(2, ring=int, module=int), "both a ring and a module"),
        "too many rings": (wired_node(9, ring=int), "9 rings of GPUs, and the most is 8"),
        "too many devices": (wired_node(65, module=int), "65 devices, and the most is 64"),
        "a count of none": (wired_node(2, counts=[0]), "counts"),
        "counts for nobody": (edited(wired_node(2), counts={"nvida": [1]}), "'nvida'"),
    },
)
def test_garbled_links_offer_no_devices_and_say_why(manifest, saying):
    read = read_node(as_node(manifest))
    assert (read.devices, read.wirings) == ((), ())
    assert INVENTORY in read.device_fault
    assert saying in read.device_fault


def test_nodes_of_one_build_share_their_wiring():
    first, second = (read_node(as_node(ascend_910a(name=name))) for name in "ab")
    assert first.wirings
    assert first.wirings is second.wirings


def test_devices_that_are_all_linked_alike_need_no_wiring():
    assert read_node(as_node(wired_node(8, links=[[1800] * 8] * 8))).wirings == ()


def test_scores_follow_the_order_of_the_list_and_the_worse_direction():
    manifest = wired_node(3, links=[[0, 400, 900], [400, 0, 10], [5, 10, 0]], index=lambda listed: 2 - listed)
    assert indexes_of(place(engine_with(manifest), pod("p", 2))) == [[1, 0]]


@pytest.mark.parametrize(
    ("vendor", "model", "kind"),
    [
        ("ascend", "Ascend910B3", ASCEND_910),
        ("Huawei", "A2G3", ASCEND_910),
        ("huawei", "310P3", ASCEND_310P),
        ("ascend", "Ascend310B1", ASCEND_310),
    ],
)
def test_an_ascend_chip_belongs_to_the_family_that_its_model_names(vendor, model, kind):
    assert kind_of(vendor, model) == kind


@pytest.mark.parametrize(("name", "fits"), [("Ascend310P", True), ("Ascend310", False), ("Ascend910", False)])
def test_only_its_own_resource_name_asks_for_a_chip(name, fits):
    resource = f"huawei.com/{name}"
    engine = engine_with(wired_node(2, vendor="ascend", model="310P3", resource=resource))
    assert bool(place(engine, pod("p", containers=[container(limits={resource: 1})]))) == fits


def test_a_node_that_only_counts_its_chips_gives_them_whole():
    manifest = node("n", 0)
    manifest["status"]["allocatable"]["huawei.com/Ascend910"] = "8"
    engine = engine_with(manifest, npu_pod("old", 5, nodeName="n"))
    assert place(engine, npu_pod("four", 4)) is None
    booking = place(engine, npu_pod("three", 3))
    assert (booking.grants, booking.unnamed) == ((), ((ASCEND_910, 3),))


def test_chips_held_with_no_grant_are_not_free():
    assert read_booking(as_pod(npu_pod("p", 2, nodeName="n"))).unnamed == ((ASCEND_910, 2),)


def test_half_a_chip_is_refused():
    with pytest.raises(InvalidInput, match="Ascend910 to 500m, but it must be a whole number"):
        read_request(as_pod(npu_pod("p", "500m")))
