"""The order in which each policy tries a node's devices."""

from moorage.model.devices import Ask
from moorage.model.requests import Policy
from moorage.placement.books import DeviceBook, Load
from moorage.placement.fit import Preference


def _memory_left(used: DeviceBook, ask: Ask, own: Load) -> float:
    size = used.device.memory_mib
    return size - used.memory_mib - own.memory_mib - ask.memory_on(size)


def _fullness(used: DeviceBook, ask: Ask, own: Load) -> float:
    device = used.device
    slots = (used.tenants + own.tenants + 1) / device.slots
    cores = (used.cores + own.cores + ask.cores) / device.cores
    return slots + cores + 1 - _memory_left(used, ask, own) / device.memory_mib


PREFERENCES: dict[Policy, Preference] = {
    Policy.PRICED: _memory_left,  # For the choices that the scorer has not made already.
    Policy.BINPACK: lambda used, ask, own: -_fullness(used, ask, own),
    Policy.SPREAD: _fullness,
}
