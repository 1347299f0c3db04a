"""The arithmetic of running pods inside a bundle."""

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from moorage.model.devices import Grant, Kind, Role, Share
from moorage.model.gangs import Bundle
from moorage.model.partitions import Partition
from moorage.model.requests import Booking, Request
from moorage.placement.books import NodeBook
from moorage.placement.fit import fit
from moorage.placement.loads import NO_LOAD, NO_MARKS, Load, Marks, marks_of, peak_loads
from moorage.placement.preferences import member_preference

_Part = tuple[str, Share]  # With its grant's family.


def remainder(reserved: Booking, tenants: Sequence[Booking]) -> Booking:
    """What is left of a bundle beside its pods."""
    resources: Counter[str] = Counter(dict(reserved.resources))
    unnamed: Counter[Kind] = Counter(dict(reserved.unnamed))
    taken: list[tuple[str, Load]] = []
    for tenant in tenants:
        resources -= Counter(dict(tenant.resources))
        unnamed -= Counter(dict(tenant.unnamed))
        taken += peak_loads(tenant.grants).items()
    parts = [(grant.family, share) for grant in reserved.grants for share in grant.shares]
    by_family: dict[str, list[Share]] = {}
    for family, share in (*_amounts_left(parts, taken), *_partitions_left(parts, taken)):
        by_family.setdefault(family, []).append(replace(share, number=None))  # Its pods take their own.
    return Booking(
        node=reserved.node,
        resources=tuple(resources.items()),
        grants=tuple(Grant("", Role.APP, tuple(shares), family) for family, shares in by_family.items()),
        unnamed=tuple(unnamed.items()),
        account=reserved.account,
        rest_of=(reserved, *tenants),
    )


def _amounts_left(parts: Sequence[_Part], taken: Sequence[tuple[str, Load]]) -> Iterator[_Part]:
    memory: Counter[str] = Counter()
    cores: Counter[str] = Counter()
    for device, load in taken:
        memory[device] += load.memory_mib
        cores[device] += load.cores
    guarded = {device for device, load in taken if load.sole_tenants}
    for family, share in parts:
        if share.partition is None:
            device = share.device
            memory_left, cores_left = max(share.memory_mib - memory[device], 0), max(share.cores - cores[device], 0)
            memory[device] -= share.memory_mib - memory_left
            cores[device] -= share.cores - cores_left
            if memory_left or cores_left or (share.sole and device not in guarded):
                yield family, replace(share, memory_mib=memory_left, cores=cores_left)


def _partitions_left(parts: Sequence[_Part], taken: Sequence[tuple[str, Load]]) -> list[_Part]:
    """A restored bundle may have its partitions elsewhere than its pods do, so one of the same profile will match."""
    left = [part for part in parts if part[1].partition]
    held = [(device, partition) for device, load in taken for partition in (load.marks or NO_MARKS).partitions]

    def strike(device: str, partition: Partition, *, exact: bool) -> bool:
        for index, (_, share) in enumerate(left):
            own = share.partition
            if share.device == device and own and (own == partition if exact else own.profile == partition.profile):
                del left[index]
                return True
        return False

    for device, partition in [pair for pair in held if not strike(*pair, exact=True)]:
        strike(device, partition, exact=False)
    return left


def within_limits(bundle: Bundle, left: Booking, request: Request) -> bool:
    """A quick test that passes every pod which `fit_inside` would."""
    if request.asks and not (left.grants or left.unnamed):
        return False
    amounts = dict(left.resources)
    return all(amount <= amounts.get(name, 0) for name, amount in request.resources if name in bundle.limited)


def fit_inside(draft: NodeBook, reserved: Booking, left: Booking, request: Request) -> Booking | None:
    """Fit a pod to a bundle's devices. `draft` is the node without the bundle's reservation, and is spoiled.

    A partition is not cut again: each share of the pod takes one of the bundle's, whole and where it lies.
    """
    whole, loads, unnamed = peak_loads(reserved.grants), peak_loads(left.grants), Counter(dict(left.unnamed))
    for used in draft.devices:
        device = used.device
        if device.anonymous:
            if not used.tenants:
                used.tenants = int(unnamed[device.kind] <= 0)
                unnamed[device.kind] -= 1
            continue
        load, own = loads.get(device.id, NO_LOAD), whole.get(device.id, NO_LOAD)
        used.memory_mib = max(used.memory_mib, device.memory_mib - load.memory_mib)
        marks = marks_of(own.marks, own.tenants)
        used.marks = marks_of(used.marks, used.tenants).beside(Marks(marks.sharings))
        if marks.partitions or not own.tenants:
            used.only = (load.marks or NO_MARKS).partitions
        elif own.cores:
            used.cores = max(used.cores, device.cores - load.cores)
    return fit(draft, request, member_preference(request))
