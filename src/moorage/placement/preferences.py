"""The order in which each policy tries a node's devices."""

from collections.abc import Callable
from typing import Any

from moorage.model.devices import Ask
from moorage.model.requests import Policy
from moorage.placement.books import DeviceBook, Load

# A sort key over devices, given the ask and what the same pod already holds of the device. The least is tried first.
# Keys must be hashable. Links choose among the devices whose keys are equal.
Preference = Callable[[DeviceBook, Ask, Load], Any]


def tightest(used: DeviceBook, ask: Ask, own: Load) -> float:
    """The memory that would be left."""
    size = used.device.memory_mib
    return size - used.memory_mib - own.memory_mib - ask.memory_on(size)


def _fullness(used: DeviceBook, ask: Ask, own: Load) -> float:
    device = used.device
    slots = (used.tenants + own.tenants + 1) / device.slots
    cores = (used.cores + own.cores + ask.cores) / device.cores
    return slots + cores + 1 - tightest(used, ask, own) / device.memory_mib


PREFERENCES: dict[Policy, Preference] = {
    Policy.PRICED: tightest,  # For the choices that the scorer has not made already.
    Policy.BINPACK: lambda used, ask, own: -_fullness(used, ask, own),
    Policy.SPREAD: _fullness,
}
