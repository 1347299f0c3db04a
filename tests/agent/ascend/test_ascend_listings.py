import json
import subprocess
import sys

import msgspec
import pytest
from msgspec.structs import replace

from moorage.agent.ascend import AscendSettings
from moorage.agent.platform import Sharing
from moorage.dialects.ascend import VIRTUAL_TYPES
from moorage.dialects.hami.config import read_device_config
from moorage.model.errors import InvalidInput
from tests.agent.ascend.servers import SOFT, Server, chips, survey_of, vnpu

B3 = "Ascend910B3"


@pytest.mark.parametrize(
    ("machine", "names"),
    [
        ("910a", ["Ascend910A", "Ascend910"]),
        ("910b", [B3, "Ascend910"]),
        ("910b-box16", ["Ascend910B2", "Ascend910"]),
        ("a3", ["Ascend910C", "Ascend910"]),
        ("a5", ["npu"]),
        ("310", ["Ascend310"]),
        ("310p", ["Ascend310P"]),
        ("310p-duo", ["Ascend310P"]),
        ("310p-mixed", ["Ascend310P"]),
    ],
)
def test_every_name_draws_on_one_ledger(tmp_path, machine, names):
    server = Server(tmp_path, machine)
    assert list(server.allocatable) == [f"huawei.com/{name}" for name in names]
    given = []
    for turn in range(len(server.survey.devices) // 2):
        held = server.place({names[turn % len(names)]: 2})
        given += chips(held)
        assert {f"/dev/davinci{index}" for index in chips(held)} == set(server.nodes(held)) - {
            "/dev/davinci_manager",
            "/dev/hisi_hdc",
        }
    assert sorted(given) == [found.index for found in server.survey.devices]
    assert [server.place({name: 1}) for name in names] == [None] * len(names)


def test_rings_and_modules_reach_the_engine(tmp_path):
    rings = Server(tmp_path, "910a")
    assert rings.place({"Ascend910": 3}) is None
    rings.place({"Ascend910": 1})
    assert chips(rings.place({"Ascend910": 4})) in ([0, 1, 2, 3], [4, 5, 6, 7])
    modules = Server(tmp_path, "a3")
    modules.place({"Ascend910": 1})
    low, high = chips(modules.place({"Ascend910": 2}))
    assert (low % 2, high) == (0, low + 1)
    assert all(listing.record.ip == found.ip != "" for listing, found in modules.listed.values())


def test_an_a3_whose_chip_has_a_bare_part_number_answers_to_both_names(tmp_path):
    survey = survey_of("a3")
    server = Server(tmp_path, replace(survey, devices=tuple(replace(f, model="9392") for f in survey.devices)))
    assert server.place({"Ascend910C": 2})
    assert server.place({"Ascend910": 2})


def test_mixed_cards_answer_only_to_their_product(tmp_path):
    server = Server(tmp_path, "310p-mixed", {"mixedCards": True, "runtime": True})
    assert server.place({"Ascend310P": 1}) is None
    for suffix, expected in (("IPro", [0, 3]), ("V", [1, 4]), ("VPro", [2, 5])):
        held = server.place({f"Ascend310P-{suffix}": 2})
        assert chips(held) == expected
        assert f"/dev/davinci{expected[0]}" in server.nodes(held)  # The runtime cannot serve these.
        assert server.place({f"Ascend310P-{suffix}": 1}) is None


def test_vnpus_are_cut_on_demand_at_their_real_size(tmp_path):
    server = Server(tmp_path, "910b", offer=Sharing(memory_scaling=2))
    shares = [server.place({B3: 1, f"{B3}-memory": 10000})[0].share for _ in range(5)]
    assert {(share.partition.profile, share.memory_mib) for share in shares} == {("vir05_1c_16g", 16384)}
    assert len({share.device for share in shares}) == 2
    assert server.place({B3: 1, f"{B3}-memory": 10000}, SOFT) is None


@pytest.mark.parametrize(
    ("settings", "offer"),
    [({"sharing": "whole"}, Sharing()), ({}, Sharing(dedicated=True)), ({"sharing": "soft"}, Sharing(dedicated=True))],
)
def test_a_chip_that_is_not_shared_is_given_whole(tmp_path, settings, offer):
    server = Server(tmp_path, "910b", settings, offer=offer)
    assert server.allocatable["huawei.com/Ascend910"] == 8
    assert server.place({B3: 1, f"{B3}-memory": 10000}, SOFT) is None
    (held,) = server.place({"Ascend910": 1})
    assert (held.whole, held.listing.partitioning, held.listing.record.dedicated) == (True, None, offer.dedicated)


def test_soft_shares_are_scaled_and_numbered(tmp_path):
    offer = Sharing(slots=500, memory_scaling=1.5, core_scaling=2)
    server = Server(tmp_path, "910b", {"sharing": "soft"}, offer=offer)
    held = [server.place({B3: 1, f"{B3}-memory": 32768, f"{B3}-core": 60}, SOFT)[0] for _ in range(3)]
    assert [(each.share.device, each.share.number) for each in held] == [(held[0].found.id, n) for n in range(3)]
    assert (held[0].listing.record.slots, held[0].listing.record.enforced) == (100, False)


def test_plain_shares_are_asked_for_by_count_alone(tmp_path):
    server = Server(tmp_path, "310p", {"sharing": "plain", "plainShares": 20})
    held = [server.place({"Ascend310P": 1})[0] for _ in range(80)]
    assert chips(held) == sorted([0, 1, 2, 3] * 20)
    assert server.place({"Ascend310P": 1}) is None
    assert f"/dev/davinci{held[-1].found.index}" in server.nodes(held[-1:])
    assert not any(each.listing.record.enforced for each in held)
    assert Server(tmp_path, "910b", {"sharing": "plain"}).allocatable["huawei.com/Ascend910"] == 8


@pytest.mark.parametrize(("key", "name"), VIRTUAL_TYPES.items())
def test_a_vnpu_that_an_administrator_made_is_a_device_of_its_own(tmp_path, key, name):
    type, template = key
    machine = "310p" if type == "Ascend310P" else "910b"
    server = Server(tmp_path, survey_of(machine, instances=(vnpu(f"{type}-1", template, 116),)))
    held = server.place({name: 1})
    assert server.nodes(held)["/dev/davinci116"] == "vdavinci116"
    assert "/dev/davinci1" not in server.nodes(held)
    assert server.place({name: 1}) is None
    others = [found.index for found in server.survey.devices if found.index != 1]
    assert chips(server.place({type: len(others)})) == others
    assert server.place({type: 1}) is None


def test_a_split_chip_keeps_its_place_in_its_ring(tmp_path):
    split = (vnpu("Ascend910-0", "vir06_1c_16g", 100), vnpu("Ascend910-9", "unheard_of", 244))
    server = Server(tmp_path, survey_of("910b-box16", instances=split))
    assert server.place({"Ascend910": 14}) is None
    assert chips(server.place({"Ascend910": 12})) == [2, 3, 4, 5, 6, 7, 10, 11, 12, 13, 14, 15]
    unknown, _ = server.listed["Ascend910-9-244"]
    assert (unknown.resources, "'unheard_of'" in unknown.record.closed) == ((), True)


def test_an_unknown_product_is_listed_and_not_offered(tmp_path):
    server = Server(tmp_path, survey_of("910b", family="Ascend2000"))
    assert server.allocatable == {}
    assert all("does not know" in listing.record.closed for listing, _ in server.listed.values())


def test_a_custom_name_takes_the_place_of_ascends_own(tmp_path):
    file = tmp_path / "deviceNameCustomization.json"
    entry = {
        "ResourceType": "Ascend910",
        "DevicePublicType": "example.com/npu",
        "DevicePublicNamePre": "chip-",
        "PodConfigurationName": "example.com/ranks",
    }
    file.write_text(json.dumps([entry, dict.fromkeys(entry, "") | {"_example_ResourceType": "text"}]))
    catalog = read_device_config("ascend: {customNames: [{type: Ascend910, resource: example.com/npu}]}")
    server = Server(tmp_path, "910b", {"customNamesFile": str(file)}, catalog=catalog)
    assert set(server.allocatable) == {"example.com/npu", f"huawei.com/{B3}"}
    annotations = server.pod_annotations(server.place({"example.com/npu": 8}))
    assert annotations["huawei.com/AscendReal"] == ",".join(f"chip-{index}" for index in range(8))
    assert len(json.loads(annotations["example.com/ranks"])["devices"]) == 8
    assert "chip-0" in json.loads(server.platform.annotations(server.survey)["baseDeviceInfos"])
    assert server.place({B3: 1}) is None


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ("{", "cannot be read"),
        ([("Ascend910", "no domain")], "cannot be read.*resource"),
        ([("Ascend920", "example.com/a")], "cannot be read.*Ascend920"),
        ([("Ascend910", "example.com/a"), ("Ascend310", "example.com/a")], "'example.com/a' is given 2 times"),
        ([("Ascend910", "nvidia.com/gpu")], "means something else"),
    ],
)
def test_bad_custom_names_are_refused(tmp_path, entries, message):
    file = tmp_path / "names.json"
    text = entries if entries == "{" else json.dumps([{"ResourceType": t, "DevicePublicType": r} for t, r in entries])
    file.write_text(text)
    with pytest.raises(InvalidInput, match=message):
        Server(tmp_path, "910b", {"customNamesFile": str(file)})


@pytest.mark.parametrize("section", [{"mixed_cards": True}, {"plainShares": 101}, {"softLibrary": "relative.so"}])
def test_bad_settings_are_refused(section):
    with pytest.raises(msgspec.ValidationError, match=next(iter(section))):
        msgspec.convert(section, AscendSettings)


@pytest.mark.parametrize(
    ("machine", "settings", "dedicated", "expected"),
    [
        ("a3", {"sharing": "soft"}, False, True),
        ("a3", {"sharing": "soft"}, True, False),
        ("a3", {"sharing": "whole"}, False, False),
        ("a3", {"sharing": "whole", "separateDies": True}, True, True),
        ("a3", {"separateDies": False}, False, False),
        ("910b", {"sharing": "soft", "separateDies": True}, False, False),
    ],
)
def test_when_dies_are_separated(tmp_path, machine, settings, dedicated, expected):
    server = Server(tmp_path, machine, settings)
    assert server.platform.separates_dies(server.survey, [Sharing(dedicated=dedicated)] * 16) is expected


def test_the_platform_does_not_load_numpy():
    code = "import sys, moorage.agent.ascend; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
