"""The device-info ConfigMap and the ResetInfo annotation."""

import hashlib
import json

from msgspec import structs

from moorage.agent.ascend.health_records import device_info, reset_info
from moorage.drivers.fleets.ascend import MACHINES
from moorage.model.health import DeviceReport, Fault, Level, Phase, Report, Scope, Verdict

B, A3 = MACHINES["910b"]("npu-7", 9), MACHINES["a3"]("npu-7", 9)
KEY = "huawei.com/Ascend910"


def chip(*faults, phase=Phase.IN_SERVICE, scope=Scope.CHIP, **verdict):
    records = tuple(Fault(code=code, scope=scope, level=level, since=1.5) for code, level in faults)
    return DeviceReport(phase=phase, verdict=Verdict(**verdict), faults=records)


def report_of(chips):
    return Report(devices={f"Ascend910-{number}": each for number, each in chips.items()})


def test_each_chip_is_in_its_lists_even_if_it_has_dropped():
    report = report_of(
        {
            1: chip(("80E18005", Level.QUARANTINE), ("80E01809", Level.RECORD), usable=False),
            2: chip(phase=Phase.RESETTING),
            3: chip(("81078603", Level.ISOLATE_WHEN_IDLE), scope=Scope.NETWORK, networked=False),
            7: chip(("40F84E00", Level.RESET), phase=Phase.OUT),
        }
    )
    data = device_info(structs.replace(B, devices=B.devices[:7]), report, {"Ascend910-0", "Ascend910-4"}, 100.9)
    lists = json.loads(data["DeviceInfoCfg"])["DeviceInfo"]["DeviceList"]
    faults = json.loads(lists.pop(f"{KEY}-Fault"))
    assert lists == {
        KEY: "Ascend910-3,Ascend910-5,Ascend910-6",
        f"{KEY}-Unhealthy": "Ascend910-1,Ascend910-2,Ascend910-7",
        f"{KEY}-NetworkUnhealthy": "Ascend910-3",
        f"{KEY}-Recovering": "Ascend910-2",
    }
    assert [(each["npu_name"], each["fault_type"], each["fault_level"], each["fault_code"]) for each in faults] == [
        ("Ascend910-1", "CardUnhealthy", "ManuallySeparateNPU", "80E01809,80E18005"),
        ("Ascend910-3", "CardNetworkUnhealthy", "PreSeparateNPU", "81078603"),
        ("Ascend910-7", "CardUnhealthy", "RestartNPU", "40F84E00"),
    ]
    assert faults[0]["fault_time_and_level_map"]["80E01809"] == {"fault_time": 1500, "fault_level": "NotHandleFault"}
    assert (data["ManuallySeparateNPU"], "SwitchInfoCfg" in data) == ("Ascend910-1", False)
    assert json.loads(data["UpgradeFaultReason"])["Ascend910-1"][0]["fault_code"] == "80e18005"


def test_time_changes_only_the_update_time_and_the_check_code():
    early, late = (json.loads(device_info(A3, Report(), (), now)["DeviceInfoCfg"]) for now in (0, 100.9))
    encoded = json.dumps(late["DeviceInfo"], separators=(",", ":"), sort_keys=True).encode()
    assert late["CheckCode"] == hashlib.sha256(encoded).hexdigest() != early["CheckCode"]
    assert late["DeviceInfo"] == early["DeviceInfo"] | {"UpdateTime": 100}
    assert (late["SuperPodID"], late["ServerIndex"]) == (2, 7)


def test_switch_faults_are_the_nodes_and_listed_once():
    faulty = chip(("[a]", Level.RESET), ("[b]", Level.ISOLATE_WHEN_IDLE), scope=Scope.SWITCH)
    info = json.loads(device_info(A3, report_of({0: faulty, 1: faulty}), (), 5)["SwitchInfoCfg"])
    assert (info["FaultCode"], info["FaultLevel"], info["NodeStatus"]) == (["[a]", "[b]"], "Separate", "UnHealthy")
    assert json.loads(device_info(A3, Report(), (), 5)["SwitchInfoCfg"])["NodeStatus"] == "Healthy"


def test_only_chips_that_need_a_person_are_listed_for_a_manual_reset():
    assert reset_info(A3, report_of({1: chip(("80E18005", Level.RESET), phase=Phase.RESETTING)})) is None
    report = report_of({5: chip(phase=Phase.NEEDS_PERSON), 6: chip(("80E18402", Level.ISOLATE))})
    assert json.loads(reset_info(A3, report)) == {
        "ThirdPartyResetDevs": None,
        "ManualResetDevs": [
            {"CardId": 2, "DeviceId": 1, "AssociatedCardId": 3, "PhyID": 5, "LogicID": 5},
            {"CardId": 3, "DeviceId": 0, "AssociatedCardId": 2, "PhyID": 6, "LogicID": 6},
        ],
    }
