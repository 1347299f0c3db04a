"""Services as processes: they can be killed, stopped, paused and cut off, and something always starts them again."""

import asyncio
import contextvars
import itertools

from moorage.kube.client import Client
from tests.simulation.loop import PROCESS
from tests.simulation.wire import StormyWire


class Process:
    """One life of a service. `program` is what the service's `build` returned."""

    def __init__(self, run, name, build):
        self.name = name
        self.wire = StormyWire(run, name)
        self.killed = False  # Its tasks still unwind, but nothing that they do or log is heard.
        self._run, self._loop = run, asyncio.get_running_loop()
        context = contextvars.Context()
        context.run(PROCESS.set, self)
        self.program = context.run(build, Client(self.wire, run.clock), name)
        self.main = context.run(asyncio.create_task, self.program.run())
        self.main.add_done_callback(self._ended)

    def tasks(self):
        return [task for task, process in self._loop.tasks.items() if process is self and not task.done()]

    def kill(self):
        self.killed = True
        self.wire.partition()
        self._loop.thaw(self)
        for task in self.tasks():
            task.cancel()

    def _ended(self, main):
        if not main.cancelled() and (error := main.exception()) and not self.killed:
            self._run.fail_with(error, f"{self.name} died")


class Service:
    def __init__(self, run, name, build):
        self.name = name
        self._run, self._build, self._loop = run, build, asyncio.get_running_loop()
        self._lives = itertools.count(1)
        self._mend = None  # What ends its present trouble. It has one at a time.
        self.process = None  # While it is down.
        self._start()

    @property
    def program(self):
        return self.process and self.process.program

    @property
    def troubled(self):
        return self._mend is not None

    def crash(self, seconds):
        """SIGKILL, and a new process after `seconds`."""
        self.mend()
        self.process.kill()
        self.process = None
        self._trouble(seconds, self._start)

    def restart(self, seconds):
        """SIGTERM, then after `seconds` SIGKILL and a new process."""
        self.mend()
        old, self.process = self.process, None
        old.main.cancel()
        self._trouble(seconds, lambda: (old.kill(), self._start()))

    def pause(self, seconds):
        self.mend()
        self._loop.freeze(process := self.process)
        self._trouble(seconds, lambda: self._loop.thaw(process))

    def partition(self, seconds, *, hang=False):
        self.mend()
        self.process.wire.partition(hang=hang)
        self._trouble(seconds, self.process.wire.heal)

    def mend(self):
        if self._mend:
            (timer, mend), self._mend = self._mend, None
            timer.cancel()
            self._run.note(f"{self.name} is back")
            mend()

    def _trouble(self, seconds, mend):
        self._mend = self._run.later(seconds, self.mend), mend

    def _start(self):
        self.process = Process(self._run, f"{self.name}.{next(self._lives)}", self._build)
