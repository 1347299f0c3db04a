import itertools
import re
import uuid

import msgspec
import pytest

from moorage.dialects.instances.objects import read_spec, read_status, status_body
from moorage.kube.resources import INSTANCES
from moorage.model.errors import InvalidInput
from moorage.model.instances import InstanceSpec, InstanceStatus, Parallel, Phase, RestartPolicy, Role, Seat
from tests.support.instances import as_instance, instance

PATH = INSTANCES.path("default")


@pytest.fixture
def server(live, installed_crds):
    yield live
    live.remove(INSTANCES)


def test_a_spec_is_read_from_camel_case_and_the_keys_of_its_maps_are_kept():
    written = instance(role="decode", cpuOnly=True, restart={"maxBackoffSeconds": 3}, servingLabels={"myApp": "x"})
    assert read_spec(as_instance(written)) == InstanceSpec(
        model="tiny",
        pods=2,
        parallel=Parallel(data=2),
        role=Role.DECODE,
        cpu_only=True,
        restart=RestartPolicy(max_backoff_seconds=3),
        serving_labels={"myApp": "x"},
    )


BAD_SPECS = {
    "spec.restart.backoffSeconds cannot be read": {"restart": {"backoffSeconds": "soon"}},
    "spec.role cannot be read": {"role": "boss"},
    "spec.pods is 2, which does not divide": {"parallel": {"data": 3}},
    "spec.servingLabels has the key 'a b'": {"servingLabels": {"a b": "c"}},
}


@pytest.mark.parametrize(("saying", "spec"), BAD_SPECS.items(), ids=list(BAD_SPECS))
def test_a_bad_spec_names_its_field(saying, spec):
    with pytest.raises(InvalidInput, match=re.escape(saying)):
        read_spec(as_instance(instance(**spec)))


BAD_STATUSES = {
    "status.version is 2": {"version": 2, "seats": {}},
    "status.version is missing": {"phase": "Running"},
    "status.seats[0] is 'a'": {"version": 1, "phase": "Running", "generation": 1, "restarts": 0, "seats": ["a"]},
    "status.endedFor names a seat": {"version": 1, "phase": "Failed", "generation": 1, "restarts": 0, "endedFor": [0]},
}


@pytest.mark.parametrize(("saying", "status"), BAD_STATUSES.items(), ids=list(BAD_STATUSES))
def test_a_status_that_cannot_be_read_says_why(saying, status):
    with pytest.raises(InvalidInput, match=re.escape(saying)):
        read_status(as_instance(instance() | {"status": status}))


def test_the_server_keeps_the_largest_status(server):
    created = server.call("POST", PATH, instance(pods=8192))
    assert read_status(as_instance(created)) is None
    seats = tuple(Seat(f"{rank:063}", str(uuid.UUID(int=rank)), f"{rank:064}") for rank in range(8192))
    status = InstanceStatus(
        phase=Phase.FAILED,
        since=1_900_000_000.25,
        message="over",
        generation=3,
        seats=seats,
        restarts=2,
        streak=1,
        not_before=1_900_000_001.5,
        last_failure="why",
        ended_for=("unseated", *(seat.uid for seat in seats)),
        spec_generation=1,
    )
    body = status_body("job", created["metadata"]["uid"], created["metadata"]["resourceVersion"], status)
    stored = as_instance(server.call("PUT", INSTANCES.path("default", "job", "status"), body))
    assert read_status(stored) == status


def test_the_servers_defaults_are_the_models(server):
    stored = server.call("POST", PATH, instance() | {"spec": {"model": "m", "pods": 1}})
    assert read_spec(as_instance(stored)) == InstanceSpec(model="m", pods=1)
    schema = server.call("GET", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/instances.moorage.dev")
    known = schema["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]
    assert {name.lower() for name in known} == {f.name.replace("_", "") for f in msgspec.structs.fields(InstanceSpec)}


def test_the_server_refuses_the_same_sizes_as_the_reader(server):
    for pods, data, tensor in itertools.product((1, 2, 3, 6), (1, 2, 3), (1, 2, 3, 2048)):
        written = instance(pods=pods, parallel={"data": data, "tensor": tensor})
        try:
            read_spec(as_instance(written))
        except InvalidInput:
            with pytest.raises(AssertionError, match=r"spec\.pods: Invalid value.*spec\.parallel"):
                server.call("POST", f"{PATH}?dryRun=All", written)
        else:
            assert server.call("POST", f"{PATH}?dryRun=All", written)


def test_the_layout_is_fixed_and_the_rest_can_change(server):
    server.call("POST", PATH, instance())
    fixed = {"model": "big", "role": "decode", "pods": 1, "parallel": {"tensor": 2}, "engineOptions": {"a": "b"}}
    for name, value in fixed.items():
        with pytest.raises(AssertionError, match=rf"spec\.{name}: Invalid value.*cannot be changed"):
            server.call("PATCH", f"{PATH}/job", {"spec": {name: value}})
    free = {"restart": {"budget": 9}, "assemblySeconds": 5, "servingLabels": {"a": "b"}, "readyFollowers": True}
    assert read_spec(as_instance(server.call("PATCH", f"{PATH}/job", {"spec": free}))).restart.budget == 9
    with pytest.raises(AssertionError, match="at most 63 characters"):
        server.call("POST", PATH, instance("x" * 64))
