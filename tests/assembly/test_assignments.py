import pytest
from hypothesis import given, settings

from moorage.model.errors import InvalidInput
from moorage.model.instances import Role
from tests.support.assemblies import SINGLE, assembly_of, member_of, spec_of, valid_specs

# For each pod, each endpoint's replica, rank in that replica, port if it serves, devices and device ranks.
LAYOUTS = {
    "replicas in one pod get a slice each": (
        spec_of(2, data=4, tensor=2),
        [
            [(0, 0, 8000, (0, 1), (0, 1)), (1, 0, 8001, (2, 3), (2, 3))],
            [(2, 0, 8000, (0, 1), (4, 5)), (3, 0, 8001, (2, 3), (6, 7))],
        ],
    ),
    "device ranks run on across a replica's pods": (
        spec_of(2, tensor=4, endpoints=SINGLE),
        [[(0, 0, 8000, (0, 1), (0, 1))], [(0, 1, None, (0, 1), (2, 3))]],
    ),
    "followers use up no replica's number": (
        spec_of(4, data=2, pipeline=2),
        [
            [(0, 0, 8000, (0,), (0,))],
            [(0, 1, None, (0,), (1,))],
            [(1, 0, 8000, (0,), (2,))],
            [(1, 1, None, (0,), (3,))],
        ],
    ),
    "a later pod with a whole replica is not headless": (
        spec_of(2, data=2),
        [[(0, 0, 8000, (0,), (0,))], [(1, 0, 8000, (0,), (1,))]],
    ),
    "a single endpoint fronts every replica": (
        spec_of(2, data=4, endpoints=SINGLE),
        [[(0, 0, 8000, (0, 1), (0, 1))], [(2, 0, None, (0, 1), (2, 3))]],
    ),
    "processes on CPUs have ranks and no devices": (
        spec_of(data=2, cpu_only=True, port=9000),
        [[(0, 0, 9000, (), (0,)), (1, 0, 9001, (), (1,))]],
    ),
    "training serves nothing": (spec_of(role=Role.TRAINING), [[(0, 0, None, (0,), (0,))]]),
}


@pytest.mark.parametrize(("spec", "expected"), LAYOUTS.values(), ids=list(LAYOUTS))
def test_layout(spec, expected):
    assert expected == [
        [
            (e.replica, e.rank_in_replica, e.port if e.port in pod.serving_ports else None, e.devices, e.device_ranks)
            for e in pod.endpoints
        ]
        for pod in assembly_of(spec).assignments
    ]


@pytest.mark.parametrize("count", [1, 3])
def test_too_few_or_too_many_members_are_never_assembled(count):
    with pytest.raises(InvalidInput, match=f"spec.pods is 2, but {count} pods"):
        assembly_of(spec_of(2, data=2), [member_of(f"p{at}") for at in range(count)])


@settings(derandomize=True, deadline=None)
@given(valid_specs)
def test_every_device_process_and_replica_is_numbered_once(spec):
    pods = assembly_of(spec).assignments
    endpoints = [endpoint for pod in pods for endpoint in pod.endpoints]
    assert [at for endpoint in endpoints for at in endpoint.device_ranks] == list(range(spec.parallel.world_size))
    assert [endpoint.process for endpoint in endpoints] == list(range(len(endpoints)))
    for pod in pods:
        assert [at for endpoint in pod.endpoints for at in endpoint.devices] == list(range(spec.devices_per_pod))
    served = [e.replica for pod in pods for e in pod.endpoints if e.port in pod.serving_ports]
    assert served == ([] if not spec.serves else [0] if spec.endpoints is SINGLE else list(range(spec.parallel.data)))
