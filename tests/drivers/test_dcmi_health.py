"""The Ascend driver's events, checkups and resets, through ctypes, against the C stand-ins."""

import gc
import os
from collections import Counter

import pytest

from moorage.drivers.dcmi.resets import LONGEST_WAIT_SECONDS
from moorage.drivers.fleets.ascend import MACHINES
from moorage.drivers.protocol import DriverError
from moorage.model.health import Activity, Change, Checkup, Scope
from tests.drivers.dcmi_stub import A3, A5, B3, NODE, P3, Machine, build_releases

UNSET = 0xFFFFFFFF
FOUR = [f"Ascend910-{number}" for number in range(4)]
SILENT = {"dcmi_get_device_logic_id": -8012, "dcmi_get_device_health": -8012}


@pytest.fixture(scope="module")
def releases(tmp_path_factory):
    return build_releases(tmp_path_factory.mktemp("dcmi"))


@pytest.fixture
def machine(releases, tmp_path):
    return Machine(releases["current"], tmp_path)


@pytest.fixture
def a3(machine):
    machine.add(2, 2, **A3, brother=5).add(2, 2, **A3, brother=2).set(NODE, channel=1)
    return machine


def codes(checkup):
    return {scope: [(each.code, each.severity) for each in signals] for scope, signals in checkup.standing.items()}


def install_hccn_tool(machine, script):
    """Beside the library, and not at the usual path. Returns the file that notes its runs."""
    machine.hccn_tool.parent.mkdir(exist_ok=True)
    machine.hccn_tool.write_text(f'#!/bin/sh\necho "$@" >> "$0.runs"\n{script}\n')
    machine.hccn_tool.chmod(0o755)
    return machine.hccn_tool.with_suffix(".runs")


# Events


def test_events_are_named_by_physical_id_and_outlive_the_driver(machine):
    told = []
    machine.add(2, **B3).driver().watch(told.append)
    gc.collect()
    for event in [(39, 0x80E01801, 2, 1, 7), (39, 0x80E01801, 2, 0, 7), (40, 0x81078603, 9, 2, 8), (99, 1, 1, 1, 9)]:
        machine.control("event", *event)
    machine.control("event", 39, 0x80E01801, 2, 1, 7)
    assert [(each.device, each.code, each.change, each.scope, each.severity) for each in told[:3]] == [
        ("Ascend910-1", "80E01801", Change.RAISED, Scope.CHIP, 2),
        ("Ascend910-1", "80E01801", Change.RECOVERED, Scope.CHIP, 2),
        ("Ascend910-0", "81078603", Change.ONCE, Scope.NETWORK, None),
    ]
    assert (told[3:], len({each.serial for each in told}), told[0].detail) == ([told[0]], 3, "HBM \ufffd")


def test_a_subscription_that_fails_says_why_and_can_be_tried_again(machine):
    driver = machine.add(1, **B3).driver()
    machine.set(NODE, dcmi_subscribe_fault_event=-8255)
    with pytest.raises(DriverError, match="dcmi_subscribe_fault_event returned -8255"):
        driver.watch(print)
    machine.set(NODE, dcmi_subscribe_fault_event=0)
    driver.watch(print)
    assert machine.control("subscriptions") == 1


def test_a_switch_code_recovers_with_its_last_port(a3, releases):
    switches, driver, told = a3.add_switches(releases["switch"]), a3.driver(), []
    switches.stub_switch_event(0x08520003, UNSET, 1, 3, 1)
    assert codes(driver.checkups()[-1]) == {Scope.SWITCH: [("[0x08520003,na,npu,na]", 2)]}
    driver.watch(told.append)
    for port, assertion in [(4, 1), (4, 0), (3, 0)]:
        switches.stub_switch_event(0x08520003, UNSET, 1, port, assertion)
    switches.stub_switch_event(0xF1FF09, 155912, 7, 0, 2)
    assert [(each.code, each.change) for each in told] == [
        ("[0x08520003,na,npu,na]", Change.RAISED),
        ("[0x08520003,na,npu,na]", Change.RECOVERED),
        ("[0x00f1ff09,155912,na,na]", Change.ONCE),
    ]
    assert {(each.device, each.scope) for each in told} == {("", Scope.SWITCH)}
    assert driver.checkups()[-1] == Checkup(device="", standing={Scope.SWITCH: ()})


def test_switches_are_optional_and_unknown_while_they_fail(a3, releases):
    driver = a3.driver()
    driver.watch(print)
    assert [each.device for each in driver.checkups()] == FOUR
    a3.add_switches(releases["switch"]).stub_fail(3)
    assert driver.checkups()[-1] == Checkup(device="")
    with pytest.raises(DriverError, match="lq_dcmi_init returned 3"):
        driver.watch(print)
    assert a3.control("subscriptions") == 1


# Checkups


@pytest.mark.parametrize(
    ("facts", "chip", "network"),
    [
        ({}, [], []),
        ({"codes": "8abc0001", "health": 3}, [("8ABC0001", 3)], []),
        ({"codes": "8abc0001", "dcmi_get_device_health": -8006}, [("8ABC0001", None)], []),
        ({"codes": "8abc0001 80e01809", "health": 3}, [("80E01809", None), ("8ABC0001", None)], []),
        ({"codes": "8abc0001 81078603", "health": 1}, [("8ABC0001", 1)], [("81078603", 1)]),
        ({"health": 2}, [("unlisted", 2)], []),
        ({"health": UNSET}, [("unlisted", None)], []),
        ({"health": 3, "dcmi_get_device_errorcode_v2": -8006}, [("unlisted", 3)], None),
        ({"dcmi_get_device_errorcode_v2": -8006}, None, None),
        ({"dcmi_get_device_health": -8012}, [("40F84E00", None)], None),
    ],
)
def test_polled_faults_get_no_invented_severity(machine, facts, chip, network):
    found = codes(machine.add(1, **B3, **facts).driver().checkups()[0])
    assert (found.get(Scope.CHIP), found.get(Scope.NETWORK)) == (chip, network)


@pytest.mark.parametrize("facts", [SILENT, {"physical": ""}, {"physical": 5}], ids=["silent", "gone", "replaced"])
def test_a_dropped_card_keeps_its_id_until_it_is_back(machine, facts):
    driver = machine.add(2, **B3).driver()
    driver.survey()
    machine.set(1, **facts)
    good, lost, *_ = driver.checkups()
    assert (good.processes, lost.device) == ((), "Ascend910-1")
    assert lost.processes == (None if facts == {"physical": 5} else ())
    assert codes(lost) == {Scope.CHIP: [("40F84E00", None)]}
    machine.set(1, **dict.fromkeys(SILENT, 0), physical=1)
    assert codes(driver.checkups()[1])[Scope.CHIP] == []


@pytest.mark.parametrize(
    ("script", "network"),
    [
        ("echo link status: UP", []),
        ("echo link status: DOWN", [("81078603", None)]),
        ("echo link status: DOWN; exit 1", None),
        ("echo what", None),
        ("true", None),
    ],
)
def test_a_failed_hccn_tool_is_unknown_and_no_run_is_repeated_soon(machine, script, network):
    runs, driver = install_hccn_tool(machine, script), machine.add(1, **B3, physical=6).driver()
    for seconds in (0, 299, 1):
        machine.pass_time(seconds)
        assert codes(driver.checkups()[0]).get(Scope.NETWORK) == network
    assert runs.read_text() == "-i 6 -link -g\n" * 2


def test_an_old_answer_does_not_undo_a_links_recovery(machine):
    install_hccn_tool(machine, "echo DOWN")
    driver = machine.add(1, **B3).driver()
    driver.watch([].append)
    assert driver.checkups()[0].standing[Scope.NETWORK]
    install_hccn_tool(machine, "echo UP")
    machine.control("event", 40, 0x81078603, 1, 0, 1)
    assert driver.checkups()[0].standing[Scope.NETWORK] == ()


def test_activity_is_read_and_what_fails_is_not_zero(machine):
    install_hccn_tool(machine, '[ $2 = 0 ] && printf "roce_tx_all_pkt_num:30\\nroce_rx_all_pkt_num:12\\n"')
    ticks = os.sysconf("SC_CLK_TCK")
    for pid in (1000, 1001):
        (machine.proc / str(pid)).mkdir(parents=True)
        (machine.proc / str(pid) / "stat").write_text(f"{pid} (a) b) S {'9 ' * 10}{2 * ticks} {ticks} 9 9")
    machine.add(1, **B3, processes=2, used=16384, utilisation=3).add(1, **B3, processes=3, used=70000)
    machine.add(1, **B3, dcmi_get_device_resource_info=-8006)
    assert [(each.processes, each.activity) for each in machine.driver().checkups()] == [
        ((1000, 1001), Activity(utilisation=3, memory_percent=25, packets=42, cpu_seconds=6)),
        ((1000, 1001, 1002), Activity()),
        (None, None),
    ]


# Resets


@pytest.mark.parametrize(
    ("fleet", "size"),
    {"910a": 4, "910b": 8, "910b-box16": 16, "a3": 4, "310p-duo": 2, "a5": 0, "310": 0, "310p": 0}.items(),
)
def test_the_simulated_reset_groups(fleet, size):
    groups = Counter(found.reset_group for found in MACHINES[fleet]("n-1", 0).devices)
    assert {count if group else 0 for group, count in groups.items()} == {size}


@pytest.mark.parametrize(
    ("chip", "per_card", "groups"),
    [
        (B3, 1, ["server"] * 4),
        (B3 | {"board": 0x28}, 1, [""] * 4),
        (B3 | {"name": "910A"}, 1, ["ring-10", "ring-9", "ring-9", "ring-9"]),
        (P3, 2, ["card-2", "card-2", "card-5", "card-5"]),
    ],
)
def test_the_real_reset_groups(machine, chip, per_card, groups):
    assert [found.reset_group for found in machine.add(4, per_card, **chip).driver().survey().devices] == groups


def test_an_a3_card_whose_brother_is_unknown_is_never_reset_alone(machine):
    machine.add(8, 2, **A3).set(5, brother=2)
    groups = [found.reset_group for found in machine.driver().survey().devices]
    assert groups == (["cards-2-8"] * 2 + ["cards-unpaired"] * 2) * 2


def test_a_dropped_chip_is_reset_once_and_its_group_awaited_through_errors(machine):
    machine.add(4, **B3).set(2, **SILENT)
    machine.set(3, boot_errors=20)
    machine.driver().reset(FOUR, FOUR[2])
    assert (machine.steps(), machine.now) == (["in_band:2"], 21)


@pytest.mark.parametrize(
    ("chip", "per_card"), [(B3, 1), (B3 | {"name": "910A"}, 1), (A3, 2), (P3, 2)], ids=["910b", "910a", "a3", "duo"]
)
def test_a_chip_that_never_answered_is_not_taken_to_be_alone(machine, chip, per_card):
    machine.add(4, per_card, **chip).set(2, **SILENT)
    prefix = "Ascend310P" if chip is P3 else "Ascend910"
    with pytest.raises(DriverError, match=f"would also reset .*{prefix}-3"):
        machine.driver().reset([f"{prefix}-2"], f"{prefix}-2")
    assert machine.steps() == []


def test_a_duo_is_reset_through_its_first_chip(machine):
    machine.add(4, 2, **P3).driver().reset(["Ascend310P-2", "Ascend310P-3"], "Ascend310P-3")
    assert machine.steps() == ["in_band:2"]


def test_a_chip_that_has_only_booted_is_awaited_to_the_deadline(machine):
    machine.add(4, **B3).set(NODE, in_band_hangs=1, channel=1)
    with pytest.raises(DriverError, match=r"not ready 180 s after the reset: Ascend910-0 \(boot status 3\)"):
        machine.driver().reset(FOUR, FOUR[0])
    assert (machine.steps(), machine.now) == (["in_band:0"], 180)


@pytest.mark.parametrize(
    ("devices", "faulty", "message"),
    [
        (FOUR[:3], FOUR[0], "would also reset Ascend910-3"),
        (FOUR, "Ascend910-7", "not among"),
        (["GPU-1"], "GPU-1", "not the id of an Ascend chip"),
        (["Ascend910-7"], "Ascend910-7", "no address"),
    ],
)
def test_nothing_but_a_whole_group_is_reset(a3, devices, faulty, message):
    with pytest.raises(DriverError, match=message):
        a3.driver().reset(devices, faulty)
    assert a3.steps() == []


@pytest.mark.parametrize("facts", [{"in_band": -8015}, {"in_band_hangs": 1}])
def test_an_a3_falls_back_out_of_band_once(a3, facts):
    a3.set(NODE, **facts)
    a3.driver().reset(FOUR, FOUR[1])
    assert a3.steps() == ["in_band:1", "detach:1", "out_of_band:1", "rescan:1"]


@pytest.mark.parametrize(
    ("facts", "message", "steps"),
    [({"channel": 0}, "not usable", 1), ({"out_of_band": -8015}, "failed", 4), ({"out_of_band_hangs": 1}, "150 s", 4)],
)
def test_a_fallback_that_fails_tells_both_causes_and_leaves_no_chip_detached(a3, facts, message, steps):
    a3.set(NODE, in_band_hangs=1, **facts)
    with pytest.raises(DriverError, match=f"in band, not ready 180 s.*; out of band, .*{message}"):
        a3.driver().reset(FOUR, FOUR[1])
    assert a3.steps() == ["in_band:1", "detach:1", "out_of_band:1", "rescan:1"][:steps]
    assert a3.now <= LONGEST_WAIT_SECONDS


def test_an_a5_is_watched_checked_and_reset_through_the_second_api(releases, tmp_path):
    machine, told = Machine(releases["v2"], tmp_path).add(2, **A5, codes="81078607", health=2), []
    machine.set(NODE, dcmi_init=-8255)
    driver = machine.driver()
    driver.watch(told.append)
    machine.control("event", 39, 0x80E01801, 2, 1, 7)
    driver.reset(["npu-1"], "npu-1")
    assert ([each.device for each in told], machine.steps()) == (["npu-1"], ["in_band:1"])
    assert codes(driver.checkups()[0]) == {Scope.CHIP: [], Scope.NETWORK: [("81078607", 2)]}
