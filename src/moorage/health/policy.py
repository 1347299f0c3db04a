"""How grave each fault is, when it becomes graver, and whether devices are reset."""

from collections.abc import Mapping

from msgspec import Struct

from moorage.health import codes
from moorage.model.health import Level, Scope

RANK = {level: rank for rank, level in enumerate(Level)}
_COMMON = codes.levels(codes.COMMON)
_DAY = 86400


class Frequency(Struct, frozen=True, kw_only=True):
    times: int
    window_seconds: float
    level: Level
    release_seconds: float | None = None  # How long the code must stay away. None is until a person clears it.


class Duration(Struct, frozen=True, kw_only=True):
    after_seconds: float
    release_seconds: float
    level: Level


class Hang(Struct, frozen=True, kw_only=True):
    enabled: bool = True
    interval_seconds: float = 60
    samples: int = 5
    utilisation: int = 5
    memory_growth: int = 0
    packets: int = 100
    cpu_seconds: float = 5


class Resets(Struct, frozen=True, kw_only=True):
    enabled: bool = False  # This and the next follow the agent's setting health.reset.
    by_order: bool = True
    idle_seconds: float = 60
    attempts: int = 3
    refill_seconds: float = 6 * 3600


class Policy(Struct, frozen=True, kw_only=True):
    levels: Mapping[str, Level] = {}  # The operator's own, which win over every table.
    chip: Mapping[str, Level] = {}  # These three are Ascend's tables.
    network: Mapping[str, Level] = {}
    switch: Mapping[str, Level] = {}
    frequency: Mapping[str, Frequency] = {}
    duration: Mapping[str, Duration] = {}
    hang: Hang = Hang()
    reset: Resets = Resets()
    one_off_seconds: float = 60  # How long a one-off fault of an application stands.

    def level(self, code: str, scope: Scope, severity: int | None) -> Level:
        own = {Scope.CHIP: self.chip, Scope.NETWORK: self.network, Scope.SWITCH: self.switch}[scope]
        for table in (self.levels, own, self.chip, _COMMON):
            if code in table:
                return table[code]
        if code.startswith("Xid-") or severity in (0, 1):
            return Level.RECORD
        # An unknown switch code would otherwise evict every pod of the node.
        return Level.ISOLATE if scope is Scope.CHIP else Level.ISOLATE_WHEN_IDLE


_TWICE = Frequency(times=2, window_seconds=_DAY, level=Level.QUARANTINE)
NVIDIA_FREQUENCY = {"Xid-48": _TWICE}

BUILT_IN = Policy(
    chip=codes.levels(codes.ASCEND_CHIP),
    switch=codes.levels(codes.ASCEND_SWITCH),
    frequency={
        **NVIDIA_FREQUENCY,
        **dict.fromkeys(("80C98008", "80CB8008", "80E01801", "80E18008", "80CD8008", "80DE1801"), _TWICE),
        "80E18005": Frequency(times=3, window_seconds=_DAY, level=Level.QUARANTINE),
        "81078603": Frequency(times=5, window_seconds=_DAY, level=Level.ISOLATE, release_seconds=2 * _DAY),
    },
    duration={"81078603": Duration(after_seconds=20, release_seconds=60, level=Level.ISOLATE_WHEN_IDLE)},
)
