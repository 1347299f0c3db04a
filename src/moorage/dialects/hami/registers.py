"""Reads the devices that one of HAMi's plugins has registered on a node."""

import sys
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Raw, Struct, field
from msgspec.structs import replace

from moorage.dialects import lists
from moorage.dialects.amounts import comma_list
from moorage.dialects.hami import keys
from moorage.dialects.vendors import Chip, Vendor
from moorage.dialects.wiring import Scores, Seat, wirings_of
from moorage.inputs.json_text import MALFORMED
from moorage.model.devices import MAX_DEVICES, MAX_MEMORY_MIB, WHOLE_CORES, Device
from moorage.model.errors import InvalidInput
from moorage.model.partitions import Partitioning, Profile, Span
from moorage.model.wiring import MAX_LINK_SCORE, MAX_WIRED_DEVICES, Wiring

T = TypeVar("T")

_PAIRED_FAMILY = "Ascend910C"  # Two dies make a module.
_MOST_SLICES = 62

_Amount = Annotated[int, Meta(ge=0, le=2**30)]
_MemoryMiB = Annotated[int, Meta(ge=0, le=MAX_MEMORY_MIB)]
_Text = Annotated[str, Meta(min_length=1)]


class _Card(Struct, gc=False):
    """The plugin leaves out every field that is 0, empty or false."""

    id: _Text
    index: _Amount = 0
    count: _Amount = 0
    devmem: _MemoryMiB = 0
    devcore: Annotated[int, Meta(ge=0, le=2**16)] = 0
    type: str = ""
    numa: Annotated[int, Meta(ge=-1, le=2**30)] = 0
    mode: str = ""
    health: bool = False
    mig_profiles: Raw = field(name="migProfiles", default=Raw())
    custominfo: dict[str, Any] | None = None


class Placement(Struct, frozen=True):
    size: Annotated[int, Meta(ge=1, le=_MOST_SLICES)]
    start: Annotated[int, Meta(ge=0, le=_MOST_SLICES)] = 0


class _MigProfile(Struct, rename={"memory_mib": "memoryMB", "slices": "sliceCount"}):
    name: _Text
    memory_mib: Annotated[int, Meta(ge=1, le=MAX_MEMORY_MIB)]
    core: Annotated[int, Meta(ge=0, le=WHOLE_CORES)] = 0
    slices: _Amount = 0
    placements: list[Placement] | None = None


class _Links(Struct):
    uuid: str
    score: dict[str, Annotated[int, Meta(ge=0, le=MAX_LINK_SCORE)]] | None = None


def read_register(
    annotations: Mapping[str, str], vendor: Vendor, soft_by_default: bool
) -> tuple[tuple[Device, ...], tuple[Wiring, ...]]:
    try:
        cards = _cards(annotations[vendor.register].strip())
        soft = annotations[keys.SOFT_NODE] == "true" if keys.SOFT_NODE in annotations else soft_by_default
        cordoned = comma_list(annotations.get(vendor.cordon, ""))
        devices = tuple(_device(card, vendor, soft, card.id in cordoned) for card in cards)
    except InvalidInput as error:
        raise InvalidInput(f"annotation {vendor.register} {error}") from None
    try:
        links = annotations.get(vendor.links, "").strip()
        scores = _link_scores(links, cards) if links else _network_scores(cards) if vendor.chip else ()
    except InvalidInput as error:
        raise InvalidInput(f"annotation {vendor.links} {error}") from None
    try:
        return devices, wirings_of(_seats(cards, vendor), scores)
    except InvalidInput as error:
        raise InvalidInput(f"annotation {vendor.register} {error}") from None


def decode(text: str | bytes, type: type[T]) -> list[T]:
    """A JSON list, which Go writes as null when it is empty."""
    try:
        return _decoder(type).decode(text) or []  # type: ignore[arg-type]  # A class is hashable.
    except MALFORMED as error:
        raise InvalidInput(f"is garbled ({error})") from None


@lru_cache
def _decoder(type: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(list[type] | None)


def _cards(text: str) -> list[_Card]:
    is_json = text.startswith(("[", "{")) or "," not in text
    cards = decode(text, _Card) if is_json else [_comma_card(fields) for fields in lists.records(text)]
    if len(cards) > MAX_DEVICES:
        raise InvalidInput(f"lists {len(cards):,} devices, and a node may have {MAX_DEVICES:,}")
    if len({card.index for card in cards}) == len(cards):
        return sorted(cards, key=lambda card: card.index)
    # Older plugins give no indexes, and may list their cards in any order.
    return [replace(card, index=index) for index, card in enumerate(sorted(cards, key=lambda card: card.id))]


def _comma_card(fields: list[str]) -> _Card:
    if len(fields) not in (7, 9) or not fields[0]:
        raise lists.misshapen(fields, "ID,COUNT,MEMORY,CORES,TYPE,NUMA,HEALTH[,INDEX,MODE]")
    id, count, memory, cores, type, numa, health, index, mode = [*fields, "0", keys.SOFT][:9]
    return _Card(
        id=id,
        index=lists.integer(index),
        count=lists.integer(count),
        devmem=lists.integer(memory, MAX_MEMORY_MIB),
        devcore=lists.integer(cores, 2**16),
        type=type,
        numa=lists.integer(numa, least=-1),
        mode=mode,
        health=lists.truth(health),
    )


def _device(card: _Card, vendor: Vendor, soft: bool, cordoned: bool) -> Device:
    model, mode, memory, cores = card.type, card.mode, card.devmem, card.devcore or WHOLE_CORES
    partitioning, closed = None, "is cordoned" if cordoned else ""
    if vendor.chip:
        # Its plugin may register AI cores, but pods ask for a percentage.
        model, mode, cores = vendor.family, keys.SOFT if soft else keys.TEMPLATE, WHOLE_CORES
        partitioning = _templates(vendor.chip)
    elif vendor.slots_only:
        memory, cores = max(memory, min(card.count, MAX_MEMORY_MIB), 1), WHOLE_CORES
    elif mode == keys.MIG:
        partitioning = _mig(bytes(card.mig_profiles) or b"null")
        if not partitioning.profiles:
            closed = closed or "is in MIG mode and has no profiles"
    return Device(
        id=lists.device_id(card.id),
        index=card.index,
        kind=vendor.kind,
        model=sys.intern(model),
        memory_mib=memory or 1,
        slots=card.count,
        cores=cores,
        numa=card.numa,
        healthy=card.health,
        closed=closed if memory else "is registered with no memory",
        mode=sys.intern(mode),
        partitioning=partitioning,
        plugin=vendor.family,
    )


@lru_cache(maxsize=256)
def _templates(chip: Chip) -> Partitioning:
    # Some chips' AI CPUs are not known, and so cannot be counted.
    counted = [unit for unit, total in enumerate((chip.ai_cores, chip.ai_cpus)) if total]
    return Partitioning(
        profiles=tuple(
            Profile(name=t.name, memory_mib=t.memory_mib, units=tuple((t.ai_cores, t.ai_cpus)[u] for u in counted))
            for t in chip.templates
        ),
        units=tuple((chip.ai_cores, chip.ai_cpus)[unit] for unit in counted),
    )


@lru_cache(maxsize=256)
def _mig(raw: bytes) -> Partitioning:
    listed = sorted(decode(raw, _MigProfile), key=lambda profile: (profile.memory_mib, profile.slices))
    if len({profile.name for profile in listed}) < len(listed):
        raise InvalidInput("gives a device two MIG profiles of one name")
    profiles = tuple(
        Profile(
            name=profile.name,
            memory_mib=profile.memory_mib,
            cores=profile.core,
            spans=tuple(
                Span(placement.start, placement.size)
                # From the top, these sizes leave the places of the others free.
                for placement in sorted(
                    profile.placements, key=lambda p: p.start, reverse=profile.name.startswith(("1g.", "3g."))
                )
            ),
        )
        for profile in listed
        if profile.placements
    )
    return Partitioning(profiles=profiles, required=True, falls_back=True, repeats=True)


def _link_scores(text: str, cards: Sequence[_Card]) -> Scores:
    rows = {links.uuid: links.score or {} for links in decode(text, _Links)}
    if len(cards) > MAX_WIRED_DEVICES:
        return ()
    return tuple(tuple(rows.get(a.id, {}).get(b.id, 0) for b in cards) for a in cards)


def _network_scores(cards: Sequence[_Card]) -> Scores:
    networks = [(card.custominfo or {}).get("NetworkID") for card in cards]
    if len(cards) > MAX_WIRED_DEVICES or not all(type(network) in (int, float) for network in networks):
        return ()
    return tuple(tuple(int(a == b) for b in networks) for a in networks)


def _seats(cards: Sequence[_Card], vendor: Vendor) -> tuple[Seat, ...]:
    if not (vendor.chip and (vendor.chip.super_pod or vendor.family == _PAIRED_FAMILY)):
        return tuple(Seat(vendor.kind, card.numa) for card in cards)
    modules = [card.index // 2 for card in cards]
    # Where every module has lost a die, those that are left would pass for whole modules of one.
    counts = (1,) if len(set(modules)) == len(modules) else ()
    return tuple(Seat(vendor.kind, card.numa, None, card.index // 2, counts) for card in cards)
