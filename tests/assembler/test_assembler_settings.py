import re

import pytest

from moorage.assembler.settings import LiveTiming, read_timing
from moorage.assembly.presence import Timing
from moorage.kube.resources import INSTANCES
from moorage.model.errors import InvalidInput
from moorage.model.orders import Activity
from tests.support.assembler import Site
from tests.support.instances import instance, member
from tests.support.world import simulated


async def an_answer_is_held(site):
    [launcher] = await site.running(pods=1)
    began = site.clock.monotonic()
    await site.replica.assembler.check_in(launcher.token, launcher.report())
    return began


async def one_falls_silent(site):
    launchers = await site.running()
    launchers[0].say(Activity.READY)
    began = site.clock.monotonic()
    await site.clock.sleep(0.1)
    launchers[0].silence()
    await site.reaches("Assembling", restarts=1)
    return began


async def one_never_comes(site):
    site.api.put(INSTANCES, instance())
    site.launch(member(0))
    return await _until_the_restart(site, "Assembling")


async def engines_never_load(site):
    site.create(slow=True)
    return await _until_the_restart(site, "Starting")


async def one_stays_unready(site):
    (await site.running())[0].say(Activity.UNREADY)
    return await _until_the_restart(site, "Unready")


async def _until_the_restart(site, phase):
    await site.reaches(phase)
    began = site.clock.monotonic()
    await site.until(lambda: site.status().restarts)
    return began


# The value, what it times, and how late that may be noticed.
EFFECTS = {
    "heartbeatSeconds": (2, an_answer_is_held, 0.1),
    "silenceSeconds": (35, one_falls_silent, 11),
    "assemblySeconds": (30, one_never_comes, 1),
    "startupSeconds": (30, engines_never_load, 1),
    "unreadySeconds": (30, one_stays_unready, 1),
}


@pytest.mark.parametrize("field", Timing.__struct_fields__)
@simulated
async def test_each_setting_has_its_effect_without_a_restart(world, tmp_path, field):
    name, config = field.replace("_seconds", "Seconds"), tmp_path / "assembler.yaml"
    seconds, happens, slack = EFFECTS[name]
    config.write_text("version: 1")
    site = Site(world)
    await site.start(config=config)
    config.write_text(f"{name}: {seconds}")
    await world.pass_time(2)
    began = await happens(site)
    assert seconds - 0.1 <= world.clock.monotonic() - began <= seconds + slack


@simulated
async def test_a_bad_file_keeps_the_last_good_settings_and_says_why_once(world, tmp_path, caplog):
    config = tmp_path / "assembler.yaml"
    config.write_text("heartbeatSeconds: 2")
    site = Site(world)
    assembler = (await site.start(config=config)).assembler
    [launcher] = await site.running(pods=1)

    async def state():
        await world.pass_time(10)
        return launcher.order.hold_seconds, b"settings_valid 1.0" in b"".join(assembler.scrape())

    config.write_text("heartbeatSeconds: soon")
    assert await state() == (2, False)
    assert caplog.text.count("heartbeatSeconds is 'soon'") == 1
    config.unlink()
    assert await state() == (2, False)
    config.write_text("heartbeatSeconds: 3")
    assert await state() == (3, True)


MISTAKES = {
    "heartbeat: 1": "there is no setting 'heartbeat'. Use heartbeatSeconds",
    "assemblySeconds: 0": "assemblySeconds is 0",
    "assemblySeconds: .inf": "assemblySeconds is inf",
    "assemblySeconds: yes": "assemblySeconds is True",
    "startupSeconds: 10m": "startupSeconds is '10m'",
    "heartbeatSeconds: 10": "more than twice heartbeatSeconds",
    "version: 2": "version is 2",
    "": "it must be one YAML mapping",
}


@pytest.mark.parametrize(("text", "saying"), MISTAKES.items())
def test_a_mistake_is_named(text, saying):
    with pytest.raises(InvalidInput, match=re.escape(saying)):
        read_timing(text)


def test_a_file_that_is_missing_at_the_start_is_an_error(tmp_path):
    with pytest.raises(InvalidInput, match=r"cannot read .*absent"):
        LiveTiming(tmp_path / "absent")
