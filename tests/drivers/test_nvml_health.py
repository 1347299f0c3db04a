"""Faults and resets, through the real nvidia-ml-py, with stand-ins for NVML, the kernel's log and nvidia-smi."""

import os
from contextlib import closing
from pathlib import Path

import pytest
from msgspec.structs import replace

from moorage.agent.stock import remember
from moorage.drivers.protocol import DriverError
from moorage.model.health import Action, Change, Checkup, Scope, Signal
from tests.drivers.nvml_child import Child
from tests.health.rig import Rig
from tests.support.native import build_library

A, B, C, D, SWITCH = range(5)
ARCHITECTURE, ACTION, ACTION_STATUS, REMAP_PENDING, REMAP_FAILED, RETIREMENT, SRAM, ECC, CLOCKS, NO_EVENTS = range(10)
INVALID, NOT_SUPPORTED, NO_PERMISSION, NOT_LOADED, LOST, RESET_REQUIRED, UNKNOWN = 2, 3, 4, 9, 15, 16, 999
SINGLE_BIT, DOUBLE_BIT, XID = 1, 2, 8
VOLTA, AMPERE, HOPPER = 5, 7, 9


class Machine:
    def __init__(self, folder, child):
        self.folder, self.child = folder, child
        self.baselines = folder / "baselines.json"
        (folder / "proc/sys/kernel/random").mkdir(parents=True)
        (folder / "proc/sys/kernel/random/boot_id").write_text("boot\n")
        (folder / "kmsg").touch()
        (folder / "session").touch()
        child.stub_session_file(bytes(folder / "session"))

    def start(self, seconds=20):
        self.child.start(*(self.folder / name for name in ("sys", "proc", "kmsg", "smi")), seconds, self.baselines)
        return self.child

    def log(self, record, xid, priority=4, where="PCI:0000:2a:00"):
        with (self.folder / "kmsg").open("a") as log:
            log.write(f"{priority},{record},5000,-;NVRM: Xid ({where}): {xid}, pid=7\n SUBSYSTEM=pci\n")

    def nvidia_smi(self, ending="exit 0"):
        (self.folder / "smi").write_text(
            '#!/bin/sh\ncd "$(dirname "$0")"\nprintf "%s\\n" "$@" > arguments\n'
            f"if [ -e session ]; then echo NVML is open; exit 255; fi\n{ending}\n"
        )
        (self.folder / "smi").chmod(0o755)


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    source = Path(__file__).parent / "stubs/nvml.c"
    return build_library(source, "libnvidia-ml.so.1", tmp_path_factory.mktemp("nvml")).parent


@pytest.fixture
def machine(libraries, tmp_path):
    with closing(Child(libraries)) as child:
        yield Machine(tmp_path, child)


@pytest.fixture
def driver(machine):
    return machine.start()


def codes(driver, gpu=B):
    standing = driver.checkups()[gpu].standing
    return [signal.code for signal in standing[Scope.CHIP]] if standing else None


def xid(number, record):
    return Signal(device="GPU-b", code=f"Xid-{number}", change=Change.ONCE, detail="pid=7", serial=f"boot/{record}")


def test_each_fault_stands_on_its_gpu_for_as_long_as_it_is_read(driver):
    assert driver.checkups()[A] == Checkup(device="GPU-a", standing={Scope.CHIP: ()}, processes=(41, 42))
    for which, value, code in (
        (REMAP_PENDING, 1, "row-remap-pending"),
        (REMAP_FAILED, 1, "row-remap-failed"),
        (RETIREMENT, 1, "retirement-pending"),
        (SRAM, 1, "sram-threshold"),
        *((CLOCKS, bit, "throttled") for bit in (0x8, 0x40, 0x80)),
        *((ACTION, action, "reset-required") for action in (1, 3, 4)),
        *((ACTION, action, "reboot-required") for action in (2, 5, 6, 7, 99)),
        (ACTION_STATUS, RESET_REQUIRED, "reset-required"),
    ):
        driver.stub_set(B, which, value)
        assert (codes(driver, A), codes(driver)) == ([], [code])
        driver.stub_set(B, which, 0)
        assert codes(driver) == []
    driver.stub_set(B, CLOCKS, 0x1 | 0x4)  # Idle, and at its power cap.
    assert codes(driver) == []


def test_unsupported_is_no_fault_and_a_failed_reading_is_unknown(driver):
    for name in (b"FieldValues", b"RemappedRows", b"RetiredPages", b"Sram", b"NvLink", b"CurrentClocks"):
        driver.stub_fail(B, b"nvmlDeviceGet" + name, UNKNOWN)
        assert (codes(driver, A), codes(driver)) == ([], None)
        driver.stub_fail(B, b"nvmlDeviceGet" + name, NOT_SUPPORTED)
        assert codes(driver) == []
    driver.stub_set(A, ACTION, 1)
    for status, expected in ((NOT_SUPPORTED, []), (INVALID, []), (UNKNOWN, None)):
        driver.stub_set(A, ACTION_STATUS, status)
        assert codes(driver, A) == expected


class Node(Rig):
    """The real health model, fed by the real driver."""

    def __init__(self, machine):
        super().__init__()
        self.machine, self.known = machine, None
        self.restart()

    def restart(self):
        super().restart()
        self.machine.start()
        self.look()

    def look(self):
        self.now += 5
        self.known = remember(self.known, self.machine.child.survey())
        groups = {found.id: found.reset_group for found in self.known.survey.devices}
        self.health.set_devices(groups, self.known.lost, self.now)
        self.health.checkup(self.machine.child.checkups(), self.now)

    def faults(self):
        self.look()
        report = self.health.report().devices.get("GPU-b")
        return sorted(fault.code for fault in report.faults) if report else []


def test_h2_a_failed_reading_hides_no_fault_and_ends_none_even_after_a_restart(machine, driver):
    driver.stub_set(B, REMAP_FAILED, 1)
    node = Node(machine)
    driver.stub_fail(B, b"nvmlDeviceGetRemappedRows", UNKNOWN)
    driver.stub_set(B, CLOCKS, 0x40)
    node.restart()
    assert node.faults() == ["row-remap-failed", "throttled"]


def test_h2_a_link_stays_down_through_a_restart_and_a_reset_until_it_is_seen_up(machine, driver):
    machine.nvidia_smi()
    driver.stub_links(B, C, 2, 1)
    node = Node(machine)
    driver.stub_link_state(B, 1, 0)
    assert node.faults() == ["nvlink-down"]
    node.restart()
    assert node.faults() == ["nvlink-down"]
    driver.reset(node.run(30).devices, "GPU-b")
    node.end_reset()
    assert "DeviceResetFailed" in [happening.kind for happening in node.health.take_happenings()]
    assert node.faults() == ["nvlink-down"]
    driver.stub_link_state(B, 1, 1)
    assert node.faults() == []


@pytest.mark.parametrize("cause", ["reboot", "garbled file", "MIG"])
def test_links_seen_up_are_forgotten(machine, driver, cause):
    driver.stub_links(B, A, 2, 1)
    driver.survey()
    driver.stub_link_state(B, 1, 0)
    assert codes(machine.start()) == ["nvlink-down"]
    if cause == "reboot":
        (machine.folder / "proc/sys/kernel/random/boot_id").write_text("another")
    elif cause == "MIG":
        driver.stub_mig(B)
    else:
        machine.baselines.write_text("{")
    assert codes(machine.start()) == []


def test_links_are_watched_even_if_they_cannot_be_stored(machine):
    machine.baselines = machine.folder / "absent/baselines.json"
    driver = machine.start()
    driver.stub_links(B, A, 2, 1)
    driver.survey()
    driver.stub_link_state(B, 1, 0)
    assert codes(driver) == ["nvlink-down"]


def test_h4_the_recovery_action_overrules_the_ecc_count(machine, driver):
    node = Node(machine)
    driver.stub_set(B, ECC, 1)
    assert node.faults() == []
    driver.stub_set(B, ACTION, 1)
    assert node.faults() == ["reset-required"]


def test_h4_without_a_recovery_action_only_a_rise_in_the_ecc_count_is_a_fault(machine, driver):
    driver.stub_set(B, ACTION_STATUS, NOT_SUPPORTED)
    driver.stub_set(B, ECC, 1)
    node = Node(machine)
    for _ in range(2):  # The second time, the count repeats itself after a reset.
        driver.stub_set(B, ECC, 1)
        assert node.faults() == []
        driver.stub_set(B, ECC, 2)
        node.restart()
        assert (node.faults(), node.answers("GPU-b")) == (["ecc-uncorrected"], (False, False, True))
        node.order("GPU-b", Action.CLEAR)
        node.restart()
        assert node.faults() == []
    driver.stub_fail(B, b"nvmlDeviceGetTotalEcc", UNKNOWN)
    assert codes(driver) is None


def test_a_lost_peer_stays_in_its_group_so_the_survivor_is_not_reset_alone(machine, driver):
    for gpu, peer in ((C, B), (B, C)):
        driver.stub_set(gpu, ARCHITECTURE, VOLTA)
        driver.stub_links(gpu, peer, 2, 1)
    node = Node(machine)
    driver.stub_fail(C, b"", LOST)
    node.look()
    node.signal("GPU-b", "Xid-74")
    assert node.run(30) is None
    assert {found.id for found in node.known.survey.devices if found.reset_group} == {"GPU-b", "GPU-c"}
    driver.stub_fail(C, b"", 0)
    assert node.run(30).devices == ("GPU-b", "GPU-c")


def test_a_gpu_that_was_found_is_covered_when_it_no_longer_answers(driver):
    driver.survey()
    for error, expected in ((LOST, ["gpu-lost"]), (RESET_REQUIRED, ["reset-required"]), (UNKNOWN, None)):
        driver.stub_fail(B, b"", error)
        assert (codes(driver, A), codes(driver), driver.checkups()[B].processes) == ([], expected, None)
    driver.stub_fail(B, b"", 0)
    driver.stub_list(3)
    assert (codes(driver), codes(driver, D)) == ([], ["gpu-lost"])


def test_only_a_link_that_was_up_can_be_down(driver):
    driver.stub_links(B, A, 2, 1)
    driver.stub_links(B, C, 2, 0)
    driver.survey()
    driver.stub_link_state(B, 1, 0)
    assert driver.checkups()[B].standing[Scope.CHIP] == (Signal(device="GPU-b", code="nvlink-down", detail="link 1"),)
    driver.stub_link_state(B, 1, 1)
    assert codes(driver) == []


def test_processes_are_unknown_if_a_list_cannot_be_read(driver):
    driver.stub_fail(A, b"nvmlDeviceGetGraphicsRunning", NO_PERMISSION)
    driver.stub_fail(B, b"nvmlDeviceGetComputeRunning", NOT_SUPPORTED)
    assert [checkup.processes for checkup in driver.checkups()] == [None, None, (), ()]


def test_the_log_gives_missed_xids_with_serials_that_outlast_a_restart(machine, driver):
    machine.log(1, 48)
    machine.log(2, 79, priority=12)
    machine.log(3, 79, where="PCI:0000:ff:00")
    machine.log(4, 94, where="PCI:0000:2A:00 GPU-I:05")
    assert [checkup.missed for checkup in driver.checkups()] == [(), (xid(48, 1), xid(94, 4)), (), ()]
    assert driver.checkups()[B].missed == ()
    for record in range(5, 500):
        machine.log(record, 13)
    assert {xid(48, 1), xid(13, 499)} <= set(machine.start().checkups()[B].missed)


def test_a_log_with_nothing_to_read_does_not_block(machine, driver):
    (machine.folder / "kmsg").unlink()
    os.mkfifo(machine.folder / "kmsg")
    with (machine.folder / "kmsg").open("r+b", buffering=0):
        assert driver.checkups()[B].missed == ()
        machine.log(1, 48)
        assert driver.checkups()[B].missed == (xid(48, 1),)


def test_an_event_and_its_line_share_a_serial(machine, driver):
    driver.watch()
    for record in (1, 2):
        machine.log(record, 48)
        driver.stub_event(B, XID, 48)
        assert driver.checkups()[B].missed == (driver.told(),) == (xid(48, record),)


def test_an_event_takes_no_older_line_and_its_late_line_is_an_echo(machine, driver):
    machine.log(1, 48)
    driver.watch()
    driver.stub_event(B, XID, 48)
    assert driver.told() == Signal(device="GPU-b", code="Xid-48", change=Change.ONCE)
    machine.log(2, 48)
    machine.log(3, 48)
    assert driver.checkups()[B].missed == (xid(48, 1), replace(xid(48, 2), echo=True), xid(48, 3))


def test_events_outlast_a_failed_wait_a_gpu_that_refuses_and_a_missing_log(machine, driver):
    (machine.folder / "kmsg").unlink()
    driver.stub_fail(A, b"nvmlDeviceRegisterEvents", UNKNOWN)
    driver.stub_set(B, NO_EVENTS, DOUBLE_BIT)
    driver.stub_fail_times(-1, b"nvmlEventSetWait", LOST, 1)
    driver.watch()
    driver.stub_fail(B, b"", LOST)
    for event in ((C, SINGLE_BIT, 0), (B, XID, 79), (C, DOUBLE_BIT, 0)):
        driver.stub_event(*event)
    assert driver.told() == Signal(device="GPU-b", code="Xid-79", change=Change.ONCE)
    assert driver.told() == Signal(device="GPU-c", code="ecc-uncorrected", change=Change.ONCE)


def test_watching_fails_if_no_gpu_can_be_watched(driver):
    for gpu in (A, B, C, D):
        driver.stub_fail(gpu, b"nvmlDeviceRegisterEvents", NO_PERMISSION)
    with pytest.raises(DriverError, match="RegisterEvents failed: Insufficient Permissions"):
        driver.watch()


@pytest.mark.parametrize(("switched", "ampere"), [(False, ""), (True, "GPU-a")])
def test_reset_groups_follow_the_architecture_and_the_links(machine, driver, switched, ampere):
    def group(architecture):
        for gpu in (A, B, C, D):
            driver.stub_set(gpu, ARCHITECTURE, architecture)
        unlinked, *linked = (found.reset_group for found in driver.survey().devices)
        assert (unlinked, len(set(linked))) == ("", 1)
        return linked[0]

    for gpu, peer in ((A, B), (B, A), (B, C), (C, B)):
        driver.stub_links(gpu, SWITCH if switched else peer, 2, 1)
    assert [group(each) for each in (VOLTA, -1, AMPERE, HOPPER)] == ["GPU-a", "GPU-a", ampere, ""]
    (machine.folder / "proc/77").mkdir()
    (machine.folder / "proc/77/comm").write_text("nv-fabricmanage\n")
    assert [group(each) for each in (VOLTA, AMPERE)] == ["GPU-a", ""]


def test_a_reset_lets_go_of_nvml_names_its_gpus_and_waits_through_errors(machine, driver):
    machine.nvidia_smi()
    driver.watch()
    driver.stub_fail_times(-1, b"nvmlInit", NOT_LOADED, 1)
    driver.stub_fail_times(B, b"nvmlDeviceGetUUID", UNKNOWN, 2)
    driver.stub_fail(D, b"", LOST)
    driver.reset(["GPU-a", "GPU-b"], "GPU-b")
    assert (machine.folder / "arguments").read_text() == "--gpu-reset\n-i\nGPU-a,GPU-b\n"
    assert [checkup.device for checkup in driver.checkups()] == ["GPU-a", "GPU-b", "GPU-c"]


def test_a_failed_reset_says_why(machine, driver):
    with pytest.raises(DriverError, match="smi cannot be run"):
        driver.reset(["GPU-b"], "GPU-b")
    for code, cause in ((3, "does not support"), (4, "permission"), (15, "off the bus"), (255, "in use")):
        machine.nvidia_smi(f"echo Its own words >&2; exit {code}")
        with pytest.raises(DriverError, match=f"code {code}: .*{cause}.*Its own words"):
            driver.reset(["GPU-b"], "GPU-b")
    assert codes(driver) == []


@pytest.mark.parametrize(("ending", "message"), [("exit 0", "no answer from GPU-b"), ("exec sleep 60", "did not end")])
def test_a_reset_ends_at_its_deadline(machine, ending, message):
    machine.nvidia_smi(ending)
    driver = machine.start(seconds=1)
    driver.stub_fail(B, b"", LOST)
    with pytest.raises(DriverError, match=message):
        driver.reset(["GPU-a", "GPU-b"], "GPU-b")


def test_a_reset_runs_only_for_a_list_of_uuids(machine, driver):
    machine.nvidia_smi()
    for devices, faulty in (([], ""), ([""], ""), (["0"], "0"), (["GPU-a,1"], "GPU-a,1"), (["GPU-a"], "GPU-b")):
        with pytest.raises(DriverError, match=r"not among|not a GPU's UUID"):
            driver.reset(devices, faulty)
    assert not (machine.folder / "arguments").exists()
