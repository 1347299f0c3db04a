"""The faults of a simulated node: those that its file lists, less those that a reset has cured."""

from collections.abc import Iterable, Sequence

from moorage.drivers.protocol import DriverError, Record, Survey
from moorage.model.health import Change, Checkup, Scope, Signal


class SimulatedFault(Record, frozen=True, kw_only=True):
    device: str | int = ""  # Its id or its index. A switch's fault has none.
    code: str
    scope: Scope = Scope.CHIP
    severity: int | None = None
    once: bool = False  # One occurrence, as an Xid is, with no recovery.
    curable: bool = True  # By a reset.
    serial: str = ""  # Another one makes it another occurrence.


def signal_of(fault: SimulatedFault, survey: Survey) -> Signal:
    device = next((found.id for found in survey.devices if fault.device in (found.id, found.index)), "")
    if fault.scope is Scope.SWITCH:
        device = ""
    elif not device:
        raise DriverError(f"the fault {fault.code} is on the device {fault.device!r}, which this node does not have")
    return Signal(
        device=device,
        code=fault.code,
        change=Change.ONCE if fault.once else Change.RAISED,
        scope=fault.scope,
        severity=fault.severity,
        serial=f"{fault.code}/{fault.serial}" if fault.once else "",
    )


def checkups_of(signals: Sequence[Signal], survey: Survey, lost: Iterable[int]) -> tuple[Checkup, ...]:
    """No process is ever on a simulated device."""

    def checkup(device: str, *scopes: Scope) -> Checkup:
        own = [signal for signal in signals if signal.device == device]
        raised = [signal for signal in own if signal.change is Change.RAISED]
        return Checkup(
            device=device,
            standing={scope: tuple(signal for signal in raised if signal.scope is scope) for scope in scopes},
            missed=tuple(signal for signal in own if signal.change is Change.ONCE),
            processes=() if device else None,
        )

    devices = (
        Checkup(device=found.id) if found.index in lost else checkup(found.id, Scope.CHIP, Scope.NETWORK)
        for found in survey.devices
    )
    return (*devices, checkup("", Scope.SWITCH))
