"""The order in which each policy tries a node's devices, and the scores behind it."""

import functools
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from moorage.model.devices import Ask
from moorage.model.requests import DeviceKey, DevicePolicy, Policy, Request
from moorage.placement.books import DeviceBook, NodeBook
from moorage.placement.loads import Load
from moorage.placement.sizes import size_on

# A sort key over devices, given the ask and what the same pod already holds of the device. The least is tried first.
# Keys must be hashable. Links choose among the devices whose keys are equal.
Preference = Callable[[DeviceBook, Ask, Load], Any]


def tightest(used: DeviceBook, ask: Ask, own: Load) -> float:
    """The memory that would be left."""
    device = used.device
    cut = device.partitioning or ask.partitioned
    memory = size_on(ask, device).memory_mib if cut else ask.memory_on(device.memory_mib)
    return device.memory_mib - used.memory_mib - own.memory_mib - memory


def _fullness(used: DeviceBook, ask: Ask, own: Load) -> float:
    device = used.device
    asked = size_on(ask, device).cores if device.partitioning else ask.cores_on(device.cores)
    slots = (used.tenants + own.tenants + 1) / device.slots
    cores = (used.cores + own.cores + asked) / device.cores
    return slots + cores + 1 - tightest(used, ask, own) / device.memory_mib


PREFERENCES: dict[Policy, Preference] = {
    Policy.PRICED: tightest,  # For the choices that the scorer has not made already.
    Policy.BINPACK: lambda used, ask, own: -_fullness(used, ask, own),
    Policy.SPREAD: _fullness,
}


def device_score(used: DeviceBook, ask: Ask, own: Load, weights: tuple[int, int, int]) -> float:
    """How full a device would be with the ask on it: 10 for each weight that is all taken."""
    device, size = used.device, size_on(ask, used.device)
    slots = (used.tenants + own.tenants + 1) / device.slots
    cores = (used.cores + own.cores + size.cores) / device.cores
    memory = (used.memory_mib + own.memory_mib + size.memory_mib) / device.memory_mib
    return round(10 * (weights[0] * slots + weights[1] * cores + weights[2] * memory), 9)  # So that equal sums tie.


def node_score(book: NodeBook) -> float:
    """How full a node's devices of all kinds are: 10 each for all slots, all cores and all memory."""
    rows = [
        (used.tenants, used.cores, used.memory_mib, used.device.slots, used.device.cores, used.device.memory_mib)
        for used in book.devices
    ]
    sums: list[int] = [sum(column) for column in zip(*rows, strict=True)]
    if not rows or not all(sums[3:]):
        return 0.0
    return 10 * sum(taken / total for taken, total in zip(sums[:3], sums[3:], strict=True))


class DeviceOrder(Struct, frozen=True, cache_hash=True):
    """The preference of a device policy. docs/devices.md gives the rules."""

    keys: tuple[DeviceKey, ...]  # Not empty, and without LINKS.
    weights: tuple[int, int, int]
    by_links: bool
    listed: bool  # The keys are all that count. Otherwise there is one, and NUMA breaks its ties.

    def __call__(self, used: DeviceBook, ask: Ask, own: Load) -> tuple[float, ...]:
        values, numa = [self._value(key, used, ask, own) for key in self.keys], used.device.numa
        if self.listed:
            return -numa if ask.one_numa and DeviceKey.NUMA in self.keys else 0, *values, -used.device.index
        if ask.one_numa:
            return numa if self.keys[0] is DeviceKey.BINPACK else -numa, *values
        return *values, -numa

    def _value(self, key: DeviceKey, used: DeviceBook, ask: Ask, own: Load) -> float:
        if key is DeviceKey.NUMA:
            return -used.device.numa
        if key is DeviceKey.FEWEST_TENANTS:
            return used.tenants + own.tenants
        score = device_score(used, ask, own, self.weights)
        return -score if key is DeviceKey.BINPACK else score


@functools.lru_cache(maxsize=1024)
def device_order(own: DevicePolicy, cluster: DevicePolicy | None) -> DeviceOrder:
    keys = own.keys or (cluster.keys if cluster else ())
    sorting = tuple(key for key in keys if key is not DeviceKey.LINKS) or (DeviceKey.SPREAD,)
    return DeviceOrder(sorting, own.weights, DeviceKey.LINKS in keys, len(keys) > 1 or DeviceKey.NUMA in keys)


def member_preference(request: Request, cluster: DevicePolicy | None = None) -> Preference:
    """A gang's members are packed tightly, unless they have a device policy of their own."""
    return device_order(request.device_policy, cluster) if request.device_policy else tightest
