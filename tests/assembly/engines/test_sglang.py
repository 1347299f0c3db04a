import pytest

from moorage.model.instances import Engine, Role
from tests.support.assemblies import SINGLE, assembly_of, commands_of, spec_of

ONE = "--tp-size 1 --pp-size 1"
DOOR = "--host 0.0.0.0 --port 8000"
PREFILL = "--disaggregation-mode prefill --disaggregation-transfer-backend mooncake --disaggregation-bootstrap-port"


def sglang(*pods, **fields):
    return spec_of(*pods, engine=Engine.SGLANG, **fields)


def nodes(count=1, rank=0, master=1, port=29500):
    return f"--nnodes {count} --node-rank {rank} --dist-init-addr 192.0.2.{master}:{port}"


CASES = {
    "each replica has its own master": (
        sglang(4, data=2, tensor=8, pipeline=2),
        [f"--tp-size 8 --pp-size 2 {nodes(2, rank, master)} {DOOR}" for master in (1, 3) for rank in (0, 1)],
    ),
    "replicas of one pod behind one port": (sglang(data=2, endpoints=SINGLE), [f"{ONE} --dp-size 2 {DOOR}"]),
    "DP attention splits the tensor size": (
        sglang(2, data=8, tensor=2, expert=True, endpoints=SINGLE),
        [f"--tp-size 16 --pp-size 1 --ep-size 16 --attn-dp-size 8 {nodes(2, rank)} {DOOR}" for rank in (0, 1)],
    ),
    "DP attention before release 1": (
        sglang(data=2, endpoints=SINGLE, options={"dpAttention": "on", "release": "0.x"}),
        [f"--tp-size 2 --pp-size 1 --dp-size 2 --enable-dp-attention {nodes()} {DOOR}"],
    ),
    "context groups are part of the tensor size": (
        sglang(tensor=2, context=2),
        [f"--tp-size 4 --pp-size 1 --attn-cp-size 2 {nodes()} {DOOR}"],
    ),
    "prefill servers in one pod": (
        sglang(data=2, role=Role.PREFILL),
        [
            f"{ONE} {nodes()} {PREFILL} 8998 {DOOR}",
            f"{ONE} {nodes(port=29501)} {PREFILL} 8999 --host 0.0.0.0 --port 8001",
        ],
    ),
    "decode": (
        sglang(role=Role.DECODE, options={"transferBackend": "nixl"}),
        [f"{ONE} {nodes()} --disaggregation-mode decode --disaggregation-transfer-backend nixl {DOOR}"],
    ),
    "encode": (sglang(role=Role.ENCODE), [f"{ONE} {nodes()} --encoder-only {DOOR}"]),
}


@pytest.mark.parametrize(("spec", "expected"), CASES.values(), ids=list(CASES))
def test_flags(spec, expected):
    assert commands_of(spec) == expected


@pytest.mark.parametrize(("role", "bootstrap"), [(Role.PREFILL, 7000), (Role.DECODE, 0)])
def test_routers_hear_of_the_leader_alone(role, bootstrap):
    pods = assembly_of(sglang(2, tensor=2, role=role, options={"bootstrapPort": "7000"})).assignments
    assert [(pod.serving_ports, pod.bootstrap_port) for pod in pods] == [((8000,), bootstrap), ((), 0)]


def test_an_ipv6_master_is_in_brackets():
    assert commands_of(sglang(), prefix="2001:db8::")[0].endswith("[2001:db8::1]:29500 --host :: --port 8000")
