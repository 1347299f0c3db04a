import pytest

from moorage.model.instances import Engine, Role
from tests.support.assemblies import SINGLE, commands_of, foreign_variables, processes_of, spec_of

ONE = "--tensor-parallel-size 1 --pipeline-parallel-size 1"
TWO = "--tensor-parallel-size 2 --pipeline-parallel-size 1"
DOOR = "--host 0.0.0.0 --port 8000"
NEXT_DOOR = "--host 0.0.0.0 --port 8001"
KV = '--kv-transfer-config {"kv_connector":"NixlConnector","kv_role":"%s"}'


def vllm(*pods, **fields):
    return spec_of(*pods, engine=Engine.VLLM, **fields)


def nodes(count, rank, master=1):
    return f"--nnodes {count} --node-rank {rank} --master-addr 192.0.2.{master} --master-port 29501"


def replicas(count):
    return f"--data-parallel-size {count} --data-parallel-address 192.0.2.1 --data-parallel-rpc-port 29550"


CASES = {
    "one replica over two pods": (
        vllm(2, tensor=2),
        [f"{TWO} {nodes(2, 0)} {DOOR}", f"{TWO} {nodes(2, 1)} --headless"],
    ),
    "dense replicas are separate servers": (vllm(data=2), [f"{ONE} {DOOR}", f"{ONE} {NEXT_DOOR}"]),
    "each dense replica has its own master": (
        vllm(4, data=2, tensor=2),
        [
            f"{TWO} {nodes(2, 0)} {DOOR}",
            f"{TWO} {nodes(2, 1)} --headless",
            f"{TWO} {nodes(2, 0, master=3)} {DOOR}",
            f"{TWO} {nodes(2, 1, master=3)} --headless",
        ],
    ),
    "replicas that share experts know their ranks": (
        vllm(data=2, expert=True),
        [
            f"{ONE} --enable-expert-parallel {replicas(2)} --data-parallel-rank 0 {DOOR}",
            f"{ONE} --enable-expert-parallel {replicas(2)} --data-parallel-rank 1 {NEXT_DOOR}",
        ],
    ),
    "with shared experts, node ranks count the pods of all replicas": (
        vllm(4, data=2, tensor=2, expert=True),
        [
            f"{TWO} --enable-expert-parallel {nodes(4, node)} {replicas(2)} --data-parallel-rank {replica} {end}"
            for node, replica, end in ((0, 0, DOOR), (1, 0, "--headless"), (2, 1, DOOR), (3, 1, "--headless"))
        ],
    ),
    "one front door": (
        vllm(2, data=4, endpoints=SINGLE),
        [
            f"{ONE} {replicas(4)} --data-parallel-size-local 2 {DOOR}",
            f"{ONE} {replicas(4)} --data-parallel-size-local 2 --data-parallel-start-rank 2 --headless",
        ],
    ),
    "one front door for replicas that span pods": (
        vllm(4, data=2, tensor=2, expert=True, endpoints=SINGLE),
        [
            f"{TWO} --enable-expert-parallel {nodes(4, node)} {replicas(2)} --data-parallel-size-local 1 {end}"
            for node, end in enumerate((DOOR, "--headless", "--headless", "--headless"))
        ],
    ),
    "prefill": (
        vllm(role=Role.PREFILL, context=2),
        [f"{ONE} --prefill-context-parallel-size 2 {KV % 'kv_producer'} {DOOR}"],
    ),
    "decode": (vllm(role=Role.DECODE), [f"{ONE} {KV % 'kv_consumer'} {DOOR}"]),
    "a connector of the user's": (vllm(role=Role.DECODE, options={"kvConnector": "none"}), [f"{ONE} {DOOR}"]),
    "encode": (vllm(role=Role.ENCODE), [f"{ONE} --mm-encoder-only {DOOR}"]),
}


@pytest.mark.parametrize(("spec", "expected"), CASES.values(), ids=list(CASES))
def test_flags(spec, expected):
    assert commands_of(spec) == expected


@pytest.mark.parametrize(("expert", "ports"), [(False, ["5700", "5701"]), (True, ["5700", "5700"])])
def test_side_channels_are_moved_apart_unless_vllm_does_it(expert, ports):
    spec = vllm(data=2, expert=expert, role=Role.PREFILL, options={"sideChannelPort": "5700"})
    assert [foreign_variables(process) for process in processes_of(spec)] == [
        {"VLLM_HOST_IP": "192.0.2.1", "VLLM_NIXL_SIDE_CHANNEL_HOST": "192.0.2.1", "VLLM_NIXL_SIDE_CHANNEL_PORT": port}
        for port in ports
    ]


def test_an_ipv6_pod_listens_on_ipv6():
    leader = commands_of(vllm(2, tensor=2), prefix="2001:db8::")[0]
    assert leader.endswith("--master-addr 2001:db8::1 --master-port 29501 --host :: --port 8000")
