import json

import pytest

from bench.audit import audit_counts, audit_grants, audit_replay
from bench.workload import Job
from moorage.dialects.objects import Metadata, Pod, PodSpec
from moorage.replay.result import Placement
from moorage.sandbox.fleet import NodeSpec
from tests.support import traces


def fleet(**changes):
    sizes = {"cpu_milli": 8000, "memory_mib": 65536, "device_count": 2, "device_memory_mib": 100, "slots": 2}
    return [NodeSpec(name=name, **sizes | changes) for name in "ab"]


def bound(name, node, *shares, grant=None):
    held = [{"id": device, "memoryMiB": mib, "cores": cores} for device, mib, cores in shares]
    annotations = {"moorage.dev/grant": grant or json.dumps({"version": 1, "containers": {"main": held}})}
    return Pod(Metadata(name=name, annotations=annotations), PodSpec(node_name=node))


def sharing(count, mib, cores):
    names = "pqr"[:count]
    return [Job(name, 1, mib, cores) for name in names], [bound(name, "a", ("GPU-a-0", mib, cores)) for name in names]


GRANTS = {
    "a GPU may be filled exactly": (*sharing(2, 50, 50), []),
    "whole GPUs hold all memory": ([Job("p", 2)], [bound("p", "a", ("GPU-a-0", 100, 0), ("GPU-a-1", 100, 100))], []),
    "too much memory": (*sharing(2, 51, 10), ["GPU-a-0 gave out 102 of its 100 MiB"]),
    "too many cores": (*sharing(2, 10, 51), ["GPU-a-0 gave out 102 of its 100 cores"]),
    "too many tenants": (*sharing(3, 10, 10), ["GPU-a-0 gave out 3 of its 2 slots"]),
    "a pod that waits": ([Job("p")], [bound("p", "")], ["p is on no node of the fleet"]),
    "a pod that is gone": ([Job("p")], [], ["p is on no node of the fleet"]),
    "an unknown node": ([Job("p")], [bound("p", "z", ("GPU-z-0", 100, 0))], ["p is on no node of the fleet"]),
    "no grant": ([Job("p")], [Pod(Metadata(name="p"), PodSpec(node_name="a"))], ["p asked for 1 GPUs and got []"]),
    "another node's GPU": ([Job("p")], [bound("p", "a", ("GPU-b-0", 100, 0))], ["p got GPU-b-0, which is not on a"]),
    "one GPU twice": (
        [Job("p", 2, 10, 10)],
        [bound("p", "a", ("GPU-a-0", 10, 10), ("GPU-a-0", 10, 10))],
        ["p asked for 2 GPUs and got ['GPU-a-0', 'GPU-a-0']"],
    ),
    "less than was asked": (
        [Job("p", 1, 50, 20)],
        [bound("p", "a", ("GPU-a-0", 49, 19))],
        ["p asked for 50 MiB and got 49", "p asked for 20 cores and got 19"],
    ),
    "a garbled grant": (
        [Job("p")],
        [bound("p", "a", grant="[]")],
        ["p has a grant that cannot be read: Expected `object`, got `array`"],
    ),
}


@pytest.mark.parametrize(("jobs", "pods", "expected"), GRANTS.values(), ids=list(GRANTS))
def test_grants(jobs, pods, expected):
    assert audit_grants(fleet(), jobs, pods) == expected


COUNTS = {
    "a node may be filled exactly": ({"slots": 1, "cpu_milli": 2000, "memory_mib": 8192, "pod_limit": 2}, []),
    "too many GPUs": ({"slots": 1, "device_count": 1}, ["a gave out 2 of its 1 nvidia.com/gpu"]),
    "too much CPU": ({"cpu_milli": 1999}, ["a gave out 2000 of its 1999 millicores"]),
    "too much memory": ({"memory_mib": 8191}, ["a gave out 8192 of its 8191 MiB"]),
    "too many pods": ({"pod_limit": 1}, ["a gave out 2 of its 1 pods"]),
}


@pytest.mark.parametrize(("changes", "expected"), COUNTS.values(), ids=list(COUNTS))
def test_counts(changes, expected):
    assert audit_counts(fleet(**changes), [Job("p"), Job("q")], [bound("p", "a"), bound("q", "a")]) == expected


REPLAYS = {
    "a GPU may be filled exactly": ({"share": 500}, (0,), []),
    "too large a share": ({"share": 501}, (0,), ["GPU 0 of a gave out 1001 of its 1000 thousandths"]),
    "too few GPUs": ({"gpus": 2}, (1,), ["q asked for 2 GPUs and got 1 of a's"]),
    "a GPU that is not there": ({}, (2,), ["q asked for 1 GPUs and got 0 of a's"]),
    "the wrong model": ({"models": ["A10"]}, (1,), ["q does not accept the T4 of a"]),
    "too much CPU": ({"cpu": 1001}, (1,), ["a gave out 2001 of its 2000 millicores"]),
    "too much memory": ({"memory": 1025}, (1,), ["a gave out 2049 of its 2048 MiB"]),
}


@pytest.mark.parametrize(("wish", "gpus", "expected"), REPLAYS.values(), ids=list(REPLAYS))
def test_replays(wish, gpus, expected):
    pods = [traces.pod("p", share=500), traces.pod("q", **wish), traces.pod("unplaced", gpus=8)]
    placements = [Placement("p", "a", (0,)), Placement("q", "a", gpus), Placement("unplaced")]
    assert audit_replay([traces.node("a", 2, cpu=2000, memory=2048)], pods, placements) == expected
