"""How much of a device a share is: the larger of its parts of the memory and of the cores."""

from collections.abc import Sequence

from moorage.model.devices import Ask, Device, Grant, Share
from moorage.model.queues import WHOLE
from moorage.model.requests import Booking
from moorage.placement.books import NodeBook
from moorage.placement.loads import Load, peak_loads


def size_of(book: NodeBook | None, booking: Booking) -> dict[str, int]:
    """By model. What lies on an unknown node or device counts as nothing."""
    sizes: dict[str, int] = {}
    if book is None:
        return sizes
    if booking.rest_of:  # Sizes do not add up, so this is whatever makes a bundle and its pods count as the bundle.
        sizes = size_of(book, booking.rest_of[0])
        for tenant in booking.rest_of[1:]:
            sizes |= {model: sizes.get(model, 0) - size for model, size in size_of(book, tenant).items()}
        return sizes
    for id, load in book.loads_of(booking).items():
        if used := book.device_named(id):
            sizes[used.device.model] = sizes.get(used.device.model, 0) + _fraction(used.device, load)
    for kind, count in booking.unnamed:
        if model := next((device.model for device in book.node.devices if device.kind == kind), None):
            sizes[model] = sizes.get(model, 0) + count * WHOLE
    return sizes


def least_size(device: Device, asks: Sequence[Ask]) -> int:
    """What a pod would count as, if devices like this served all of these asks."""
    grants = []
    for ask in asks:
        memory, cores = _parts(device, _least_load(device, ask))
        grants.append(Grant(ask.container, ask.role, (Share("", ask.count * memory, ask.count * cores),)))
    peak = peak_loads(grants)[""]
    return max(peak.memory_mib, peak.cores)


def could_serve(device: Device, ask: Ask) -> bool:
    selector = ask.selector
    return (
        device.kind == ask.kind
        and selector.accepts(device.model)
        and (device.model, device.memory_mib) not in selector.barred_builds
        and (ask.wants_whole if device.anonymous else ask.memory_mib <= device.memory_mib)
    )


def _least_load(device: Device, ask: Ask) -> Load:
    memory, cores = ask.memory_on(device.memory_mib), ask.cores_on(device.cores)
    cuts = device.partitioning
    if cuts and (cuts.required or ask.partitioned):
        for profile in cuts.profiles:
            if profile.cores >= cores if cuts.by_cores else profile.memory_mib >= memory:
                return Load(profile.memory_mib, _true_cores(device, profile.cores))
    return Load(memory, cores, sole_tenants=ask.alone or device.dedicated or device.anonymous)


def _fraction(device: Device, load: Load) -> int:
    if load.marks and load.marks.partitions and device.partitioning:
        units = zip(load.marks.units, device.partitioning.units, strict=False)
        cores = _true_cores(device, load.cores, len(load.marks.partitions))
        parts = _parts(device, Load(load.memory_mib, cores))
        return max(*parts, *(taken * WHOLE // total for taken, total in units if total))
    return max(1, *_parts(device, load))


def _true_cores(device: Device, cores: int, partitions: int = 1) -> int:
    """A profile's cores are rounded up, so seven sevenths would be more than a device."""
    return cores if cores == device.cores else max(cores - partitions, 0)


def _parts(device: Device, load: Load) -> tuple[int, int]:
    """Rounded down, so that the shares which fill a device never add up to more than one."""
    if load.sole_tenants:
        return WHOLE, WHOLE
    return load.memory_mib * WHOLE // max(device.memory_mib, 1), load.cores * WHOLE // max(device.cores, 1)
