"""Describes a node's chips. A chip needs its ids, name, memory and vNPUs to be listed, and may lack the rest."""

from ctypes import c_int8, c_int32
from ipaddress import ip_address
from pathlib import Path

from msgspec import structs

from moorage.drivers.dcmi import layouts, vnpus
from moorage.drivers.dcmi.api import UNSET, Api, Die, optional
from moorage.drivers.dcmi.census import Census, Identity
from moorage.drivers.dcmi.library import CallFailed
from moorage.drivers.dcmi.numa import numa_of
from moorage.drivers.dcmi.products import ASCEND_A3, ASCEND_A5, VENDOR, Chip, survey_of
from moorage.drivers.protocol import Instance, Survey
from moorage.model.devices import MAX_MEMORY_MIB

_MAX_AI_CORES = 64  # More is an error code that was passed off as a count.


def survey(api: Api, census: Census, sysfs: Path) -> Survey:
    version = optional(api.version) or ""
    if not census.chips:
        return Survey(vendor=VENDOR, driver_version=version, problems=census.problems)
    chips: list[Chip] = []
    instances: list[Instance] = []
    problems = list(census.problems)
    for identity in census.chips:
        try:
            chip, its_instances = describe(api, identity, sysfs)
        except CallFailed as error:
            problems.append(f"{identity.id} ({identity.address}): {error}")
        else:
            chips.append(chip)
            instances += its_instances
    first = census.chips[0]
    described = structs.replace(
        survey_of(first.family, first.board_id, chips, silent=len(problems)),
        driver_version=version,
        problems=tuple(problems),
        instances=tuple(instances),
        mainboard_id=next((found for chip in census.chips if (found := _mainboard_id(api, chip)) is not None), None),
    )
    if (pod := next(filter(None, (_super_pod(api, chip) for chip in census.chips)), None)) is None:
        return described
    return structs.replace(
        described,
        super_pod=c_int32(pod.super_pod_id).value,
        super_pod_type=c_int8(pod.type).value,  # Some drivers fill only one byte.
        rack=c_int32(pod.chassis_id).value,
        server_index=c_int32(pod.server_id).value,
    )


def describe(api: Api, chip: Identity, sysfs: Path) -> tuple[Chip, list[Instance]]:
    address = chip.address
    memory_mib = (api.hbm(address) if chip.family.hbm else api.ddr(address)).size_mib
    if not 0 < memory_mib <= MAX_MEMORY_MIB:
        raise CallFailed(f"the driver gives it {memory_mib} MiB of memory")
    total, pod = _total_resource(api, chip), _super_pod(api, chip)
    core_counts = (total.computing.ai_cores if total else 0, chip.ai_cores)
    described = Chip(
        physical_id=chip.physical_id,
        logic_id=chip.logic_id,
        card=address.card,
        name=chip.name,
        memory_mib=memory_mib,
        ai_cores=next((int(count) for count in core_counts if 1 <= count <= _MAX_AI_CORES), 0),
        ai_cpus=total.computing.ai_cpus if total else 0,
        numa=numa_of(api, address, sysfs),
        product=optional(lambda: api.product(address)) or "",
        ip=_ip(api, chip, v6=False) or _ip(api, chip, v6=True),
        die_id=_die_id(api, chip),
        super_device_id=pod.super_device_id if pod and pod.super_device_id != UNSET else None,
        brother_card=optional(lambda: api.brother_card(address)) if chip.family == ASCEND_A3 else None,
        splits=total is not None,
    )
    return described, vnpus.instances_of(api, chip, total) if total else []


def _total_resource(api: Api, chip: Identity) -> layouts.TotalResource | None:
    try:
        return api.total_resource(chip.address)
    except CallFailed as error:
        if chip.family.vnpus and not error.unsupported:
            raise  # It may be split, and then must not be offered whole.
        return None


def _super_pod(api: Api, chip: Identity) -> layouts.SuperPodInfo | None:
    return optional(lambda: api.super_pod(chip.address)) if chip.family.super_pods else None


def _mainboard_id(api: Api, chip: Identity) -> int | None:
    found = optional(lambda: api.mainboard_id(chip.address))
    return None if found is None or found < 0 else found


def _ip(api: Api, chip: Identity, *, v6: bool) -> str:
    if (found := optional(lambda: api.ip(chip.address, v6=v6))) is None:
        return ""
    address = ip_address(bytes(found.octets)[: 16 if found.type == 1 else 4])
    # No other node could reach either.
    return "" if address.is_unspecified or (address.version == 6 and address.is_link_local) else str(address)


def _die_id(api: Api, chip: Identity) -> str:
    die = optional(lambda: api.die(chip.address, Die.DDIE if chip.family == ASCEND_A5 else Die.VDIE))
    return "-".join(f"{word:08X}" for word in die.words) if die and any(die.words) else ""
