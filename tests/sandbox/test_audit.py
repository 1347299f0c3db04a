import json

import msgspec
import pytest

from moorage.sandbox.audit import unsettled, violations
from moorage.sandbox.fleet import NodeSpec, racked_fleet
from moorage.sandbox.lifecycle import Pod
from moorage.sandbox.workload import Fate, Item, mixed_workload

FLEET = [
    NodeSpec(name=name, cpu_milli=1, memory_mib=1, device_count=2, device_memory_mib=100, slots=2) for name in "ab"
]
ITEMS = [
    Item(name="pair", cpus=1, gpus=2),
    Item(name="roomy", cpus=1, gpus=1, gpu_memory_mib=60),
    Item(name="busy", cpus=1, gpus=1, gpu_memory_mib=10, gpu_cores=60),
    Item(name="tiny", cpus=1, gpus=1, gpu_memory_mib=1),
]


def pod(item, *shares, phase="Running", conditions=(), node="a"):
    """Each share is (device, MiB, cores)."""
    grant = {"containers": {"main": [{"id": f"GPU-{d}", "memoryMiB": m, "cores": c} for d, m, c in shares]}}
    metadata = {"name": item, "labels": {"app": item}, "annotations": {"moorage.dev/grant": json.dumps(grant)}}
    status = {"phase": phase, "conditions": list(conditions)}
    return msgspec.convert({"metadata": metadata, "spec": {"containers": [], "nodeName": node}, "status": status}, Pod)


ROOMY, BUSY = pod("roomy", ("a-0", 60, 0)), pod("busy", ("a-0", 10, 60))
CASES = {
    "shares that fit together pass": ([ROOMY, BUSY], []),
    "a finished pod holds nothing": ([ROOMY, pod("roomy", ("a-0", 60, 0), phase="Succeeded")], []),
    "too much memory": ([ROOMY, ROOMY], ["GPU-a-0 has 120 of its 100 MiB granted"]),
    "too many cores": ([BUSY, BUSY], ["GPU-a-0 has 120 of its 100 cores granted"]),
    "too many tenants": ([pod("tiny", ("a-0", 1, 0))] * 3, ["GPU-a-0 has 3 of its 2 slots granted"]),
    "a GPU short": ([pod("pair", ("a-0", 100, 0))], ["pair asked for 2 GPUs and got 1"]),
    "another node's GPU": ([pod("tiny", ("b-0", 1, 0))], ["tiny got GPU-b-0, which is not on a"]),
    "less memory than asked": ([pod("roomy", ("a-0", 59, 0))], ["roomy asked for 60 MiB and got 59"]),
    "fewer cores than asked": ([pod("busy", ("a-0", 10, 0))], ["busy asked for 60 cores and got 0"]),
}


@pytest.mark.parametrize(("pods", "expected"), CASES.values(), ids=list(CASES))
def test_violations(pods, expected):
    assert violations(ITEMS, FLEET, pods) == expected


GANGS = {
    "whole in one rack": (Fate.RUNS, ["node-01", "node-02"], []),
    "across racks": (Fate.RUNS, ["node-02", "node-03"], ["g should lie in one rack, and lies in rack-1, rack-2"]),
    "half bound": (Fate.RUNS, ["node-01", ""], ["g has 1 pods bound, and should have 2"]),
    "waiting as it should": (Fate.WAITS, ["", ""], []),
    "bound though it cannot fit": (Fate.WAITS, ["node-01", ""], ["g has 1 pods bound, and should have 0"]),
}


@pytest.mark.parametrize(("fate", "nodes", "expected"), GANGS.values(), ids=list(GANGS))
def test_a_gang_is_whole_in_one_rack_or_not_bound_at_all(fate, nodes, expected):
    gang = Item(name="g", cpus=1, replicas=2, fate=fate, gang=True)
    assert violations([gang], racked_fleet(4), [pod("g", node=node) for node in nodes]) == expected


def test_an_item_settles_when_all_of_its_pods_have():
    job = [Item(name="job", cpus=1, replicas=2, fate=Fate.FINISHES)]
    done = pod("job", phase="Succeeded")
    assert unsettled(job, [done, pod("job")]) == ["job has 1 pods Succeeded, and should have 2"]
    assert unsettled(job, [done, done]) == []


def test_a_pod_that_should_wait_settles_only_once_it_says_why():
    misfit = [Item(name="misfit", cpus=1, fate=Fate.WAITS)]
    refusal = {"type": "PodScheduled", "status": "False", "message": "no room"}
    assert unsettled(misfit, [pod("misfit", phase="Pending")])
    assert not unsettled(misfit, [pod("misfit", phase="Pending", conditions=[refusal])])


def test_the_seed_decides_the_workload():
    assert mixed_workload(1) == mixed_workload(1) != mixed_workload(2)
