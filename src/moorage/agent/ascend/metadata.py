"""What Ascend's own tools read on nodes and pods."""

from collections.abc import Sequence

import msgspec

from moorage.agent.ascend.listings import PLAIN
from moorage.agent.ascend.names import (
    A2,
    A3,
    A5,
    DUO,
    FAMILIES_910,
    FAMILY_310B,
    Names,
    number_of,
    type_of,
    virtual_type,
)
from moorage.agent.platform import Held, Tenant
from moorage.dialects.ascend import CHIP_LABEL
from moorage.dialects.names import is_label_value
from moorage.drivers.protocol import Found, Survey

REAL_DEVICES = "huawei.com/AscendReal"
_INFERENCE_BOARDS = (0x28, 0x29)
# By the type of super pod.
_RACKED = (1, 2)
_CARDS: dict[int | None, str] = {5: "300I-Atlas350", 6: "300I-Atlas350-4p"}
_UNKNOWN, _UNREAD = -1, -2


def node_labels(survey: Survey) -> dict[str, str | None]:
    family, chips, type = survey.family, survey.devices, type_of(survey)
    values = {
        "accelerator": f"huawei-{type}" if type and family != FAMILY_310B else None,
        CHIP_LABEL: chips[0].model if chips else None,
        "huawei.com/driver.version": survey.driver_version,
        "mind-cluster/npu-chip-memory": f"{chips[0].memory_mib // 1024}G" if chips and family in FAMILIES_910 else None,
        "infer-card-type": "card-300i-duo" if chips and all(found.product == DUO for found in chips) else None,
        "huawei.com/topotree.superpodid": _decimal(survey.super_pod) if family in (A3, A5) else None,
        "huawei.com/topotree.rackid": _decimal(_rack(survey)),
        "huawei.com/topotree.serverid": _decimal(survey.server_index) if family == A5 else None,
    }
    # On other boards this label is the operator's, so it is neither set nor removed.
    if family == A2 and survey.board_id in _INFERENCE_BOARDS:
        values["accelerator-type"] = "card-910b-infer"
    return {key: value if value and is_label_value(value) else None for key, value in values.items()}


def node_annotations(survey: Survey, names: Names) -> dict[str, str | None]:
    chips = sorted(survey.devices, key=lambda found: found.index) if type_of(survey) else []
    infos = {names.device(survey, found): _base_info(survey, found) for found in chips}
    return {
        "baseDeviceInfos": _json(infos) if infos else None,
        "superPodID": str(_or_unread(survey.super_pod)) if chips else None,
        "serverIndex": str(_or_unread(survey.server_index)) if chips else None,
        "serverType": {A3: "A3", A5: "npu"}.get(survey.family),
        "rackID": _decimal(_rack(survey)),
        "cardType": _CARDS.get(survey.super_pod_type) if survey.family == A5 else None,
    }


def pod_annotations(survey: Survey, tenant: Tenant, held: Sequence[Held], names: Names) -> dict[str, str]:
    annotations = {}
    if real := {name for each in held if (name := _real_name(survey, each, names))}:
        annotations[REAL_DEVICES] = ",".join(sorted(real))
    if held and (survey.family in FAMILIES_910 or all(each.found.product == DUO for each in held)):
        annotations[names.configuration_key(survey)] = _rank_table_entry(survey, tenant, held)
    return annotations


def _real_name(survey: Survey, held: Held, names: Names) -> str:
    """Empty for a vNPU that an administrator made, which Ascend's plugin leaves out too."""
    if instance := held.instance:
        type = virtual_type(survey, instance) if held.share.partition else ""
        group = "" if instance.group is None else f"_{instance.group}"
        return type and f"{type}-{instance.handle}-{held.found.index}{group}"
    name, record = names.device(survey, held.found), held.listing.record
    return f"{name}-{record.id.rpartition('-')[2]}" if record.mode == PLAIN else name


def _rank_table_entry(survey: Survey, tenant: Tenant, held: Sequence[Held]) -> str:
    devices = {}  # Containers may have a chip in common.
    for each in held:
        number = int(each.instance.handle) if each.instance else number_of(survey, each.found)
        devices[number] = {
            "device_id": str(number),
            "device_ip": "127.0.0.1" if each.instance else each.found.ip or str(_UNKNOWN),
            "super_device_id": str(_known(each.found.super_device_id)),
        }
    return _json(
        {
            "pod_name": tenant.pod,
            "server_id": tenant.uid,
            "host_ip": tenant.host_ip,
            "server_ip": tenant.host_ip,
            "super_pod_id": _or_unread(survey.super_pod),
            "rack_id": _known(_rack(survey)),
            "server_index": str(_or_unread(survey.server_index)),
            "devices": [devices[number] for number in sorted(devices)],
        }
    )


def _base_info(survey: Survey, found: Found) -> dict[str, str | int]:
    info: dict[str, str | int] = {"IP": found.ip}
    if found.super_device_id is not None:
        info["SuperDeviceID"] = found.super_device_id
    if survey.family == A5:
        info["DeviceID"] = str(number_of(survey, found))
    return info


def _rack(survey: Survey) -> int | None:
    return survey.rack if survey.family == A5 and survey.super_pod_type in _RACKED else None


def _decimal(number: int | None) -> str | None:
    return None if number is None or number < 0 else str(number)


def _known(number: int | None) -> int:
    return _UNKNOWN if number is None else number


def _or_unread(number: int | None) -> int:
    return _UNREAD if number is None else number


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
