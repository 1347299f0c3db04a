"""The Driver for Ascend chips."""

from collections.abc import Iterable
from pathlib import Path

from moorage.drivers.dcmi import discovery, vnpus
from moorage.drivers.dcmi.api import Api
from moorage.drivers.dcmi.census import take_census
from moorage.drivers.dcmi.library import CallFailed, Library, find, usual_directories
from moorage.drivers.dcmi.products import ASCEND_A3, partitioning_of
from moorage.drivers.dcmi.readings import reading_of
from moorage.drivers.protocol import DriverError, Instance, Reading, Survey
from moorage.model.partitions import Partition


class DcmiDriver:
    """It remembers no chip between calls, since a reset may give one another address."""

    def __init__(self, directories: Iterable[Path] | None = None, sysfs: Path = Path("/sys")) -> None:
        self._sysfs = sysfs
        library = Library(find(usual_directories() if directories is None else directories))
        try:
            self._api = Api(library)
            self._api.cards()
        except DriverError:
            library.close()
            raise

    def survey(self) -> Survey:
        return discovery.survey(self._api, take_census(self._api), self._sysfs)

    def readings(self) -> tuple[Reading, ...]:
        return tuple(reading_of(self._api, chip) for chip in take_census(self._api).chips)

    def create(self, device: str, partition: Partition) -> Instance:
        chip = take_census(self._api).chip(device)
        described, _ = discovery.describe(self._api, chip, self._sysfs)
        partitioning = partitioning_of(chip.family, described)
        if not (partitioning and partitioning.profile_named(partition.profile)):
            raise DriverError(f"{device} ({chip.name}) has no vNPU template {partition.profile!r}")
        return vnpus.create(self._api, chip, partition.profile)

    def destroy(self, instance: Instance) -> None:
        vnpus.destroy(self._api, take_census(self._api).chip(instance.device), instance)

    def separate_dies(self, separate: bool) -> None:
        if not any(chip.family == ASCEND_A3 for chip in take_census(self._api).chips):
            return
        try:
            if self._api.dies_are_separate() == separate:
                return
        except CallFailed as error:
            if error.unsupported and not separate:
                return  # A driver without the policy keeps its dies together.
        self._api.separate_dies(separate)
