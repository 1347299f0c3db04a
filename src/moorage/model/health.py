"""Device faults: what drivers report, and what is concluded from that. Times are seconds since 1970."""

from collections.abc import Mapping
from enum import StrEnum

from msgspec import Struct

UNLISTED = "unlisted"  # The code of a device whose driver rates it as unwell, and names no fault.


class Record(Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    """These are stored, and cross the boundary of the driver's process."""


class Level(StrEnum):
    """From mildest to gravest."""

    RECORD = "Record"
    DEGRADED = "Degraded"
    RESTART_REQUEST = "RestartRequest"
    RESTART_WORKLOAD = "RestartWorkload"
    RESET_WHEN_IDLE = "ResetWhenIdle"
    RESET = "Reset"
    ISOLATE_WHEN_IDLE = "IsolateWhenIdle"
    ISOLATE = "Isolate"
    QUARANTINE = "Quarantine"  # Until a person clears it, even if the code has gone.


class Scope(StrEnum):
    CHIP = "chip"
    NETWORK = "network"
    SWITCH = "switch"


class Change(StrEnum):
    RAISED = "raised"
    RECOVERED = "recovered"
    ONCE = "once"  # No recovery will be reported, as with an Xid.


class Signal(Record, frozen=True, kw_only=True):
    device: str  # Empty for a switch fault, which concerns every device of the node.
    code: str  # "Xid-79", "80E01801", or a driver's own word such as "row-remap-pending".
    change: Change = Change.RAISED
    scope: Scope = Scope.CHIP
    severity: int | None = None  # From 0, a notice, to 3, critical. None is unknown, which is not mild.
    detail: str = ""
    serial: str = ""  # Equal for two reports of one occurrence, by different routes or before and after a restart.
    echo: bool = False  # It has been reported with no serial, so only the serial is news.


class Activity(Record, frozen=True, kw_only=True):
    """Running totals and gauges, from which a hang is told. None could not be read."""

    utilisation: int | None = None
    memory_percent: int | None = None
    packets: int | None = None
    cpu_seconds: float | None = None


class Checkup(Record, frozen=True, kw_only=True):
    """What one look at a device found. A scope that could not be read is left out: it is unknown, not healthy."""

    device: str  # Empty for the node's switches.
    standing: Mapping[Scope, tuple[Signal, ...]] = {}  # The faults that the driver lists now.
    partial: frozenset[Scope] = frozenset()  # Read only in part: a fault that `standing` lacks may still be there.
    missed: tuple[Signal, ...] = ()  # Occurrences that an event may not have brought. Each has a serial.
    processes: tuple[int, ...] | None = None  # None is unknown, and counts as busy.
    activity: Activity | None = None


class Verdict(Record, frozen=True, kw_only=True):
    usable: bool = True  # Its pods may go on.
    schedulable: bool = True
    resettable: bool = False  # A reset is called for, and may cure it.
    networked: bool = True  # It can serve a gang that spans nodes.
    reason: str = ""  # Follows the device's id: "has the fault Xid-79 (fallen off the bus)".


class Phase(StrEnum):
    IN_SERVICE = "InService"
    OUT = "OutOfService"
    AWAITING_IDLE = "AwaitingIdle"  # Its reset domain is withdrawn, and no container starts on it.
    AWAITING_PERMIT = "AwaitingPermit"
    RESETTING = "Resetting"
    CHECKING = "Checking"
    NEEDS_PERSON = "NeedsPerson"


class Fault(Record, frozen=True, kw_only=True):
    code: str
    scope: Scope
    level: Level
    since: float
    meaning: str = ""


class Happening(Record, frozen=True, kw_only=True):
    at: float
    device: str
    kind: str  # An Event's reason: "DeviceFault", "DeviceRecovered", "DeviceResetStarted" and so on.
    text: str
    warning: bool = False


class DeviceReport(Record, frozen=True, kw_only=True):
    phase: Phase = Phase.IN_SERVICE
    verdict: Verdict = Verdict()
    faults: tuple[Fault, ...] = ()
    resets_left: int | None = None


class Report(Record, frozen=True, kw_only=True):
    """A node's health, for people and for the scheduler. A device with nothing to tell is left out."""

    devices: Mapping[str, DeviceReport] = {}
    history: tuple[Happening, ...] = ()  # The latest, oldest first.
    reset_request: str = ""  # Set from when a reset awaits its permit until it has ended. Never the same twice.
    last_order: int = 0  # The number of the latest order that has been carried out.


class Action(StrEnum):
    RESET = "reset"
    CLEAR = "clear"


class Order(Record, frozen=True, kw_only=True):
    number: int  # Rising.
    device: str
    action: Action
    reason: str = ""


class Orders(Record, frozen=True, kw_only=True):
    """What operators have asked of a node's devices."""

    cordoned: Mapping[str, str] = {}  # Reasons, by device.
    drained: Mapping[str, str] = {}  # Cordoned too, and its pods are evicted.
    once: tuple[Order, ...] = ()
