"""What an ask amounts to on one build of device, whatever is on it."""

import functools

from msgspec import Struct

from moorage.model.devices import Ask, Device
from moorage.model.partitions import Partitioning, Profile


class Size(Struct, frozen=True):
    memory_mib: int  # The least that it would be booked at.
    cores: int
    free_cores: int  # Those that the device must have left.
    sole: bool
    profiles: tuple[Profile, ...] | None = None  # Those that will do, the preferred first. None if it is no partition.
    repeats: bool = False  # A container may have several on one device.

    @property
    def counted_cores(self) -> int:
        """Those that must fit in the device's. A profile's are rounded up, so partitions may add up to more."""
        return self.cores if self.profiles is None else 0


def size_on(ask: Ask, device: Device) -> Size:
    return size_of(ask, device.memory_mib, device.cores, device.partitioning)


@functools.lru_cache(maxsize=8192)
def size_of(ask: Ask, device_mib: int, device_cores: int, partitioning: Partitioning | None) -> Size:
    memory, cores = ask.memory_on(device_mib), ask.cores_on(device_cores)
    if partitioning and (partitioning.required or ask.partitioned):
        profiles = _profiles(ask, device_mib, device_cores, partitioning)
        if partitioning.required or (profiles and (partitioning.by_cores or memory < device_mib)):
            return Size(
                min((profile.memory_mib for profile in profiles), default=memory),
                profiles[0].cores if profiles else cores,
                0 if partitioning.by_cores else cores,
                ask.alone,
                profiles,
                partitioning.repeats and not ask.alone,
            )
    if ask.partitioned:  # Nothing but a partition would hold it to its part, so it gets all.
        memory = max(memory, device_mib)
    return Size(memory, cores, max(cores, 1), ask.alone)  # Reserving none is no use on a device that has none left.


def _profiles(ask: Ask, device_mib: int, device_cores: int, partitioning: Partitioning) -> tuple[Profile, ...]:
    profiles = partitioning.profiles
    if partitioning.by_cores:
        # Rounded up, where a booking of plain cores is rounded down.
        cores = -(-device_cores * min(ask.cores, 100) // 100) if ask.relative_cores else ask.cores_on(device_cores)
        enough = [profile for profile in profiles if profile.cores >= cores]
    elif ask.wants_whole:
        return profiles[-1:]  # Even the largest leaves some of the device's memory out.
    else:
        enough = [profile for profile in profiles if profile.memory_mib >= ask.memory_on(device_mib)]
    if ask.generous and enough and (unit := enough[0].units[:1]):
        tied = [profile for profile in enough if profile.units[:1] == unit]
        enough = [*reversed(tied), *(profile for profile in enough if profile not in tied)]
    return tuple(enough if partitioning.falls_back else enough[:1])
