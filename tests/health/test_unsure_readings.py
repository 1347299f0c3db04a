"""Readings that fail or repeat the past, from the Ascend driver on its stand-in and from a kernel log."""

import pytest

from moorage.drivers.nvml.kernel_log import KernelLog
from moorage.drivers.protocol import DriverError
from moorage.model.health import Checkup, Phase, Scope
from tests.drivers.dcmi_stub import B3, Machine, build_releases
from tests.health.rig import Rig

GOOD, BAD = "Ascend910-0", "Ascend910-1"
SILENT = {"dcmi_get_device_logic_id": -8012, "dcmi_get_device_health": -8012, "dcmi_get_device_resource_info": -8012}


class Ring(Rig):
    def __init__(self, machine):
        super().__init__()
        self.machine, self.driver = machine, machine.add(2, **B3).driver()
        self.health.set_devices({found.id: found.reset_group for found in self.driver.survey().devices}, (), self.now)

    def look(self):
        self.health.checkup(self.driver.checkups(), self.now)

    def codes_after(self, **facts):
        self.machine.set(1, **facts)
        self.now += 5
        self.look()
        return [fault.code for fault in self.health.report().devices[BAD].faults]


@pytest.fixture(scope="module")
def releases(tmp_path_factory):
    return build_releases(tmp_path_factory.mktemp("dcmi"))


@pytest.fixture
def ring(releases, tmp_path):
    return Ring(Machine(releases["current"], tmp_path))


@pytest.mark.parametrize("code", ["80E18402", "80C98008"])
def test_a_failed_code_list_neither_lifts_a_fault_nor_counts_it_again(ring, code):
    assert ring.codes_after(codes=code.lower(), health=2) == [code]
    before = ring.answers(BAD)
    for error in (-8006, 0, -8006, 0):
        assert ring.codes_after(dcmi_get_device_errorcode_v2=error) == [code]
        assert ring.answers(BAD)[:2] == before[:2]


def test_worse_health_is_raised_though_the_code_list_fails(ring):
    ring.codes_after(codes="80c98008", health=2)
    assert set(ring.codes_after(health=3, dcmi_get_device_errorcode_v2=-8006)) == {"80C98008", "unlisted"}


def test_a_dropped_chip_keeps_its_faults(ring):
    ring.codes_after(codes="80c98008", health=2)
    assert set(ring.codes_after(**SILENT)) == {"80C98008", "40F84E00"}


def test_a_dropped_chip_is_reset_once_its_pod_has_gone_and_checked_by_a_whole_reading(ring):
    ring.machine.set(1, **SILENT)
    ring.busy = {BAD}
    assert ring.run(30) is None
    ring.busy = set()
    reset = ring.run(30)
    ring.driver.reset(reset.devices, *reset.faulty)
    assert ring.machine.steps() == ["in_band:1"]
    ring.machine.set(1, **dict.fromkeys(SILENT, 0), health=1, dcmi_get_device_errorcode_v2=-8006)
    ring.end_reset()
    assert ring.phase(BAD) is Phase.CHECKING
    ring.machine.set(1, health=0, dcmi_get_device_errorcode_v2=0)
    ring.run(1)
    assert (ring.phase(GOOD), ring.phase(BAD)) == (Phase.IN_SERVICE, Phase.IN_SERVICE)


def test_a_chip_is_not_reset_through_an_address_that_another_has_taken(ring):
    ring.machine.set(1, physical=5)
    with pytest.raises(DriverError, match="no address"):
        ring.driver.reset([GOOD, BAD], BAD)
    assert ring.machine.steps() == []


def test_an_unreadable_process_list_does_not_hold_the_siblings_for_good(ring):
    ring.machine.set(1, dcmi_get_device_resource_info=-8006)
    ring.signal(BAD, "Xid-48")
    ring.busy = {GOOD}
    assert (ring.run(310), ring.phase(GOOD)) == (None, Phase.AWAITING_IDLE)
    ring.busy = set()
    assert (ring.run(290), ring.phase(GOOD)) == (None, Phase.AWAITING_IDLE)
    assert (ring.run(20), ring.phase(GOOD), ring.phase(BAD)) == (None, Phase.IN_SERVICE, Phase.NEEDS_PERSON)
    assert f"the processes on {BAD} cannot be listed" in ring.health.report().history[-1].text
    ring.machine.set(1, dcmi_get_device_resource_info=0)
    assert ring.run(30)


def replay(rig, directory, xids):
    """As a driver that has just started reads the log."""
    (directory / "boot").write_text("b")
    lines = (f"4,{record},1000,-;NVRM: Xid (PCI:0000:3b:00): {xid}, x\n" for record, xid in enumerate(xids))
    (directory / "log").write_text("".join(lines))
    missed = KernelLog(directory / "log", directory / "boot").missed("c", "0000:3b:00.0")
    rig.health.checkup([Checkup(device="c", standing={Scope.CHIP: ()}, missed=missed)], rig.now)


def test_a_storm_of_one_xid_does_not_bring_back_a_cured_one(tmp_path):
    rig = Rig()
    rig.look()
    replay(rig, tmp_path, [48])
    assert rig.run(30)
    rig.end_reset()
    for record in range(1, 1100):
        rig.signal("c", "Xid-13", serial=f"b/{record}")
    rig.restart()
    replay(rig, tmp_path, [48] + [13] * 1099)
    assert rig.answers("c") == (True, True, False)
    assert len(rig.health.state().devices["c"].serials) < 300


def test_xids_from_before_the_first_start_are_only_noted(tmp_path):
    rig = Rig()
    for _ in range(2):
        rig.restart()
        replay(rig, tmp_path, [109])
        assert rig.answers("c") == (True, True, False)
    assert [one.kind for one in rig.health.report().history] == ["DeviceEarlierFault"]
    rig.restart()
    replay(rig, tmp_path, [109, 109])
    assert not rig.answers("c")[0]


def test_xids_from_before_the_agents_start_count_after_a_reboot(tmp_path):
    rig = Rig()
    rig.restart("second")
    replay(rig, tmp_path, [109])
    assert not rig.answers("c")[0]


def test_a_failed_code_list_adds_nothing_to_several_codes_of_unknown_severity(ring):
    codes = ring.codes_after(codes="80c98008,80e18402", health=2)
    assert len(codes) == 2
    assert ring.codes_after(dcmi_get_device_errorcode_v2=-8006) == codes


def test_a_line_that_comes_after_its_event_is_not_counted_again_after_a_restart(tmp_path):
    rig, address, file, boot = Rig(), "0000:3b:00.0", tmp_path / "kmsg", tmp_path / "boot"
    boot.write_text("b")
    file.touch()

    def look(log):
        rig.health.checkup([Checkup(device="c", standing={Scope.CHIP: ()}, missed=log.missed("c", address))], rig.now)

    look(log := KernelLog(file, boot))
    rig.health.signal(log.event("c", address, 48), rig.now)
    file.write_text("4,7,7000,-;NVRM: Xid (PCI:0000:3b:00): 48, late\n")
    look(log)
    rig.restart()
    look(KernelLog(file, boot))
    assert [fault.level for fault in rig.health.report().devices["c"].faults] == ["Reset"]
