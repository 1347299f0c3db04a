"""One node's devices, which know the truth about their faults and their users, and the driver in front of them."""

import asyncio
import itertools
from collections import Counter
from typing import NamedTuple

from msgspec.structs import replace

from moorage.drivers.protocol import DriverError
from moorage.drivers.simulated import Description, survey_of
from moorage.drivers.simulated_faults import checkups_of
from moorage.model.health import Change, Signal

_CALL_SECONDS, _LOADING_SECONDS = 0.01, 0.8
_RESET_DEADLINE_SECONDS = 12


class Ailment(NamedTuple):
    """What must come of a fault, as docs/fault-policy.md has it."""

    once: bool  # It is logged, and never listed as standing.
    closes: bool = True
    evicts: bool = False
    resets: bool = False  # A reset is called for.
    curable: bool = False


OFF_THE_BUS, QUARANTINED = "Xid-79", "Xid-64"
POLICY = f"{{levels: {{{QUARANTINED}: Quarantine}}, reset: {{idleSeconds: 1, attempts: 2}}, oneOffSeconds: 10}}"
RESET_ATTEMPTS = 2
AILMENTS = {
    "Xid-31": Ailment(once=True, closes=False),  # Record
    "throttled": Ailment(once=False, closes=False),  # Degraded
    "Xid-94": Ailment(once=True, closes=False),  # RestartRequest
    "8C204E00": Ailment(once=False, evicts=True, resets=True, curable=True),  # RestartWorkload
    "row-remap-pending": Ailment(once=False, resets=True, curable=True),  # ResetWhenIdle
    "nvlink-down": Ailment(once=False, resets=True, curable=True),  # ResetWhenIdle
    "Xid-119": Ailment(once=True, evicts=True, resets=True, curable=True),  # Reset
    "ecc-uncorrected": Ailment(once=False, evicts=True, resets=True),  # Reset, in vain
    "unlisted": Ailment(once=False),  # IsolateWhenIdle
    OFF_THE_BUS: Ailment(once=True, evicts=True),  # Isolate
    QUARANTINED: Ailment(once=True, evicts=True),
}


class Hardware:
    """Its first two devices are linked, so a reset of either reaches both."""

    def __init__(self, run, node, on_reset):
        self._run, self._rng, self._on_reset = run, run.random(f"{node} hardware"), on_reset
        whole = survey_of(Description(machine="a100"), node)
        found = tuple(replace(one, reset_group="linked" * (one.index < 2)) for one in whole.devices[:3])
        self._description = Description(survey=replace(whole, devices=found, links=()))
        self.devices = [one.id for one in found]
        self.memory_mib = found[0].memory_mib
        self.faults = {device: {} for device in self.devices}  # The signals of what ails each, by code.
        self.log = []  # The one-off signals since the boot, cured or not.
        self.told = set()  # (device, code) of each present fault that an agent has been told of.
        self.lost = set()
        self.resetting = set()
        self.resets = Counter()
        self.computing = Counter()  # Processes, by device.
        self.watched = False  # An agent has stored a first checkup, so what is logged from now on counts.
        self.listeners = []
        self._serial = itertools.count()

    def group_of(self, device):
        return self.devices[:2] if device in self.devices[:2] else [device]

    def ailments(self, device):
        return [AILMENTS[code] for code in self.faults[device]]

    def known_to_evict(self, device):
        return [code for code in self.faults[device] if AILMENTS[code].evicts and (device, code) in self.told]

    def tell(self, signal):
        if self.faults[signal.device].get(signal.code) is signal:
            self.told.add((signal.device, signal.code))

    def fail(self, device, code):
        signal = Signal(device=device, code=code)
        if AILMENTS[code].once:
            self.log.append(signal := replace(signal, change=Change.ONCE, serial=str(next(self._serial))))
        if code not in self.faults[device]:
            self.told.discard((device, code))
        self.faults[device][code] = signal
        self._emit(signal)

    def recover(self, device, code):
        if signal := self.faults[device].pop(code, None):
            self._emit(replace(signal, change=Change.RECOVERED))

    def repair(self, device):
        self.faults[device].clear()
        self.log = [signal for signal in self.log if signal.device != device]
        self.lost.discard(device)

    def reboot(self):
        """A quarantine outlasts it, if an agent heard of the fault before the log was lost."""
        self.log = []
        for device, faults in self.faults.items():
            for code in list(faults):
                held = code == QUARANTINED and (device, code) in self.told
                if (AILMENTS[code].once or AILMENTS[code].curable) and not held:
                    del faults[code]

    def survey(self):
        return survey_of(replace(self._description, lost=self._silent()), "")

    def checkups(self):
        raised = [one for faults in self.faults.values() for one in faults.values() if one.change is Change.RAISED]
        checkups = checkups_of([*raised, *self.log], self._description.survey, self._silent())
        for checkup in checkups:
            for signal in itertools.chain(checkup.missed, *checkup.standing.values()):
                self.tell(signal)
        busy = {one.device for one in checkups if one.standing and self.computing[one.device]}
        return tuple(replace(one, processes=(1,)) if one.device in busy else one for one in checkups)

    def begin_reset(self, devices):
        """Returns how long it takes, and whether it works. It runs its course, whatever becomes of the agent."""
        reached = sorted({member for device in devices for member in self.group_of(device)})
        outcome = self._rng.choices(["works", "fails", "hangs"], [5, 1, 1])[0] if self._run.stormy else "works"
        if any(OFF_THE_BUS in self.faults[device] for device in reached):
            outcome = "fails"
        self._run.count(f"devices: reset that {outcome}", " ".join(reached))
        self._on_reset(reached)
        self.resetting.update(reached)
        self.resets.update(reached)
        seconds = self._rng.uniform(1, 6) + _RESET_DEADLINE_SECONDS * (outcome == "hangs")
        self._run.later(seconds, self._end_reset, reached, outcome == "works")
        return seconds, outcome == "works"

    def _end_reset(self, devices, cures):
        self.resetting.difference_update(devices)
        for faults in (self.faults[device] for device in devices if cures):
            for code in [code for code in faults if AILMENTS[code].curable]:
                del faults[code]

    def _silent(self):
        return tuple(index for index, device in enumerate(self.devices) if device in self.lost | self.resetting)

    def _emit(self, signal):
        if signal.device not in self.lost | self.resetting and self._rng.random() < 0.8:  # Or a checkup must find it.
            for events in self.listeners:
                events.put_nowait(signal)


class Driver:
    """In place of one agent's IsolatedDriver. As on NVIDIA, a reset ends its other calls."""

    def __init__(self, run, hardware, is_published):
        self._run, self._rng, self._hardware, self._is_published = run, run.random("drivers"), hardware, is_published
        self._resetting = False
        self._loaded_at = run.clock.monotonic() + _LOADING_SECONDS

    async def survey(self):
        await self._answer()
        return self._hardware.survey()

    async def checkups(self):
        await self._answer()
        self._hardware.watched |= self._is_published()
        return self._hardware.checkups()

    async def signals(self):
        await self._answer()
        self._hardware.listeners.append(events := asyncio.Queue())
        try:
            while signal := await events.get():
                self._hardware.tell(signal)
                yield signal
        finally:
            self._hardware.listeners.remove(events)
        raise DriverError("the driver's process has ended, and its events with it")

    async def reset(self, devices, _faulty):
        for events in self._hardware.listeners:
            events.put_nowait(None)
        seconds, works = self._hardware.begin_reset(devices)
        self._resetting = True
        await asyncio.sleep(min(seconds, _RESET_DEADLINE_SECONDS))
        self._resetting = False
        if not works:
            raise DriverError("the device did not come back")

    async def reload(self):
        """Nothing is loaded."""

    async def separate_dies(self, _separate):
        """GPUs have none."""

    async def _answer(self):
        await asyncio.sleep(max(_CALL_SECONDS, self._loaded_at - self._run.clock.monotonic()))
        if self._resetting or (self._run.stormy and self._rng.random() < 0.02):
            raise DriverError("the driver does not answer")
