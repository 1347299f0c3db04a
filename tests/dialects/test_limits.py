import pytest
from msgspec.structs import replace

from moorage.dialects.handover import outline_of
from moorage.dialects.limits import read_env, wire
from moorage.dialects.nodes import read_node
from moorage.kube.resources import PODS
from moorage.model.devices import Grant, Role, Share
from moorage.model.errors import InvalidInput
from tests.dialects.foreign import REGISTER, cards, handed, pod_of, served
from tests.support.admission import OPTIONS, admitted
from tests.support.manifests import GRANT, as_node, as_pod, container, node, pod

WIRING = replace(OPTIONS, wire_limits=True)
MEMORY_0, MEMORY_1, CORES = "CUDA_DEVICE_MEMORY_LIMIT_0", "CUDA_DEVICE_MEMORY_LIMIT_1", "CUDA_DEVICE_SM_LIMIT"
NODE = read_node(as_node(node("n1", 2)))


def wired(*containers, **fields):
    return as_pod(admitted(pod("p", containers=list(containers), **fields), options=WIRING))


def seen_by(one, annotations):
    """A container's variables, as the kubelet resolves them."""
    plain, keys = read_env(one)
    return plain | {name: annotations[key] for name, key in keys.items()}


@pytest.mark.parametrize(
    ("fields", "variables"),
    [
        ({"gpus": 2, "mib": 3000}, [MEMORY_0, MEMORY_1, CORES]),
        ({"percent": 50}, [MEMORY_0, CORES]),
        ({"gpus": 1, "cores": 30}, [MEMORY_0, CORES]),
        ({"gpus": 1}, []),
        ({"gpus": 1, "percent": 100, "cores": 0}, []),
        ({"limits": {"huawei.com/Ascend910B3": 1, "huawei.com/Ascend910B3-memory": 20000}}, []),
    ],
)
def test_the_webhook_wires_shares_of_gpus_and_nothing_else(fields, variables):
    assert outline_of(wired(container(**fields), container("plain"))).wires == tuple(("main", v) for v in variables)


def test_the_webhook_wires_nothing_unless_told_to():
    assert "env" not in admitted(pod("p", 1, 3000))["spec"]["containers"][0]


@pytest.mark.parametrize("target", [NODE, served({REGISTER: cards("n1-gpu0", "n1-gpu1")})], ids=["moorage", "hami"])
def test_each_container_sees_its_own_limits_once_it_is_bound(target):
    env = [{"name": MEMORY_0, "value": "0m"}, {"name": "OTHER", "value": "kept"}]
    waiting = wired(container("main", 2, 3000, cores=25, env=env), initContainers=[container("first", 1, 500)])
    annotations = handed(
        waiting,
        target,
        Grant("first", Role.INIT, (Share("n1-gpu1", 500, 0),)),
        Grant("main", Role.APP, (Share("n1-gpu0", 3000, 25), Share("n1-gpu1", 3001, 25))),
    ).annotations
    (first,), (main,) = waiting.spec.init_containers, waiting.spec.containers
    assert seen_by(first, annotations) == {MEMORY_0: "500m", CORES: "0"}
    assert seen_by(main, annotations) == {MEMORY_0: "3000m", MEMORY_1: "3001m", CORES: "25", "OTHER": "kept"}


def test_an_unwired_pod_gets_only_its_grant():
    waiting = pod_of(container("main", 1, 3000, env=[{"name": "A", "value": "limits.moorage.dev"}, wire("b", CORES)]))
    assert list(handed(waiting, NODE, Grant("main", Role.APP, (Share("n1-gpu0", 3000, 0),))).annotations) == [GRANT]


def test_a_wire_with_no_limit_is_emptied():
    key = f"main.limits.moorage.dev/{MEMORY_1}"
    waiting = pod_of(container(env=[wire("main", MEMORY_1)]), annotations={key: "9000m"})
    assert handed(waiting, NODE).annotations == {key: ""}


def test_the_last_entry_of_a_name_counts_and_other_sources_have_no_annotation():
    secret = {"name": "B", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}
    (one,) = pod_of(container(env=[wire("main", CORES), {"name": CORES}, {"name": "B"}, secret])).spec.containers
    assert read_env(one) == ({CORES: ""}, {"B": ""})


def test_an_env_that_cannot_be_read_does_not_stop_the_scheduler():
    waiting = pod_of(container(env="limits.moorage.dev"))
    assert outline_of(waiting).wires == ()
    with pytest.raises(InvalidInput, match="container 'main' has an env that cannot be read"):
        read_env(waiting.spec.containers[0])


def test_a_real_api_server_takes_the_limits_of_the_longest_container_name(live):
    manifest = admitted(pod("p", containers=[container("c" * 63, 1, percent=25, cores=10)]), options=WIRING)
    del manifest["metadata"]["uid"]
    live.add(node("n1"), manifest)
    live.start("--no-leader-elect")
    live.bound("p")
    stored = as_pod(live.get(PODS, "p"))
    assert seen_by(stored.spec.containers[0], stored.metadata.annotations) == {MEMORY_0: "4000m", CORES: "10"}
