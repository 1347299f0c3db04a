"""HAMi-core's limit variables, and the annotations that carry them where the node can set no variable.

A container is wired to a variable when its spec takes the value from that variable's annotation by the downward API.
"""

import re
from collections.abc import Iterable, Sequence

import msgspec

from moorage.dialects import objects
from moorage.inputs.json_text import MALFORMED
from moorage.model.devices import WHOLE_CORES, Share
from moorage.model.errors import InvalidInput

CORES = "CUDA_DEVICE_SM_LIMIT"
_MEMORY = "CUDA_DEVICE_MEMORY_LIMIT_"
_DOMAIN = "limits.moorage.dev"
_DOMAIN_BYTES = _DOMAIN.encode()
_ANNOTATION_PATH = re.compile(r"metadata\.annotations\['(.+)'\]")
_LIMIT = re.compile(rf"{CORES}|{_MEMORY}[0-9]+")

Wires = tuple[tuple[str, str], ...]  # Container and variable.


class _FieldRef(objects.Wire):
    field_path: str = ""


class _Source(objects.Wire):
    field_ref: _FieldRef | None = None


class Variable(objects.Wire):
    """One entry of a container's `env`."""

    name: str = ""
    value: str = ""
    value_from: _Source | None = None

    @property
    def annotation(self) -> str:
        """The one that its value comes from, if any."""
        reference = self.value_from and self.value_from.field_ref
        match = _ANNOTATION_PATH.fullmatch(reference.field_path) if reference else None
        return match[1] if match else ""


_ENV = msgspec.json.Decoder(list[Variable] | None)


def variable_names(devices: int) -> list[str]:
    return [*(f"{_MEMORY}{position}" for position in range(devices)), CORES]


def limit_variables(shares: Sequence[Share]) -> dict[str, str]:
    """For one container's GPUs, in the order of its grant. HAMi-core has one core limit for them all."""
    if not shares:
        return {}
    values = [*(f"{share.memory_mib}m" for share in shares), str(min(shares[0].cores, WHOLE_CORES))]
    return dict(zip(variable_names(len(shares)), values, strict=True))


def annotation_key(container: str, variable: str) -> str:
    """A container's name may use up the 63 characters after the slash, so it goes before, where it is a DNS label."""
    return f"{container}.{_DOMAIN}/{variable}"


def wire(container: str, variable: str) -> dict[str, object]:
    """The entry of `env` that wires the variable."""
    path = f"metadata.annotations['{annotation_key(container, variable)}']"
    return {"name": variable, "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": path}}}


def read_env(container: objects.Container) -> tuple[dict[str, str], dict[str, str]]:
    """Its plain values, and the annotation that each other variable comes from, which is "" for any other source."""
    try:
        variables = _ENV.decode(container.env) if container.env else None
    except MALFORMED as error:
        raise InvalidInput(f"container {container.name!r} has an env that cannot be read ({error})") from None
    last = {variable.name: variable for variable in variables or ()}.values()  # Of one name, the last counts.
    plain = {variable.name: variable.value for variable in last if not variable.value_from}
    return plain, {variable.name: variable.annotation for variable in last if variable.value_from}


def wires_of(containers: Iterable[objects.Container]) -> Wires:
    """Never raises, and decodes only an `env` that mentions a limit's annotation."""
    wires: Wires = ()
    for container in containers:
        if container.env and _DOMAIN_BYTES in bytes(container.env):
            wires += _wires(container)
    return wires


def _wires(container: objects.Container) -> Wires:
    try:
        _, wired = read_env(container)
    except InvalidInput:
        return ()  # The node refuses the container, and says why.
    return tuple(
        (container.name, variable)
        for variable, key in wired.items()
        if _LIMIT.fullmatch(variable) and key == annotation_key(container.name, variable)
    )
