"""The Ascend driver, through ctypes, against a C library with libdcmi's functions and layouts."""

import ctypes
import os
import subprocess
import sys

import pytest
from msgspec import structs

from moorage.drivers.dcmi import DcmiDriver, layouts
from moorage.drivers.fleets.ascend import MACHINES
from moorage.drivers.protocol import DriverError, DriverMissing, Instance, ProcessUse, Reading
from moorage.model.partitions import Partition
from tests.drivers.dcmi_stub import A3, A5, B3, NODE, P3, Machine, build_releases

UNSET = 0xFFFFFFFF
QUARTER = Partition("vir05_1c_16g")


@pytest.fixture(scope="module")
def releases(tmp_path_factory):
    return build_releases(tmp_path_factory.mktemp("dcmi"))


@pytest.fixture
def machine(releases, tmp_path):
    return Machine(releases["current"], tmp_path)


@pytest.fixture
def old(releases, tmp_path):
    return Machine(releases["old"], tmp_path)


@pytest.fixture
def a5(releases, tmp_path):
    machine = Machine(releases["v2"], tmp_path).add(8, **A5)
    machine.set(NODE, dcmi_init=-8255, dcmi_get_card_list=-8255)
    return machine


def indexes(survey):
    return [found.index for found in survey.devices]


def test_the_structs_have_the_librarys_sizes_and_offsets():
    assert {layout: ctypes.sizeof(layout) for layout in layouts.SIZES} == layouts.SIZES
    assert (layouts.Event.fault.offset, layouts.VnpuQuery.info.offset) == (8, 8)


def test_the_driver_imports_no_numpy():
    code = "import sys, moorage.drivers.dcmi, moorage.drivers.fleets.ascend; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


# Loading


def test_a_missing_library_names_where_it_was_sought(tmp_path):
    with pytest.raises(DriverMissing, match=f"libdcmi.so is not in {tmp_path}"):
        DcmiDriver([tmp_path])


def test_the_library_path_comes_first(machine, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", f":relative:{machine.sysfs}:{machine.add(2, **B3).home}")
    assert indexes(DcmiDriver(sysfs=machine.sysfs).survey()) == [0, 1]


@pytest.mark.parametrize(("levels_up", "mode"), [(0, 0o575), (0, 0o557), (1, 0o775), (1, 0o1777), (2, 0o777)])
def test_a_library_that_others_could_replace_is_not_loaded(machine, levels_up, mode):
    path = (machine.path, *machine.path.parents)[levels_up]
    path.chmod(mode)
    with pytest.raises(DriverError, match=f"others may write to {path}:"):
        machine.driver()


def test_a_link_is_judged_by_where_it_leads(machine, tmp_path):
    (tmp_path / "libdcmi.so").symlink_to(machine.add(1, **B3).path)
    assert indexes(DcmiDriver([tmp_path], machine.sysfs).survey()) == [0]
    machine.home.chmod(0o777)
    with pytest.raises(DriverError, match=f"others may write to {machine.home}:"):
        DcmiDriver([tmp_path], machine.sysfs)


def test_another_users_library_is_not_loaded(machine, monkeypatch):
    if os.geteuid() == 0:
        os.chown(machine.path, 4242, -1)
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    with pytest.raises(DriverError, match=f"belongs to user {machine.path.stat().st_uid}"):
        machine.driver()


def test_a_file_that_is_no_library_is_reported(tmp_path):
    (tmp_path / "libdcmi.so").write_text("not a library")
    (tmp_path / "libdcmi.so").chmod(0o444)
    with pytest.raises(DriverError, match=r"does not load \(.*(too short|ELF)"):
        DcmiDriver([tmp_path])


@pytest.mark.parametrize(
    ("chip", "facts", "message"),
    [
        (NODE, {"dcmi_init": -8005}, r"dcmi_init returned -8005 \(an internal error\), and .* has no dcmiv2_init"),
        (NODE, {"dcmi_get_card_list": -8012}, r"dcmi_get_card_list returned -8012 \(not ready\)"),
        (1, {"card": -1}, r"lists the cards \[2, -1\]"),
    ],
)
def test_a_driver_that_is_not_up_says_why_and_can_be_tried_again(machine, chip, facts, message):
    machine.add(2, **B3).set(chip, **facts)
    with pytest.raises(DriverError, match=message):
        machine.driver()
    machine.set(chip, **dict.fromkeys(facts, 0))
    assert indexes(machine.driver().survey()) == [0, 1]


# Discovery


def test_a_chip_is_described_and_named_by_its_physical_id(machine):
    machine.add(2, **B3)
    machine.set(0, physical=6, ipv4="192.0.2.10", product="IT21HMDB01", cpus=5)
    survey = machine.driver().survey()
    assert (survey.vendor, survey.family, survey.driver_version) == ("ascend", "Ascend910B", "25.2.0")
    assert (survey.board_id, survey.super_pod, survey.problems) == (0x30, None, ())
    assert [(found.id, found.index, found.logic_id, found.card) for found in survey.devices] == [
        ("Ascend910-1", 1, 39, 5),
        ("Ascend910-6", 6, 40, 2),
    ]
    found = survey.devices[1]
    assert (found.model, found.memory_mib, found.ai_cores) == ("910B3", 65536, 20)
    assert (found.ip, found.product) == ("192.0.2.10", "IT21HMDB01")
    assert found.die_id == "00000ABC-00000001-00000000-FFFFFFFF-00000006"
    assert [each.partitioning.units for each in survey.devices] == [(20, 7), (20, 5)]


@pytest.mark.parametrize(
    ("name", "board", "family", "memory_mib"),
    [
        ("310", 1, "Ascend310", 8000),
        ("310B1", 1, "Ascend310B", 8000),
        ("310P3", 1, "Ascend310P", 8000),
        ("I2", 1, "Ascend310P", 8000),
        ("910ProB", 2, "Ascend910", 32000),
        ("910B", UNSET, "Ascend910", 32000),
        ("910B4-1", 0x28, "Ascend910B", 32000),
        ("A2G3", 0x30, "Ascend910B", 32000),
        ("910B3", 0xD1, "Ascend910A3", 32000),
        ("Ascend950DT", 1, "Ascend910A5", 32000),
    ],
)
def test_the_name_and_board_decide_the_family_and_its_kind_of_memory(machine, name, board, family, memory_mib):
    survey = machine.add(1, name=name, board=board, ddr=8000, hbm=32000).driver().survey()
    assert (survey.family, survey.devices[0].model, survey.devices[0].memory_mib) == (family, name, memory_mib)


@pytest.mark.parametrize(
    ("fleet", "per_card", "memory"),
    [
        ("910a", 1, "hbm"),
        ("910b", 1, "hbm"),
        ("910b-box16", 1, "hbm"),
        ("a3", 2, "hbm"),
        ("310", 4, "ddr"),
        ("310p-duo", 2, "ddr"),
        ("310p-mixed", 1, "ddr"),
    ],
)
def test_a_real_machine_is_wired_like_its_simulation(machine, fleet, per_card, memory):
    def shape(survey):
        devices = [(d.id, d.model, d.product, d.ring, d.module, d.partitioning) for d in survey.devices]
        return survey.family, survey.counts, survey.links, devices

    simulated = MACHINES[fleet]("n-1", 0)
    for found in simulated.devices:
        facts = {"name": found.model, "cores": found.ai_cores, "product": found.product, memory: found.memory_mib}
        machine.add(1, per_card, board=simulated.board_id, **facts)
    assert shape(machine.driver().survey()) == shape(simulated)


def test_an_unknown_product_is_named(machine):
    with pytest.raises(DriverError, match="'720X' on board 0x7 is a product that Moorage does not know"):
        machine.add(2, name="720X", board=7, hbm=1024).driver().survey()


@pytest.mark.parametrize(
    ("facts", "message"),
    [
        ({"dcmi_get_device_num_in_card": -8012}, "card 2: dcmi_get_device_num_in_card returned -8012 (not ready)"),
        ({"dcmi_get_device_logic_id": -8008}, "card 2, chip 0: dcmi_get_device_logic_id returned -8008"),
        ({"dcmi_get_device_phyid_from_logicid": 77}, "returned 77 (an unknown code)"),
        ({"dcmi_get_device_chip_info_v2": -8005, "dcmi_get_device_chip_info": -8006}, "timed out"),
        ({"dcmi_get_device_board_info": -8020}, "busy"),
        ({"dcmi_get_device_hbm_info": -8009}, "Ascend910-0 (card 2, chip 0): dcmi_get_device_hbm_info"),
        ({"total_resource": -8005}, "dcmi_get_device_info returned -8005"),
        ({"hbm": 0}, "0 MiB"),
        ({"physical": UNSET}, "physical id 4294967295"),
        ({"name": "720X"}, "'720X'"),
        ({"name": "310P3"}, "it is an Ascend310P, and this node offers Ascend910B"),
    ],
)
def test_a_chip_that_fails_hides_no_other(machine, facts, message):
    machine.add(3, **B3).set(0, **facts)
    survey = machine.driver().survey()
    assert (indexes(survey), survey.family, len(survey.problems)) == ([1, 2], "Ascend910B", 1)
    assert message in survey.problems[0]


def test_a_node_whose_chips_all_fail_lists_why(machine):
    survey = machine.add(2, **B3, dcmi_get_device_logic_id=-8012).driver().survey()
    assert (survey.devices, len(survey.problems)) == ((), 2)


def test_two_chips_with_one_physical_id_are_both_withheld(machine):
    machine.add(3, **B3).set(0, physical=1)
    survey = machine.driver().survey()
    assert (indexes(survey), len(survey.problems)) == ([2], 2)


def test_a_cards_controller_is_no_chip(machine):
    machine.add(2, per_card=2, **P3).set(1, unit=1, dcmi_get_device_logic_id=-8255)
    survey = machine.driver().survey()
    assert (indexes(survey), survey.problems) == ([0], ())


def test_a_box16_that_has_lost_half_its_chips_keeps_its_rings(machine):
    machine.add(16, **B3)
    for chip in range(4, 12):
        machine.set(chip, dcmi_get_device_num_in_card=-8012)
    assert [found.ring for found in machine.driver().survey().devices] == [0] * 4 + [1] * 4


def test_lone_dies_do_not_pass_for_modules(machine):
    machine.add(4, per_card=2, **A3)
    driver = machine.driver()
    machine.set(1, dcmi_get_device_logic_id=-8012)
    assert driver.survey().counts == ()
    machine.set(2, dcmi_get_device_logic_id=-8012)
    assert driver.survey().counts == (1,)


def test_an_old_driver_gives_what_it_has(old):
    old.add(1, **B3, utilisation=40)
    survey = old.driver().survey()
    (found,) = survey.devices
    assert (found.model, found.ai_cores, found.die_id, found.partitioning) == ("910B3", 20, "", None)
    assert (survey.problems, survey.mainboard_id) == ((), None)
    assert old.driver().readings()[0].utilisation == 40


@pytest.mark.parametrize(("total", "own", "cores"), [(24, 20, 24), (8255, 20, 20), (0, UNSET, 0)])
def test_only_a_plausible_count_of_ai_cores_is_believed(machine, total, own, cores):
    machine.add(1, **B3).set(0, total_cores=total, cores=own)
    assert machine.driver().survey().devices[0].ai_cores == cores


@pytest.mark.parametrize(
    ("facts", "ip"),
    [
        ({"ipv4": "192.0.2.1", "ipv6": "2001:db8::1"}, "192.0.2.1"),
        ({"ipv6": "2001:db8::1"}, "2001:db8::1"),
        ({"ipv4": "0.0.0.0", "ipv6": "2001:db8::1"}, "2001:db8::1"),
        ({"ipv6": "fe80::1"}, ""),
        ({}, ""),
    ],
)
def test_a_chips_address_is_one_that_others_could_reach(machine, facts, ip):
    assert machine.add(1, **B3, **facts).driver().survey().devices[0].ip == ip


def test_numa_comes_from_near_cpus_and_then_from_pci(machine):
    machine.write("devices/system/node/node0/cpulist", "0-23,96-119\n")
    machine.write("devices/system/node/node6/cpulist", "24,144-167\n")
    machine.write("bus/pci/devices/0001:c1:02.3/numa_node", "3\n")
    machine.write("bus/pci/devices/0001:c2:02.3/numa_node", "-1\n")
    machine.add(1, **B3, near_cpus="144-167", bus=0xC1).add(1, **B3, near_cpus="500", bus=0xC1)
    machine.add(1, **B3, bus=0xC2).add(1, **B3, bus=0xC3)
    assert [found.numa for found in machine.driver().survey().devices] == [6, 3, 0, 0]


def test_an_a3_says_where_it_stands_in_its_super_pod(machine):
    def place(survey):
        return survey.super_pod, survey.rack, survey.server_index, survey.super_pod_type

    driver = machine.add(2, per_card=2, **A3, sdid=4259841).driver()
    machine.set(NODE, super_pod_id=7, rack=3, server=21, super_pod_type=0xABCD02, mainboard=0x18)
    machine.set(0, super_pod=-8005)
    survey = driver.survey()
    assert (place(survey), survey.mainboard_id) == ((7, 3, 21, 2), 0x18)
    assert [found.super_device_id for found in survey.devices] == [None, 4259841]
    machine.set(NODE, super_pod_id=UNSET, rack=UNSET, server=UNSET, super_pod_type=UNSET)
    assert place(driver.survey()) == (-1, -1, -1, -1)
    machine.set(1, super_pod=-8005)
    assert place(driver.survey()) == (None, None, None, None)


def test_an_a5_is_read_through_the_second_api(a5):
    a5.set(NODE, super_pod_id=4, rack=9, server=2, super_pod_type=1, mainboard=0x60)
    a5.set(0, dcmiv2_get_device_chip_info=-8012)
    a5.set(1, near_cpus="8-15", used=3, utilisation=9, celsius=50, deciwatts=4000, processes=1)
    a5.set(2, bus=0xC1)
    a5.write("devices/system/node/node1/cpulist", "8-15\n")
    a5.write("bus/pci/devices/0001:c1:02.3/numa_node", "3\n")
    survey = a5.driver().survey()
    assert (survey.family, survey.driver_version, survey.mainboard_id) == ("Ascend910A5", "25.2.0", 0x60)
    assert (survey.super_pod, survey.rack, survey.server_index, survey.super_pod_type) == (4, 9, 2, 1)
    assert survey.problems == ("logic id 40: dcmiv2_get_device_chip_info returned -8012 (not ready)",)
    assert [(found.id, found.logic_id, found.numa) for found in survey.devices[:2]] == [
        ("npu-1", 39, 1),
        ("npu-2", 38, 3),
    ]
    found = survey.devices[0]
    assert (len(survey.devices), found.memory_mib, found.partitioning, found.card) == (7, 131072, None, None)
    assert found.die_id.startswith("00000ABC-00000002-")
    process = ProcessUse(pid=1000, memory_bytes=5 << 30)
    assert a5.driver().readings()[0] == Reading(
        device="npu-1", memory_bytes=3 << 20, utilisation=9, celsius=50, watts=400, processes=(process,)
    )


# vNPUs


def test_a_vnpu_is_created_listed_and_destroyed(machine):
    driver = machine.add(2, **B3).driver()
    first, second = (driver.create("Ascend910-1", QUARTER) for _ in range(2))
    assert first == Instance(
        device="Ascend910-1", partition=QUARTER, handle="100", memory_mib=5000, nodes=("vdavinci100",), group=3
    )
    assert driver.survey().instances == (first, second)
    driver.destroy(first)
    driver.destroy(first)
    assert driver.survey().instances == (second,)


def test_an_administrators_vnpus_are_listed_whatever_their_templates(machine):
    machine.add(2, **P3).control("add_vnpu", 1, b"vir04_16_letters")
    (instance,) = machine.driver().survey().instances
    assert (instance.device, instance.partition.profile) == ("Ascend310P-1", "vir04_16_letters")


@pytest.mark.parametrize(
    ("device", "template", "facts", "message"),
    [
        ("Ascend910-9", QUARTER.profile, {}, "no Ascend chip 'Ascend910-9'"),
        ("Ascend910-0", "vir04", {}, "has no vNPU template 'vir04'"),
        ("Ascend910-0", QUARTER.profile, {"dcmi_create_vdevice": -8002}, "not permitted"),
        ("Ascend910-0", QUARTER.profile, {"one_vnpu": -8006}, "timed out"),
    ],
)
def test_a_creation_that_fails_leaves_nothing(machine, device, template, facts, message):
    driver = machine.add(1, **B3, **facts).driver()
    with pytest.raises(DriverError, match=message):
        driver.create(device, Partition(template))
    machine.set(0, **dict.fromkeys(facts, 0))
    assert driver.survey().instances == ()


def test_a_vnpu_that_cannot_be_undone_is_named(machine):
    driver = machine.add(1, **B3, one_vnpu=-8006, dcmi_set_destroy_vdevice=-8020).driver()
    with pytest.raises(DriverError, match="vNPU 100 is left on Ascend910-0"):
        driver.create("Ascend910-0", QUARTER)


def test_only_the_vnpu_that_is_named_is_destroyed(machine):
    driver = machine.add(2, **B3).driver()
    instance = driver.create("Ascend910-0", QUARTER)
    driver.destroy(structs.replace(instance, partition=Partition("vir10_3c_32g")))
    driver.destroy(structs.replace(instance, device="Ascend910-1"))
    with pytest.raises(DriverError, match="'65535' is not the number of a vNPU"):
        driver.destroy(structs.replace(instance, handle="65535"))
    machine.set(0, dcmi_set_destroy_vdevice=-8020)
    with pytest.raises(DriverError, match="busy"):
        driver.destroy(instance)
    assert driver.survey().instances == (instance,)


# The die policy


def test_an_a3s_die_policy_is_written_only_on_change(machine):
    driver = machine.add(2, per_card=2, **A3).driver()
    seen = []
    for separate in (False, True, True, False):
        driver.separate_dies(separate)
        seen.append((machine.control("die_policy"), machine.control("die_policy_writes")))
    assert seen == [(0, 0), (1, 1), (1, 1), (0, 2)]


def test_other_chips_have_no_die_policy(machine):
    machine.add(2, **B3).driver().separate_dies(True)
    assert machine.control("die_policy_writes") == 0


def test_a_driver_without_the_policy_cannot_separate_dies(old):
    driver = old.add(2, per_card=2, **A3).driver()
    driver.separate_dies(False)
    with pytest.raises(DriverError, match="has no dcmi_set_multi_die_policy"):
        driver.separate_dies(True)


# Readings


@pytest.mark.parametrize("chip", [B3, P3])
def test_readings_are_in_plain_units_with_every_process(machine, chip):
    machine.add(1, **chip, used=5000, multi_utilisation=71, utilisation=1, celsius=-5, deciwatts=937, processes=63)
    (reading,) = machine.driver().readings()
    assert (reading.memory_bytes, reading.utilisation, reading.celsius, reading.watts) == (5000 << 20, 71, -5, 93.7)
    assert reading.processes == tuple(ProcessUse(pid=1000 + n, memory_bytes=(5 << 30) + n) for n in range(63))


def test_what_cannot_be_read_is_none_and_spoils_no_other_reading(machine):
    machine.add(1, **B3, dcmi_get_device_hbm_info=-8012, dcmi_get_device_resource_info=-8012)
    machine.add(1, **B3, used=70000, multi_utilisation=UNSET, utilisation=101, celsius=0x7FFD, deciwatts=0x7FFD)
    machine.add(1, **B3, used=0, utilisation=0)
    assert machine.driver().readings() == (
        Reading(device="Ascend910-0"),
        Reading(device="Ascend910-1"),
        Reading(device="Ascend910-2", memory_bytes=0, utilisation=0),
    )
