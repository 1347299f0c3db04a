"""A queue of things to put right, each done by one worker at a time and tried until it works."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

from moorage.kube.clock import Clock
from moorage.kube.errors import Conflict, KubeError

log = logging.getLogger(__name__)

K = TypeVar("K", bound=Hashable)

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.05, 5.0


def pause_after(failures: int) -> float:
    return min(_FIRST_PAUSE_SECONDS * 2.0 ** min(failures - 1, 16), _LONGEST_PAUSE_SECONDS)


def report_failure(what: str, error: Exception) -> None:
    if isinstance(error, KubeError):
        log.log(logging.DEBUG if isinstance(error, Conflict) else logging.WARNING, "cannot %s: %s", what, error)
    else:
        log.error("failed to %s", what, exc_info=error)


class Chores(Generic[K]):
    """Urgent chores have workers of their own, so they never wait behind the others."""

    def __init__(self, clock: Clock, do: Callable[[K], Awaitable[None]], what: str, *, workers: int) -> None:
        self._clock = clock
        self._do = do
        self._what = what
        self._workers = workers
        self._queues: dict[bool, asyncio.Queue[K]] = {False: asyncio.Queue(), True: asyncio.Queue()}
        self._due: dict[K, bool] = {}  # And whether it is urgent.
        self._busy: set[K] = set()
        self._failures: dict[K, int] = {}
        self._resting: set[K] = set()

    def add(self, key: K, *, urgent: bool = False) -> None:
        if key not in self._due or (urgent and not self._due[key]):
            self._due[key] = urgent
            self._queues[urgent].put_nowait(key)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for queue in self._queues.values():
                for _ in range(self._workers):
                    tasks.create_task(self._work(queue, tasks))

    async def _work(self, queue: asyncio.Queue[K], tasks: asyncio.TaskGroup) -> None:
        while True:
            key = await queue.get()
            if key in self._busy or key not in self._due:
                continue
            urgent = self._due.pop(key)
            self._busy.add(key)
            try:
                await self._do(key)
                self._failures.pop(key, None)
            except Exception as error:
                report_failure(f"{self._what} {key}", error)
                self._failures[key] = self._failures.get(key, 0) + 1
                if key not in self._resting:
                    self._resting.add(key)
                    tasks.create_task(self._retry(key, urgent, pause_after(self._failures[key])))
            self._busy.remove(key)
            if key in self._due:
                self._queues[self._due[key]].put_nowait(key)

    async def _retry(self, key: K, urgent: bool, pause: float) -> None:
        await self._clock.sleep(pause)
        self._resting.remove(key)
        self.add(key, urgent=urgent)
