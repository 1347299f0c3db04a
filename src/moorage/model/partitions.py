"""Devices that are cut in hardware: MIG instances and vNPU templates."""

from msgspec import Struct


class Span(Struct, frozen=True, gc=False):
    """A run of a device's slices. No two partitions of a device overlap."""

    start: int
    size: int

    def overlaps(self, other: "Span") -> bool:
        return self.start < other.start + other.size and other.start < self.start + self.size


class Profile(Struct, frozen=True, kw_only=True):
    """One size of partition. A share that gets it is booked at this memory and these cores, whatever it asked."""

    name: str
    memory_mib: int
    cores: int = 0
    units: tuple[int, ...] = ()  # Of its device's.
    spans: tuple[Span, ...] = ()  # Where it may lie, the preferred first. Empty if that does not matter.


class Partitioning(Struct, frozen=True, kw_only=True, cache_hash=True):
    """How one model of device can be cut. It names no device, so all that are alike share it."""

    profiles: tuple[Profile, ...]  # Smallest first.
    units: tuple[int, ...] = ()  # What else the partitions use up, such as AI cores and AI CPUs.
    required: bool = False  # Every share is a partition. Otherwise only those that ask to be.
    by_cores: bool = False  # The profile must have the cores that are asked for. Otherwise it must have the memory.
    falls_back: bool = False  # A larger profile will do when the smallest that is large enough has no room.
    repeats: bool = False  # One container's partitions may share a device.

    def profile_named(self, name: str) -> Profile | None:
        return next((profile for profile in self.profiles if profile.name == name), None)


class Partition(Struct, frozen=True, gc=False):
    """The partition that a share has. Its units are those of the device's profile of that name."""

    profile: str
    span: Span | None = None
