"""Proofs by counting that containers cannot share a node's devices, which spare a search through every way to try."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from moorage.model.devices import Ask, Role
from moorage.placement.books import DeviceBook
from moorage.placement.loads import NO_LOAD
from moorage.placement.serving import most_shares
from moorage.placement.sizes import Size, size_on


class _Group(NamedTuple):
    """Like containers."""

    ask: Ask
    wanted: int  # Shares.
    sizes: dict[DeviceBook, Size]  # Where one fits.

    @property
    def memory_mib(self) -> int:
        return min(size.memory_mib for size in self.sizes.values())

    @property
    def cores(self) -> int:
        return min(size.counted_cores for size in self.sizes.values())


def too_many(asks: Iterable[Ask], usable: Callable[[Ask], Sequence[DeviceBook]]) -> bool:
    """True only if asks that run at the same time cannot all be served. `usable` gives the devices that fit one."""
    shares: Counter[Ask] = Counter()
    for ask in asks:
        shares[replace(ask, container="", role=Role.APP, count=1)] += ask.count
    groups = [
        _Group(ask, wanted, {used: size_on(ask, used.device) for used in usable(ask)}) for ask, wanted in shares.items()
    ]
    if not all(group.sizes for group in groups) or _too_large(groups) or any(map(_too_few_partitions, groups)):
        return True
    by_memory = sorted(groups, key=lambda group: (-group.memory_mib, -group.ask.cores))
    by_cores = sorted(by_memory, key=lambda group: (not group.ask.alone, -group.ask.cores))
    return _too_few_places(by_memory) or (by_cores != by_memory and _too_few_places(by_cores))


def _too_large(groups: Sequence[_Group]) -> bool:
    """Whether they want more memory or cores in all than there is."""
    devices = {used for group in groups for used in group.sizes}
    memory = sum(used.device.memory_mib - used.memory_mib for used in devices)
    cores = sum(max(used.device.cores - used.cores, 0) for used in devices)
    return (
        sum(group.memory_mib * group.wanted for group in groups) > memory
        or sum(group.cores * group.wanted for group in groups) > cores
    )


def _too_few_partitions(group: _Group) -> bool:
    if not all(size.profiles for size in group.sizes.values()):
        return False
    return sum(most_shares(used, group.ask, NO_LOAD) for used in group.sizes) < group.wanted


def _too_few_places(groups: Sequence[_Group]) -> bool:
    """Whether the first few groups lack places, even if each share were as small as the smallest of them."""
    smallest: dict[DeviceBook, tuple[int, int, int]] = {}
    total = 0
    for group in groups:
        total += group.wanted
        for used, size in group.sizes.items():
            own = size.memory_mib, size.counted_cores, size.sole
            least = smallest.get(used, own)
            smallest[used] = min(own[0], least[0]), min(own[1], least[1]), min(own[2], least[2])
        if sum(_places(used, *size) for used, size in smallest.items()) < total:
            return True
    return False


def _places(used: DeviceBook, memory_mib: int, cores: int, sole: int) -> int:
    if sole:
        return 1
    device = used.device
    places = device.slots - used.tenants
    if memory_mib:
        places = min(places, (device.memory_mib - used.memory_mib) // memory_mib)
    return min(places, (device.cores - used.cores) // cores) if cores else places
