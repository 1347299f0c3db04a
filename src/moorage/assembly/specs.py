"""Whether a spec can be assembled, and whether a pod fits it."""

import itertools

from moorage.assembly.endpoints import endpoints_per_pod
from moorage.assembly.engines import preset_of
from moorage.model.errors import InvalidInput
from moorage.model.instances import InstanceSpec, Member, check_sizes

_LAST_PORT = 65535


def check_spec(spec: InstanceSpec) -> None:
    """Raise InvalidInput, naming the field, unless the sizes add up and the engine can run them."""
    check_sizes(spec)
    _check_texts(spec)
    preset = preset_of(spec)
    preset.check_options()
    preset.check_layout()
    own = {"spec.port": range(spec.port, spec.port + endpoints_per_pod(spec))}
    _check_ports(own | {f"spec.engineOptions.{option}": ports for option, ports in preset.ports().items()})


def misfit(spec: InstanceSpec, member: Member) -> str:
    """Why this pod cannot be a member, or an empty string."""
    if member.problem:
        return f"pod {member.name} cannot be a member: {member.problem}"
    each = spec.devices_per_pod
    if spec.cpu_only:
        return f"pod {member.name} asks for devices, but spec.cpuOnly is true" if member.devices else ""
    if member.devices != each:
        cure = "" if member.devices else ". Set spec.cpuOnly if it needs none"
        return (
            f"pod {member.name} has {member.devices:,} devices, "
            f"but spec.parallel and spec.pods give each pod {each:,}{cure}"
        )
    if member.chips_per_super_pod % each:
        return (
            f"pod {member.name} has an sp-block of {member.chips_per_super_pod:,} chips, "
            f"which is no multiple of its {each:,}"
        )
    return ""


def _check_texts(spec: InstanceSpec) -> None:
    """These become variables of a process."""
    if not spec.model:
        raise InvalidInput("spec.model is empty. Name the model, since instances that share a name share weights.")
    for field, text in (("model", spec.model), ("revision", spec.revision)):
        if not text.isprintable():
            raise InvalidInput(f"spec.{field} has a character that cannot be printed. Remove it.")
    for capability in spec.dispatch_capabilities:
        if not capability or "," in capability or not capability.isprintable():
            raise InvalidInput(f"spec.dispatchCapabilities has {capability!r}. Give each name as an item of its own.")


def _check_ports(ranges: dict[str, range]) -> None:
    for field, ports in ranges.items():
        if ports[0] < 1 or ports[-1] > _LAST_PORT:
            raise InvalidInput(f"{field} takes {_show(ports)}. Stay within 1 to {_LAST_PORT}.")
    for (field, ports), (other, others) in itertools.combinations(ranges.items(), 2):
        if ports.start < others.stop and others.start < ports.stop:
            raise InvalidInput(f"{field} takes {_show(ports)}, and {other} takes {_show(others)}. Move one of them.")


def _show(ports: range) -> str:
    return f"port {ports[0]}" if len(ports) == 1 else f"ports {ports[0]} to {ports[-1]}"
