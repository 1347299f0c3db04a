"""Specs, members and assemblies. The addresses are from ranges for documentation, and nothing calls them."""

from hypothesis import strategies as st

from moorage.assembly.assignments import assemble
from moorage.assembly.peers import Peers
from moorage.assembly.specs import check_spec
from moorage.assembly.starts import start_for
from moorage.model.errors import InvalidInput
from moorage.model.instances import Endpoints, Engine, InstanceSpec, Member, Parallel, Role

KEY = ("default", "job")
SINGLE = Endpoints.SINGLE


def spec_of(pods=1, *, data=1, tensor=1, pipeline=1, context=1, expert=False, options=None, **fields):
    parallel = Parallel(data=data, tensor=tensor, pipeline=pipeline, context=context, expert=expert)
    return InstanceSpec(pods=pods, parallel=parallel, engine_options=options or {}, **{"model": "tiny"} | fields)


def member_of(name, **fields):
    return Member(uid=f"uid-{name}", name=name, **fields)


def assembly_of(spec, members=None, *, prefix="192.0.2.", vendor="nvidia"):
    check_spec(spec)
    members = members or [
        member_of(f"job-{at}", ip=f"{prefix}{at + 1}", vendor=vendor, devices=spec.devices_per_pod)
        for at in range(spec.pods)
    ]
    return assemble(spec, members, instance="job", run="job.3", generation=3)


def processes_of(spec, **how):
    """Of every pod, by node rank."""
    assembly = assembly_of(spec, **how)
    return [process for at in range(spec.pods) for process in start_for(assembly, at, Peers(), KEY).processes]


def commands_of(spec, **how):
    return [" ".join(process.arguments) for process in processes_of(spec, **how)]


def foreign_variables(process):
    return {name: value for name, value in process.environment.items() if not name.startswith("MOORAGE_")}


def _accepted(spec):
    try:
        check_spec(spec)
    except InvalidInput:
        return False
    return True


@st.composite
def _specs(draw):
    data, tensor, pipeline, context = (draw(st.integers(1, most)) for most in (4, 4, 2, 2))
    world = data * tensor * pipeline * context
    return spec_of(
        draw(st.sampled_from([pods for pods in range(1, world + 1) if world % pods == 0])),
        data=data,
        tensor=tensor,
        pipeline=pipeline,
        context=context,
        expert=draw(st.booleans()),
        engine=draw(st.sampled_from(Engine)),
        role=draw(st.sampled_from(Role)),
        endpoints=draw(st.sampled_from(Endpoints)),
    )


valid_specs = _specs().filter(_accepted)
