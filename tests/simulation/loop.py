"""An event loop with no I/O and no threads, whose order of work depends on nothing but the work itself."""

import asyncio
import contextvars
import heapq
import itertools

# The process that the running code belongs to. Tasks and timers inherit it. None for the simulation's own code.
PROCESS = contextvars.ContextVar("process", default=None)

_MOST_TURNS_AT_ONE_INSTANT = 20_000


class Livelock(Exception):
    """Tasks keep waking each other, and none waits for time to pass."""


class _Task(asyncio.Task):
    """asyncio keeps tasks in sets, and cancels them in the sets' order. That must not depend on their addresses."""

    def __init__(self, serial, coroutine, **options):
        self._serial = serial
        super().__init__(coroutine, **options)

    def __hash__(self):
        return self._serial


class _Call:
    """In place of asyncio's handles, which cost several times as much."""

    __slots__ = ("arguments", "context", "function")

    def __init__(self, function, arguments, context):
        self.function, self.arguments = function, arguments
        self.context = contextvars.copy_context() if context is None else context

    def cancel(self):
        self.function = self.arguments = None


class SimulatedLoop(asyncio.BaseEventLoop):
    def __init__(self):
        super().__init__()
        self.tasks = {}  # Those that are not done, oldest first, each with its process.
        self._now = 0.0
        self._turns_at_this_instant = 0
        self._timers = []
        self._serial = itertools.count()
        self._frozen = {}  # Process: the callbacks that have come due since.

    def freeze(self, process):
        """As SIGSTOP does: its clock goes on, and none of its code runs."""
        self._frozen.setdefault(process, [])

    def thaw(self, process):
        self._ready.extend(self._frozen.pop(process, ()))

    def time(self):
        return self._now

    def create_task(self, coro, **options):
        task = _Task(next(self._serial), coro, loop=self, **options)
        self.tasks[task] = PROCESS.get()
        task.add_done_callback(self.tasks.pop)
        return task

    def call_soon(self, callback, *args, context=None):
        self._ready.append(call := _Call(callback, args, context))
        return call

    call_soon_threadsafe = call_soon  # This is how an abandoned asynchronous generator is closed.

    def call_at(self, when, callback, *args, context=None):
        heapq.heappush(self._timers, (when, next(self._serial), call := _Call(callback, args, context)))
        return call

    def call_later(self, delay, callback, *args, context=None):
        return self.call_at(self._now + delay, callback, *args, context=context)

    def run_in_executor(self, executor, func, *args):
        """The work is done at once, and takes no time."""
        future = self.create_future()
        try:
            future.set_result(func(*args))
        except Exception as error:
            future.set_exception(error)
        return future

    def _run_once(self):
        ready, frozen = self._ready, self._frozen
        if not ready:
            self._jump()
        self._turns_at_this_instant += 1
        if self._turns_at_this_instant == _MOST_TURNS_AT_ONE_INSTANT:
            self.call_exception_handler(
                {"message": "time stands still", "exception": Livelock([call.function for call in ready])}
            )
        for _ in range(len(ready)):
            call = ready.popleft()
            if call.function is None:
                continue
            if frozen and (process := call.context.get(PROCESS)) in frozen:
                frozen[process].append(call)
                continue
            try:
                call.context.run(call.function, *call.arguments)
            except Exception as error:
                call.context.run(self.call_exception_handler, {"message": "a callback failed", "exception": error})

    def _jump(self):
        timers = self._timers
        while timers and timers[0][2].function is None:
            heapq.heappop(timers)
        assert timers, "deadlock: every task waits, and no timer is set"
        if timers[0][0] > self._now:
            self._now, self._turns_at_this_instant = timers[0][0], 0
        while timers and timers[0][0] <= self._now:
            self._ready.append(heapq.heappop(timers)[2])
