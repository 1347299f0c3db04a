"""Reads one container's request in volcano-xpu's resource names, and the pod's policies."""

from collections.abc import Mapping

from moorage.dialects import objects
from moorage.dialects.amounts import device_count, memory_mib, percentage, whole_number
from moorage.dialects.vendors import Vendor
from moorage.dialects.xpu import keys
from moorage.model.devices import WHOLE_CORES, Ask, DeviceSelector, Role
from moorage.model.errors import InvalidInput
from moorage.model.requests import DeviceKey, DevicePolicy, Policy

HARD_MEMORY_MIB = 1  # Hard mode does not count memory, and a share is never booked at 0.

_BEST_EFFORT = "best-effort"
_SOFT_POLICIES = ("fixed-share", "elastic", _BEST_EFFORT)


def read_ask(
    container: objects.Container,
    role: Role,
    amounts: objects.Quantities,
    vendor: Vendor,
    annotations: Mapping[str, str],
) -> Ask | None:
    count, memory = device_count(amounts, vendor), memory_mib(amounts, vendor)
    if not count:
        raise InvalidInput(f"has huawei.com/vnpu resources but asks for no NPU. Set {vendor.count} to 1 or more.")
    if role is not Role.APP:
        raise InvalidInput(f"is an init container, and the plugin behind {vendor.count} serves only the others.")
    if vendor.memory in amounts and not memory:
        raise InvalidInput(f"sets {vendor.memory} to 0. Use 1 or more, or leave it out for all.")
    cores = percentage(amounts, vendor.cores, vendor) if vendor.cores in amounts else vendor.default_cores
    mode = _choice(annotations, keys.MODE, keys.SOFT, keys.HARD)
    policy = _choice(annotations, keys.SOFT_POLICY, *_SOFT_POLICIES)
    if count > 1 and 0 < cores < WHOLE_CORES:
        raise InvalidInput(f"asks for {count} NPUs, and several come only with all their cores. Remove {vendor.cores}.")
    if not cores and policy != _BEST_EFFORT:
        raise InvalidInput(f"sets {vendor.cores} to 0, which needs the annotation {keys.SOFT_POLICY}: {_BEST_EFFORT}.")
    hard = mode == keys.HARD
    if not hard and container.security_context and container.security_context.privileged:
        raise InvalidInput("is privileged, so no limit on a shared NPU would hold it. Remove privileged.")
    die = annotations.get(keys.USE_DIE, "").strip()
    return Ask(
        container=container.name,
        kind=vendor.kind,
        count=count,
        memory_mib=HARD_MEMORY_MIB if hard else memory,
        cores=cores,
        selector=DeviceSelector(
            models=_models(amounts, annotations), modes=frozenset({mode}), ids=frozenset({die} if die else ())
        ),
        family=vendor.family,
        sharing="" if hard else policy,
        partitioned=hard,
        generous=hard and _choice(annotations, keys.CPU_LEVEL, "low", "high") == "high",
    )


def soft_policy(annotations: Mapping[str, str]) -> str:
    """That of a bound pod, unchecked."""
    return annotations.get(keys.SOFT_POLICY, "").strip() or _SOFT_POLICIES[0]


def read_node_policy(annotations: Mapping[str, str]) -> Policy | None:
    if not annotations.get(keys.NODE_POLICY):
        return None
    return Policy.SPREAD if annotations[keys.NODE_POLICY].strip() == "spread" else Policy.BINPACK


def read_device_policy(annotations: Mapping[str, str]) -> DevicePolicy | None:
    if not annotations.get(keys.DEVICE_POLICY):
        return None
    key = DeviceKey.SPREAD if annotations[keys.DEVICE_POLICY].strip() == "spread" else DeviceKey.BINPACK
    return DevicePolicy((key,), weights=(0, 1, 1))  # Its scores leave slots out.


def _choice(annotations: Mapping[str, str], key: str, *known: str) -> str:
    """The first is the default."""
    text = annotations.get(key, "").strip() or known[0]
    if text not in known:
        raise InvalidInput(f"asks for a vNPU, and the annotation {key} is {text!r}. Use one of {', '.join(known)}.")
    return text


def _models(amounts: objects.Quantities, annotations: Mapping[str, str]) -> frozenset[str]:
    typed = (name for name in amounts if name.startswith(keys.TYPE_RESOURCE) and whole_number(amounts, name))
    models = {annotations.get(keys.USE_TYPE, "").strip(), *(name.removeprefix(keys.TYPE_RESOURCE) for name in typed)}
    models.discard("")
    if len(models) > 1:
        raise InvalidInput(f"asks for an NPU of the types {' and '.join(sorted(models))} at once. Keep one.")
    return frozenset(models)
