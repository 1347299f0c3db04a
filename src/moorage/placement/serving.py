"""Whether one device can serve an ask, and with which shares."""

from collections import Counter
from collections.abc import Iterator
from itertools import zip_longest

from moorage.model.devices import ANY_DEVICE, WHOLE_CORES, Ask, Device, DeviceSelector, Share
from moorage.model.partitions import Partition, Profile
from moorage.placement.books import DeviceBook, NodeBook
from moorage.placement.loads import NO_LOAD, NO_MARKS, Load, marks_of
from moorage.placement.misses import Cause, Miss
from moorage.placement.sizes import size_on


def device_miss(book: NodeBook, used: DeviceBook, ask: Ask, own: Load) -> Miss | None:
    """The first test that one device fails for an ask, given what the same pod holds of it at the same time."""
    device = used.device
    if device.kind != ask.kind:
        return Miss(Cause.TOO_FEW_DEVICES)
    if ask.selector is not ANY_DEVICE and (miss := _selector_miss(ask.selector, device)):
        return miss
    if (device.anonymous or device.dedicated) and not ask.wants_whole:
        return Miss(
            Cause.WHOLE_ONLY, subject="is set to dedicate them" if device.dedicated else "publishes no device inventory"
        )
    if book.closed_kinds and ask.kind in book.closed_kinds:
        return Miss(Cause.UNACCOUNTED_DEVICES, subject=book.closed_kinds[ask.kind])
    if not device.healthy:
        return Miss(Cause.UNHEALTHY, subject=device.id)
    if device.closed:
        return Miss(Cause.DEVICE_CLOSED, subject=f"{device.id} {device.closed}")
    if book.faults and device.id in book.faults:
        return Miss(Cause.CONTRADICTION, subject=f"{device.id} {book.faults[device.id]}")
    tenants = used.tenants + own.tenants
    if device.anonymous:
        if ask.one_numa and ask.count > 1:  # The kubelet picks, so nothing can be promised.
            return Miss(Cause.NUMA)
        return Miss(Cause.DEVICE_TAKEN, 1, 1) if tenants else None
    if device.partitioning or ask.partitioned:
        size = size_on(ask, device)
        if size.profiles == ():
            return Miss(Cause.NO_PROFILE)
        memory, cores, is_cut = size.memory_mib, size.free_cores, size.profiles is not None
    else:
        # As `size_on` would say. This is the hottest path of all.
        memory, cores, is_cut = ask.memory_on(device.memory_mib), ask.cores_on(device.cores) or 1, False
    if (short := used.memory_mib + own.memory_mib + memory - device.memory_mib) > 0:
        return Miss(Cause.DEVICE_MEMORY, short, memory)
    if used.sole_tenants or own.sole_tenants:
        return Miss(Cause.DEVICE_TAKEN, 1, 1)
    # A pod's own partitions are left out, so that the order of its containers does not matter.
    if cores and (short := used.cores + (0 if is_cut else own.cores) + cores - device.cores) > 0:
        return Miss(Cause.DEVICE_CORES, -(-short * 100 // device.cores), -(-cores * 100 // device.cores))
    if tenants and (ask.sole or ask.cores >= WHOLE_CORES):
        return Miss(Cause.DEVICE_SHARED, 1, 1)
    if tenants >= device.slots:
        return Miss(Cause.DEVICE_SLOTS, 1, 1)
    if ask.sharing or used.marks or own.marks:
        others = marks_of(used.marks, used.tenants).sharings | marks_of(own.marks, own.tenants).sharings
        if others := others - {ask.sharing}:
            return Miss(Cause.SHARING, 1, 1, repr(min(others)) if min(others) else "the default")
    lacks_partition = next(shares_on(used, ask, own), None) is None if is_cut else used.only
    return Miss(Cause.NO_PARTITION, 1, 1) if lacks_partition else None


def shares_on(used: DeviceBook, ask: Ask, own: Load) -> Iterator[Share]:
    """The shares that a device which passes `device_miss` has room for, the preferred first."""
    device = used.device
    if not (device.partitioning and (profiles := size_on(ask, device).profiles)):
        yield plain_share(ask, device)
    elif used.only is None:
        for profile in profiles:
            for partition in free_partitions(used, profile, own):
                yield cut_share(ask, device, profile, partition)
    else:
        left = Counter(used.only) - Counter((own.marks or NO_MARKS).partitions)
        ladder = device.partitioning.profiles
        for profile in ladder[min(map(ladder.index, profiles)) :]:
            for partition in free_partitions(used, profile, own):
                if partition in left:
                    yield cut_share(ask, device, profile, partition)


def plain_share(ask: Ask, device: Device) -> Share:
    memory = size_on(ask, device).memory_mib if ask.partitioned else ask.memory_on(device.memory_mib)
    return Share(device.id, memory, ask.cores_on(device.cores), ask.alone, ask.sharing)


def cut_share(ask: Ask, device: Device, profile: Profile, partition: Partition) -> Share:
    return Share(device.id, profile.memory_mib, profile.cores, ask.alone, ask.sharing, partition)


def free_partitions(used: DeviceBook, profile: Profile, own: Load) -> Iterator[Partition]:
    if _room_by_amounts(used, profile, own) > 0:
        others, own_marks = used.marks or NO_MARKS, own.marks or NO_MARKS
        for span in profile.spans or (None,):
            if others.leave_free(span) and own_marks.leave_free(span):
                yield Partition(profile.name, span)


def is_cut_up(used: DeviceBook) -> bool:
    """Whether it is shared only by partition, and has room for none."""
    partitioning = used.device.partitioning
    if not (partitioning and partitioning.required):
        return False
    return not any(any(free_partitions(used, profile, NO_LOAD)) for profile in partitioning.profiles)


def most_shares(used: DeviceBook, ask: Ask, own: Load) -> int:
    """Never fewer than the partitions of this ask that a device has room for together."""
    profiles = size_on(ask, used.device).profiles or ()
    if used.only is not None:
        return len(used.only)
    if len(profiles) == 1:
        most = _room_by_amounts(used, profiles[0], own)
    else:
        most = used.device.slots - used.tenants - own.tenants
    spans = [share.partition.span for share in shares_on(used, ask, own) if share.partition]
    if not all(spans):
        return most
    apart = end = 0
    for stop, start in sorted((span.start + span.size, span.start) for span in spans if span):
        if not apart or start >= end:
            apart, end = apart + 1, stop
    return min(most, apart)


def _room_by_amounts(used: DeviceBook, profile: Profile, own: Load) -> int:
    """How many of a profile the free slots, memory and units would allow."""
    device = used.device
    room = device.slots - used.tenants - own.tenants
    if profile.memory_mib:
        room = min(room, (device.memory_mib - used.memory_mib - own.memory_mib) // profile.memory_mib)
    if profile.units and device.partitioning:
        held = (used.marks or NO_MARKS).units, (own.marks or NO_MARKS).units
        for each, total, *taken in zip_longest(profile.units, device.partitioning.units, *held, fillvalue=0):
            if each:
                room = min(room, (total - sum(taken)) // each)
    return max(room, 0)


def _selector_miss(selector: DeviceSelector, device: Device) -> Miss | None:
    if not selector.accepts(device.model):
        return Miss(Cause.MODEL, subject=device.model)
    if selector.barred_builds and (device.model, device.memory_mib) in selector.barred_builds:
        return Miss(Cause.MODEL, subject=f"{device.model} with {device.memory_mib:,} MiB")
    if selector.modes and not selector.accepts_mode(device.mode):
        return Miss(Cause.MODE, subject=device.mode)
    if (selector.ids or selector.barred_ids) and (device.anonymous or not selector.accepts_id(device.id)):
        return Miss(Cause.DEVICE_ID)
    if selector.networked and not device.networked:
        return Miss(Cause.NO_NETWORK, subject=device.id)
    return None
