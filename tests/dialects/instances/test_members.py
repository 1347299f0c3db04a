import json
import re

import pytest

from moorage.dialects.gangs import jobset, leaderworkerset
from moorage.dialects.instances import keys
from moorage.dialects.instances.members import instance_name, read_member
from moorage.model.errors import InvalidInput
from moorage.model.instances import Chip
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
