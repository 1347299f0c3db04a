"""What a pod's containers take of a device, at once and in turn."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import zip_longest

from msgspec import Struct

from moorage.model.devices import WHOLE_CORES, Device, Grant, Role, Share
from moorage.model.partitions import Partition, Span


class Marks(Struct, frozen=True):
    """What tenants hold of a device that is no mere amount. Most devices have none."""

    sharings: frozenset[str] = frozenset()
    numbers: frozenset[int] = frozenset()
    partitions: tuple[Partition, ...] = ()
    units: tuple[int, ...] = ()
    fault: str = ""  # How they contradict the device or each other. It follows the device's id.
    at_odds: bool = False  # They disagree on sharing.

    def leave_free(self, span: Span | None) -> bool:
        return span is None or not any(held.span and held.span.overlaps(span) for held in self.partitions)

    def beside(self, other: "Marks") -> "Marks":
        """Both at the same time."""
        sharings, fault = self.sharings | other.sharings, self.fault or other.fault
        if not fault and not all(self.leave_free(partition.span) for partition in other.partitions):
            fault = "has partitions that overlap"
        if not fault and (twice := self.numbers & other.numbers):
            fault = f"has two tenants with the number {min(twice)}"
        disagree = bool(self.sharings and other.sharings) and len(sharings) > 1
        return Marks(
            sharings,
            self.numbers | other.numbers,
            self.partitions + other.partitions,
            tuple(map(sum, zip_longest(self.units, other.units, fillvalue=0))),
            fault,
            self.at_odds or other.at_odds or disagree,
        )

    def at_least(self, other: "Marks") -> "Marks":
        """One after the other."""
        return Marks(
            self.sharings | other.sharings,
            self.numbers | other.numbers,
            tuple((Counter(self.partitions) | Counter(other.partitions)).elements()),
            tuple(map(max, zip_longest(self.units, other.units, fillvalue=0))),
            self.fault or other.fault,
            self.at_odds or other.at_odds,
        )


NO_MARKS = Marks()
PLAIN_MARKS = Marks(frozenset([""]))


def marks_of(marks: Marks | None, tenants: int) -> Marks:
    """Plain shares keep no marks, but they do have a way of sharing."""
    return marks or (PLAIN_MARKS if tenants else NO_MARKS)


class Load(Struct, frozen=True, gc=False):
    """What a pod takes of one device."""

    memory_mib: int = 0
    cores: int = 0
    tenants: int = 0
    sole_tenants: int = 0  # Those that asked for the device alone.
    marks: Marks | None = None

    def plus(self, share: Share, device: Device | None) -> "Load":
        """With no `device`, it is taken to have 100 cores and no partitions."""
        sole = share.sole or (share.cores >= WHOLE_CORES and (device is None or device.cores == WHOLE_CORES))
        marks = self.marks
        if marks or share.partition or share.sharing or share.number is not None or (device and device.partitioning):
            marks = marks_of(marks, self.tenants).beside(_marks(share, device))
        memory, cores = self.memory_mib + share.memory_mib, self.cores + share.cores
        return Load(memory, cores, self.tenants + 1, self.sole_tenants + sole, marks)

    def at_least(self, other: "Load") -> "Load":
        marks = None
        if self.marks or other.marks:
            marks = marks_of(self.marks, self.tenants).at_least(marks_of(other.marks, other.tenants))
        return Load(
            max(self.memory_mib, other.memory_mib),
            max(self.cores, other.cores),
            max(self.tenants, other.tenants),
            max(self.sole_tenants, other.sole_tenants),
            marks,
        )


NO_LOAD = Load()
_UNKNOWN: Mapping[str, Device] = {}


def peak_loads(grants: Sequence[Grant], devices: Mapping[str, Device] = _UNKNOWN) -> dict[str, Load]:
    """The most that a pod's containers hold of each device at any one time."""
    if len(grants) == 1 and len(shares := grants[0].shares) == 1:  # Most pods.
        return {shares[0].device: NO_LOAD.plus(shares[0], devices.get(shares[0].device))}
    running: dict[str, Load] = {}
    starting: dict[str, Load] = {}
    for grant in grants:
        loads = dict(running) if grant.role is Role.INIT else running
        for share in grant.shares:
            loads[share.device] = loads.get(share.device, NO_LOAD).plus(share, devices.get(share.device))
        if grant.role is Role.INIT:
            for device, load in loads.items():
                starting[device] = load.at_least(starting.get(device, NO_LOAD))
    for device, load in starting.items():
        running[device] = load.at_least(running.get(device, NO_LOAD))
    return running


def _marks(share: Share, device: Device | None) -> Marks:
    partition, partitioning = share.partition, device.partitioning if device else None
    profile = partitioning.profile_named(partition.profile) if partition and partitioning else None
    fault = ""
    if partition is None:
        if partitioning and partitioning.required:
            fault = "is shared only by partition, but a tenant has none"
    elif partitioning is None:
        fault = f"cannot be partitioned, but a tenant has the partition {partition.profile!r}"
    elif profile is None:
        fault = f"has no profile {partition.profile!r}, but a tenant has such a partition"
    elif profile.spans and partition.span is None:
        fault = f"has a {partition.profile!r} partition with no record of where it lies"
    numbers = frozenset(() if share.number is None else (share.number,))
    partitions = (partition,) if partition else ()
    return Marks(frozenset([share.sharing]), numbers, partitions, profile.units if profile else (), fault)
