"""A driver with no hardware behind it. A file says what it finds, and is read again at every call."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec.structs import replace

from moorage.dialects import settings
from moorage.drivers.fleets import ascend, nvidia
from moorage.drivers.protocol import DriverError, DriverMissing, Instance, Reading, Record, Survey
from moorage.drivers.simulated_faults import SimulatedFault, checkups_of, signal_of
from moorage.inputs.files import read_file
from moorage.model.errors import InvalidInput
from moorage.model.health import Change, Checkup, Signal
from moorage.model.partitions import Partition

MACHINES = nvidia.MACHINES | ascend.MACHINES
_FIRST_HANDLE = 100
_WATCH_SECONDS = 0.05


class Description(Record, frozen=True, kw_only=True):
    machine: str = ""  # One of MACHINES, or else give `survey`.
    rack: int = 1
    survey: Survey | None = None
    instances: tuple[Instance, ...] = ()  # Made by an administrator.
    readings: tuple[Reading, ...] = ()
    missing: bool = False
    lost: tuple[int, ...] = ()  # The indexes of devices that do not answer.
    hangs: tuple[str, ...] = ()  # The names of calls.
    crashes: tuple[str, ...] = ()
    fails: tuple[str, ...] = ()
    faults: tuple[SimulatedFault, ...] = ()
    reset_seconds: Annotated[float, msgspec.Meta(ge=0, le=3600)] = 0


def survey_of(description: Description, node: str, made: tuple[Instance, ...] = ()) -> Survey:
    if description.survey is None and description.machine not in MACHINES:
        raise DriverError(f"the machine {description.machine!r} is unknown. Use one of {', '.join(MACHINES)}")
    survey = description.survey or MACHINES[description.machine](node, description.rack)
    if survey.links and {len(survey.links), *map(len, survey.links)} != {len(survey.devices)}:
        raise DriverError("the survey's links must have a row and a column for each device")
    kept = [position for position, found in enumerate(survey.devices) if found.index not in description.lost]
    return replace(
        survey,
        devices=tuple(survey.devices[position] for position in kept),
        links=tuple(tuple(survey.links[a][b] for b in kept) for a in kept) if survey.links else (),
        problems=(*survey.problems, *(f"device {index} does not answer" for index in description.lost)),
        instances=(*survey.instances, *description.instances, *made),
    )


class SimulatedDriver:
    def __init__(self, file: Path, *, node: str, memory: Path) -> None:
        """Like real ones, its partitions and cures outlast the process: they are kept in `memory`, and beside it."""
        self._file, self._node, self._memory = file, node, memory
        self._cures = memory.with_name(f"{memory.name}.cured")  # Apart, since a reset has a process of its own.
        self._describe("init")

    def survey(self) -> Survey:
        return survey_of(self._describe("survey"), self._node, self._made())

    def readings(self) -> tuple[Reading, ...]:
        description = self._describe("readings")
        given = {reading.device: reading for reading in description.readings}
        devices = survey_of(description, self._node).devices
        return tuple(
            given.get(found.id) or Reading(device=found.id, memory_bytes=0, utilisation=0) for found in devices
        )

    def create(self, device: str, partition: Partition) -> Instance:
        survey = survey_of(self._describe("create"), self._node, self._made())
        cuts = next((found.partitioning for found in survey.devices if found.id == device), None)
        profiles = {profile.name: profile for profile in cuts.profiles} if cuts else {}
        if not cuts or (profile := profiles.get(partition.profile)) is None:
            raise DriverError(f"device {device} has no profile {partition.profile}")
        others = [instance.partition for instance in survey.instances if instance.device == device]
        units = zip(cuts.units, profile.units, *(profiles[other.profile].units for other in others), strict=False)
        overlaps = any(other.span and partition.span and other.span.overlaps(partition.span) for other in others)
        if overlaps or any(sum(taken) > total for total, *taken in units):
            raise DriverError(f"device {device} has no room for {partition.profile}")
        handles = {instance.handle.removeprefix("MIG-") for instance in survey.instances}
        number = next(n for n in range(_FIRST_HANDLE, _FIRST_HANDLE + len(handles) + 1) if str(n) not in handles)
        handle, node = (
            (f"MIG-{number}", f"nvidia-caps/nvidia-cap{number}")
            if partition.span
            else (str(number), f"vdavinci{number}")
        )
        instance = Instance(
            device=device, partition=partition, handle=handle, memory_mib=profile.memory_mib, nodes=(node,)
        )
        self._memory.write_bytes(msgspec.json.encode((*self._made(), instance)))
        return instance

    def destroy(self, instance: Instance) -> None:
        self._describe("destroy")
        self._memory.write_bytes(msgspec.json.encode([made for made in self._made() if made != instance]))

    def separate_dies(self, separate: bool) -> None:
        self._describe("separate_dies")

    def checkups(self) -> tuple[Checkup, ...]:
        description = self._describe("checkups")
        return checkups_of(self._signals(description), self._whole(description), description.lost)

    def watch(self, tell: Callable[[Signal], None]) -> None:
        known = self._signals(self._describe("watch"))
        threading.Thread(target=self._follow, args=(known, tell), daemon=True).start()

    def reset(self, devices: Sequence[str], faulty: str) -> None:
        description = self._describe("reset")
        survey = self._whole(description)
        groups = {found.id: found.reset_group or found.id for found in survey.devices}
        if faulty not in groups or faulty not in devices:
            raise DriverError(f"{faulty} is not among the devices to reset")
        if others := [id for id, group in groups.items() if group == groups[faulty] and id not in devices]:
            raise DriverError(f"{faulty} is not reset, since that would also reset {', '.join(others)}")
        time.sleep(description.reset_seconds)
        hit = [fault for fault in description.faults if fault.curable and signal_of(fault, survey).device in devices]
        self._remember_cured({*self._cured(), *hit})

    def _follow(self, known: list[Signal], tell: Callable[[Signal], None]) -> None:
        seen = None
        while True:
            with contextlib.suppress(OSError, DriverError):  # It may be half written. A checkup tells what is wrong.
                if (files := (read_file(self._file), self._cured())) != seen:
                    seen, present = files, self._signals(self._parse(files[0]))
                    for gone in known:
                        if gone not in present and gone.change is Change.RAISED:
                            tell(replace(gone, change=Change.RECOVERED))
                    for new in present:
                        if new not in known:
                            tell(new)
                    known = present
            time.sleep(_WATCH_SECONDS)

    def _whole(self, description: Description) -> Survey:
        return survey_of(replace(description, lost=()), self._node)

    def _signals(self, description: Description) -> list[Signal]:
        cured, survey = self._cured(), self._whole(description)
        if not cured.issubset(description.faults):  # One that is taken out and put back is a new fault.
            self._remember_cured(cured.intersection(description.faults))
        return [signal_of(fault, survey) for fault in description.faults if fault not in cured]

    def _cured(self) -> frozenset[SimulatedFault]:
        if not self._cures.exists():
            return frozenset()
        return msgspec.json.decode(self._cures.read_bytes(), type=frozenset[SimulatedFault])

    def _remember_cured(self, faults: Iterable[SimulatedFault]) -> None:
        draft = self._cures.with_name(f"{self._cures.name}.{threading.get_native_id()}")
        draft.write_bytes(msgspec.json.encode(list(faults)))
        draft.replace(self._cures)

    def _parse(self, text: bytes) -> Description:
        try:
            return settings.typed(settings.load(text, self._file.name), Description)
        except InvalidInput as error:
            raise DriverError(f"cannot use {self._file}: {error}") from None

    def _made(self) -> tuple[Instance, ...]:
        return (
            msgspec.json.decode(self._memory.read_bytes(), type=tuple[Instance, ...]) if self._memory.exists() else ()
        )

    def _describe(self, call: str) -> Description:
        try:
            description = self._parse(read_file(self._file))
        except OSError as error:
            raise DriverMissing(f"cannot read {self._file}: {error.strerror}") from None
        if description.missing:
            raise DriverMissing(f"the simulated driver is missing, as {self._file} says")
        if call in description.hangs:
            threading.Event().wait()
        if call in description.crashes:
            os.kill(os.getpid(), signal.SIGKILL)
        if call in description.fails:
            raise DriverError(f"{call} fails, as {self._file} says")
        return description
