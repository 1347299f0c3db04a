from moorage.dialects.gangs import Owners, disagreement
from moorage.dialects.pods import read_request
from tests.dialects.gangs.helpers import KINDS, KUEUE, LWS, apply, declared, levels, owning
from tests.support.manifests import as_pod, pod
from tests.support.tables import cases

NOUN = "LeaderWorkerSet"


def of_group(index=0, *, size=4, group="1", revision="abc", annotations=None, owners=None):
    labels = {"name": "train", "group-index": group, "template-revision-hash": revision, "worker-index": str(index)}
    # A leader's index in its StatefulSet is that of its group.
    labels = {LWS + key: value for key, value in labels.items()} | {"apps.kubernetes.io/pod-index": str(index or group)}
    return declared(labels, {LWS + "size": str(size)} | (annotations or {}), owners)


def with_workers(manifest):
    return {"leaderWorkerTemplate": {"workerTemplate": {"metadata": manifest["metadata"], "spec": manifest["spec"]}}}


def test_pods_alone_declare_a_leader_first_gang():
    leader, worker = (of_group(index, owners=Owners(installed=lambda kind: False)) for index in (0, 3))
    assert (leader.gang, leader.spec) == (worker.gang, worker.spec)
    assert (leader.rank, worker.rank) == (0, 3)
    assert (leader.spec.minimum, leader.spec.leader_first, leader.spec.follower) == (4, True, None)
    assert of_group(size=1) is None
    assert disagreement(leader, of_group(size=5)) == f"{LWS}size is 4 and 5"


def test_each_group_and_revision_is_its_own_gang():
    assert len({of_group().gang, of_group(group="2").gang, of_group(revision="def").gang}) == 3


def test_bad_pods():
    assert f"{LWS}size is 'many'" in of_group(size="many").problem
    assert f"{LWS}group-index is missing" in of_group(group="").problem
    assert f"{LWS}subgroup-size is missing" in of_group(annotations={LWS + "subgroup-exclusive-topology": "a"}).problem


def test_the_worker_template_says_what_to_reserve():
    worker = pod("worker", 2, cpu=3, nodeSelector={"pool": "a"})
    owners = owning(NOUN, with_workers(worker))
    assert of_group(owners=owners).spec.follower == read_request(as_pod(worker))
    assert apply(owners, NOUN, with_workers(worker) | {"replicas": 9}) is None


def test_a_bad_object_does_not_stop_its_pods():
    owners = owning(NOUN, with_workers(pod("worker", cpu="lots")))
    assert of_group(owners=owners) == of_group()
    owners.unreadable(KINDS[NOUN], "default", "train", "garbled")
    assert of_group(owners=owners) == of_group()


def test_a_leader_takes_the_topology_of_its_workers():
    annotations = {
        KUEUE + "podset-required-topology": "block",
        KUEUE + "podset-slice-required-topology": "rack",
        KUEUE + "podset-slice-size": "2",
    }
    owners = owning(NOUN, with_workers(pod("worker", annotations=annotations)))
    leader = of_group(size=5, owners=owners)
    assert leader.spec == of_group(1, size=5, annotations=annotations, owners=owners).spec
    assert (levels(leader), leader.spec.topology.slice_offset) == ("block=STRICT_PACK,rack=PACK/2", 1)


@cases(("size", "offset"), {"the leader is in a subgroup": (8, 0), "the leader is extra": (9, 1)})
def test_exclusive_topology_and_subgroups(size, offset):
    marks = {"exclusive-topology": "block", "subgroup-exclusive-topology": "rack", "subgroup-size": "4"}
    declaration = of_group(size=size, annotations={LWS + key: value for key, value in marks.items()})
    assert levels(declaration) == "block=STRICT_PACK,rack=STRICT_SPREAD/4"
    assert declaration.spec.topology.slice_offset == offset


def test_formats_that_contradict_each_other():
    marks = {LWS + "subgroup-exclusive-topology": "rack", LWS + "subgroup-size": "2"}
    problem = of_group(annotations=marks | {KUEUE + "podset-required-topology": "rack"}).problem
    assert "both rack=STRICT_PACK and rack=STRICT_SPREAD/2" in problem


@cases("minimum", {"for LeaderReady": 1, "for LeaderCreated": 4})
def test_under_a_pod_group_the_leader_still_goes_first(minimum):
    owners = owning("Volcano PodGroup", {"minMember": minimum})
    leader = of_group(annotations={"scheduling.k8s.io/group-name": "train"}, owners=owners)
    assert leader.source == "Volcano PodGroup train"
    assert (leader.spec.minimum, leader.spec.leader_first, leader.rank) == (4, True, 0)
