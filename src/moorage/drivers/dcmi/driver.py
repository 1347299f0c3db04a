"""The Driver and Medic for Ascend chips."""

import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from moorage.drivers.dcmi import discovery, faults, vnpus
from moorage.drivers.dcmi.api import Api, optional
from moorage.drivers.dcmi.census import Census, Identity, take_census
from moorage.drivers.dcmi.checkups import checkup_of
from moorage.drivers.dcmi.hccn import HccnTool
from moorage.drivers.dcmi.layouts import Event
from moorage.drivers.dcmi.library import CallFailed, Library, find, usual_directories
from moorage.drivers.dcmi.products import ASCEND_A3, partitioning_of
from moorage.drivers.dcmi.readings import reading_of
from moorage.drivers.dcmi.resets import Reset
from moorage.drivers.dcmi.switches import Switches
from moorage.drivers.protocol import DriverError, Instance, PartlyWatching, Reading, Survey
from moorage.model.health import Checkup, Scope, Signal
from moorage.model.partitions import Partition


class DcmiDriver:
    """Each call looks for the chips afresh, since a reset may give one another address."""

    def __init__(
        self,
        directories: Iterable[Path] | None = None,
        sysfs: Path = Path("/sys"),
        *,
        proc: Path = Path("/proc"),
        clock: Callable[[], float] = time.monotonic,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        self._sysfs, self._proc, self._clock, self._sleep = sysfs, proc, clock, sleep
        searched = list(usual_directories() if directories is None else directories)
        path = find(searched)
        self._hccn = HccnTool(path, clock)
        self._switches = Switches(searched)
        self._known: dict[str, Identity] = {}  # As last seen. Replaced whole, since the library's thread reads it.
        self._listener: Callable[[Signal], None] | None = None
        library = Library(path)
        try:
            self._api = Api(library)
            self._api.cards()
        except DriverError:
            library.close()
            raise

    def survey(self) -> Survey:
        return discovery.survey(self._api, self._census(), self._sysfs)

    def readings(self) -> tuple[Reading, ...]:
        return tuple(reading_of(self._api, chip) for chip in self._census().chips)

    def create(self, device: str, partition: Partition) -> Instance:
        chip = self._census().chip(device)
        described, _ = discovery.describe(self._api, chip, self._sysfs)
        partitioning = partitioning_of(chip.family, described)
        if not (partitioning and partitioning.profile_named(partition.profile)):
            raise DriverError(f"{device} ({chip.name}) has no vNPU template {partition.profile!r}")
        return vnpus.create(self._api, chip, partition.profile)

    def destroy(self, instance: Instance) -> None:
        vnpus.destroy(self._api, self._census().chip(instance.device), instance)

    def separate_dies(self, separate: bool) -> None:
        if not any(chip.family == ASCEND_A3 for chip in self._census().chips):
            return
        try:
            if self._api.dies_are_separate() == separate:
                return
        except CallFailed as error:
            if error.unsupported and not separate:
                return  # A driver without the policy keeps its dies together.
        self._api.separate_dies(separate)

    def checkups(self) -> tuple[Checkup, ...]:
        census = optional(self._census)
        answering = {chip.address: chip.id for chip in census.chips} if census else {}
        self._hccn.begin_round()
        found = [
            checkup_of(self._api, chip, self._hccn, self._proc, listed=census is None or chip.address in answering)
            if answering.get(chip.address, chip.id) == chip.id
            else faults.dropped(chip.id)  # Another chip has taken its address, so no reset can reach it.
            for chip in sorted(self._known.values(), key=lambda chip: chip.physical_id)
        ]
        return (*found, *(self._switches.checkups() if self._is_a3() else ()))

    def watch(self, tell: Callable[[Signal], None]) -> None:
        self._census()
        subscribed, self._listener = self._listener is not None, tell
        if not subscribed:  # After a failure of the switches alone, the chips' events must not come twice.
            try:
                self._api.subscribe(self._receive)
            except CallFailed:
                self._listener = None
                raise
        if self._is_a3():
            try:
                self._switches.watch(tell)
            except DriverError as error:
                raise PartlyWatching(str(error)) from None

    def reset(self, devices: Sequence[str], faulty: str) -> None:
        self._census()
        Reset(self._api, self._known, devices, self._clock, self._sleep).run(faulty)

    def _census(self) -> Census:
        census = take_census(self._api)
        answering = {chip.id: chip for chip in census.chips}
        # Those that answer come first, and so own a logic id that has changed hands.
        self._known = answering | {id: chip for id, chip in self._known.items() if id not in answering}
        return census

    def _is_a3(self) -> bool:
        return any(chip.family == ASCEND_A3 for chip in self._known.values())

    def _receive(self, event: Event) -> None:
        """On the library's thread, which must not call back into it."""
        chip = next((chip for chip in self._known.values() if chip.logic_id == event.fault.logic_id), None)
        if chip and self._listener and (signal := faults.signal_of(chip.id, event)):
            if signal.scope == Scope.NETWORK:
                self._hccn.forget_link(chip.physical_id)
            self._listener(signal)
