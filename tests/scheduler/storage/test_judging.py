import json

import msgspec
import numpy as np
import pytest

from moorage.dialects.storage.objects import SELECTED_NODE
from moorage.dialects.writes import Waiting
from moorage.kube.resources import NODES, PODS, Ref
from moorage.placement.effort import Effort
from moorage.placement.engine import Engine
from moorage.scheduler.settings import Settings
from moorage.scheduler.state.cluster import Cluster
from moorage.scheduler.state.pending import Listener
from tests.support.manifests import as_node, as_pod, node, pod
from tests.support.volumes import (
    DRIVER,
    HOST,
    NO_PROVISIONER,
    ZONE,
    attach_limit,
    bound,
    claim,
    mounts,
    resource_of,
    storage_class,
    stored,
    volume,
)

OLD_ZONE = "failure-domain.beta.kubernetes.io/zone"
STATIC, DYNAMIC = storage_class(provisioner=NO_PROVISIONER), storage_class()
TRACKED = stored("CSIDriver", DRIVER, spec={"storageCapacity": True})


class Scene(Listener):
    """Nodes a and b are in the zones x and y. Node c is in none."""

    def __init__(self, *manifests):
        settings = Settings()
        self.announced = []
        self.engine = Engine(settings.policy, settings.device_policy)
        self.cluster = Cluster(self.engine.ledger, settings.names, self)
        self.feeds = {feed.resource: feed for feed in self.cluster.storage.feeds()}
        self.put(node("a", labels={ZONE: "x"}), node("b", labels={ZONE: "y"}), node("c"), *manifests)
        for feed in self.feeds.values():
            feed.on_listed(True)

    def pod_pending(self, pod):
        self.announced.append(pod.ref.name)

    def put(self, *manifests):
        for manifest in manifests:
            if (resource := resource_of(manifest)) is NODES:
                self.cluster.apply_node(as_node(manifest))
            elif resource is PODS:
                self.cluster.apply_pod(as_pod(manifest))
            else:
                self.feeds[resource].on_change(
                    msgspec.json.decode(json.dumps(manifest), type=self.feeds[resource].type)
                )

    def verdict(self, name="p"):
        """The nodes that would take the pod, or why it waits."""
        need, ledger = self.cluster.pending[name].need, self.engine.ledger
        if isinstance(need, Waiting):
            return need.message
        return {name for name, book in ledger.nodes.items() if self.engine.choose(need, np.array([book.row]), Effort())}


def capacity(on, **sizes):
    return stored("CSIStorageCapacity", on, storageClassName="fast", nodeTopology={"matchLabels": {HOST: on}}, **sizes)


def attached(name, on):
    return stored("VolumeAttachment", name, spec={"nodeName": on, "source": {"persistentVolumeName": f"pv-{name}"}})


def resident(*claims, on="a"):
    return pod("resident", nodeName=on, volumes=mounts(*claims))


def in_zones(key, zones):
    return bound("data", metadata={"labels": {key: zones}})


ANY = {"a", "b", "c"}
NONE_SUITS = "no free volume suits claim default/data, and its storage class fast makes none"
ONE_CLAIM = {
    "a missing claim waits": ([], "claim default/data does not exist"),
    "a lost claim waits": (
        [claim("data", phase="Lost", volumeName="v")],
        "claim default/data has lost its volume v. Restore that, or make the claim again",
    ),
    "a claim that is being deleted waits": (
        [DYNAMIC, claim("data", metadata={"deletionTimestamp": "2026-01-01T00:00:00Z"})],
        "claim default/data is being deleted",
    ),
    "an unreadable claim waits": (
        [claim("data", "lots")],
        "claim default/data cannot be read (storage: 'lots' is not a quantity)",
    ),
    "an unbound Immediate claim waits": (
        [storage_class(mode="Immediate"), claim("data")],
        "claim default/data is not bound to a volume yet, which its storage class fast does without a pod",
    ),
    "a claim of an unknown class waits": (
        [claim("data")],
        "claim default/data is not bound, and its storage class fast does not exist",
    ),
    "naming a volume is not being bound": (
        [DYNAMIC, claim("data", volumeName="v"), volume("v")],
        "claim default/data is not bound to a volume yet",
    ),
    "a bound claim needs its volume": (
        bound("data")[:1],
        "claim default/data has the volume pv-data, which does not exist",
    ),
    "a volume with no affinity goes anywhere": (bound("data"), ANY),
    "a volume's affinity holds": (bound("data", on="b"), {"b"}),
    "a zone label spares nodes in no zone": (in_zones(ZONE, "x"), {"a", "c"}),
    "a zone label may list several": (in_zones(ZONE, "x__y"), ANY),
    "an old zone label matches the new one": (in_zones(OLD_ZONE, "y"), {"b", "c"}),
    "a spoiled zone label is ignored": (in_zones(ZONE, "x__"), ANY),
    "free volumes draw the pod": ([STATIC, claim("data"), volume("v", on="a"), volume("w", "1Ti", on="c")], {"a", "c"}),
    "a small volume does not suit": ([STATIC, claim("data"), volume("v", "10G")], NONE_SUITS),
    "nor one of another class": ([STATIC, claim("data"), volume("v", storageClassName="slow")], NONE_SUITS),
    "nor one with other access": ([STATIC, claim("data"), volume("v", accessModes=["ReadOnlyMany"])], NONE_SUITS),
    "nor a block device": ([STATIC, claim("data"), volume("v", volumeMode="Block")], NONE_SUITS),
    "nor a released one": ([STATIC, claim("data"), volume("v", phase="Released")], NONE_SUITS),
    "nor another claim's": ([STATIC, claim("data"), volume("v", claimRef={"name": "other"})], NONE_SUITS),
    "nor one not selected": ([STATIC, claim("data", selector={"matchLabels": {"k": "v"}}), volume("v")], NONE_SUITS),
    "a volume that is kept for the claim is the only one": (
        [STATIC, claim("data"), volume("v"), volume("w", on="b", claimRef={"namespace": "default", "name": "data"})],
        {"b"},
    ),
    "a provisioner serves any node": ([DYNAMIC, claim("data")], ANY),
    "allowed topologies bind only new volumes": (
        [
            storage_class(allowedTopologies=[{"matchLabelExpressions": [{"key": ZONE, "values": ["y"]}]}]),
            *(claim("data"), volume("v", on="c")),
        ],
        {"b", "c"},
    ),
    "a selected node stands": ([DYNAMIC, claim("data", metadata={"annotations": {SELECTED_NODE: "c"}})], {"c"}),
    "the largest volume counts before the capacity": (
        [
            DYNAMIC,
            TRACKED,
            claim("data"),
            capacity("a", capacity="10Gi"),
            capacity("b", capacity="1Ti", maximumVolumeSize="1Gi"),
        ],
        {"a"},
    ),
    "a driver that publishes no capacity has none": (
        [DYNAMIC, TRACKED, claim("data")],
        "no free volume suits claim default/data, and its storage class fast has no capacity for one",
    ),
    "capacity counts only if the driver says so": ([DYNAMIC, claim("data"), capacity("a", capacity="1")], ANY),
    "a node at its attach limit is full": (
        [*bound("data"), *bound("x"), resident("x"), attach_limit("a", 1)],
        {"b", "c"},
    ),
    "a shared volume is attached once": ([*bound("data"), resident("data"), attach_limit("a", 1)], ANY),
    "a volume to be made counts": ([DYNAMIC, claim("data"), attach_limit("a", 0)], {"b", "c"}),
    "one that is left attached counts": (
        [*bound("data"), *bound("x"), attached("x", "a"), attach_limit("a", 1)],
        {"b", "c"},
    ),
    "one in use counts once": (
        [*bound("data"), *bound("x"), resident("x"), attached("x", "a"), attach_limit("a", 2)],
        ANY,
    ),
    "an in-tree volume counts for its CSI driver": (
        [*bound("data", csi=None, awsElasticBlockStore={"volumeID": "v"}), attach_limit("a", 0, "ebs.csi.aws.com")],
        {"b", "c"},
    ),
    "a claim for one pod serves one": ([*bound("data", modes=["ReadWriteOncePod"]), resident("data")], set()),
}


@pytest.mark.parametrize(("manifests", "expected"), ONE_CLAIM.values(), ids=list(ONE_CLAIM))
def test_a_claim_is_judged_alike_in_any_order_of_events(manifests, expected):
    probe = pod("p", volumes=mounts("data"))
    late = Scene(probe)
    late.put(*reversed(manifests))
    assert [Scene(*manifests, probe).verdict(), late.verdict()] == [expected, expected]


def test_two_claims_never_count_on_one_volume():
    zonal = {"required": {"nodeSelectorTerms": [{"matchExpressions": [{"key": ZONE, "operator": "Exists"}]}]}}
    volumes = volume("v", nodeAffinity=zonal), volume("w", on="b")
    scene = Scene(STATIC, claim("one"), claim("two"), *volumes, pod("p", volumes=mounts("one", "two")))
    assert scene.verdict() == {"b"}


@pytest.mark.parametrize(("owner", "verdict"), [("p", ANY), ("earlier", "claim default/p-scratch was not made for")])
def test_an_ephemeral_volume_needs_a_claim_that_its_pod_owns(owner, verdict):
    owned = claim("p-scratch", metadata={"ownerReferences": [{"uid": owner, "controller": True}]})
    got = Scene(DYNAMIC, owned, pod("p", volumes=[{"name": "scratch", "ephemeral": {}}])).verdict()
    assert got == verdict or got.startswith(verdict)


DISKS = {
    "readers share a GCE disk": ("gcePersistentDisk", {"pdName": "d", "readOnly": True}, {}, ANY),
    "a writer shares none": ("gcePersistentDisk", {"pdName": "d", "readOnly": True}, {"readOnly": False}, {"b", "c"}),
    "nobody shares an EBS volume": ("awsElasticBlockStore", {"volumeID": "d", "readOnly": True}, {}, {"b", "c"}),
    "another iSCSI target is no matter": ("iscsi", {"iqn": "d"}, {"iqn": "e"}, ANY),
    "one monitor in common makes an RBD image the same": (
        "rbd",
        {"monitors": ["m", "n"]},
        {"monitors": ["n"]},
        {"b", "c"},
    ),
}


@pytest.mark.parametrize(("source", "ours", "theirs", "expected"), DISKS.values(), ids=list(DISKS))
def test_inline_disks_clash_on_a_node_until_the_other_pod_goes(source, ours, theirs, expected):
    scene = Scene(pod("p", volumes=[{source: ours}]), pod("other", nodeName="a", volumes=[{source: ours | theirs}]))
    assert scene.verdict() == expected
    scene.cluster.remove_pod(Ref("default", "other", "other"))
    assert scene.verdict() == ANY


def test_a_change_stirs_only_the_pods_that_depend_on_it():
    scene = Scene(DYNAMIC, pod("p", volumes=mounts("data")), pod("q", volumes=mounts("other")))
    scene.announced.clear()
    scene.put(claim("data"), *bound("unrelated"))
    assert scene.announced == ["p"]


def test_without_the_right_to_list_claims_only_their_pods_wait():
    token = {"name": "token", "projected": {}}
    scene = Scene(*bound("data"), pod("p", volumes=mounts("data")), pod("plain", volumes=[token]))
    claims = scene.feeds[resource_of(claim("data"))]
    claims.on_listed(False)
    assert scene.verdict() == "its volumes cannot be judged. Let the scheduler list and watch persistentvolumeclaims"
    assert scene.verdict("plain") == ANY
    claims.on_listed(True)
    assert scene.verdict() == ANY


def test_a_node_whose_limits_cannot_be_read_gets_no_volumes():
    scene = Scene(*bound("data"), pod("p", volumes=mounts("data")))
    scene.feeds[resource_of(attach_limit("a", 1))].on_unreadable(Ref("", "a", "a"), b"", "spoiled")
    assert scene.verdict() == {"b", "c"}


def test_a_spoiled_volume_list_stops_its_pod():
    assert "spec.volumes cannot be read" in Scene(pod("p", volumes=[{"persistentVolumeClaim": 7}])).verdict()
