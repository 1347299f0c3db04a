"""One seed's run: a storm that checks safety, a calm that demands progress, and a clearing that finds leaks."""

import asyncio
import contextvars
import gc
import hashlib
import logging
import random
import traceback
from collections import Counter

from msgspec.json import encode

from tests.simulation.loop import PROCESS, SimulatedLoop
from tests.simulation.part import Problem
from tests.simulation.services import Service
from tests.simulation.traits import Traits
from tests.simulation.weather import Weather
from tests.support.fake_api import Change, FakeApi
from tests.support.virtual_time import VirtualClock

_STEPS = 40
_LULL_SECONDS = 5
_FAVOURED_WEIGHT = 6
_MOST_CALM_WRITES = 5000  # Far more than a run needs. It ends a loop of writes before that takes minutes.
_POLL_SECONDS = 4
_QUIET_SECONDS = 12  # For which nobody must write before the run counts as settled.
_PATIENCE_SECONDS = 1500  # Longer than any of the product's timers.


class Run:
    """What parts share."""

    def __init__(self, seed, traits):
        self.seed = seed
        self._traits = traits
        self.clock = VirtualClock()
        self.api = FakeApi(self.clock)
        self.history = []  # (time, a Change or a line of text)
        self.totals = Counter()
        self.problem = None  # The first.
        self.stormy = True
        self.services = []
        self.parts = []
        self._streams = {}
        self._loop = asyncio.get_running_loop()
        self._context = contextvars.Context()
        self._main = asyncio.current_task()
        self._last_write = 0.0, "", None
        self._calm_writes = 0
        self._over = False
        self.weather = Weather(self)

    def random(self, name):
        """A stream of its own for each name, so that one part's draws do not shift another's."""
        if name not in self._streams:
            self._streams[name] = random.Random(f"{self.seed}/{name}")
        return self._streams[name]

    def trait(self, name, drawn):
        """What the seed drew, unless the run's Traits fix it."""
        fixed = getattr(self._traits, name)
        return drawn if fixed is None else fixed

    def start(self, name, build):
        """A service that meets every fault. For each of its lives, `build(client, identity).run()` is awaited."""
        self.services.append(service := Service(self, name, build))
        return service

    def part(self, kind):
        return next(part for part in self.parts if isinstance(part, kind))

    def later(self, seconds, function, *arguments):
        """Call it outside any process, so that no pause or crash stops it. This is how `check` can cause a write."""
        return self._loop.call_later(seconds, function, *arguments, context=self._context)

    def note(self, text):
        self.history.append((self._loop.time(), text))

    def count(self, what, detail=""):
        """Note it, and add it to the totals that show that runs were not empty."""
        self.totals[what] += 1
        self.note(f"{what} {detail}")

    def fail(self, check, detail):
        """End the run. It returns, so that it can be called from anywhere."""
        if not self.problem and not self._over:
            self.problem = Problem(check, detail)
            self.note(f"VIOLATION {check}: {detail}")
            self._main.cancel()

    def fail_with(self, error, context):
        self.fail("exception", f"{context}\n{''.join(traceback.format_exception(error))}")

    def wrote(self, writer, request):
        self._last_write = self._loop.time(), writer, request
        self._calm_writes += not self.stormy
        if self._calm_writes > _MOST_CALM_WRITES:
            self.fail("never-quiet", f"{writer} still writes: {request}")

    def digest(self):
        return hashlib.sha256(encode(self.history)).hexdigest()[:16]

    async def play(self, kinds):
        self._loop.set_exception_handler(self._stray_error)
        self.api.on_change.append(self._changed)
        try:
            self.parts += [kind(self) for kind in kinds]
            await self._phases()
        except asyncio.CancelledError:
            if not self.problem:
                raise
        except Exception as error:
            self._main = asyncio.Future()  # It has nothing left to cancel.
            self.fail_with(error, "the simulation itself failed")
        finally:
            self._over = True
            self.totals["virtual seconds"] = round(self._loop.time())
            await self._shut_down()

    async def _phases(self):
        for part in self.parts:
            part.set_up()
        await self._storm()
        self.note("the storm is over")
        self.stormy = False
        self.weather.calm()
        for service in self.services:
            service.mend()
        for part in self.parts:
            part.calm()
        await self._settle(lambda part: part.unsettled(), _QUIET_SECONDS)
        self.note("deleting every workload")
        for part in self.parts:
            part.clear()
        await self._settle(lambda part: part.leftovers(), 0)

    async def _storm(self):
        rng = self.random("storm")
        actions = {action: weight for part in self.parts for action, weight in part.actions().items()}
        named = {getattr(action, "__name__", "").lstrip("_"): action for action in actions}
        actions |= {named[name]: _FAVOURED_WEIGHT for name in self._traits.often}
        longest_gap_seconds = self.trait("longest_gap_seconds", rng.choice([1, 4, 10]))
        for action in rng.choices(list(actions), list(actions.values()), k=_STEPS):
            if rng.random() < 0.7:
                await asyncio.sleep(longest_gap_seconds * rng.random() ** 2)
            if any(part.is_down() for part in self.parts) and rng.random() < 0.6:
                await asyncio.sleep(_LULL_SECONDS)
            action()

    async def _settle(self, ask, quiet_seconds):
        began = self._loop.time()
        while True:
            await asyncio.sleep(_POLL_SECONDS + (self._loop.time() - began) / 10)
            (written_at, writer, request), now = self._last_write, self._loop.time()
            if now - max(written_at, began) < quiet_seconds:
                problem = Problem("never-quiet", f"{writer} still writes: {request}")
            elif not (problem := next((problem for part in self.parts for problem in ask(part)), None)):
                return
            if now - began > _PATIENCE_SECONDS:
                self.fail(*problem)

    def _changed(self, change: Change):
        self.history.append((self._loop.time(), change))
        if change.plural != "leases" and not self._over:
            for part in self.parts:
                part.check(change)

    def _stray_error(self, _, context):
        if "exception" in context and not _killed():
            self.fail_with(context["exception"], context["message"])

    async def _shut_down(self):
        for service in self.services:
            if service.process:
                service.process.kill()
        while others := [task for task in self._loop.tasks if task is not asyncio.current_task()]:
            for task in others:
                task.cancel()
            await asyncio.wait(others, timeout=1)
        for part in self.parts:
            part.close()


class _Listener(logging.Handler):
    """Services log and carry on after what should never happen. Here that ends the run."""

    def __init__(self, run, logs):
        super().__init__()
        self._run, self._logs = run, logs

    def emit(self, record):
        if _killed():
            return
        process = PROCESS.get()
        text = f"{process.name if process else 'somebody'} logs: {record.getMessage()}"
        if self._logs is not None:
            self._logs.append((len(self._run.history), self._run.clock.monotonic(), text))
        if record.exc_info:
            self._run.fail_with(record.exc_info[1], text)


def _killed():
    return (process := PROCESS.get()) is not None and process.killed


def simulate(seed, kinds, logs=None, traits=None):
    """Play one seed with parts of these kinds, and return the Run. `logs` gets (place in the history, time, text)."""

    async def main():
        run = Run(seed, traits or Traits())
        logger.handlers = [_Listener(run, logs)]
        await run.play(kinds)
        return run

    logger, loop = logging.getLogger("moorage"), SimulatedLoop()
    before = logger.handlers, logger.propagate, logger.level
    logger.propagate = False
    logger.setLevel(logging.ERROR if logs is None else logging.INFO)
    gc.disable()  # When it runs is no part of the history, and weak references would tell.
    try:
        return loop.run_until_complete(main())
    finally:
        loop.run_until_complete(loop.shutdown_asyncgens())
        loop.close()
        gc.enable()
        logger.handlers, logger.propagate, level = before
        logger.setLevel(level)
