import itertools
import json
import re

import msgspec
import pytest

from moorage.assembly.chips import needs_rank_table
from moorage.assembly.ranks import rank
from moorage.dialects.gangs import Owners, declare, jobset, leaderworkerset
from moorage.dialects.instances import keys
from moorage.dialects.instances.members import instance_name, read_member
from moorage.model.errors import InvalidInput
from moorage.model.instances import Chip
from tests.support.assemblies import spec_of
from tests.support.instances import member
from tests.support.manifests import as_pod, container, grant, pod

NODE = {"topology.kubernetes.io/zone": "z", "topology.kubernetes.io/rack": "r", "example.com/block": "b"}
CONFIGURATION = "ascend.kubectl.kubernetes.io/ascend-910-configuration"


def ascend(listed_for):
    chips = [
        {"device_id": "2", "device_ip": "192.0.2.1", "super_device_id": "-1"},
        {"device_id": "3", "device_ip": "-1", "super_device_id": "7"},
    ]
    annotations = {CONFIGURATION: json.dumps({"pod_name": listed_for, "devices": chips}), "sp-block": "4"}
    return member(0, annotations=annotations, containers=[container(limits={"huawei.com/Ascend910": 2})])


TWO = [container("proxy"), container("draft", 1), container("engine", 4)]
GROUP = {leaderworkerset.NAME: "set", leaderworkerset.GROUP_INDEX: "0", leaderworkerset.WORKER_INDEX: "3"}
IN_JOBSET = {jobset.REPLICATED_JOB: "workers", jobset.JOB_INDEX: "0"}
CASES = {
    "an Indexed Job's pod": (member(5), {"index": 5, "template": "", "domains": ("z", "r"), "vendor": "nvidia"}),
    "a stated rank comes first": (member(5, annotations={"moorage.dev/rank": "1"}), {"index": 1}),
    "a worker counts in its group": (member(9, labels=GROUP), {"index": 3}),
    "a JobSet's Jobs are told apart": (member(1, labels=IN_JOBSET), {"index": 1, "template": "workers-00000"}),
    "a JobSet's Jobs keep their order": (
        member(1, labels=IN_JOBSET | {"jobset.sigs.k8s.io/job-global-index": "2"}),
        {"template": "00002"},
    ),
    "its gang's topology": (
        member(0, annotations={"moorage.dev/topology": "example.com/block=PACK"}),
        {"domains": ("b",)},
    ),
    "no devices": (member(0, gpus=None), {"vendor": "", "devices": 0}),
    "the first container with devices": (member(0, containers=TWO), {"devices": 1}),
    "the launched container": (member(0, containers=TWO, annotations={keys.LAUNCH: "engine"}), {"devices": 4}),
    "the grant counts": (member(0, annotations=grant(main=[("a", 1, 0), ("b", 1, 0)])), {"devices": 2}),
    "Ascend's chips": (
        ascend("job-0"),
        {"vendor": "ascend", "chips": (Chip("2", "192.0.2.1"), Chip("3", "", "7")), "chips_per_super_pod": 4},
    ),
    "another pod's chips": (ascend("job-7"), {"chips": ()}),
}


@pytest.mark.parametrize(("manifest", "expected"), CASES.values(), ids=list(CASES))
def test_read_member(manifest, expected):
    read = read_member(as_pod(manifest), NODE)
    assert {name: getattr(read, name) for name in expected} == expected


@pytest.mark.parametrize("key", [keys.LAUNCH, "moorage.dev/rank", "sp-block", "moorage.dev/grant"])
def test_a_bad_annotation_is_named(key):
    with pytest.raises(InvalidInput, match=re.escape(key)):
        read_member(as_pod(member(0, annotations={key: "nonsense"})), NODE)


def test_each_group_but_the_first_has_an_instance_of_its_own():
    def name(of, group):
        return instance_name(as_pod(member(0, of, labels={leaderworkerset.GROUP_INDEX: group})).metadata)

    assert instance_name(as_pod(pod("plain")).metadata) is None
    assert name("job", "0") == "job"
    assert name("job", "1").startswith("job-1-")
    assert len({name("job", "1"), name("job", "2"), name("job-1", "0"), name("x" * 63, "1"), name("x" * 63, "2")}) == 5
    assert len(name("x" * 63, "1")) <= 63


DUO = {"infer-card-type": "card-300i-duo"}
TABLES = {
    "a 910": (member(0, containers=[container(limits={"huawei.com/Ascend910": 2})]), {}, True),
    "a 300I Duo": (member(0, containers=[container(limits={"huawei.com/Ascend310P": 2})]), DUO, True),
    "another 310P": (member(0, containers=[container(limits={"huawei.com/Ascend310P": 2})]), {}, False),
    "a vNPU": (member(0, containers=[container(limits={"huawei.com/Ascend910-4c": 1})]), {}, False),
    "a vNPU of a Duo": (member(0, containers=[container(limits={"huawei.com/Ascend310P-2c": 1})]), DUO, False),
    "a 950, though its chips are listed": (
        member(
            0,
            annotations=ascend("job-0")["metadata"]["annotations"],
            containers=[container(limits={"huawei.com/npu": 2})],
        ),
        {},
        False,
    ),
}


@pytest.mark.parametrize(("manifest", "labels", "expected"), TABLES.values(), ids=list(TABLES))
def test_the_kind_of_chip_decides_whether_a_rank_table_is_awaited(manifest, labels, expected):
    assert needs_rank_table(spec_of(2, tensor=4), [read_member(as_pod(manifest), labels)]) == expected


# Each replicated job's name, Jobs, and pods in each Job. Those named data are not of the instance.
JOB_SETS = {
    "a leader listed last": ([("workers", 2, 2), ("leader", 1, 1)], "leader-0-0"),
    "a leader listed first": ([("leader", 1, 1), ("workers", 1, 3)], "leader-0-0"),
    "Jobs of one pod have no leader": ([("workers", 3, 1)], "workers-0-0"),
    "unranked pods after the leader": ([("workers", 1, 3), ("leader", 1, 1), ("data", 1, 2)], "leader-0-0"),
    "an unranked pod before the workers": ([("data", 1, 1), ("workers", 1, 3), ("leader", 1, 1)], "leader-0-0"),
}


@pytest.mark.parametrize(("jobs", "first"), JOB_SETS.values(), ids=list(JOB_SETS))
def test_a_job_sets_pods_are_ranked_as_the_gang_seats_them(jobs, first):
    replicated, pods, serial = [], [], itertools.count()
    for name, replicas, size in jobs:
        template = {"metadata": {"labels": {} if name == "data" else {keys.INSTANCE: "job"}}}
        spec = {"completionMode": "Indexed", "parallelism": size, "completions": size, "template": template}
        replicated.append({"name": name, "replicas": replicas, "template": {"spec": spec}})
        for job in range(replicas):
            labels = {jobset.NAME: "set", jobset.REPLICATED_JOB: name, jobset.JOB_INDEX: str(job)}
            labels["jobset.sigs.k8s.io/job-global-index"] = str(next(serial))
            if name != "data":
                pods += [as_pod(member(at, name=f"{name}-{job}-{at}", labels=labels)) for at in range(size)]
    owners = Owners(installed=lambda _kind: True)
    manifest = {"metadata": {"name": "set", "namespace": "default", "uid": "u"}, "spec": {"replicatedJobs": replicated}}
    owners.apply(jobset.KIND, msgspec.json.decode(json.dumps(manifest), type=jobset.JobSet))

    seated = [each.metadata.name for each in sorted(pods, key=lambda each: declare(each, owners).rank)]
    members = [msgspec.structs.replace(read_member(each, NODE), uid=each.metadata.name) for each in pods]
    assert ([each.name for each in rank(members)], seated[0]) == (seated, first)
