import shlex

import pytest
from hypothesis import given, settings

from moorage.assembly.ranks import rank
from moorage.model.instances import Engine, Role
from tests.support.assemblies import SINGLE, member_of, processes_of, spec_of, valid_specs


def test_a_follower_is_told_its_pod_rank_its_replica_and_its_rank_in_that_apart():
    spec = spec_of(4, data=2, tensor=4, revision="v2", role=Role.DECODE, dispatch_capabilities=("push", "pull"))
    variables = processes_of(spec)[3].environment
    assert {name.removeprefix("MOORAGE_"): text for name, text in variables.items() if "MOORAGE_" in name} == {
        "INSTANCE": "job",
        "RUN": "job.3",
        "GENERATION": "3",
        "MODEL": "tiny",
        "REVISION": "v2",
        "ROLE": "decode",
        "DISPATCH_CAPABILITIES": "push,pull",
        "NODE_RANK": "3",
        "NODE_COUNT": "4",
        "PROCESS_RANK": "3",
        "PROCESS_COUNT": "4",
        "ADDRESS": "192.0.2.4",
        "MASTER_ADDR": "192.0.2.1",
        "MASTER_PORT": "29500",
        "REPLICA": "1",
        "REPLICA_COUNT": "2",
        "REPLICA_MASTER_ADDR": "192.0.2.3",
        "RANK_IN_REPLICA": "1",
        "PODS_PER_REPLICA": "2",
        "PORT": "8000",
        "HEADLESS": "1",
        "DEVICE_RANKS": "6,7",
        "DEVICE_COUNT": "8",
        "PEERS": "",
        "ARGS": "",
    }


def test_a_claimant_is_the_master_by_address_and_by_rank():
    ranked = rank([member_of(f"p{at}", index=at, ip=f"192.0.2.{at + 1}") for at in range(3)], claimants=["uid-p2"])
    told = [process.environment for process in processes_of(spec_of(3, tensor=3), members=ranked)]
    assert {variables["MASTER_ADDR"] for variables in told} == {"192.0.2.3"}
    assert [variables["MOORAGE_ADDRESS"] for variables in told if variables["RANK"] == "0"] == ["192.0.2.3"]


SLICES = {
    "NVIDIA": (spec_of(data=2, tensor=2), "nvidia", [{"CUDA_VISIBLE_DEVICES": part} for part in ((0, 1), (2, 3))]),
    "Ascend": (spec_of(data=2), "ascend", [{"ASCEND_RT_VISIBLE_DEVICES": part} for part in ((0,), (1,))]),
    "a process that has its pod to itself": (spec_of(data=2, endpoints=SINGLE), "nvidia", [{}]),
    "no devices": (spec_of(data=2, cpu_only=True), "", [{}, {}]),
}


@pytest.mark.parametrize(("spec", "vendor", "expected"), SLICES.values(), ids=list(SLICES))
def test_a_process_sees_only_its_slice(spec, vendor, expected):
    assert [process.device_variables for process in processes_of(spec, vendor=vendor)] == expected


PROBES = {
    "a server's port": (spec_of(data=2), [(8000, ""), (8001, "")]),
    "a path of the user's": (spec_of(options={"probePath": "/up"}), [(8000, "/up")]),
    "not vllm's follower": (spec_of(2, tensor=2, engine=Engine.VLLM), [(8000, "/health"), (0, "")]),
    "nor sglang's, which would pass": (spec_of(2, tensor=2, engine=Engine.SGLANG), [(8000, "/health"), (0, "")]),
    "not training": (spec_of(role=Role.TRAINING, options={"probePath": "/up"}), [(0, "")]),
}


@pytest.mark.parametrize(("spec", "expected"), PROBES.values(), ids=list(PROBES))
def test_only_what_serves_is_probed(spec, expected):
    assert [(process.probe_port, process.probe_path) for process in processes_of(spec)] == expected


def test_a_wrapper_script_can_take_the_flags_from_a_variable():
    (process,) = processes_of(spec_of(engine=Engine.VLLM, role=Role.PREFILL))
    assert tuple(shlex.split(process.environment["MOORAGE_ARGS"])) == process.arguments


def listened_on(process):
    given = dict(zip(process.arguments, process.arguments[1:], strict=False))
    ports = [int(process.environment["MOORAGE_PORT"])]
    for flag in ("--dist-init-addr", "--disaggregation-bootstrap-port", "--master-port"):
        if flag in given:
            ports.append(int(given[flag].rpartition(":")[2]))
    if base := process.environment.get("VLLM_NIXL_SIDE_CHANNEL_PORT"):
        ports.append(int(base) + int(given.get("--data-parallel-rank", 0)))
    return ports


@settings(derandomize=True, deadline=None, max_examples=200)
@given(valid_specs)
def test_no_two_processes_of_a_pod_share_a_port(spec):
    taken = [(p.environment["MOORAGE_ADDRESS"], port) for p in processes_of(spec) for port in listened_on(p)]
    assert len(set(taken)) == len(taken)
