"""The arithmetic of running pods inside a bundle."""

from collections import Counter
from collections.abc import Iterable

from moorage.model.devices import Grant, Kind, Role, Share
from moorage.model.gangs import Bundle
from moorage.model.requests import Booking, Request
from moorage.placement.books import NO_LOAD, Load, NodeBook, peak_loads
from moorage.placement.fit import fit
from moorage.placement.preferences import tightest


def remainder(reserved: Booking, tenants: Iterable[Booking]) -> Booking:
    """What is left of a bundle beside its pods."""
    resources: Counter[str] = Counter(dict(reserved.resources))
    unnamed: Counter[Kind] = Counter(dict(reserved.unnamed))
    loads = peak_loads(reserved.grants)
    for tenant in tenants:
        resources -= Counter(dict(tenant.resources))
        unnamed -= Counter(dict(tenant.unnamed))
        for device, taken in peak_loads(tenant.grants).items():
            if left := loads.get(device):
                loads[device] = Load(max(left.memory_mib - taken.memory_mib, 0), max(left.cores - taken.cores, 0))
    shares = tuple(
        Share(id, load.memory_mib, load.cores) for id, load in loads.items() if load.memory_mib or load.cores
    )
    return Booking(
        node=reserved.node,
        resources=tuple(resources.items()),
        grants=(Grant("", Role.APP, shares),) if shares else (),
        unnamed=tuple(unnamed.items()),
    )


def within_limits(bundle: Bundle, left: Booking, request: Request) -> bool:
    """A quick test that passes every pod which `fit_inside` would."""
    if request.asks and not (left.grants or left.unnamed):
        return False
    amounts = dict(left.resources)
    return all(amount <= amounts.get(name, 0) for name, amount in request.resources if name in bundle.limited)


def fit_inside(draft: NodeBook, reserved: Booking, left: Booking, request: Request) -> Booking | None:
    """Fit a pod to a bundle's devices. `draft` is the node without the bundle's reservation, and is spoiled."""
    whole, loads, unnamed = peak_loads(reserved.grants), peak_loads(left.grants), Counter(dict(left.unnamed))
    for used in draft.devices:
        device = used.device
        if device.anonymous:
            if not used.tenants:
                used.tenants = int(unnamed[device.kind] <= 0)
                unnamed[device.kind] -= 1
            continue
        load = loads.get(device.id, NO_LOAD)
        used.memory_mib = max(used.memory_mib, device.memory_mib - load.memory_mib)
        if whole.get(device.id, NO_LOAD).cores:
            used.cores = max(used.cores, device.cores - load.cores)
    return fit(draft, request, tightest)
