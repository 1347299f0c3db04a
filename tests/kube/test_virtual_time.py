import asyncio
import contextlib

import pytest

from tests.kube.helpers import WIDGETS, World, widget
from tests.support.virtual_time import run_virtual, until


def test_timers_take_virtual_time_and_threads_take_none():
    async def scenario(clock):
        await clock.sleep(86400)
        async with clock.timeout(1):
            await asyncio.to_thread(sum, range(1_000_000))
        return clock.monotonic()

    assert run_virtual(scenario) == 86400


def test_waiting_in_vain_fails_instead_of_hanging():
    with pytest.raises(AssertionError, match="deadlock"):
        run_virtual(lambda _: asyncio.Event().wait())
    with pytest.raises(AssertionError, match="still not true after 60 s"):
        run_virtual(lambda clock: until(lambda: False, clock=clock))


def test_a_broken_invariant_fails_the_test_even_if_the_writer_swallows_it():
    async def scenario(clock):
        world = World(clock)
        world.api.on_commit.append(lambda: 1 / 0)
        with contextlib.suppress(Exception):
            await world.client.create(WIDGETS, widget("w"))

    with pytest.raises(ZeroDivisionError):
        run_virtual(scenario)
