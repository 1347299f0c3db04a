"""A node's health, in the records that Ascend's own tools read. Pure."""

import hashlib
from collections.abc import Container, Iterable, Mapping, Sequence

import msgspec

from moorage.agent.ascend.names import A3, A5, number_of, type_of
from moorage.dialects.ascend import DOMAIN
from moorage.drivers.protocol import Found, Survey
from moorage.model.health import DeviceReport, Fault, Level, Phase, Report, Scope

DEVICE_INFO_PREFIX = "mindx-dl-deviceinfo-"  # The node's name follows.
DEVICE_INFO_NAMESPACE = "kube-system"
DEVICE_INFO_LABELS = {"mx-consumer-cim": "true"}
RESET_INFO = "ResetInfo"

_LEVELS = {
    Level.RECORD: "NotHandleFault",
    Level.DEGRADED: "SubHealthFault",
    Level.RESTART_REQUEST: "RestartRequest",
    Level.RESTART_WORKLOAD: "RestartBusiness",
    Level.RESET_WHEN_IDLE: "FreeRestartNPU",
    Level.RESET: "RestartNPU",
    Level.ISOLATE_WHEN_IDLE: "PreSeparateNPU",
    Level.ISOLATE: "SeparateNPU",
    Level.QUARANTINE: "ManuallySeparateNPU",
}
# A switch fault's level, and the state in which it leaves the node. Any other level separates it.
_SWITCH_LEVELS = {
    Level.RECORD: ("NotHandle", "Healthy"),
    Level.DEGRADED: ("SubHealthFault", "SubHealthy"),
    Level.ISOLATE_WHEN_IDLE: ("PreSeparate", "PreSeparate"),
}
_SEPARATE = ("Separate", "UnHealthy")
_FAULT_TYPES = {Scope.CHIP: "CardUnhealthy", Scope.NETWORK: "CardNetworkUnhealthy"}
_RECOVERING = (Phase.AWAITING_IDLE, Phase.AWAITING_PERMIT, Phase.RESETTING, Phase.CHECKING)
_NONE, _UNREAD = -1, -2
_DESCRIPTION = "Written by Moorage, which does not read it back. To lift a separation, run: moorage device clear"


def device_info(survey: Survey, report: Report, busy: Container[str], now: float) -> dict[str, str]:
    """The ConfigMap's data. `now` sets UpdateTime, and through it CheckCode, and nothing else."""
    names = {found.id: f"{type_of(survey)}-{number_of(survey, found)}" for found in survey.devices}
    # A dropped card is in no survey, and must still be listed.
    gone = {device: each for device, each in sorted(report.devices.items()) if device and device not in names}
    chips = {name: report.devices.get(device, DeviceReport()) for device, name in names.items()} | gone
    out = [name for name, each in chips.items() if name in gone or not _in_service(each)]
    resource = DOMAIN + type_of(survey)
    lists = {
        resource: ",".join(name for device, name in names.items() if device not in busy and name not in out),
        f"{resource}-Fault": _json([entry for name, each in chips.items() for entry in _entries(name, each.faults)]),
        f"{resource}-NetworkUnhealthy": ",".join(name for name, each in chips.items() if not each.verdict.networked),
        f"{resource}-Recovering": ",".join(name for name, each in chips.items() if each.phase in _RECOVERING),
        f"{resource}-Unhealthy": ",".join(out),
    }
    # Readers encode this again to check it, with Go's sorted keys.
    info = {"DeviceList": dict(sorted(lists.items())), "UpdateTime": int(now)}
    separated = {name: reasons for name, each in chips.items() if (reasons := _separations(each.faults))}
    data = {
        "DeviceInfoCfg": _json(
            {
                "DeviceInfo": info,
                "SuperPodID": _place(survey, survey.super_pod),
                "ServerIndex": _place(survey, survey.server_index),
                "CheckCode": hashlib.sha256(_json(info).encode()).hexdigest(),
            }
        ),
        "ManuallySeparateNPU": ",".join(separated),
        "UpgradeFaultReason": _json(separated),
        "Description": _DESCRIPTION,
    }
    if survey.family in (A3, A5):
        data["SwitchInfoCfg"] = _json(_switch_info(report.devices, now))
    return data


def reset_info(survey: Survey, report: Report) -> str | None:
    """The annotation that lists the chips that are left to a person."""
    manual = [
        _reset_entry(survey, found)
        for found in survey.devices
        if (each := report.devices.get(found.id)) and _needs_person(each)
    ]
    return _json({"ThirdPartyResetDevs": None, "ManualResetDevs": manual}) if manual else None


def _in_service(chip: DeviceReport) -> bool:
    return chip.phase == Phase.IN_SERVICE and chip.verdict.usable and chip.verdict.schedulable


def _needs_person(chip: DeviceReport) -> bool:
    return chip.phase == Phase.NEEDS_PERSON or any(
        fault.scope == Scope.CHIP and fault.level in (Level.ISOLATE, Level.QUARANTINE) for fault in chip.faults
    )


def _entries(name: str, faults: Sequence[Fault]) -> Iterable[dict[str, object]]:
    for scope, fault_type in _FAULT_TYPES.items():
        if by_code := _by_code(faults, scope):
            level = _LEVELS[_gravest(by_code.values())]
            yield {
                "fault_type": fault_type,
                "npu_name": name,
                "large_model_fault_level": level,
                "fault_level": level,
                "fault_handling": level,
                "fault_code": ",".join(by_code),
                "fault_time_and_level_map": {
                    code: {"fault_time": _milliseconds(fault), "fault_level": _LEVELS[fault.level]}
                    for code, fault in by_code.items()
                },
            }


def _separations(faults: Sequence[Fault]) -> list[dict[str, object]]:
    return [
        {
            "upgrade_time": _milliseconds(fault),
            "fault_code": fault.code.lower(),
            "fault_level": _LEVELS[fault.level],
            "upgrade_type": "FaultFrequency",
        }
        for fault in faults
        if fault.level == Level.QUARANTINE and fault.scope != Scope.SWITCH
    ]


def _switch_info(devices: Mapping[str, DeviceReport], now: float) -> dict[str, object]:
    by_code = _by_code((fault for each in devices.values() for fault in each.faults), Scope.SWITCH)
    level, status = _SWITCH_LEVELS.get(_gravest(by_code.values()), _SEPARATE) if by_code else ("", "Healthy")
    if any(fault.level not in _SWITCH_LEVELS for fault in by_code.values()):
        level, status = _SEPARATE  # A fault that only holds back new work must not hide one that stops the node.
    return {
        "FaultCode": list(by_code),
        "FaultLevel": level,
        "UpdateTime": int(now),
        "NodeStatus": status,
        "FaultTimeAndLevelMap": {
            code: {"fault_time": _milliseconds(fault), "fault_level": _SWITCH_LEVELS.get(fault.level, _SEPARATE)[0]}
            for code, fault in by_code.items()
        },
    }


def _reset_entry(survey: Survey, found: Found) -> dict[str, int]:
    on_card = sorted(other.index for other in survey.devices if other.card == found.card)
    cards = {other.card for other in survey.devices if other.reset_group == found.reset_group} - {found.card}
    brother = cards.pop() if survey.family == A3 and len(cards) == 1 else None
    position = found.index % 2 if survey.family == A3 else on_card.index(found.index)
    return {
        "CardId": _or_none(found.card),
        "DeviceId": _NONE if found.card is None else position,
        "AssociatedCardId": _or_none(brother),
        "PhyID": found.index,
        "LogicID": _or_none(found.logic_id),
    }


def _by_code(faults: Iterable[Fault], scope: Scope) -> dict[str, Fault]:
    """Of two records of one code, the graver."""
    ordered = sorted(faults, key=lambda fault: (fault.code, _rank(fault.level)))
    return {fault.code: fault for fault in ordered if fault.scope == scope}


def _gravest(faults: Iterable[Fault]) -> Level:
    return max((fault.level for fault in faults), key=_rank)


def _rank(level: Level) -> int:
    return list(Level).index(level)


def _place(survey: Survey, number: int | None) -> int:
    if number is not None:
        return number
    return _UNREAD if survey.family in (A3, A5) else _NONE


def _or_none(number: int | None) -> int:
    return _NONE if number is None else number


def _milliseconds(fault: Fault) -> int:
    return round(fault.since * 1000)


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
