"""An event loop whose time jumps to the next timer whenever there is nothing to do."""

import asyncio
import functools
import inspect
import selectors
from datetime import UTC, datetime, timedelta

from moorage.kube.clock import SystemClock

EPOCH = datetime(2030, 1, 1, tzinfo=UTC)


class VirtualClock(SystemClock):
    """The loop's time, from 0. Make another and `suspend` it to give one process a clock of its own."""

    def __init__(self):
        self._loop = asyncio.get_running_loop()
        self._suspended_seconds = 0.0

    def now(self):
        return EPOCH + timedelta(seconds=self.monotonic())

    def monotonic(self):
        return self._loop.time() + self._suspended_seconds

    def suspend(self, seconds):
        """Let time pass without any timer noticing, as when a laptop sleeps."""
        self._suspended_seconds += seconds


class _JumpingSelector(selectors.DefaultSelector):
    now = 0.0
    busy_threads = 0

    def select(self, timeout=None):
        if self.busy_threads:  # Work in a thread takes no virtual time.
            return super().select(0 if timeout == 0 else None)
        ready = super().select(0)
        if not ready:
            assert timeout is not None, "deadlock: every task waits, and no timer is set"
            self.now = round(self.now + timeout, 9)  # So that 0.1 s ten times is 1 s.
        return ready


class _VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._jumper = _JumpingSelector()
        super().__init__(self._jumper)

    def time(self):
        return self._jumper.now

    def run_in_executor(self, executor, func, *args):
        future = super().run_in_executor(executor, func, *args)
        self._jumper.busy_threads += 1
        future.add_done_callback(self._thread_finished)
        return future

    def _thread_finished(self, _):
        self._jumper.busy_threads -= 1

    async def shutdown_default_executor(self, *_):
        """Closing the loop does this too, without a wait that would look like a deadlock."""


def run_virtual(async_fn):
    """Run `async_fn(clock)`, then cancel the tasks it left. An error that nobody awaited fails the test."""
    stray_errors = []

    async def main():
        def fail(_, context):
            if "exception" in context:
                stray_errors.append(context["exception"])
                task.cancel()

        task = asyncio.current_task()
        task.get_loop().set_exception_handler(fail)
        return await async_fn(VirtualClock())

    try:
        with asyncio.Runner(loop_factory=_VirtualLoop) as runner:
            return runner.run(main())
    finally:
        if stray_errors:
            raise stray_errors[0]


def on_virtual_time(make):
    """A decorator that runs an async test on virtual time, with `make(clock)` as its first argument."""

    def decorate(test):
        @functools.wraps(test)
        def run(**fixtures):
            run_virtual(lambda clock: test(make(clock), **fixtures))

        # Otherwise pytest would take the first argument for a fixture.
        del run.__wrapped__
        run.__signature__ = inspect.Signature(list(inspect.signature(test).parameters.values())[1:])
        return run

    return decorate


async def until(predicate, *, clock, within=60):
    """Wait for `predicate()` to be truthy, and return it. Works on any clock."""
    began = clock.monotonic()
    while not (result := predicate()):
        waited = clock.monotonic() - began
        assert waited < within, f"still not true after {within} s"
        await clock.sleep(max(0.01, waited / 100))
    return result
