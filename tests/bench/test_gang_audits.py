"""What the gangs benchmark accepts as a right outcome."""

import json

import pytest

from bench.audit import Group, audit_gang, audit_groups
from bench.workload import Job, fleet_in_blocks
from moorage.dialects.objects import Metadata, Pod, PodSpec

FLEET = fleet_in_blocks(64, nodes_per_block=48)


def gang_on(indexes):
    """Ranks in order, each on all GPUs of the node with that index."""
    jobs, pods = [Job(f"m{rank}", gpus=8) for rank in range(len(indexes))], []
    for job, index in zip(jobs, indexes, strict=True):
        shares = [{"id": device, "memoryMiB": 81920} for device in FLEET[index].device_ids()]
        annotations = {"moorage.dev/grant": json.dumps({"containers": {"main": shares}})}
        pods.append(Pod(Metadata(name=job.name, annotations=annotations), PodSpec(node_name=FLEET[index].name)))
    return jobs, pods


GANGS = {
    "a rack and a part of the next": (range(20), []),
    "two blocks": (range(32, 52), ["the gang lies in 2 blocks"]),
    "a rack too many": (range(14, 34), ["the gang lies in 3 racks, where 2 would hold it"]),
    "neighbouring ranks apart": ([*range(1, 20), 0], ["the gang's ranks make 3 runs in 2 racks"]),
}


@pytest.mark.parametrize(("indexes", "expected"), GANGS.values(), ids=list(GANGS))
def test_the_audit_of_a_gangs_topology(indexes, expected):
    assert audit_gang(FLEET, *gang_on(indexes)) == expected


def test_a_gang_must_be_whole_and_over_commit_nothing():
    jobs, pods = gang_on(range(3))
    assert audit_gang(FLEET, jobs, pods[:2]) == ["m2 is on no node of the fleet"]
    assert "GPU-node-00000-0 gave out 163840 of its 81920 MiB" in audit_gang(FLEET, *gang_on([0, 0]))


GROUPS = {
    "each fills a node": (Group("h", "CREATED", ["b", "b"]), []),
    "one is missing": (None, ["there are 1 groups of the 2 that were made"]),
    "not ready": (Group("h", "PENDING", ["b", "b"]), ["group h is PENDING, with 2 of its 2 bundles placed"]),
    "not whole": (Group("h", "CREATED", ["b", ""]), ["group h is CREATED, with 1 of its 2 bundles placed"]),
    "not packed": (Group("h", "CREATED", ["b", "c"]), ["group h lies on 2 nodes"]),
    "over-committed": (Group("h", "CREATED", ["a", "a"]), ["a gave out 4 of its 2 CPUs"]),
}


@pytest.mark.parametrize(("second", "expected"), GROUPS.values(), ids=list(GROUPS))
def test_the_audit_of_groups(second, expected):
    groups = [Group("g", "CREATED", ["a", "a"]), *([second] if second else [])]
    assert audit_groups(groups, count=2, bundles=2, bundle_cpus=1, cpus_by_node=dict.fromkeys("abc", 2)) == expected
