"""Lists, creates and destroys vNPUs."""

from moorage.drivers.dcmi import layouts
from moorage.drivers.dcmi.api import UNSET, Api, text_of
from moorage.drivers.dcmi.census import Identity
from moorage.drivers.dcmi.library import CallFailed
from moorage.drivers.protocol import DriverError, Instance
from moorage.model.partitions import Partition

# Some other numbers are commands to the driver: 65535 destroys all of a chip's vNPUs.
_HANDLES = {str(number): number for number in range(100, 1124)}


def instances_of(api: Api, chip: Identity, total: layouts.TotalResource) -> list[Instance]:
    return [_instance(api, chip, number) for number in _numbers(total)]


def create(api: Api, chip: Identity, template: str) -> Instance:
    number = api.create_vnpu(chip.address, template)
    if str(number) not in _HANDLES:
        raise DriverError(f"the driver gave the new vNPU on {chip.id} the number {number}, which no vNPU can have")
    try:
        return _instance(api, chip, number)
    except CallFailed as error:
        try:
            api.destroy_vnpu(chip.address, number)
        except CallFailed as second:
            raise DriverError(f"{error}, and vNPU {number} is left on {chip.id}: {second}") from None
        raise


def destroy(api: Api, chip: Identity, instance: Instance) -> None:
    if (number := _HANDLES.get(instance.handle)) is None:
        raise DriverError(f"{instance.handle!r} is not the number of a vNPU")
    if number not in _numbers(api.total_resource(chip.address)):
        return
    # Numbers are reused, so one with another template is somebody else's.
    if _instance(api, chip, number).partition.profile == instance.partition.profile:
        api.destroy_vnpu(chip.address, number)


def _numbers(total: layouts.TotalResource) -> list[int]:
    if total.vnpu_count > layouts.MAX_VNPUS:
        raise CallFailed(f"the driver counts {total.vnpu_count} vNPUs, and the most is {layouts.MAX_VNPUS}")
    return sorted(total.vnpu_ids[: total.vnpu_count])


def _instance(api: Api, chip: Identity, number: int) -> Instance:
    info = api.vnpu(chip.address, number)
    return Instance(
        device=chip.id,
        partition=Partition(text_of(info.template)),
        handle=str(number),
        memory_mib=info.computing.memory_mib,
        nodes=(f"vdavinci{number}",),
        group=None if info.group == UNSET else info.group,
    )
