from pathlib import Path

import pytest
from msgspec.structs import replace

from moorage.agent.outfits import Mount, Refusal
from moorage.agent.platform import Sharing
from tests.agent.ascend.servers import SOFT, Server, chips, survey_of, touch, vnpu

B3, VISIBLE = "Ascend910B3", "ASCEND_VISIBLE_DEVICES"
SHARE = {B3: 1, f"{B3}-memory": 8000, f"{B3}-core": 25}
DRIVER = "/usr/local/Ascend/driver"
LIBRARY = "/opt/enpu/vcann-rt/lib/libvruntime.so"


def softly_shared(root, machine="910b", **fields):
    settings = {"sharing": "soft", "softLibrary": str(touch(root / "libvruntime.so")), "softPolicy": "elastic"}
    return Server(root, machine, settings, **fields)


def configuration(outfit):
    (folder,) = outfit.folders
    assert (folder.path, folder.writable) == ("/etc/enpu/vcann-rt", False)
    return dict(line.split("=") for line in folder.files["npu_info.config"].splitlines())


def test_the_runtime_gets_variables_alone(tmp_path):
    server = Server(tmp_path, "910b", {"runtime": True})
    held = server.place({"Ascend910": 3})
    outfit = server.outfit(held, env={VISIBLE: "0-7"})
    assert outfit.env[VISIBLE] == ",".join(map(str, chips(held)))
    assert (outfit.env["ASCEND_RUNTIME_OPTIONS"], outfit.nodes, outfit.mounts) == ("", (), ())
    assert server.platform.standing(server.survey).blindfold[VISIBLE] == ""


@pytest.mark.parametrize(("value", "by_runtime"), [("True", True), ("", False)])
def test_the_runtime_is_detected_in_the_agents_environment(tmp_path, monkeypatch, value, by_runtime):
    monkeypatch.setenv("ASCEND_DOCKER_RUNTIME", value)
    server = Server(tmp_path, "910b", {"runtime": None})
    assert bool(server.outfit(server.place({"Ascend910": 1})).env[VISIBLE]) is by_runtime


def test_a_vnpu_through_the_runtime_keeps_the_containers_own_sizes(tmp_path):
    server = Server(tmp_path, "310p", {"runtime": True})
    held = server.place({"Ascend310P": 1, "Ascend310P-memory": 6000})
    env = server.outfit(held, env={"WORLD_SIZE": "4"}, wired={"LOCAL_RANK": ""}).env
    assert (env[VISIBLE], env["ASCEND_RUNTIME_OPTIONS"], env["LOCAL_WORLD_SIZE"]) == ("100", "VIRTUAL", "1")
    assert env.keys().isdisjoint({"WORLD_SIZE", "LOCAL_RANK"})
    with pytest.raises(Refusal, match="vir02 has not been made"):
        server.outfit([replace(held[0], instance=None)])


def test_without_the_runtime_a_container_gets_nodes_and_the_driver(tmp_path):
    tool = str(touch(tmp_path / "npu-smi"))
    server = Server(tmp_path, "910b", {"mounts": [tool, str(tmp_path / "absent")]})
    touch(server.dev / "uburma/udma0")
    touch(server.dev / "vpc")
    held = server.place({"Ascend910": 1})
    names = [f"davinci{held[0].found.index}", "davinci_manager", "hisi_hdc", "uburma/udma0"]
    assert server.nodes(held) == {f"/dev/{name}": name for name in names}
    outfit = server.outfit(held, env={VISIBLE: "0-7"})
    assert outfit.mounts == (Mount(f"{DRIVER}/lib64", str(server.driver / "lib64")), Mount(tool, tool))
    assert outfit.env[VISIBLE] == ""
    (server.dev / "davinci_manager").unlink()
    with pytest.raises(Refusal, match=r"has no .*davinci_manager"):
        server.outfit(held)


def test_a_310b_has_nodes_and_a_variable_of_its_own(tmp_path):
    survey = survey_of("310", family="Ascend310B")
    server = Server(tmp_path, survey)
    touch(server.dev / "davinci_manager_docker")
    touch(server.dev / "venc")
    held = server.place({"Ascend310": 1})
    assert server.nodes(held).items() >= {("/dev/davinci_manager", "davinci_manager_docker"), ("/dev/venc", "venc")}
    assert Server(tmp_path, survey, {"runtime": True}).outfit(held).env["ASCEND_ALLOW_LINK"] == "True"


def test_the_200i_soc_never_goes_through_the_runtime(tmp_path):
    survey = survey_of("310p")
    survey = replace(survey, devices=(replace(survey.devices[0], product="Atlas 200I SoC A1"),))
    server = Server(tmp_path, survey, {"runtime": True})
    held = server.place({"Ascend310P": 1})
    with pytest.raises(Refusal, match=r"has no .*vpc"):
        server.outfit(held)
    names = "vpc vdec sys spi_smbus user_config ts_aisle svm0 log_drv memory_bandwidth upgrade xsmem_dev"
    assert {touch(server.dev / name).name for name in names.split()} < set(server.nodes(held).values())


@pytest.mark.parametrize("runtime", [True, False])
def test_an_a5_goes_by_logic_ids_and_has_its_topology(tmp_path, runtime):
    survey = survey_of("a5")
    survey = replace(survey, devices=(replace(survey.devices[5], logic_id=2),))
    server = Server(tmp_path, survey, {"runtime": runtime})
    held = server.place({"npu": 1})
    assert "HCCL_TOPO_FILE_PATH" not in server.outfit(held).env
    touch(server.driver / "topo/950/atlas_950_2.json")
    outfit = server.outfit(held)
    assert outfit.env["HCCL_TOPO_FILE_PATH"] == f"{DRIVER}/topo/950/atlas_950_2.json"
    assert Mount(f"{DRIVER}/topo", str(server.driver / "topo")) in outfit.mounts
    assert (outfit.env[VISIBLE], "/dev/davinci2" in server.nodes(held)) == (("2", False) if runtime else ("", True))


def test_a_soft_share_gets_its_limits(tmp_path):
    server = softly_shared(tmp_path)
    server.place(SHARE, SOFT)
    held = server.place(SHARE, SOFT)
    outfit, found = server.outfit(held, namespace="../..", pod="../x", container="/etc"), held[0].found
    assert held[0].listing.record.enforced
    assert configuration(outfit) == {
        "physical-npu-id": str(found.index),
        "virtual-npu-id": "1",
        "aicore-quota": "25",
        "memory-quota": "8000",
        "shm-id": found.die_id,
        "scheduling-policy": "2",
    }
    common = tmp_path / "state/ascend-shares" / str(found.index) / found.die_id
    assert {Mount(f"/dev/shm/{found.die_id}", str(common), True), Mount(LIBRARY, str(tmp_path / "libvruntime.so"))} < {
        *outfit.mounts
    }
    assert [(file.path, file.text.splitlines()[-1]) for file in outfit.files] == [("/etc/ld.so.preload", LIBRARY)]
    common.write_text("in use")
    assert server.outfit(held) == outfit
    assert (common.read_text(), common.stat().st_mode & 0o777) == ("in use", 0o666)


def test_limits_stay_within_the_real_chip_and_whole_chips_have_none(tmp_path):
    server = softly_shared(tmp_path, offer=Sharing(memory_scaling=2))
    assert configuration(server.outfit(server.place({B3: 1, f"{B3}-core": 10}, SOFT)))["memory-quota"] == "65536"
    assert configuration(server.outfit(server.place({B3: 1, f"{B3}-memory": 10}, SOFT)))["aicore-quota"] == "100"
    whole = server.outfit(server.place({"Ascend910": 2}))
    assert (whole.folders, whole.files) == ((), ())


def test_a_share_that_cannot_be_limited_as_listed_does_not_start(tmp_path):
    server = softly_shared(tmp_path)
    held = server.place(SHARE, SOFT)
    with pytest.raises(Refusal, match="one NPU only"):
        server.outfit(server.place(SHARE | {B3: 2}, SOFT))
    with pytest.raises(Refusal, match="no number"):
        server.outfit([replace(held[0], share=replace(held[0].share, number=None))])
    touch(tmp_path / "state")
    with pytest.raises(Refusal, match="cannot be made"):
        server.outfit(held)
    (tmp_path / "libvruntime.so").unlink()
    with pytest.raises(Refusal, match="has gone"):
        server.outfit(held)


@pytest.mark.parametrize("flaw", ["no library", "", "../escape"])
def test_a_share_that_nothing_enforces_is_only_booked(tmp_path, flaw):
    survey = survey_of("910b")
    if flaw == "no library":
        server = Server(tmp_path, survey, {"sharing": "soft", "softLibrary": str(tmp_path / "absent.so")})
    else:
        server = softly_shared(tmp_path, replace(survey, devices=(replace(survey.devices[0], die_id=flaw),)))
    held = server.place(SHARE, SOFT)
    assert (held[0].listing.record.enforced, server.outfit(held).folders) == (False, ())
    assert not (tmp_path / "state").exists()


def test_grants_that_cannot_work_are_refused(tmp_path):
    plain = Server(tmp_path, "310p", {"sharing": "plain"})
    with pytest.raises(Refusal, match="only one share"):
        plain.outfit(plain.place({"Ascend310P": 2}))
    split = Server(tmp_path, survey_of("310p", instances=(vnpu("Ascend310P-0", "vir02", 100),)))
    held = split.place({"Ascend310P": 1, "Ascend310P-2c": 1})
    with pytest.raises(Refusal, match="no other NPU"):
        split.outfit(held)
    listing, found = split.listed["Ascend310P-0"]
    with pytest.raises(Refusal, match="is split into vNPUs"):
        split.outfit([replace(held[0], listing=listing, found=found, instance=None)])


@pytest.mark.parametrize(("machine", "name"), [("910b", B3), ("a3", "Ascend910C"), ("a5", "npu")])
def test_the_outline_of_a_ticket_directory_covers_every_outfit(tmp_path, machine, name):
    touch(tmp_path / "driver/topo/950/atlas_950_2.json")
    server = softly_shared(tmp_path, machine, cdi=False)
    outline = server.platform.standing(server.survey).outline
    grants = [server.place({name: 2})]
    if machine == "910b":
        grants += [server.place({B3: 1, f"{B3}-memory": 40000}, SOFT) for _ in range(6)]
    for held in grants:
        outfit = server.outfit(held)
        assert (outfit.env, outfit.hooks) == (outline.env, ())
        assert set(outfit.mounts) <= set(outline.mounts)
        assert all(Path(mount.host_path).exists() for mount in outfit.mounts)
        assert {each.path for each in (*outfit.folders, *outfit.files)} <= {
            each.path for each in (*outline.folders, *outline.files)
        }


def test_a_ticket_directory_gives_nodes_even_with_the_runtime(tmp_path):
    server = Server(tmp_path, "910b", {"runtime": True}, cdi=False)
    held = server.place({"Ascend910": 1})
    outfit = server.outfit(held, env={VISIBLE: ""})
    assert (outfit.env, outfit.nodes[0].path) == ({}, f"/dev/davinci{held[0].found.index}")
    for own in ({"env": {VISIBLE: "0-7"}}, {"wired": {VISIBLE: "huawei.com/Ascend910"}}):
        with pytest.raises(Refusal, match=f"container main sets {VISIBLE}"):
            server.outfit(held, **own)
