"""Reads what each container asks of devices."""

import math
from collections.abc import Mapping
from fractions import Fraction

from moorage.dialects import objects, quantity
from moorage.dialects.catalog import DEFAULT_CATALOG, Catalog
from moorage.dialects.resources import containers
from moorage.dialects.vendors import Vendor
from moorage.model.devices import ANY_DEVICE, MAX_DEVICES, MAX_MEMORY_MIB, WHOLE_CORES, Ask, DeviceSelector, Role
from moorage.model.errors import InvalidInput
from moorage.model.nodes import MIB

DEVICE_MODELS = "moorage.dev/device-models"
# HAMi reads any figure over 100 as 100, and manifests rely on that. Far larger ones are mistakes.
_MOST_CORES_ACCEPTED = 1000


def read_asks(pod: objects.Pod, catalog: Catalog = DEFAULT_CATALOG) -> tuple[Ask, ...]:
    asks = []
    for container, role in containers(pod.spec):
        if not container.resources:
            continue
        amounts = container.resources.requests | container.resources.limits
        sizes_a_share = not catalog.share_resources.isdisjoint(amounts)
        for vendor in catalog.vendors:
            if vendor.count not in amounts and not (sizes_a_share and vendor.memory):
                continue
            try:
                ask = _read_ask(container.name, role, amounts, vendor, pod.metadata.annotations)
            except InvalidInput as error:
                raise InvalidInput(f"container {container.name!r} {error}") from None
            if ask:
                asks.append(ask)
    return tuple(asks)


def _read_ask(
    container: str, role: Role, amounts: objects.Quantities, vendor: Vendor, annotations: Mapping[str, str]
) -> Ask | None:
    count = _whole_number(amounts, vendor.count)
    memory_mib = _memory_mib(amounts, vendor.memory)
    percent = _whole_number(amounts, vendor.memory_percent)
    cores = _whole_number(amounts, vendor.cores)
    noun = vendor.kind.noun
    if not count:
        for name, amount in ((vendor.memory, memory_mib), (vendor.memory_percent, percent), (vendor.cores, cores)):
            if amount:
                raise InvalidInput(f"sets {name} but asks for no {noun}. Add {vendor.count}: 1.")
        return None
    if count > MAX_DEVICES:
        raise InvalidInput(f"sets {vendor.count} to {count:,}, but no node has more than {MAX_DEVICES:,} {noun}s.")
    for name, amount, most in ((vendor.memory_percent, percent, 100), (vendor.cores, cores, _MOST_CORES_ACCEPTED)):
        if amount > most:
            raise InvalidInput(
                f"sets {name} to {amount:,}, but it is a percentage of each {noun}. "
                f"Use 100 or less, and raise {vendor.count} for more {noun}s."
            )
    return Ask(
        container=container,
        role=role,
        kind=vendor.kind,
        count=count,
        memory_mib=memory_mib,
        memory_percent=100 if memory_mib else percent or 100,
        cores=min(cores, WHOLE_CORES),
        selector=_read_selector(annotations, vendor),
    )


def _whole_number(amounts: objects.Quantities, name: str) -> int:
    if name not in amounts:
        return 0
    try:
        value = quantity.parse(amounts[name])
    except InvalidInput:
        value = Fraction(-1)
    if value.denominator != 1 or value.numerator < 0:
        raise InvalidInput(f"sets {name} to {amounts[name]}, but it must be a whole number, 0 or more.")
    return value.numerator


def _memory_mib(amounts: objects.Quantities, name: str) -> int:
    value = _whole_number(amounts, name)
    # Only "k" is a plain multiplier here: the API server itself rewrites 8000 as 8k.
    has_byte_suffix = str(amounts.get(name, "")).endswith(("i", "M", "G", "T", "P", "E"))
    if value <= MAX_MEMORY_MIB and not has_byte_suffix:
        return value
    cure = f"No device has more than {MAX_MEMORY_MIB:,} MiB."
    if (as_bytes := math.ceil(Fraction(value, MIB))) <= MAX_MEMORY_MIB:
        cure = f"If you meant {amounts[name]} bytes, write {as_bytes}."
    raise InvalidInput(f"sets {name} to {amounts[name]}, but it counts MiB and takes no unit. {cure}")


def _read_selector(annotations: Mapping[str, str], vendor: Vendor) -> DeviceSelector:
    if not annotations:
        return ANY_DEVICE
    return DeviceSelector(
        models=comma_list(annotations.get(DEVICE_MODELS, "")),
        model_words=comma_list(annotations.get(vendor.use_models, "").lower()),
        barred_model_words=comma_list(annotations.get(vendor.avoid_models, "").lower()),
    )


def comma_list(text: str) -> frozenset[str]:
    return frozenset(filter(None, map(str.strip, text.split(","))))
