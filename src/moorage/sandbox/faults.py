"""Puts faults on simulated nodes and lifts them. They are kept in an annotation, which the sandbox watches."""

from collections.abc import Sequence

import msgspec
from msgspec import Struct

from moorage.dialects import health, native, objects
from moorage.dialects.vendors import NVIDIA
from moorage.drivers.simulated_faults import SimulatedFault
from moorage.inputs.json_text import MALFORMED
from moorage.kube.client import Client
from moorage.kube.errors import Conflict, KubeError, NotFound
from moorage.kube.resources import NODES
from moorage.model.errors import InvalidInput, NoSuchObject
from moorage.model.health import Scope
from moorage.sandbox.fleet import RACK, SIMULATED
from moorage.sandbox.fleet_names import FaultKind

FAULTS = "moorage.dev/simulated-faults"
_ATTEMPTS = 10
_LONGEST_CODE = 64
_CRITICAL = 3
# NVIDIA's code and Ascend's. Those of a device call for a reset, and those of a node for a person.
_CODES = {
    FaultKind.DEVICE: ("ecc-uncorrected", "80B98000"),
    FaultKind.NETWORK: ("link-down", "link-down"),
    FaultKind.NODE: ("gpu-lost", "80E3A201"),
    FaultKind.RACK: ("gpu-lost", "80E3A201"),
}


class Injection(Struct, frozen=True, kw_only=True):
    kind: FaultKind
    target: str  # A node, or a rack.
    device: str | None = None  # An id or an index. None is every device.
    code: str | None = None
    incurable: bool = False
    lift: bool = False


def read_faults(text: str) -> tuple[SimulatedFault, ...]:
    try:
        return msgspec.json.decode(text or "[]", type=tuple[SimulatedFault, ...])
    except MALFORMED as error:
        raise InvalidInput(f"annotation {FAULTS} is garbled ({error})") from None


async def inject(client: Client, injection: Injection) -> dict[str, list[SimulatedFault]]:
    """Returns the faults that were added or lifted, by node."""
    _check(injection)
    nodes = await _rack(client, injection.target) if injection.kind is FaultKind.RACK else [injection.target]
    return {node: await _amend(client, node, injection) for node in nodes}


def _check(injection: Injection) -> None:
    kind, code = injection.kind, injection.code
    if kind is FaultKind.DEVICE and injection.device is None:
        raise InvalidInput("a device fault needs the device's id or index after the node's name.")
    if kind in (FaultKind.NODE, FaultKind.RACK) and injection.device is not None:
        raise InvalidInput(f"a {kind} fault is on every device, so it takes none.")
    if code is not None and not (0 < len(code) <= _LONGEST_CODE and code.isprintable()):
        raise InvalidInput(f"--code must be 1 to {_LONGEST_CODE} printable characters.")


async def _rack(client: Client, rack: str) -> list[str]:
    nodes = [node.metadata for node in await client.list(NODES, type=objects.Node)]
    if found := [node.name for node in nodes if node.labels.get(RACK) == rack and _is_simulated(node)]:
        return found
    raise InvalidInput(f"no simulated node is in the rack {rack!r}. `kubectl get nodes -L {RACK}` shows the racks.")


async def _amend(client: Client, name: str, injection: Injection) -> list[SimulatedFault]:
    for _ in range(_ATTEMPTS):
        try:
            node = (await client.get(NODES, name, type=objects.Node)).metadata
        except NotFound:
            raise NoSuchObject(f"there is no node {name!r}. `moorage status` lists the nodes.") from None
        if not _is_simulated(node):
            raise InvalidInput(f"node {name} is not of a sandbox's fleet, so it takes no simulated fault.")
        before, named = read_faults(node.annotations.get(FAULTS, "")), _faults(node, injection)
        any_code = injection.lift and injection.code is None
        gone = [fault for fault in before if _is_among(fault, named, any_code=any_code)]
        after = [fault for fault in before if fault not in gone] + ([] if injection.lift else named)
        annotations = {FAULTS: msgspec.json.encode(after).decode() if after else None}
        try:
            await client.patch(
                NODES, name, {"metadata": {"resourceVersion": node.resource_version, "annotations": annotations}}
            )
        except Conflict:
            continue
        return gone if injection.lift else named
    raise KubeError(f"node {name} changed under each of {_ATTEMPTS} attempts, and is as it was. Try again.")


def _is_simulated(node: objects.Metadata) -> bool:
    return node.labels.get(SIMULATED) == "true" and {health.REPORT, native.INVENTORY} <= node.annotations.keys()


def _is_among(fault: SimulatedFault, named: Sequence[SimulatedFault], *, any_code: bool) -> bool:
    return any(
        (one.device, one.scope) == (fault.device, fault.scope) for one in named if any_code or one.code == fault.code
    )


def _faults(node: objects.Metadata, injection: Injection) -> list[SimulatedFault]:
    devices, _ = native.read_inventory(node.annotations[native.INVENTORY])
    chosen = [device for device in devices if injection.device in (None, device.id, str(device.index))]
    if not chosen:
        raise InvalidInput(
            f"node {node.name} has no device with the id or index {injection.device!r}. "
            f"`moorage device list {node.name} --all` shows them."
        )
    nvidia, ascend = _CODES[injection.kind]
    return [
        SimulatedFault(
            device=device.id,
            code=injection.code or (nvidia if device.kind == NVIDIA else ascend),
            scope=Scope.NETWORK if injection.kind is FaultKind.NETWORK else Scope.CHIP,
            severity=_CRITICAL,
            curable=injection.kind is FaultKind.DEVICE and not injection.incurable,
            serial=node.resource_version,  # So that it is a new fault, even if a reset has cured its like.
        )
        for device in chosen
    ]
