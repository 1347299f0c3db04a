"""An event loop on its own thread, so that blocking calls work from any thread and from inside other loops."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Executor, Future
from typing import Any, TypeVar, TypeVarTuple

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


class _Loop(asyncio.SelectorEventLoop):
    def run_in_executor(
        self, executor: Executor | None, func: Callable[[*Arguments], T], *args: *Arguments
    ) -> asyncio.Future[T]:
        """Python shuts thread pools when the main thread ends, but the server's name must resolve after that too."""
        try:
            return super().run_in_executor(executor, func, *args)
        except RuntimeError:
            done: asyncio.Future[T] = self.create_future()
            done.set_result(func(*args))
            return done


class Background:
    def __init__(self) -> None:
        self._loop = _Loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="moorage-sdk", daemon=True)
        self._thread.start()
        self._unfinished: set[Future[Any]] = set()  # A loop holds its tasks only weakly.

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Block until it is done. If the caller is interrupted, the work is cancelled."""
        if threading.current_thread() is self._thread:
            work.close()
            raise RuntimeError("a placement group call on Moorage's own thread would wait for itself.")
        running = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return running.result()
        finally:
            running.cancel()

    def submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        """Cancelling the future cancels the work. Its callbacks run off the loop, so they may call `run`."""
        outcome: Future[T] = Future()
        running = asyncio.run_coroutine_threadsafe(work, self._loop)
        self._unfinished.add(running)

        def hand_over(_: Future[T]) -> None:
            self._unfinished.discard(running)
            self._loop.call_soon_threadsafe(self._loop.run_in_executor, None, _copy, running, outcome)

        running.add_done_callback(hand_over)
        outcome.add_done_callback(lambda _: running.cancel())
        return outcome


def _copy(source: Future[T], target: Future[T]) -> None:
    if source.cancelled():
        target.cancel()
    if not target.set_running_or_notify_cancel():
        return
    if error := source.exception():
        target.set_exception(error)
    else:
        target.set_result(source.result())
