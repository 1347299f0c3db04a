import asyncio

from moorage.agent.health.events import BURST, NodeEvents
from moorage.kube.client import Client
from moorage.kube.clock import SystemClock
from moorage.kube.resources import EVENTS
from moorage.model.health import Happening
from tests.support.fake_api import FakeApi
from tests.support.kubelet import eventually


class Stopwatch(SystemClock):
    """Stops whoever asks to sleep."""

    asked = 0

    async def sleep(self, seconds):
        if seconds:
            self.asked = seconds
            await asyncio.Event().wait()


async def test_a_storm_gives_one_burst_with_no_repeats_and_then_a_pause():
    api, clock = FakeApi(SystemClock()), Stopwatch()
    events = NodeEvents(Client(api.transport(), clock), "n")
    for number in range(4 * BURST):
        events.tell(Happening(at=0, device="a", kind="DeviceFault", text=f"fault {number // 2}"))
    task = asyncio.create_task(events.run())
    await eventually(lambda: clock.asked)
    task.cancel()
    assert sorted(each["message"] for each in api.all(EVENTS)) == sorted(f"fault {n}" for n in range(BURST))
