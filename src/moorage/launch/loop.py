"""Brings what threads and signals have to say to the main thread, where all state lives."""

from __future__ import annotations

import collections
import contextlib
import functools
import signal
import socket
import threading
from collections.abc import Callable


class Loop:
    def __init__(self) -> None:
        self._calls: collections.deque[Callable[[], None]] = collections.deque()
        self._bell, self._button = socket.socketpair()
        self._button.setblocking(False)
        # A signal may be delivered to any thread, and must still wake this one.
        signal.set_wakeup_fd(self._button.fileno(), warn_on_full_buffer=False)

    def post(self, function: Callable[..., None], *arguments: object) -> None:
        """Safe in any thread, and in a signal handler."""
        self._calls.append(functools.partial(function, *arguments))
        with contextlib.suppress(BlockingIOError):
            self._button.send(b"\0")

    def on_signal(self, number: int, handler: Callable[[int], None]) -> None:
        signal.signal(number, lambda _number, _frame: self.post(handler, number))

    def in_background(self, function: Callable[..., None], *arguments: object) -> None:
        """If it raises, so does `turn`: a launcher that has lost a thread must not pass for a healthy one."""

        def work() -> None:
            try:
                function(*arguments)
            except Exception as error:
                self.post(_raise, error)

        threading.Thread(target=work, daemon=True).start()

    def turn(self, timeout_seconds: float | None) -> None:
        """Makes the calls that were posted, waiting for one if there is none."""
        self._bell.settimeout(timeout_seconds)
        with contextlib.suppress(socket.timeout):
            self._bell.recv(4096)
        while self._calls:
            self._calls.popleft()()


def _raise(error: Exception) -> None:
    raise error
