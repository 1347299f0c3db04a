"""Sharing the event loop."""

import asyncio

import pytest

from moorage.kube.clock import SystemClock
from moorage.scheduler.pacing import run_in_spare_time


class Stopwatch(SystemClock):
    seconds = 0

    def monotonic(self):
        return self.seconds


@pytest.mark.parametrize(("seconds_a_turn", "turns"), [(0, 10), (1, 90)], ids=["idle", "busy"])
async def test_work_in_spare_time_waits_only_for_a_busy_loop_and_gets_a_tenth_of_it(seconds_a_turn, turns):
    clock, taken = Stopwatch(), []

    def steps():
        for _ in range(10):
            clock.seconds += 1
            yield
        return len(taken)

    async def rival():
        while True:
            clock.seconds += seconds_a_turn
            taken.append(None)
            await asyncio.sleep(0)

    task = asyncio.create_task(rival())
    assert await run_in_spare_time(steps(), clock) == turns
    task.cancel()
