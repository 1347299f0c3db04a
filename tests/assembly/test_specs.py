import pytest

from moorage.assembly.specs import check_spec, misfit
from moorage.model.errors import InvalidInput
from moorage.model.instances import Engine, Role
from tests.support.assemblies import SINGLE, member_of, spec_of

VLLM, SGLANG = Engine.VLLM, Engine.SGLANG
REFUSED = {
    "three replicas do not go into two pods": (spec_of(2, data=3, tensor=4), "spec.pods is 2, which gives each pod 6"),
    "a surplus pod has no place": (spec_of(3, tensor=16), "spec.pods is 3, which does not divide"),
    "no model": (spec_of(model=""), "spec.model is empty"),
    "text that no variable can hold": (spec_of(revision="a\0b"), "spec.revision has a character"),
    "two capabilities in one": (spec_of(dispatch_capabilities=("a,b",)), "spec.dispatchCapabilities has 'a,b'"),
    "another engine's option": (
        spec_of(options={"rpcPort": "1"}),
        "has 'rpcPort', but those of generic are masterPort",
    ),
    "a port in words": (spec_of(options={"masterPort": "http"}), "spec.engineOptions.masterPort is 'http'"),
    "port zero": (spec_of(options={"masterPort": "0"}), "spec.engineOptions.masterPort takes port 0"),
    "an unknown choice": (spec_of(options={"rankTable": "2.0"}), "rankTable is '2.0'. Use auto or none"),
    "a path with a line break": (spec_of(options={"probePath": "/a\r\nb"}), "spec.engineOptions.probePath is"),
    "ports that run off the end": (spec_of(data=2, port=65535), "spec.port takes ports 65535 to 65536"),
    "a later endpoint on the master's port": (
        spec_of(data=4, port=29498),
        "spec.port takes ports 29498 to 29501, and spec.engineOptions.masterPort takes port 29500",
    ),
    "a later pod's side channel on an endpoint's port": (
        spec_of(4, data=4, expert=True, engine=VLLM, role=Role.DECODE, port=5603),
        "sideChannelPort takes ports 5600 to 5603",
    ),
    "a later bootstrap port on an endpoint's": (
        spec_of(data=4, engine=SGLANG, role=Role.PREFILL, port=9000),
        "bootstrapPort takes ports 8998 to 9001",
    ),
    "an endpoint on a port that DP attention derives": (
        spec_of(data=2, expert=True, endpoints=SINGLE, engine=SGLANG, port=29513),
        "masterPort takes ports 29500 to 29513",
    ),
    "training with vllm": (spec_of(engine=VLLM, role=Role.TRAINING), "spec.role is training"),
    "training with sglang": (spec_of(engine=SGLANG, role=Role.TRAINING), "spec.role is training"),
    "dense replicas that span pods, behind one vllm": (
        spec_of(4, data=2, tensor=2, endpoints=SINGLE, engine=VLLM),
        "spec.endpoints is Single",
    ),
    "whole replicas in several pods of one sglang": (
        spec_of(2, data=2, endpoints=SINGLE, engine=SGLANG),
        "spec.endpoints is Single",
    ),
    "separate sglang servers that share experts": (spec_of(data=2, expert=True, engine=SGLANG), "spec.parallel.expert"),
    "several endpoints under one torchrun": (spec_of(data=2, engine=Engine.TORCHRUN), "spec.endpoints is PerReplica"),
}


@pytest.mark.parametrize(("spec", "expected"), REFUSED.values(), ids=list(REFUSED))
def test_a_spec_is_refused_by_field(spec, expected):
    with pytest.raises(InvalidInput) as refusal:
        check_spec(spec)
    assert expected in str(refusal.value)


FOUR = spec_of(data=2, tensor=2)
FITS = {
    "the right count": (FOUR, {"devices": 4}, ""),
    "too few": (FOUR, {"devices": 2}, "pod p has 2 devices, but spec.parallel and spec.pods give each pod 4"),
    "too many": (FOUR, {"devices": 8}, "pod p has 8 devices, but spec.parallel and spec.pods give each pod 4"),
    "none": (
        FOUR,
        {},
        "pod p has 0 devices, but spec.parallel and spec.pods give each pod 4. Set spec.cpuOnly if it needs none",
    ),
    "none, as declared": (spec_of(cpu_only=True), {}, ""),
    "some, against the spec": (
        spec_of(cpu_only=True),
        {"devices": 1},
        "pod p asks for devices, but spec.cpuOnly is true",
    ),
    "a super pod that would split it": (
        FOUR,
        {"devices": 4, "chips_per_super_pod": 6},
        "pod p has an sp-block of 6 chips, which is no multiple of its 4",
    ),
}


@pytest.mark.parametrize(("spec", "fields", "expected"), FITS.values(), ids=list(FITS))
def test_a_pod_must_have_the_devices_that_the_spec_gives_it(spec, fields, expected):
    assert misfit(spec, member_of("p", **fields)) == expected
