import pytest

from moorage.dialects.pods import read_request
from moorage.dialects.rules import UnsupportedRule
from moorage.model.errors import InvalidInput
from tests.support.manifests import GPU, as_pod, container, pod, sidecar
from tests.support.tables import cases

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def request_of(*containers, **fields):
    return read_request(as_pod(pod("p", containers=list(containers), **fields)))


@cases(
    ("main", "expected"),
    {
        "a count alone takes all the memory": (container(gpus=2), (2, 15001, 0)),
        "MiB and cores": (container(gpus=1, mib=3000, cores=25), (1, 3000, 25)),
        "k is how the API server writes thousands": (container(gpus=1, mib="3k"), (1, 3000, 0)),
        "a percentage is rounded down": (container(gpus=1, percent=33), (1, 4950, 0)),
        "MiB beat a percentage": (container(gpus=1, mib=2000, percent=50), (1, 2000, 0)),
        "0 MiB is as good as none": (container(gpus=1, mib=0, percent=50), (1, 7500, 0)),
        "cores stop at 100": (container(gpus=1, mib=1000, cores=150), (1, 1000, 100)),
    },
)
def test_count_memory_and_cores(main, expected):
    (ask,) = request_of(main).asks
    assert (ask.count, ask.memory_on(15001), ask.cores) == expected


def test_a_percentage_never_rounds_to_zero():
    assert request_of(container(gpus=1, percent=1)).asks[0].memory_on(50) == 1


def test_a_count_of_zero_is_no_request():
    assert request_of(container(gpus=0)).asks == ()


@cases(
    ("main", "saying"),
    {
        "a byte suffix": (container(gpus=1, mib="8Gi"), "gpumem to 8Gi, but it counts MiB.*write 8192"),
        "a small byte suffix": (container(gpus=1, mib="512Mi"), "write 512"),
        "a decimal byte suffix": (container(gpus=1, mib="4G"), "write 3815"),
        "bytes with no suffix": (container(gpus=1, mib=2**33), "write 8192"),
        "huge memory": (container(gpus=1, mib=10**30), "No device has more than"),
        "memory with no count": (container(mib=100), "gpumem but asks for no GPU. Add nvidia.com/gpu: 1"),
        "cores with no count": (container(gpus=0, cores=10), "gpucores but asks for no GPU"),
        "a negative number": (container(gpus=1, cores=-5), "gpucores to -5"),
        "part of a count": (container(gpus="500m"), "gpu to 500m, but it must be a whole number"),
        "a huge count": (container(gpus=10**12), "no node has more than"),
        "huge cores": (container(gpus=1, cores=10**10), "percentage of each GPU"),
        "a percentage over 100": (container(gpus=1, percent=101), "percentage of each GPU"),
    },
)
def test_bad_device_requests_name_the_container_and_the_cause(main, saying):
    with pytest.raises(InvalidInput, match=f"container 'main' .*{saying}"):
        request_of(main)


def test_a_huge_node_resource_is_refused():
    with pytest.raises(InvalidInput, match="memory is larger than any node"):
        request_of(container(limits={"memory": "100E"}))


def test_an_unknown_policy_lists_the_known_ones():
    with pytest.raises(InvalidInput, match=r"policy is 'tight'\. Use one of priced, binpack, spread"):
        request_of(container(), annotations={"moorage.dev/policy": "tight"})


def resizing(allocated, *conditions):
    status = {"name": "main", "resources": {"requests": {"cpu": allocated}}}
    return {"containerStatuses": [status], "conditions": list(conditions)}


@cases(
    ("fields", "cpu_milli"),
    {
        "an init container runs alone": ({"initContainers": [container("a", cpu=4), container("b", cpu=3)]}, 4000),
        "a sidecar adds to the apps": ({"initContainers": [sidecar("a", cpu=1)]}, 3000),
        "an earlier sidecar adds to an init container, and overhead to all": (
            {"initContainers": [sidecar("a", cpu=1), container("b", cpu=4)], "overhead": {"cpu": "250m"}},
            5250,
        ),
        "a later sidecar does not": ({"initContainers": [container("b", cpu=4), sidecar("a", cpu=1)]}, 4000),
        "a pod-level request replaces the sum": ({"resources": {"requests": {"cpu": "7"}}}, 7000),
        "a shrinking container still holds its old size": ({"status": resizing("6")}, 6000),
        "a growing one holds its new size": ({"status": resizing("1")}, 2000),
        "unless it cannot grow": (
            {"status": resizing("1", {"type": "PodResizePending", "reason": "Infeasible"})},
            1000,
        ),
    },
)
def test_node_resources_follow_kubernetes(fields, cpu_milli):
    assert dict(request_of(container(cpu=2), **fields).resources) == {"cpu": cpu_milli, "pods": 1}


def test_the_count_is_a_node_resource_and_the_share_is_not():
    assert dict(request_of(container(gpus=2, mib=100, cores=5)).resources) == {GPU: 2, "pods": 1}


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"resourceClaims": [{"name": "gpu"}]}, "spec.resourceClaims"),
        ({"tolerations": [{"operator": "Gt"}]}, "spec.tolerations[0].operator"),
    ],
)
def test_a_hard_rule_that_is_not_evaluated_is_named(fields, name):
    with pytest.raises(UnsupportedRule) as refusal:
        request_of(container(), **fields)
    assert str(refusal.value).startswith(f"{name} is a hard rule")


def test_local_volumes_change_nothing():
    soft = {
        "volumes": [{"name": "a", "emptyDir": {}}, {"name": "b", "projected": {}}, {"name": "c", "hostPath": {}}],
    }
    assert request_of(container(), **soft) == request_of(container())
