"""One look at a chip: its faults, its processes, and what they are doing."""

import os
from collections.abc import Sequence
from pathlib import Path

from moorage.drivers.dcmi import faults
from moorage.drivers.dcmi.api import Api, optional
from moorage.drivers.dcmi.census import Identity
from moorage.drivers.dcmi.hccn import HccnTool
from moorage.drivers.dcmi.library import BAD_DEVICE, NO_DEVICE, NOT_READY, CallFailed
from moorage.drivers.dcmi.readings import memory_percent, utilisation_of
from moorage.model.health import Activity, Checkup, Scope, Signal


def checkup_of(api: Api, chip: Identity, hccn: HccnTool, proc: Path, *, listed: bool) -> Checkup:
    """`listed` is False if the latest census missed it."""
    # The health is read after the codes, so that a mild one cannot be pinned on a code that came later.
    codes = optional(lambda: api.fault_codes(chip.address))
    health = None
    try:
        health = api.health(chip.address)
    except CallFailed as error:
        if error.code == NOT_READY or (not listed and error.code in (BAD_DEVICE, NO_DEVICE)):
            # Only a reset brings it back, and it may never list its processes before that.
            return faults.dropped(chip.id, _pids(api, chip) or ())
    if health and not codes:  # The fault may have come between the two calls.
        codes = optional(lambda: api.fault_codes(chip.address))
    signals = faults.listed(chip.id, codes or (), health)
    standing = {}
    if codes is not None or signals:
        standing[Scope.CHIP] = tuple(signal for signal in signals if signal.scope == Scope.CHIP)
    if codes is not None and (network := _network_faults(chip, signals, hccn)) is not None:
        standing[Scope.NETWORK] = network
    partial = frozenset(standing if codes is None else ())
    pids = _pids(api, chip)
    activity = _activity(api, chip, pids, hccn, proc) if pids else None
    return Checkup(device=chip.id, standing=standing, partial=partial, processes=pids, activity=activity)


def _pids(api: Api, chip: Identity) -> tuple[int, ...] | None:
    running = optional(lambda: api.processes(chip.address))
    return None if running is None else tuple(sorted({process.pid for process in running}))


def _network_faults(chip: Identity, signals: Sequence[Signal], hccn: HccnTool) -> tuple[Signal, ...] | None:
    listed = tuple(signal for signal in signals if signal.scope == Scope.NETWORK)
    if listed or not hccn.serves(chip):
        hccn.forget_link(chip.physical_id)
        return listed
    if (up := hccn.link_is_up(chip.physical_id)) is None:
        return None
    down = Signal(device=chip.id, code=faults.LINK_DOWN, scope=Scope.NETWORK, detail="hccn_tool finds the link down")
    return () if up else (down,)


def _activity(api: Api, chip: Identity, pids: Sequence[int], hccn: HccnTool, proc: Path) -> Activity:
    return Activity(
        utilisation=utilisation_of(api, chip),
        memory_percent=memory_percent(api, chip),
        packets=hccn.packets(chip.physical_id) if hccn.serves(chip) else None,
        cpu_seconds=_cpu_seconds(proc, pids),
    )


def _cpu_seconds(proc: Path, pids: Sequence[int]) -> float | None:
    ticks = 0
    try:
        for pid in pids:
            # The command's name comes before these, and may hold anything.
            user, system = (proc / str(pid) / "stat").read_bytes().rpartition(b")")[2].split()[11:13]
            ticks += int(user) + int(system)
    except (OSError, ValueError):
        return None
    return ticks / os.sysconf("SC_CLK_TCK")
