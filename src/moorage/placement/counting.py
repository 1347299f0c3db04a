"""Proofs by counting that containers cannot share a node's devices, which spare a search through every way to try."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from moorage.model.devices import WHOLE_CORES, Ask, Role
from moorage.placement.books import DeviceBook

_Group = tuple[Ask, int, Sequence[DeviceBook]]  # Like containers, the shares that they want, and where one fits.


def too_many(asks: Iterable[Ask], usable: Callable[[Ask], Sequence[DeviceBook]]) -> bool:
    """True only if asks that run at the same time cannot all be served. `usable` gives the devices that fit one."""
    shares: Counter[Ask] = Counter()
    for ask in asks:
        shares[replace(ask, container="", role=Role.APP, count=1)] += ask.count
    groups = [(ask, wanted, usable(ask)) for ask, wanted in shares.items()]
    if not all(devices for _, _, devices in groups) or _too_large(groups):
        return True
    by_memory = sorted(groups, key=lambda group: (-_least_memory(group), -group[0].cores))
    by_cores = sorted(by_memory, key=lambda group: -group[0].cores)
    return _too_few_places(by_memory) or (by_cores != by_memory and _too_few_places(by_cores))


def _least_memory(group: _Group) -> int:
    ask, _, devices = group
    return ask.memory_on(min(used.device.memory_mib for used in devices))


def _too_large(groups: Sequence[_Group]) -> bool:
    """Whether they want more memory or cores in all than there is."""
    devices = {used for _, _, usable in groups for used in usable}
    memory = sum(used.device.memory_mib - used.memory_mib for used in devices)
    cores = sum(used.device.cores - used.cores for used in devices)
    return (
        sum(_least_memory(group) * group[1] for group in groups) > memory
        or sum(ask.cores * wanted for ask, wanted, _ in groups) > cores
    )


def _too_few_places(groups: Sequence[_Group]) -> bool:
    """Whether the first few groups lack places, even if each share were as small as the smallest of them."""
    smallest: dict[DeviceBook, tuple[int, int]] = {}
    total = 0
    for ask, wanted, devices in groups:
        total += wanted
        for used in devices:
            size = ask.memory_on(used.device.memory_mib), ask.cores
            least = smallest.get(used, size)
            smallest[used] = min(size[0], least[0]), min(size[1], least[1])
        if sum(_places(used, *size) for used, size in smallest.items()) < total:
            return True
    return False


def _places(used: DeviceBook, memory_mib: int, cores: int) -> int:
    if cores >= WHOLE_CORES:
        return 1
    device = used.device
    places = min(device.slots - used.tenants, (device.memory_mib - used.memory_mib) // memory_mib)
    return min(places, (device.cores - used.cores) // cores) if cores else places
