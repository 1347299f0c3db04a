"""The real scheduler service against the in-memory API server, on an event loop that skips its idle time."""

import asyncio
import logging
import multiprocessing
import selectors
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime, timedelta
from typing import ParamSpec, TypeVar

from bench.memory_api import MemoryApi
from moorage.kube.client import Client
from moorage.kube.clock import SystemClock
from moorage.kube.process import pace_collections
from moorage.placement.engine import warm_up
from moorage.scheduler.service import Scheduler
from moorage.scheduler.settings import Settings
from moorage.scheduler.term import Term

_Result = TypeVar("_Result")
_Arguments = ParamSpec("_Arguments")

_EPOCH = datetime(2030, 1, 1, tzinfo=UTC)
_LOOK_SECONDS = 0.01


class Timeline(selectors.DefaultSelector):
    """Time passes as `cpu` says, and jumps to the next timer when nothing is ready. So other processes do not count."""

    def __init__(self, cpu: Callable[[], float]) -> None:
        super().__init__()
        self.longest_turn = 0.0  # Of the event loop, in seconds.
        self._cpu = cpu
        self._turn_began = cpu()
        self._skipped = -self._turn_began

    def now(self) -> float:
        return self._cpu() + self._skipped

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        began, self._turn_began = self._turn_began, self._cpu()
        self.longest_turn = max(self.longest_turn, self._turn_began - began)
        self._skipped += timeout or 0
        return []


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self, timeline: Timeline) -> None:
        super().__init__(timeline)
        self._timeline = timeline

    def time(self) -> float:
        return self._timeline.now()

    async def shutdown_default_executor(self, *_: object) -> None:
        """There are no threads."""


class _Clock(SystemClock):
    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline

    def now(self) -> datetime:
        return _EPOCH + timedelta(seconds=self._timeline.now())

    def monotonic(self) -> float:
        return self._timeline.now()


class _Complaints(logging.Handler):
    def __init__(self, tell: Callable[[str], None]) -> None:
        super().__init__(logging.ERROR)
        self._tell = tell

    def emit(self, record: logging.LogRecord) -> None:
        self._tell(f"the scheduler logged: {self.format(record)}")


class Stage:
    def __init__(self, timeline: Timeline, settings: Settings) -> None:
        self.timeline = timeline
        self.clock = _Clock(timeline)
        self.api = MemoryApi(self.clock)
        self.scheduler = Scheduler(Client(self.api, self.clock), settings, "bench")
        self._running: asyncio.Task[None] | None = None

    async def start(self) -> Term:
        """Returns once it leads and has caught up."""
        self._running = asyncio.create_task(self.scheduler.run())
        await self.until(self.scheduler.current_term, within=600)
        term = self.scheduler.current_term()
        assert term, "the scheduler did not catch up"
        return term

    async def until(self, condition: Callable[[], object], *, within: float) -> bool:
        """Whether it came true in time. Raises whatever has stopped the scheduler."""
        deadline = self.clock.monotonic() + within
        while not condition():
            if self._running and self._running.done():
                self._running.result()
            if self.clock.monotonic() >= deadline:
                return False
            await self.clock.sleep(_LOOK_SECONDS)
        return True


def perform(
    play: Callable[[Stage], Awaitable[_Result]], settings: Settings, *, work_takes_time: bool = False
) -> _Result:
    """Unless work takes time, every run is the same. An error in the log counts among the server's `faults`."""
    warm_up()
    timeline = Timeline(time.thread_time if work_takes_time else lambda: 0.0)

    async def main() -> _Result:
        stage, log = Stage(timeline, settings), logging.getLogger("moorage")
        log.addHandler(complaints := _Complaints(stage.api.faults.append))
        try:
            return await play(stage)
        finally:
            log.removeHandler(complaints)

    with asyncio.Runner(loop_factory=lambda: _Loop(timeline)) as runner:
        return runner.run(main())


def in_own_process(work: Callable[_Arguments, _Result], *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
    """So that no earlier benchmark has left memory behind. It collects cycles as a replica does."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), initializer=pace_collections) as pool:
        return pool.submit(work, *args, **kwargs).result()
