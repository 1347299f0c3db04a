import asyncio
import contextlib

from tests.simulation.loop import SimulatedLoop


def test_a_generator_that_is_dropped_halfway_is_closed():
    closed = []

    async def events():
        try:
            yield
        finally:
            closed.append(True)

    async def main():
        await anext(events())
        await asyncio.sleep(1)

    with contextlib.closing(SimulatedLoop()) as loop:
        loop.run_until_complete(main())
    assert closed
