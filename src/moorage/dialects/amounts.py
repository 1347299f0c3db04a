"""Reads the numbers in a container's device resources. An error's text follows the container's name."""

import math
from fractions import Fraction
from functools import lru_cache

from moorage.dialects import objects, quantity
from moorage.dialects.vendors import Vendor
from moorage.model.devices import MAX_DEVICES, MAX_MEMORY_MIB
from moorage.model.errors import InvalidInput
from moorage.model.nodes import MIB


def amounts_of(container: objects.Container) -> objects.Quantities:
    return container.resources.requests | container.resources.limits if container.resources else {}


def whole_number(amounts: objects.Quantities, name: str) -> int:
    return _whole_number(name, amounts[name]) if name in amounts else 0


@lru_cache(maxsize=4096)
def _whole_number(name: str, text: str | float) -> int:
    try:
        value = quantity.parse(text)
    except InvalidInput:
        value = Fraction(-1)
    if value.denominator != 1 or value.numerator < 0:
        raise InvalidInput(f"sets {name} to {text}, but it must be a whole number, 0 or more.")
    return value.numerator


def device_count(amounts: objects.Quantities, vendor: Vendor) -> int:
    count, noun = whole_number(amounts, vendor.count), vendor.kind.noun
    if count > MAX_DEVICES:
        raise InvalidInput(f"sets {vendor.count} to {count:,}, but no node has more than {MAX_DEVICES:,} {noun}s.")
    if not count:
        for name in (vendor.memory, vendor.memory_percent, vendor.cores):
            if whole_number(amounts, name):
                raise InvalidInput(f"sets {name} but asks for no {noun}. Add {vendor.count}: 1.")
    return count


def memory_mib(amounts: objects.Quantities, vendor: Vendor) -> int:
    name, factor = vendor.memory, vendor.memory_factor
    value = whole_number(amounts, name)
    # Only "k" is a plain multiplier here: the API server itself rewrites 8000 as 8k.
    has_byte_suffix = str(amounts.get(name, "")).endswith(("i", "M", "G", "T", "P", "E"))
    if value * factor <= MAX_MEMORY_MIB and not has_byte_suffix:
        return value * factor
    cure = f"No device has more than {MAX_MEMORY_MIB:,} MiB."
    if (has_byte_suffix or value > MAX_MEMORY_MIB) and value <= MAX_MEMORY_MIB * MIB:
        cure = f"If you meant {amounts[name]} bytes, write {math.ceil(Fraction(value, MIB * factor))}."
    unit = "MiB" if factor == 1 else f"steps of {factor:,} MiB"
    raise InvalidInput(f"sets {name} to {amounts[name]}, but it counts {unit} and takes no unit. {cure}")


def percentage(amounts: objects.Quantities, name: str, vendor: Vendor, most: int = 100) -> int:
    amount, noun = whole_number(amounts, name), vendor.kind.noun
    if amount > most:
        raise InvalidInput(
            f"sets {name} to {amount:,}, but it is a percentage of each {noun}. "
            f"Use 100 or less, and raise {vendor.count} for more {noun}s."
        )
    return min(amount, 100)


@lru_cache(maxsize=32)  # Each of a pod's containers asks for the same lists.
def comma_list(text: str) -> frozenset[str]:
    return frozenset(filter(None, map(str.strip, text.split(","))))
