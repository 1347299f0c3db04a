"""Reads the devices that volcano-xpu's plugin has registered on a node."""

import sys
from collections.abc import Sequence
from functools import lru_cache

from moorage.dialects import lists
from moorage.dialects.vendors import Chip, Vendor
from moorage.dialects.xpu import keys
from moorage.dialects.xpu.asks import HARD_MEMORY_MIB
from moorage.model.devices import MAX_MEMORY_MIB, WHOLE_CORES, Device
from moorage.model.errors import InvalidInput
from moorage.model.partitions import Partitioning, Profile


def read_register(text: str, vendor: Vendor, chips: Sequence[Chip]) -> tuple[Device, ...]:
    try:
        devices = sorted((_device(fields, vendor, chips) for fields in lists.records(text)), key=lambda d: d.index)
        if not devices:
            raise InvalidInput(f"is {lists.quoted(text)}, which lists no device")
        if [device.index for device in devices] != list(range(len(devices))):
            raise InvalidInput(f"does not number its devices from 0 to {len(devices) - 1}")
    except InvalidInput as error:
        raise InvalidInput(f"annotation {vendor.register} {error}") from None
    return tuple(devices)


def cores_of(ai_cores: int, chip: Chip) -> int:
    """Rounded down, so that a template has the percentage exactly when it has the AI cores."""
    return ai_cores * WHOLE_CORES // chip.ai_cores


def _device(fields: list[str], vendor: Vendor, chips: Sequence[Chip]) -> Device:
    if len(fields) not in (8, 9) or not fields[1] or fields[7] not in (keys.SOFT, keys.HARD):
        raise lists.misshapen(fields, "INDEX,DIE,SLOTS,MEMORY,TYPE,HEALTH,NUMA,soft|hard,CORES")
    index, die, slots, memory, model, health, numa, mode = fields[:8]
    chip = next((chip for chip in chips if chip.name == model.removeprefix(keys.MODEL_PREFIX)), None)
    return Device(
        id=lists.device_id(die),
        index=lists.integer(index),
        kind=vendor.kind,
        model=sys.intern(model),
        memory_mib=lists.integer(memory, MAX_MEMORY_MIB, least=1),
        slots=lists.integer(slots),
        numa=lists.integer(numa, least=-1),
        healthy=lists.truth(health),
        mode=sys.intern(mode),
        partitioning=_partitioning(chip) if mode == keys.HARD else None,
        numbered=True,
        plugin=vendor.family,
    )


@lru_cache(maxsize=256)
def _partitioning(chip: Chip | None) -> Partitioning:
    """A chip with no known templates is given only whole."""
    units = (chip.ai_cores, chip.ai_cpus) if chip else (1, 1)
    profiles = [
        Profile(
            name=t.name, memory_mib=HARD_MEMORY_MIB, cores=cores_of(t.ai_cores, chip), units=(t.ai_cores, t.ai_cpus)
        )
        for t in (sorted(chip.templates, key=lambda t: (t.ai_cores, t.ai_cpus)) if chip else ())
        if chip and t.ai_cores < chip.ai_cores
    ]
    full = Profile(name=keys.FULL, memory_mib=HARD_MEMORY_MIB, cores=WHOLE_CORES, units=units)
    return Partitioning(profiles=(*profiles, full), units=units, required=True, by_cores=True)
