"""Reads the fault policy's ConfigMap: Moorage's own policy.yaml, and Ascend's three files."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, TypeVar

from msgspec import Meta, Struct
from msgspec.structs import asdict, replace

from moorage.dialects.settings import load, typed
from moorage.health import codes
from moorage.health.policy import BUILT_IN, NVIDIA_FREQUENCY, Duration, Frequency, Policy
from moorage.inputs.json_text import parse_json
from moorage.model.errors import InvalidInput
from moorage.model.health import Level

T = TypeVar("T")
Seconds = Annotated[float, Meta(ge=0, le=1e9)]
Span = Annotated[float, Meta(gt=0, le=1e9)]
Count = Annotated[int, Meta(ge=1, le=100)]
Amount = Annotated[int, Meta(ge=0)]

_HEX = re.compile(r"(?:0x)?([0-9a-f]{7,16})", re.IGNORECASE)
_XID = re.compile(r"xid-([0-9]{1,9})", re.IGNORECASE)
_SWITCH = re.compile(r"\[0x[0-9a-fA-F]+(,\w+){3}\]")
_LEVELS = {
    "NotHandleFault": Level.RECORD,
    "SubHealthFault": Level.DEGRADED,
    "RestartRequest": Level.RESTART_REQUEST,
    "RestartBusiness": Level.RESTART_WORKLOAD,
    "FreeRestartNPU": Level.RESET_WHEN_IDLE,
    "RestartNPU": Level.RESET,
    "PreSeparateNPU": Level.ISOLATE_WHEN_IDLE,
    "SeparateNPU": Level.ISOLATE,
}
_MANUAL = "ManuallySeparateNPU"
_SWITCH_LEVELS = {
    "NotHandleFaultCodes": Level.RECORD,
    "SubHealthFaultCodes": Level.DEGRADED,
    "RestartRequestFaultCodes": Level.RESTART_REQUEST,
    "PreSeparateFaultCodes": Level.ISOLATE_WHEN_IDLE,
    "ResetFaultCodes": Level.ISOLATE,
    "SeparateFaultCodes": Level.ISOLATE,
}


class _Own(Struct, kw_only=True, rename="camel", forbid_unknown_fields=True):
    """A misspelt key must not pass for an absent one."""


class _Frequency(_Own):
    codes: list[str]
    times: Count
    window_seconds: Span
    level: Level
    release_seconds: Seconds | None = None


class _Duration(_Own):
    codes: list[str]
    after_seconds: Seconds
    level: Level
    release_seconds: Seconds = 0


class _Hang(_Own):
    enabled: bool | None = None
    interval_seconds: Span | None = None
    samples: Count | None = None
    utilisation: Annotated[int, Meta(ge=0, le=100)] | None = None
    memory_growth: Amount | None = None
    packets: Amount | None = None
    cpu_seconds: Seconds | None = None


class _Reset(_Own):
    idle_seconds: Seconds | None = None
    attempts: Count | None = None
    refill_seconds: Span | None = None


class _File(_Own):
    levels: dict[str, Level] = {}
    frequency: list[_Frequency] = []
    duration: list[_Duration] = []
    hang: _Hang | None = None
    reset: _Reset | None = None
    one_off_seconds: Span = BUILT_IN.one_off_seconds


class _AscendFrequency(Struct, rename="pascal"):
    event_id: list[str]
    time_window: Annotated[int, Meta(ge=60, le=864000)]
    times: Count
    fault_handling: str
    release_time_window: Annotated[int, Meta(ge=60, le=2**63 - 1)] | None = None


class _AscendDuration(Struct, rename="pascal"):
    event_id: list[str]
    fault_timeout: Annotated[int, Meta(ge=0, le=600)]
    recover_timeout: Annotated[int, Meta(ge=0, le=86400)]
    fault_handling: str


class _Customization(Struct, rename="pascal"):
    fault_frequency: list[_AscendFrequency] | None = None
    fault_duration: list[_AscendDuration] | None = None


def read_policy(data: Mapping[str, str]) -> Policy:
    readers: dict[str, Callable[[Policy, str], Policy]] = {
        "faultCode.json": _fault_codes,
        "faultCustomization.json": _customization,
        "SwitchFaultCode.json": _switch_codes,
        "policy.yaml": _own,  # Last, so that it wins.
    }
    for key in sorted(data.keys() - {*readers, "PollInterval"}):
        raise InvalidInput(f"{key}: the key is not one of {', '.join(readers)}")
    policy = BUILT_IN
    for key, read in readers.items():
        if key in data:
            try:
                policy = read(policy, data[key])
            except InvalidInput as error:
                raise InvalidInput(f"{key}: {error}") from None
    return policy


def _own(policy: Policy, text: str) -> Policy:
    if all(line.strip() in ("", "---") or line.lstrip().startswith("#") for line in text.splitlines()):
        return policy
    document = load(text, "policy.yaml")
    if isinstance(levels := document.get("levels"), dict):
        for code, level in levels.items():
            if not isinstance(code, str):
                raise InvalidInput(f"levels: the code {code} must be in quotes, or YAML reads it as a number")
            if level not in list(Level):
                raise InvalidInput(f"levels: {code} has the level {level!r}, which is not one of {', '.join(Level)}")
    file = typed(document, _File)
    if any(rule.level is Level.QUARANTINE and rule.release_seconds is not None for rule in file.frequency):
        raise InvalidInput("frequency: only a person lifts a Quarantine; use Isolate with releaseSeconds")
    if any(rule.level is Level.QUARANTINE for rule in file.duration):
        raise InvalidInput("duration: the level cannot be Quarantine, as the rule lifts by itself")
    frequency = [(code, Frequency(**_given(rule))) for rule in file.frequency for code in rule.codes]
    duration = [(code, Duration(**_given(rule))) for rule in file.duration for code in rule.codes]
    return replace(
        policy,
        levels=_by_code(file.levels.items(), "levels"),
        frequency={**policy.frequency, **_by_code(frequency, "frequency rules")},
        duration={**policy.duration, **_by_code(duration, "duration rules")},
        hang=replace(policy.hang, **_given(file.hang)),
        reset=replace(policy.reset, **_given(file.reset)),
        one_off_seconds=file.one_off_seconds,
    )


def _given(section: _Own | None) -> dict[str, Any]:
    fields = asdict(section) if section else {}
    return {name: value for name, value in fields.items() if value is not None and name != "codes"}


def _fault_codes(policy: Policy, text: str) -> Policy:
    chip = {f"{name}Codes": level for name, level in _LEVELS.items()}
    network = {f"{name}NetworkCodes": level for name, level in _LEVELS.items()}
    lists = _lists(text, [*chip, *network])
    return replace(policy, chip=_table(lists, chip), network=_table(lists, network))


def _switch_codes(policy: Policy, text: str) -> Policy:
    return replace(policy, switch=_table(_lists(text, list(_SWITCH_LEVELS)), _SWITCH_LEVELS))


def _customization(policy: Policy, text: str) -> Policy:
    file = typed(_json(text), _Customization)
    frequency, duration = dict(NVIDIA_FREQUENCY), {}
    # In this format the first rule that names a code wins.
    for often in reversed(file.fault_frequency or ()):
        release = often.release_time_window
        if often.fault_handling != _MANUAL:
            level = _level(often.fault_handling)
        else:
            level = Level.QUARANTINE if release is None else Level.ISOLATE
        rule = Frequency(times=often.times, window_seconds=often.time_window, level=level, release_seconds=release)
        frequency.update(dict.fromkeys(map(_code, often.event_id), rule))
    for long in reversed(file.fault_duration or ()):
        level = _level(long.fault_handling)
        lasting = Duration(after_seconds=long.fault_timeout, release_seconds=long.recover_timeout, level=level)
        duration.update(dict.fromkeys(map(_code, long.event_id), lasting))
    return replace(policy, frequency=frequency, duration=duration)


def _level(name: str) -> Level:
    if name not in _LEVELS:
        raise InvalidInput(f"the FaultHandling {name!r} is not one of {', '.join(_LEVELS)}")
    return _LEVELS[name]


def _json(text: str) -> dict[str, Any]:
    try:
        document = parse_json(text.removeprefix("\ufeff"))
    except InvalidInput as error:
        raise InvalidInput(f"it is not JSON: {error}") from None
    if not isinstance(document, dict):
        raise InvalidInput("it must be a JSON object")
    return document


def _lists(text: str, known: list[str]) -> dict[str, list[str]]:
    """Other keys are passed over, since Ascend's own files have some that no level uses."""
    document = _json(text)
    lists = {key: document[key] or [] for key in known if key in document}
    if not lists:
        raise InvalidInput(f"it has no list of codes, such as {known[0]}")
    for key, listed in lists.items():
        if not (isinstance(listed, list) and all(isinstance(code, str) for code in listed)):
            raise InvalidInput(f"{key} must be a list of strings")
    return lists


def _table(lists: Mapping[str, list[str]], levels: Mapping[str, Level]) -> dict[str, Level]:
    keys = _by_code(((code, key) for key in levels for code in lists.get(key, ())), "levels")
    return {code: levels[key] for code, key in keys.items()}


def _by_code(pairs: Iterable[tuple[str, T]], what: str) -> dict[str, T]:
    table: dict[str, T] = {}
    for text, value in pairs:
        code = _code(text)
        if (first := table.setdefault(code, value)) != value:
            both = f": {first} and {value}" if isinstance(value, str) else ""
            raise InvalidInput(f"the code {code} is under two {what}{both}")
    return table


def _code(text: str) -> str:
    """Spelt as the drivers spell it."""
    if match := _HEX.fullmatch(text):
        return f"{int(match[1], 16):08X}"
    if match := _XID.fullmatch(text):
        return f"Xid-{int(match[1])}"
    if text in codes.MEANINGS or _SWITCH.fullmatch(text):
        return text
    raise InvalidInput(f"{text!r} is not a fault code, such as Xid-48, 80E01801 or row-remap-pending")
