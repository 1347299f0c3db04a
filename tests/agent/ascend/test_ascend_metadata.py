import json

import pytest

from moorage.drivers.fleets.ascend import MACHINES
from moorage.drivers.protocol import Survey
from tests.agent.ascend.servers import Server, survey_of, vnpu

REAL = "huawei.com/AscendReal"
ENTRY = "ascend.kubectl.kubernetes.io/ascend-910-configuration"


@pytest.fixture
def platform(tmp_path):
    return Server(tmp_path, "910b").platform


def present(values):
    return {key: value for key, value in values.items() if value is not None}


def test_an_a5_in_a_super_pod(platform):
    survey = survey_of("a5")
    assert present(platform.labels(survey)) == {
        "accelerator": "huawei-npu",
        "node.kubernetes.io/npu.chip.name": "Ascend950PR",
        "huawei.com/driver.version": survey.driver_version,
        "mind-cluster/npu-chip-memory": "128G",
        "huawei.com/topotree.superpodid": "2",
        "huawei.com/topotree.rackid": "9",
        "huawei.com/topotree.serverid": "7",
    }
    annotations = present(platform.annotations(survey))
    assert json.loads(annotations.pop("baseDeviceInfos"))["npu-3"]["DeviceID"] == "3"
    assert annotations == {"superPodID": "2", "serverIndex": "7", "serverType": "npu", "rackID": "9"}
    card = platform.annotations(survey_of("a5", super_pod_type=6))
    assert (card["cardType"], card["rackID"]) == ("300I-Atlas350-4p", None)


def test_an_a3_has_a_super_pod_and_no_rack(platform):
    survey = survey_of("a3")
    labels, annotations = present(platform.labels(survey)), platform.annotations(survey)
    assert [key for key in labels if "topotree" in key] == ["huawei.com/topotree.superpodid"]
    chip = survey.devices[3]
    infos = json.loads(annotations["baseDeviceInfos"])
    assert (infos["Ascend910-3"], len(infos)) == ({"IP": chip.ip, "SuperDeviceID": chip.super_device_id}, 16)
    assert (annotations["serverType"], annotations["rackID"]) == ("A3", None)


def test_unknown_and_invalid_values_are_no_labels(platform):
    survey = survey_of("a3", super_pod=-1, server_index=None, driver_version="25.2 (beta)")
    labels, annotations = platform.labels(survey), platform.annotations(survey)
    assert (labels["huawei.com/topotree.superpodid"], labels["huawei.com/driver.version"]) == (None, None)
    assert (annotations["superPodID"], annotations["serverIndex"]) == ("-1", "-2")
    assert platform.labels(survey_of("310", family="Ascend310B"))["accelerator"] is None


def test_card_labels(platform):
    assert platform.labels(survey_of("310p-duo"))["infer-card-type"] == "card-300i-duo"
    assert platform.labels(survey_of("310p"))["infer-card-type"] is None
    assert platform.labels(survey_of("910b", board_id=0x28))["accelerator-type"] == "card-910b-infer"
    assert "accelerator-type" not in platform.labels(survey_of("a3"))  # There it is the operator's.


@pytest.mark.parametrize("machine", MACHINES)
def test_every_key_goes_with_the_chips(platform, machine):
    for describe in (platform.labels, platform.annotations):
        assert describe(Survey(vendor="ascend")) == dict.fromkeys(describe(survey_of(machine)))


def test_a_pods_rank_table_entry(tmp_path):
    server = Server(tmp_path, "a3")
    held = server.place({"Ascend910": 16})
    annotations = server.pod_annotations([*reversed(held), held[0]])
    assert annotations[REAL].startswith("Ascend910-0,Ascend910-1,Ascend910-10,")
    assert json.loads(annotations[ENTRY]) == {
        "pod_name": "p",
        "server_id": "uid-1",
        "host_ip": "198.51.100.1",
        "server_ip": "198.51.100.1",
        "super_pod_id": 2,
        "rack_id": -1,
        "server_index": "7",
        "devices": [
            {"device_id": str(chip.index), "device_ip": chip.ip, "super_device_id": str(chip.super_device_id)}
            for chip in server.survey.devices
        ],
    }
    assert server.pod_annotations([]) == {}


@pytest.mark.parametrize(
    ("machine", "name", "keys"),
    [
        ("a5", "npu", {REAL, "ascend.kubectl.kubernetes.io/ascend-npu-configuration"}),
        ("310p-duo", "Ascend310P", {REAL, ENTRY}),
        ("310p", "Ascend310P", {REAL}),
    ],
)
def test_which_products_have_an_entry(tmp_path, machine, name, keys):
    server = Server(tmp_path, machine)
    assert server.pod_annotations(server.place({name: 1})).keys() == keys


def test_the_names_of_parts_of_chips(tmp_path):
    server = Server(tmp_path, survey_of("910b", instances=(vnpu("Ascend910-0", "vir10_3c_32g", 131),)))
    held = server.place({"Ascend910B3": 1, "Ascend910B3-memory": 16384})
    dynamic = server.pod_annotations(held)
    assert dynamic[REAL] == f"Ascend910-5c.1cpu.16g-100-{held[0].found.index}_1"
    assert json.loads(dynamic[ENTRY])["devices"][0]["device_ip"] == "127.0.0.1"
    assert REAL not in server.pod_annotations(server.place({"Ascend910-10c.3cpu.32g": 1}))
    plain = Server(tmp_path, "310p", {"sharing": "plain"})
    names = {plain.pod_annotations(plain.place({"Ascend310P": 1}))[REAL] for _ in range(8)}
    assert names == {f"Ascend310P-{chip}-{share}" for chip in range(4) for share in range(2)}
