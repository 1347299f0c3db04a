"""A chip's events and listed codes, as signals. Pure."""

from collections.abc import Sequence

from moorage.drivers.dcmi.api import text_of
from moorage.drivers.dcmi.layouts import Event
from moorage.model.health import UNLISTED, Change, Checkup, Scope, Signal

DROPPED = "40F84E00"
LINK_DOWN = "81078603"
CHANGES = {0: Change.RECOVERED, 1: Change.RAISED, 2: Change.ONCE}  # By an event's assertion.

_NETWORK_CODES = frozenset({LINK_DOWN, "81078607"})
_FAULT_EVENT = 0
_MINOR, _CRITICAL = 1, 3


def severity_of(number: int | None) -> int | None:
    return number if number is not None and 0 <= number <= _CRITICAL else None


def signal_of(device: str, event: Event) -> Signal | None:
    fault = event.fault
    if event.type != _FAULT_EVENT or (change := CHANGES.get(fault.assertion)) is None:
        return None
    code = f"{fault.event_id:08X}"
    return Signal(
        device=device,
        code=code,
        change=change,
        scope=_scope_of(code),
        severity=severity_of(fault.severity),
        detail=text_of(fault.name),
        serial=f"{device}/{code}/{change}/{fault.event_serial}/{fault.raised_time}",
    )


def listed(device: str, numbers: Sequence[int], health: int | None) -> list[Signal]:
    """The list has no severities. The chip's health is that of its gravest fault, and so bounds them all."""
    codes = sorted({f"{number:08X}" for number in numbers})
    severity = severity_of(health)
    if health and not codes:
        detail = f"the driver rates its health {health}, and gives no code"
        return [Signal(device=device, code=UNLISTED, severity=severity, detail=detail)]
    if severity is not None and severity > _MINOR and len(codes) > 1:
        severity = None  # Any of them may be the grave one.
    return [Signal(device=device, code=code, scope=_scope_of(code), severity=severity) for code in codes]


def dropped(device: str, processes: tuple[int, ...] | None = None) -> Checkup:
    """Its other faults cannot be read, and so stay."""
    signal = Signal(device=device, code=DROPPED, detail="the card no longer answers")
    return Checkup(
        device=device, standing={Scope.CHIP: (signal,)}, partial=frozenset({Scope.CHIP}), processes=processes
    )


def _scope_of(code: str) -> Scope:
    return Scope.NETWORK if code in _NETWORK_CODES else Scope.CHIP
