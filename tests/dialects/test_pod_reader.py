"""A reader that remembers must give what a fresh reading gives."""

import itertools

import pytest

from moorage.dialects.pods import POLICY, PodReader, read_booking, read_request
from moorage.model.errors import InvalidInput
from tests.support.manifests import as_pod, grant, pod

APART = {
    "podAntiAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "zone", "labelSelector": {}}]
    }
}
RESIZING = {"containerStatuses": [{"name": "main", "resources": {"requests": {"cpu": "2"}}}]}
INFEASIBLE = {"conditions": [{"type": "PodResizePending", "reason": "Infeasible"}]}


def test_like_pods_share_one_request():
    reader = PodReader()
    first, second = (as_pod(pod(name, 1, volumes=[{"name": f"token-{name}"}])) for name in "ab")
    assert reader.request(first) is reader.request(second)


def test_pods_that_differ_in_one_thing_are_told_apart():
    elsewhere = pod("a", 1, affinity=APART)
    elsewhere["metadata"]["namespace"] = "other"
    manifests = [
        pod("a", 1),
        pod("a", 2),
        pod("a", 1, nodeSelector={"zone": "a"}),
        pod("a", 1, annotations={POLICY: "spread"}),
        pod("a", 1, affinity=APART),
        pod("a", 1, affinity=APART, labels={"app": "web"}),
        elsewhere,
        pod("a", 1, cpu="4"),
        pod("a", 1, cpu="1"),
        pod("a", 1, cpu="1", status=RESIZING),
        pod("a", 1, cpu="4", status=RESIZING),
        pod("a", 1, cpu="4", status=RESIZING | INFEASIBLE),
        pod("b", 1, nodeName="m"),
        pod("c", 1, nodeName="n", annotations=grant(main=[("gpu-0", 1000, 0)])),
        pod("d", 1, nodeName="n", annotations=grant(main=[("gpu-1", 1000, 0)])),
    ]
    reader = PodReader()
    for each in map(as_pod, manifests * 2):
        assert (reader.request(each), reader.booking(each)) == (read_request(each), read_booking(each))


def test_a_grant_or_a_label_value_of_its_own_does_not_make_a_pod_different():
    reader = PodReader()
    first, second = (
        as_pod(pod(name, 1, labels={"index": name}, annotations=grant(main=[(name, 1000, 0)]))) for name in "ab"
    )
    assert reader.request(first) is reader.request(second)


def test_the_record_has_the_last_word_over_what_a_pod_was_booked_with():
    reader = PodReader()
    held = {"main": [("gpu-0", 1000, 0)]}
    records = [grant(**held), grant(main=[("gpu-1", 1000, 0)]), grant(**held, other=[("gpu-2", 1, 0)]), {}]
    records.append(grant(**held) | {"hami.io/vgpu-devices-allocated": "gpu-3,NVIDIA,1000,0:;"})
    pods = [as_pod(pod("a", 1, nodeName="n", annotations=record)) for record in records]
    for each, earlier in itertools.product(pods, pods):
        assert reader.booking(each, read_booking(earlier).grants) == read_booking(each)


def test_each_unreadable_pod_is_refused_and_named():
    reader = PodReader()
    for name in "ab":
        bad = as_pod(pod(name, cpu="lots", nodeName="n"))
        with pytest.raises(InvalidInput, match="not a quantity"):
            reader.request(bad)
        assert reader.booking(bad).doubt.startswith(f"pod default/{name} cannot be read")
