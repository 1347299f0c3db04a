"""Reads which devices a bound pod holds, from Moorage's own record or from another scheduler's."""

import contextlib
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from moorage.dialects import native, objects, quantity
from moorage.dialects.amounts import amounts_of
from moorage.dialects.catalog import Catalog
from moorage.dialects.hami import keys as hami_keys
from moorage.dialects.hami import records as hami
from moorage.dialects.resources import containers
from moorage.dialects.vendors import Protocol, Vendor
from moorage.dialects.xpu import keys as xpu_keys
from moorage.dialects.xpu import records as xpu
from moorage.model.devices import Grant, Role, Share
from moorage.model.errors import InvalidInput


class NoRecord(InvalidInput):
    """The pod asks for devices, and nothing says which it got."""


def read_grants(pod: objects.Pod, vendors: Sequence[Vendor], catalog: Catalog) -> tuple[Grant, ...]:
    """Those of all its containers, running or not. `vendors` are the ones whose devices it asks for.

    Another scheduler's record counts only for those, since its plugin gives nothing to a pod that does not ask.
    """
    annotations = pod.metadata.annotations
    foreign = {v.family: _read_foreign(pod, v, catalog) for v in vendors if annotations.get(v.record)}
    only_foreign = bool(foreign) and len(foreign) == len(vendors)
    own: dict[str, tuple[Share, ...]] = {}
    if only_foreign:
        with contextlib.suppress(InvalidInput):
            own = native.read_grant(annotations[native.GRANT]) if native.GRANT in annotations else {}
    elif native.GRANT in annotations:
        own = native.read_grant(annotations[native.GRANT])
    elif vendors:
        raise NoRecord(f"annotation {native.GRANT} is missing")
    grants = []
    for place, (container, role) in enumerate(containers(pod.spec)):
        name, amounts = container.name, amounts_of(container)
        counts = {v.family: quantity.amount(v.count, amounts[v.count]) for v in vendors if v.count in amounts}
        listed = own.pop(name, ())
        held = {family: record[place] for family, record in foreign.items() if place in record} if foreign else {}
        if held and listed:
            held = {family: tuple(_completed(s, listed) for s in shares) for family, shares in held.items()}
            taken = {share.device for shares in held.values() for share in shares}
            listed = tuple(share for share in listed if share.device not in taken)
        if not only_foreign:
            held |= _by_family(listed, {f: count for f, count in counts.items() if count and f not in foreign})
        for family, count in counts.items():
            key = catalog.families[family].record if family in foreign else native.GRANT
            _check_count(held.get(family, ()), count, name, key)
        grants += [Grant(name, role, shares, family) for family, shares in held.items() if shares]
    if own and not only_foreign:
        grants += [Grant(stranger, Role.APP, shares) for stranger, shares in own.items()]
    return tuple(grants)


def places_asking(pod: objects.Pod, vendor: Vendor) -> list[int]:
    """Those of the containers that ask for the vendor's devices, in start order."""
    return [
        place
        for place, (container, _) in enumerate(containers(pod.spec))
        if quantity.amount(vendor.count, amounts_of(container).get(vendor.count, 0))
    ]


def _read_foreign(pod: objects.Pod, vendor: Vendor, catalog: Catalog) -> hami.Held:
    annotations, spec, asking = pod.metadata.annotations, pod.spec, places_asking(pod, vendor)
    key = xpu_keys.NODE if vendor.protocol is Protocol.XPU else hami_keys.NODE
    if spec.node_name and (named := annotations.get(key)) and named != spec.node_name:
        raise InvalidInput(f"annotation {key} says that its devices are on another node")
    if vendor.protocol is Protocol.XPU:
        return xpu.read_record(annotations, vendor, asking, catalog.xpu_chips)
    return hami.read_record(annotations, vendor, asking, len(spec.init_containers) + len(spec.containers))


def _completed(share: Share, own: Sequence[Share]) -> Share:
    """Where Moorage's record agrees, it adds what the other has no field for, and what editing the pod cannot lift."""
    for other in own:
        # A partition's cores are its profile's, which some records leave out.
        cores = max(other.cores, share.cores) if share.partition else share.cores
        if other == replace(share, cores=cores, sole=other.sole, sharing=other.sharing):
            return replace(other, sole=other.sole or share.sole)
    return share


def _by_family(shares: tuple[Share, ...], counts: Mapping[str, int]) -> dict[str, tuple[Share, ...]]:
    """A container's shares are listed in the order of its asks."""
    *families, last = counts or [""]
    held = {}
    for family in families:
        held[family], shares = shares[: counts[family]], shares[counts[family] :]
    return held | {last: shares}


def _check_count(shares: Sequence[Share], asked: int, container: str, key: str) -> None:
    # MIG instances count apart though they be on one card.
    if (named := len({(share.device, share.partition and share.partition.span) for share in shares})) < asked:
        raise InvalidInput(f"annotation {key} names {named} of the {asked} devices of container {container!r}")
