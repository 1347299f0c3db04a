import json

import pytest

from moorage.dialects import native
from moorage.dialects.nodes import read_node
from moorage.dialects.pods import read_booking
from moorage.dialects.vendors import NVIDIA
from moorage.model.devices import Device, Grant, Role, Share
from moorage.model.partitions import Partition, Span
from tests.support.manifests import GRANT, INVENTORY, as_node, as_pod, container, exited, grant, node, pod, sidecar
from tests.support.tables import cases

# Version 1 of both formats, as released. They must stay readable.
INVENTORY_V1 = (
    '{"version":1,"devices":[{"id":"GPU-a","index":0,"vendor":"nvidia","model":"NVIDIA H100 80GB HBM3",'
    '"memoryMiB":81920,"slots":10,"numa":0,"healthy":true}]}'
)
GRANT_V1 = '{"version":1,"containers":{"main":[{"id":"GPU-a","memoryMiB":8192,"cores":10}]}}'
DEVICE = json.loads(INVENTORY_V1)["devices"][0]


def inventory(*devices):
    return json.dumps({"version": 1, "devices": devices})


def test_inventory_version_1():
    expected = Device(id="GPU-a", index=0, kind=NVIDIA, model="NVIDIA H100 80GB HBM3", memory_mib=81920, slots=10)
    assert native.read_inventory(INVENTORY_V1) == ((expected,), ())
    assert native.read_inventory(inventory(DEVICE | {"fromALaterRelease": 1})) == ((expected,), ())


def test_the_optional_fields_of_a_grant():
    text = GRANT_V1.replace("10}", '10,"sole":true,"sharing":"elastic","profile":"2g.10gb","span":[4,2],"number":0}')
    shares = (Share("GPU-a", 8192, 10, True, "elastic", Partition("2g.10gb", Span(4, 2)), 0),)
    assert native.read_grant(text) == {"main": shares}
    assert native.write_grant([Grant("main", Role.APP, shares)]) == text


def test_grant_version_1():
    shares = (Share("GPU-a", 8192, 10),)
    assert native.read_grant(GRANT_V1) == {"main": shares}
    assert native.write_grant([Grant("main", Role.APP, shares)]) == GRANT_V1


@cases(
    ("text", "saying"),
    {
        "cut short": (INVENTORY_V1[:40], "garbled"),
        "empty": ("", "garbled"),
        "not an object": ("[]", "garbled"),
        "nested without end": ('{"x":' + "[" * 100_000, "garbled"),
        "a later version": ('{"version":2,"cards":{}}', "has version 2"),
        "negative memory": (inventory(DEVICE | {"memoryMiB": -1}), "devices[0].memoryMiB"),
        "huge memory": (inventory(DEVICE | {"memoryMiB": 2**70}), "devices[0].memoryMiB"),
        "no word on health": (inventory({k: v for k, v in DEVICE.items() if k != "healthy"}), "healthy"),
        "one device twice": (inventory(DEVICE, DEVICE), "'GPU-a' more than once"),
    },
)
def test_a_bad_inventory_offers_no_devices_and_says_why(text, saying):
    manifest = node("n")
    manifest["metadata"]["annotations"][INVENTORY] = text
    read = read_node(as_node(manifest))
    assert read.devices == ()
    assert INVENTORY in read.device_fault
    assert saying in read.device_fault


@pytest.mark.parametrize(
    "annotations",
    [{}, {GRANT: "{"}, {GRANT: '{"version":9}'}, grant(), grant(main=[("a", -1, 0)]), grant(main=[("a", 1, 0)] * 2)],
    ids=["missing", "garbled", "a later version", "empty", "negative", "too few devices"],
)
def test_devices_with_no_sound_grant_are_booked_as_unnamed(annotations):
    booking = read_booking(as_pod(pod("p", 2, nodeName="n", annotations=annotations)))
    assert (booking.grants, booking.unnamed) == ((), ((NVIDIA, 2),))
    assert "pod default/p" in booking.doubt


@cases(
    ("status", "charged"),
    {
        "at first, all": ({}, ["one", "proxy", "two", "main"]),
        "with one init container to go, all": (exited("one"), ["one", "proxy", "two", "main"]),
        "after a failure, all": (exited("one", "two", code=1), ["one", "proxy", "two", "main"]),
        "once they have succeeded, those that still run": (exited("one", "two"), ["proxy", "main"]),
    },
)
def test_which_containers_are_charged(status, charged):
    inits = [container("one", 1, 10), sidecar("proxy", 1, 10), container("two", 1, 10)]
    annotations = grant(**{name: [("a", 10, 0)] for name in ("main", "one", "two", "proxy")})
    booking = read_booking(as_pod(pod("p", 1, 10, initContainers=inits, annotations=annotations, status=status)))
    assert [held.container for held in booking.grants] == charged
