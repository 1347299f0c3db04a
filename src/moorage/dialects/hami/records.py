"""The annotations in which HAMi records a pod's devices of one vendor."""

from collections.abc import Collection, Mapping, Sequence
from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from moorage.dialects import lists
from moorage.dialects.hami import keys
from moorage.dialects.hami.asks import is_soft
from moorage.dialects.hami.policies import wants_devices_alone
from moorage.dialects.hami.registers import Placement, decode
from moorage.dialects.vendors import NVIDIA, Chip, Vendor
from moorage.model.devices import MAX_MEMORY_MIB, Share
from moorage.model.errors import InvalidInput
from moorage.model.partitions import Partition, Span

Held = dict[int, tuple[Share, ...]]  # By the container's place in start order.

_Text = Annotated[str, Meta(min_length=1)]


class _MigAllocation(
    Struct, kw_only=True, rename={"container": "containerIndex", "device": "deviceIndex", "id": "gpuUUID"}
):
    container: int = 0
    device: int = 0
    id: _Text
    profile: _Text
    placement: Placement


class _Runtime(Struct, omit_defaults=True, rename={"id": "UUID", "template": "temp"}):
    id: str = ""
    template: str = ""
    memory: int = 0
    core: int = 0


def read_record(annotations: Mapping[str, str], vendor: Vendor, asking: Sequence[int], containers: int) -> Held:
    """`asking` has the places of those of the pod's containers that ask for the vendor's devices."""
    sole = wants_devices_alone(annotations)
    sharing = keys.SOFT if vendor.chip and is_soft(annotations) else ""
    key = vendor.record
    try:
        segments = {
            index: tuple(_share(fields, sole, sharing) for fields in cards)
            for index, cards in _segments(annotations[key]).items()
        }
        places = _places(annotations[key], segments, asking, containers)
        held = {place: segments[index] for place, index in places.items()}
        if vendor.kind == NVIDIA and (text := annotations.get(key := keys.MIG_ALLOCATIONS, "")):
            return _with_instances(held, places, decode(text, _MigAllocation))
        if vendor.chip and not sharing:
            text = annotations.get(key := keys.runtime_list(vendor.family), "")
            return _with_templates(held, vendor.chip, decode(text, _Runtime) if text else [])
    except InvalidInput as error:
        raise InvalidInput(f"annotation {key} {error}") from None
    return held


def write_record(held: Held, vendor: Vendor, containers: int) -> dict[str, str]:
    """Every container has its segment, though it be empty."""
    text = "".join(f"{write_segment(held.get(place, ()), vendor)};" for place in range(containers))
    return {vendor.record: text, vendor.work_list: text} | write_partitions(held, vendor)


def write_segment(shares: Sequence[Share], vendor: Vendor) -> str:
    """One container's devices."""
    return "".join(f"{s.device},{vendor.family},{0 if vendor.slots_only else s.memory_mib},{s.cores}:" for s in shares)


def write_partitions(held: Held, vendor: Vendor) -> dict[str, str]:
    if vendor.chip:
        runtimes = [
            _Runtime(share.device, share.partition.profile if share.partition else "", share.memory_mib, share.cores)
            for place in sorted(held)
            for share in held[place]
        ]
        return {keys.runtime_list(vendor.family): msgspec.json.encode(runtimes).decode()}
    allocations = [
        {
            "containerIndex": place,
            "deviceIndex": index,
            "gpuUUID": share.device,
            "profile": share.partition.profile,
            "placement": share.partition.span,
        }
        for place in sorted(held)
        for index, share in enumerate(held[place])
        if share.partition and share.partition.span
    ]
    return {keys.MIG_ALLOCATIONS: msgspec.json.encode(allocations).decode()} if allocations else {}


def rewrite_lists(
    annotations: Mapping[str, str], vendor: Vendor, moved: Held, asking: Sequence[int], containers: int
) -> dict[str, str]:
    """Keeps the layout, which the two lists share, and leaves blank what the plugin has consumed."""
    record = annotations[vendor.record]
    places = _places(record, _segments(record), asking, containers)
    changes = {places[place]: write_segment(shares, vendor) for place, shares in moved.items()}
    return {
        key: ";".join(changes.get(index, old) if old else "" for index, old in enumerate(annotations[key].split(";")))
        for key in (vendor.record, vendor.work_list)
        if key in annotations
    }


def _segments(text: str) -> dict[int, list[list[str]]]:
    """Those that are not empty, by index. Older releases wrote an empty one as a device with no id."""
    listed = ([fields for fields in lists.records(segment) if fields[:2] != ["", ""]] for segment in text.split(";"))
    return {index: cards for index, cards in enumerate(listed) if cards}


def _places(text: str, segments: Collection[int], asking: Sequence[int], containers: int) -> dict[int, int]:
    """The segment of each container. Some releases leave out the empty ones, so order counts before position."""
    if len(segments) == len(asking):
        return dict(zip(asking, segments, strict=True))
    if text.count(";") >= containers > max(segments, default=0):
        return {index: index for index in segments}
    raise InvalidInput(f"lists the devices of {len(segments)} containers, and {len(asking)} ask for some")


def _share(fields: list[str], sole: bool, sharing: str) -> Share:
    if len(fields) < 4 or not fields[0]:
        raise lists.misshapen(fields, "ID,VENDOR,MEMORY,CORES")
    return Share(fields[0], lists.integer(fields[2], MAX_MEMORY_MIB) or 1, lists.integer(fields[3]), sole, sharing)


def _with_instances(held: Held, places: Mapping[int, int], allocations: list[_MigAllocation]) -> Held:
    by_index = {(allocation.container, allocation.device): allocation for allocation in allocations}
    if len(by_index) < len(allocations):
        raise InvalidInput("gives one device of one container two instances")
    # A release that leaves out empty segments numbers the containers by segment too.
    for numbers in (places, {place: place for place in places}):
        ids = {(numbers[place], index): s.device for place, shares in held.items() for index, s in enumerate(shares)}
        if all(ids.get(pair) == allocation.id for pair, allocation in by_index.items()):
            return {
                place: tuple(_instance(s, by_index.get((numbers[place], index))) for index, s in enumerate(shares))
                for place, shares in held.items()
            }
    raise InvalidInput("has an instance that matches none of the pod's devices")


def _instance(share: Share, allocation: _MigAllocation | None) -> Share:
    if allocation is None:
        return share
    span = Span(allocation.placement.start, allocation.placement.size)
    return replace(share, partition=Partition(allocation.profile, span))


def _with_templates(held: Held, chip: Chip, runtimes: list[_Runtime]) -> Held:
    """The plugin's own list has the last word, since the table of templates may have changed."""
    if runtimes and [r.id for r in runtimes] != [share.device for shares in held.values() for share in shares]:
        raise InvalidInput("does not list the pod's devices")
    names = iter(runtime.template for runtime in runtimes)
    return {place: tuple(_cut(share, chip, next(names, None)) for share in shares) for place, shares in held.items()}


def _cut(share: Share, chip: Chip, name: str | None) -> Share:
    if name is None:
        name = template.name if (template := chip.template_for(share.memory_mib)) else ""
    # A pod that missed the webhook is recorded at what it asked for, and holds the whole template or chip.
    size = next((t.memory_mib for t in chip.templates if t.name == name), 0)
    if not name and chip.template_for(share.memory_mib) is None and share.memory_mib < chip.allocatable_mib:
        return replace(share, sole=True)
    return replace(share, memory_mib=max(size, share.memory_mib), partition=Partition(name) if name else None)
