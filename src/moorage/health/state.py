"""What must survive a restart of the agent or of the node."""

from msgspec import Struct

from moorage.model.health import Happening, Level, Phase, Scope


class Stored(Struct, kw_only=True, rename="camel", omit_defaults=True):
    """Changed in place by its one owner, which hands out copies."""


class Entry(Stored, kw_only=True):
    """A code that is present. Its level is not stored, so that a new policy applies to it at once."""

    code: str
    scope: Scope
    since: float
    severity: int | None = None
    detail: str = ""
    raised_at: float | None = None  # Set while the driver holds it raised.
    once_at: float | None = None  # Its latest one-off occurrence.


class Escalation(Stored, kw_only=True):
    code: str
    scope: Scope
    level: Level
    since: float
    cause: str
    away_since: float | None = None  # When the code was last seen, unless it is raised now.


class DeviceState(Stored, kw_only=True):
    entries: dict[str, Entry] = {}  # By scope and code.
    frequent: dict[str, Escalation] = {}  # These three are by code.
    lasting: dict[str, Escalation] = {}
    quarantines: dict[str, Escalation] = {}
    counts: dict[str, list[float]] = {}
    serials: list[str] = []
    examined: bool = False  # It has had a checkup.
    resets: int = 0
    first_reset_at: float = 0
    reset_ordered: bool = False

    def __post_init__(self) -> None:
        # In a damaged file, a key may disagree with its entry.
        self.entries = {f"{entry.scope}/{entry.code}": entry for entry in self.entries.values()}


class Attempt(Stored, kw_only=True):
    request: str
    devices: tuple[str, ...]
    faulty: tuple[str, ...]
    phase: Phase
    ended_at: float = 0
    error: str = ""


class HealthState(Stored, kw_only=True):
    boot_id: str = ""
    first_boot: bool = False  # The state began during this boot, so what came before it is unknown.
    groups: dict[str, str] = {}
    devices: dict[str, DeviceState] = {}  # The node's switches are under "".
    cordoned: dict[str, str] = {}
    drained: dict[str, str] = {}
    last_order: int = 0
    requests: int = 0
    attempt: Attempt | None = None
    history: list[Happening] = []
