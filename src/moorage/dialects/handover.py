"""What is written on a pod so that whichever plugin serves its node hands it the devices that were booked."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from operator import attrgetter

from msgspec import Struct

from moorage.dialects import limits, native, objects
from moorage.dialects.catalog import DEFAULT_CATALOG, Catalog
from moorage.dialects.grants import places_asking, read_grants
from moorage.dialects.hami import keys as hami_keys
from moorage.dialects.hami import records as hami
from moorage.dialects.names import is_label_value
from moorage.dialects.resources import node_resources
from moorage.dialects.vendors import NVIDIA, Protocol
from moorage.dialects.xpu import keys as xpu_keys
from moorage.dialects.xpu import records as xpu
from moorage.model.devices import Grant
from moorage.model.errors import InvalidInput
from moorage.model.nodes import Node
from moorage.model.requests import Booking

_plugin_of = attrgetter("plugin")
_ALLOCATING = "allocating"


class Outline(Struct, frozen=True, cache_hash=True):
    """All that a handover needs to know of a pod."""

    containers: tuple[str, ...]  # In start order.
    stale: tuple[str, ...] = ()  # A scheduler's annotations that it arrived with, say from a copied manifest.
    wires: limits.Wires = ()


class Handover(Struct, frozen=True, gc=False):
    annotations: dict[str, str]  # For the Binding.
    labels: dict[str, str] = {}
    locks: tuple[str, ...] = ()  # The node's annotations that must be held first, in the order to take them.


def outline_of(pod: objects.Pod, catalog: Catalog = DEFAULT_CATALOG) -> Outline:
    outputs = catalog.output_keys
    containers = (*pod.spec.init_containers, *pod.spec.containers)
    stale = tuple([key for key in pod.metadata.annotations if key in outputs or key == native.GRANT])
    return _outline(tuple([container.name for container in containers]), stale, limits.wires_of(containers))


def handover(
    outline: Outline, node: Node, booking: Booking, now: datetime, catalog: Catalog = DEFAULT_CATALOG
) -> Handover:
    annotations = dict.fromkeys(outline.stale, "")
    if booking.grants or native.GRANT in annotations:
        annotations[native.GRANT] = native.write_grant(booking.grants)
    if outline.wires:  # On any node, since a wired variable hides the one that another plugin sets.
        annotations |= _limit_annotations(outline.wires, booking.grants, node)
    if not (booking.grants and any(map(_plugin_of, node.devices))):
        return Handover(annotations)
    labels, locks, seconds = {}, set(), str(int(now.timestamp()))
    for family, held in _by_plugin(booking.grants, outline.containers, node).items():
        vendor = catalog.families[family]
        if vendor.protocol is Protocol.XPU:
            annotations |= xpu.write_record(held, vendor, {device.id: device.index for device in node.devices})
            annotations[xpu_keys.NODE] = node.name
            annotations[xpu_keys.BIND_TIME] = f"{seconds}{now.microsecond:06}000"
            annotations[xpu_keys.BIND_PHASE] = _ALLOCATING
            locks.add(xpu_keys.LOCK)
            continue
        annotations |= hami.write_record(held, vendor, len(outline.containers))
        annotations[hami_keys.NODE] = node.name
        annotations[hami_keys.FILTER_TIME] = annotations[hami_keys.BIND_TIME] = seconds
        annotations[hami_keys.BIND_PHASE] = _ALLOCATING
        if vendor.chip:
            annotations[hami_keys.PREDICATE_TIME] = seconds
        if is_label_value(node.name):
            labels[hami_keys.NODE] = node.name
        locks.add(hami_keys.LOCK)
    return Handover(annotations, labels, tuple(sorted(locks)))


def refit_annotations(
    pod: objects.Pod, node: Node, old_booking: Booking, new_booking: Booking, catalog: Catalog = DEFAULT_CATALOG
) -> dict[str, str]:
    """Records that some of a bound pod's containers have other devices of a HAMi plugin. Raises InvalidInput."""
    moved = {(grant.container, grant.family): grant for grant in new_booking.grants if grant not in old_booking.grants}
    # From the pod, since a booking leaves out the init containers that have finished.
    recorded = read_grants(pod, catalog.vendors_of(node_resources(pod, catalog)), catalog)
    grants = [moved.get((grant.container, grant.family), grant) for grant in recorded]
    if not all(grant in grants for grant in moved.values()):
        raise InvalidInput("the pod's annotations record no devices for that container")
    outline, written = outline_of(pod, catalog), pod.metadata.annotations
    names = outline.containers
    annotations = {native.GRANT: native.write_grant(grants)} | _limit_annotations(outline.wires, grants, node)
    for family, held in _by_plugin(moved.values(), names, node).items():
        vendor = catalog.families[family]
        if vendor.protocol is not Protocol.HAMI or not written.get(vendor.record):
            raise InvalidInput(f"the pod has no list of {family} devices in HAMi's format")
        if any(share.partition and share.partition.span for shares in held.values() for share in shares):
            raise InvalidInput("a MIG instance cannot be moved")
        annotations |= hami.rewrite_lists(written, vendor, held, places_asking(pod, vendor), len(names))
        if vendor.chip:
            annotations |= hami.write_partitions(_by_plugin(grants, names, node)[family], vendor)
    return annotations


@lru_cache(maxsize=1024)
def _outline(containers: tuple[str, ...], stale: tuple[str, ...], wires: limits.Wires) -> Outline:
    return Outline(containers, stale, wires)


def _limit_annotations(wires: limits.Wires, grants: Sequence[Grant], node: Node) -> dict[str, str]:
    """A wire that has no limit gets an empty value, in place of any that the pod arrived with."""
    gpus = {device.id for device in node.devices if device.kind == NVIDIA}
    values = {
        container: limits.limit_variables(
            [
                share
                for grant in grants
                if grant.container == container
                for share in grant.shares
                if share.device in gpus
            ]
        )
        for container in dict(wires)
    }
    return {limits.annotation_key(container, name): values[container].get(name, "") for container, name in wires}


def _by_plugin(grants: Iterable[Grant], containers: Sequence[str], node: Node) -> Mapping[str, hami.Held]:
    plugins = {device.id: device.plugin for device in node.devices}
    by_plugin: dict[str, hami.Held] = {}
    for grant in grants:
        for share in grant.shares:
            if not (plugin := plugins.get(share.device)):
                continue
            if grant.container not in containers:
                raise InvalidInput(f"the pod has no container {grant.container!r} to give a device to")
            held, place = by_plugin.setdefault(plugin, {}), containers.index(grant.container)
            held[place] = (*held.get(place, ()), share)
    return by_plugin
