"""Moorage's own stored formats: a node's inventory and a pod's grant. docs/formats.md describes both."""

import functools
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated

import msgspec
from msgspec import Meta, Struct, field

from moorage.dialects.fields import decode_annotation
from moorage.dialects.vendors import kind_of
from moorage.dialects.wiring import Scores, Seat, wirings_of
from moorage.model.devices import MAX_DEVICES, MAX_MEMORY_MIB, WHOLE_CORES, Device, Grant, Share
from moorage.model.errors import InvalidInput
from moorage.model.partitions import Partition, Partitioning, Profile, Span
from moorage.model.wiring import MAX_LINK_SCORE, Wiring

INVENTORY = "moorage.dev/devices"
AGENT_NOTICE = "moorage.dev/agent-notice"  # On a node: what its agent finds wrong, for people.
GRANT = "moorage.dev/grant"
_VERSION = 1

_Text = Annotated[str, Meta(min_length=1)]
_MemoryMiB = Annotated[int, Meta(ge=1, le=MAX_MEMORY_MIB)]
_Small = Annotated[int, Meta(ge=0, le=2**16)]
_Span = tuple[_Small, Annotated[int, Meta(ge=1, le=2**16)]]
_Score = Annotated[int, Meta(ge=0, le=MAX_LINK_SCORE)]
_Counts = Annotated[tuple[Annotated[int, Meta(ge=1)], ...], Meta(min_length=1, max_length=MAX_DEVICES)]


class _ProfileRecord(Struct, frozen=True, omit_defaults=True):
    name: _Text
    memory_mib: _MemoryMiB = field(name="memoryMiB")
    cores: _Small = 0
    units: tuple[_Small, ...] = ()
    spans: tuple[_Span, ...] = ()


class PartitioningRecord(Struct, frozen=True, omit_defaults=True, rename="camel"):
    profiles: Annotated[tuple[_ProfileRecord, ...], Meta(max_length=64)]
    units: tuple[_Small, ...] = ()
    required: bool = False
    by_cores: bool = False
    falls_back: bool = False
    repeats: bool = False


class DeviceRecord(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    id: _Text
    index: Annotated[int, Meta(ge=0)]
    vendor: _Text
    model: str
    memory_mib: _MemoryMiB = field(name="memoryMiB")
    slots: Annotated[int, Meta(ge=0, le=2**30)]
    healthy: bool
    numa: int | None = None
    cores: Annotated[int, Meta(ge=1, le=2**16)] = WHOLE_CORES
    ring: Annotated[int, Meta(ge=0)] | None = None
    module: Annotated[int, Meta(ge=0)] | None = None
    closed: str = ""
    evict: bool = False
    networked: bool = True
    dedicated: bool = False
    mode: str = ""
    numbered: bool = False
    partitioning: str = ""  # The name of one of the inventory's.
    enforced: bool = False
    ip: str = ""


class Inventory(Struct, omit_defaults=True):
    version: int
    devices: Annotated[list[DeviceRecord], Meta(max_length=MAX_DEVICES)]
    links: tuple[tuple[_Score, ...], ...] = ()  # In the order of `devices`.
    counts: dict[str, _Counts] = {}  # By vendor.
    partitionings: dict[str, PartitioningRecord] = {}


class _ShareRecord(Struct, omit_defaults=True, gc=False):
    id: _Text
    memory_mib: _MemoryMiB = field(name="memoryMiB")
    cores: _Small
    sole: bool = False
    sharing: str = ""
    profile: str = ""
    span: _Span | None = None
    number: _Small | None = None


class _GrantRecord(Struct):
    version: int
    containers: dict[str, Annotated[list[_ShareRecord], Meta(max_length=MAX_DEVICES)]]


def read_inventory(text: str) -> tuple[tuple[Device, ...], tuple[Wiring, ...]]:
    inventory = decode_annotation(INVENTORY, text, Inventory, _VERSION)
    records = inventory.devices
    if len({record.id for record in records}) < len(records):
        twice = Counter(record.id for record in records).most_common(1)[0][0]
        raise InvalidInput(f"annotation {INVENTORY} lists the device {twice!r} more than once")
    order = sorted(range(len(records)), key=lambda listed: records[listed].index)
    devices = tuple(
        Device(
            id=record.id,
            index=record.index,
            kind=kind_of(record.vendor, record.model),
            model=sys.intern(record.model),
            memory_mib=record.memory_mib,
            slots=record.slots,
            cores=record.cores,
            numa=record.numa or 0,
            healthy=record.healthy,
            closed=record.closed,
            evict=record.evict,
            networked=record.networked,
            dedicated=record.dedicated,
            mode=record.mode,
            numbered=record.numbered,
            partitioning=_partitioning(inventory, record) if record.partitioning else None,
            enforced=record.enforced,
        )
        for record in map(records.__getitem__, order)
    )
    try:
        return devices, wirings_of(_seats(inventory, order, devices), _scores(inventory.links, order))
    except InvalidInput as error:
        raise InvalidInput(f"annotation {INVENTORY} {error}") from None


def write_inventory(
    devices: Iterable[DeviceRecord],
    links: Scores = (),
    counts: Mapping[str, tuple[int, ...]] | None = None,
    partitionings: Mapping[str, Partitioning] | None = None,
) -> str:
    records = {
        name: PartitioningRecord(
            tuple(
                _ProfileRecord(p.name, p.memory_mib, p.cores, p.units, tuple((s.start, s.size) for s in p.spans))
                for p in each.profiles
            ),
            each.units,
            each.required,
            each.by_cores,
            each.falls_back,
            each.repeats,
        )
        for name, each in (partitionings or {}).items()
    }
    return msgspec.json.encode(Inventory(_VERSION, list(devices), links, dict(counts or {}), records)).decode()


def _partitioning(inventory: Inventory, device: DeviceRecord) -> Partitioning:
    if (record := inventory.partitionings.get(device.partitioning)) is None:
        raise InvalidInput(f"annotation {INVENTORY} does not describe the partitioning {device.partitioning!r}")
    if any(len(profile.units) not in (0, len(record.units)) for profile in record.profiles):
        raise InvalidInput(f"annotation {INVENTORY} has a profile whose units are not those of {device.partitioning!r}")
    return _shared_partitioning(record)


@functools.lru_cache(maxsize=256)
def _shared_partitioning(record: PartitioningRecord) -> Partitioning:
    return Partitioning(
        profiles=tuple(
            Profile(
                name=p.name,
                memory_mib=p.memory_mib,
                cores=p.cores,
                units=p.units,
                spans=tuple(Span(*s) for s in p.spans),
            )
            for p in record.profiles
        ),
        units=record.units,
        required=record.required,
        by_cores=record.by_cores,
        falls_back=record.falls_back,
        repeats=record.repeats,
    )


def _seats(inventory: Inventory, order: Sequence[int], devices: Sequence[Device]) -> tuple[Seat, ...]:
    records, counts = inventory.devices, inventory.counts
    # A misspelt vendor would otherwise lift the rule unnoticed.
    if counts and (strangers := counts.keys() - {record.vendor for record in records}):
        raise InvalidInput(f"has counts for the vendor {min(strangers)!r}, which none of its devices has")
    return tuple(
        Seat(device.kind, device.numa, record.ring, record.module, counts.get(record.vendor, ()))
        for device, record in zip(devices, map(records.__getitem__, order), strict=True)
    )


def _scores(links: Scores, order: list[int]) -> Scores:
    if links and {len(links), *map(len, links)} != {len(order)}:
        raise InvalidInput(f"lists {len(order)} devices, so its links must be {len(order)} rows of {len(order)} scores")
    if not links or order == sorted(order):
        return links
    return tuple(tuple(links[a][b] for b in order) for a in order)


def read_grant(text: str) -> dict[str, tuple[Share, ...]]:
    """Shares by container name."""
    return {
        container: tuple(map(_share, records))
        for container, records in decode_annotation(GRANT, text, _GrantRecord, _VERSION).containers.items()
    }


def write_grant(grants: Iterable[Grant]) -> str:
    containers: dict[str, list[_ShareRecord]] = {}
    for grant in grants:
        records = containers.setdefault(grant.container, [])
        records += map(_record, grant.shares)
    return msgspec.json.encode(_GrantRecord(_VERSION, containers)).decode()


def _share(record: _ShareRecord) -> Share:
    partition = Partition(record.profile, Span(*record.span) if record.span else None) if record.profile else None
    return Share(record.id, record.memory_mib, record.cores, record.sole, record.sharing, partition, record.number)


def _record(share: Share) -> _ShareRecord:
    record = _ShareRecord(
        share.device, share.memory_mib, share.cores, share.sole, share.sharing, "", None, share.number
    )
    if partition := share.partition:
        record.profile = partition.profile
        record.span = (partition.span.start, partition.span.size) if partition.span else None
    return record
