from pathlib import Path

import pytest

from moorage.drivers.isolated import IsolatedDriver
from moorage.drivers.protocol import DriverError
from moorage.model.health import Scope
from tests.support.agent import simulated_node
from tests.support.kubelet import eventually

pytestmark = pytest.mark.hardware


class ReadOnlyDriver(IsolatedDriver):
    """So that the agent changes no GPU, whatever it finds."""

    async def reset(self, *_):
        raise DriverError("this test changes no GPU")

    create = destroy = reset


def test_the_survey_agrees_with_nvidia_smi(driver, listed):
    survey = driver.survey()
    assert not survey.problems
    assert driver.survey() == survey
    assert {found.id: (found.model, found.memory_mib, survey.driver_version) for found in survey.devices} == {
        uuid: (row["name"], int(row["memory.total"]), row["driver_version"]) for uuid, row in listed.items()
    }
    assert all(Path(f"/dev/nvidia{found.index}").is_char_device() for found in survey.devices)


def test_a_sound_gpu_has_a_complete_checkup_with_no_fault(driver, listed):
    signals = []
    driver.watch(signals.append)
    checkups = {each.device: (each.standing, each.partial) for each in driver.checkups()}
    assert checkups == {uuid: ({Scope.CHIP: ()}, frozenset()) for uuid in listed}
    assert signals == []


async def test_a_process_shows_with_its_memory_and_work_until_it_ends(driver, whole_gpu, occupy):
    def reading():
        return next(each for each in driver.readings() if each.device == whole_gpu)

    def users():
        return next(each.processes for each in driver.checkups() if each.device == whole_gpu)

    process = occupy(whole_gpu, 2048)
    use = await eventually(lambda: next((p for p in reading().processes if p.pid == process.pid and p.utilisation), 0))
    assert 2048 <= use.memory_bytes >> 20 < 3072  # CUDA's context takes some too.
    busy = await eventually(lambda: (now := reading()).utilisation and now)
    assert busy.memory_bytes >= use.memory_bytes
    assert 0 < busy.celsius < 110
    assert 0 < busy.watts < 2000
    assert process.pid in users()
    process.communicate()
    await eventually(lambda: process.pid not in users())


async def test_the_agent_publishes_a_gpu_and_hands_a_share_of_it_over(listed, whole_gpu):
    """The kubelet and the API server are simulated."""
    async with simulated_node() as node:
        node.start(driver=ReadOnlyDriver("auto"), dev=Path("/dev"))
        await node.ready()
        device = node.devices()[whole_gpu]
        assert (device["healthy"], device["memoryMiB"]) == (True, int(listed[whole_gpu]["memory.total"]))
        container = await node.run("p", {"id": whole_gpu, "memoryMiB": 2048, "cores": 10})
        assert {f"/dev/nvidia{device['index']}", "/dev/nvidiactl"} <= set(container.devices.values())
        assert container.env["CUDA_DEVICE_MEMORY_LIMIT_0"] == "2048m"
        await node.until(lambda: node.agent.health.groups)
        assert not any(told.faults for told in node.agent.health.report.devices.values())
