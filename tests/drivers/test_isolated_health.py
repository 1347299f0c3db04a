"""Checkups, signals and resets, through real child processes of the simulated driver."""

import asyncio
import json

import pytest

from moorage.drivers.dcmi.resets import LONGEST_WAIT_SECONDS
from moorage.drivers.isolated import RESET_DEADLINE_SECONDS, IsolatedDriver
from moorage.drivers.protocol import DriverError
from moorage.model.health import Change, Scope

GPU = "GPU-n-1"
FAULT = {"device": 1, "code": "ecc-uncorrected"}


@pytest.fixture
def describe(tmp_path):
    def write(**keys):
        (tmp_path / "draft").write_text(json.dumps({"machine": "l4", **keys}))
        (tmp_path / "draft").replace(tmp_path / "node.yaml")

    write()
    return write


@pytest.fixture
async def driver(tmp_path, describe):
    driver = IsolatedDriver("simulated", str(tmp_path / "node.yaml"), "n", str(tmp_path / "memory"))
    yield driver
    await driver.close()


async def standing(driver):
    return [one.code for checkup in await driver.checkups() for scope in checkup.standing.values() for one in scope]


async def subscribed(driver):
    signals = driver.signals()
    first = asyncio.ensure_future(anext(signals))
    await asyncio.sleep(0)
    await driver.checkups()  # Calls go in turn, so the subscription is made by now.
    return signals, first


async def test_a_fault_is_signalled_then_cured_and_stays_cured(driver, describe):
    signals, first = await subscribed(driver)
    describe(faults=[FAULT, {"device": GPU, "code": "stubborn", "curable": False}])
    assert ((await first).device, (await first).code) == (GPU, "ecc-uncorrected")
    assert (await anext(signals)).code == "stubborn"
    await driver.reset([GPU], GPU)
    recovery = await anext(signals)
    assert (recovery.code, recovery.change) == ("ecc-uncorrected", Change.RECOVERED)
    await driver.reload()
    with pytest.raises(DriverError, match="process has ended"):
        await anext(signals)
    assert await standing(driver) == ["stubborn"]
    describe()
    assert await standing(driver) == []
    describe(faults=[FAULT])
    assert await standing(driver) == ["ecc-uncorrected"]


async def test_a_checkup_covers_lost_devices_switches_and_occurrences(driver, describe):
    describe(lost=[0], faults=[{"device": 1, "code": "Xid-48", "once": True}, {"code": "port", "scope": "switch"}])
    lost, gpu, switches = await driver.checkups()
    assert (lost.standing, lost.processes) == ({}, None)
    assert ([one.code for one in gpu.missed], gpu.processes) == (["Xid-48"], ())
    assert [one.code for one in switches.standing[Scope.SWITCH]] == ["port"]


async def test_failures_name_their_cause(driver, describe):
    describe(fails=["watch", "reset"], faults=[{"device": 9, "code": "x"}])
    with pytest.raises(DriverError, match="watch fails"):
        await anext(driver.signals())
    with pytest.raises(DriverError, match="reset fails"):
        await driver.reset([GPU], GPU)
    with pytest.raises(DriverError, match="device 9, which this node does not have"):
        await driver.checkups()
    describe(crashes=["reset"])
    with pytest.raises(DriverError, match="crashed in reset: Killed"):
        await driver.reset([GPU], GPU)
    describe(machine="a3")
    first = (await driver.survey()).devices[0].id
    with pytest.raises(DriverError, match="would also reset"):
        await driver.reset([first], first)


async def test_a_reset_outlives_its_caller_and_other_calls_go_on(driver, describe):
    describe(faults=[FAULT], resetSeconds=0.5)
    signals, recovery = await subscribed(driver)
    reset = asyncio.create_task(driver.reset([GPU], GPU))
    await asyncio.sleep(0)
    reset.cancel()
    with pytest.raises(DriverError, match="another reset is under way"):
        await driver.reset([GPU], GPU)
    assert len((await driver.survey()).devices) == 2
    assert (await recovery).change is Change.RECOVERED
    await signals.aclose()


async def test_no_other_session_is_open_while_a_gpu_is_reset(driver, describe, monkeypatch):
    monkeypatch.setattr(driver, "_name", "auto")  # The simulated driver stands in for NVML.
    await driver.survey()
    _, first = await subscribed(driver)
    reset = asyncio.create_task(driver.reset([GPU], GPU))
    with pytest.raises(DriverError, match="process has ended"):
        await first
    with pytest.raises(DriverError, match="closed while a device is reset"):
        await driver.survey()
    await reset
    assert len((await driver.survey()).devices) == 2


async def test_a_reset_has_a_deadline_above_any_drivers_own(tmp_path, describe):
    describe(hangs=["reset"])
    arguments = str(tmp_path / "node.yaml"), "n", str(tmp_path / "memory")
    with pytest.raises(DriverError, match=r"did not answer reset in 0\.3 seconds"):
        await IsolatedDriver("simulated", *arguments, reset_deadline_seconds=0.3).reset([GPU], GPU)
    assert RESET_DEADLINE_SECONDS > LONGEST_WAIT_SECONDS


async def test_a_key_with_no_value_is_as_good_as_none(driver, tmp_path):
    (tmp_path / "node.yaml").write_text("machine: l4\nmissing:\nfaults:\n")
    assert len((await driver.survey()).devices) == 2
