"""Delivers the latest report, through every error, until an order answers it."""

from __future__ import annotations

import itertools
import os
import queue
import secrets
import threading
import time
from collections.abc import Callable

from moorage.launch.client import Client, retry_pauses
from moorage.launch.errors import NoAnswer
from moorage.launch.protocol import Order, Report, read_order, write_report
from moorage.launch.settings import Settings

_SHORTEST_POLL_SECONDS = 0.1  # An assembler that holds nothing back must not be flooded.


class CheckIns:
    """`answered` is called from the thread that runs `deliver_forever`, with the report and what became of it."""

    def __init__(self, settings: Settings, answered: Callable[[Report, Order | NoAnswer], None]) -> None:
        self._claim, self._answered = settings.claim_master, answered
        self._client = Client(settings)
        self._launcher = secrets.token_hex(8)
        self._sequence = itertools.count(1)
        self._hold_seconds = 0.0
        self._outbox: queue.SimpleQueue[tuple[Report, threading.Event]] = queue.SimpleQueue()
        self._superseded = threading.Event()

    def send(self, report: Report) -> None:
        """Gives up the previous report, even in the middle of its long poll."""
        self._superseded.set()
        self._client.interrupt()
        self._superseded = threading.Event()
        self._outbox.put((report, self._superseded))

    def deliver_forever(self) -> None:
        while True:
            self._deliver(*self._outbox.get())

    def _deliver(self, report: Report, superseded: threading.Event) -> None:
        pauses = retry_pauses()
        while not superseded.is_set():
            began = time.monotonic()
            try:
                order = self._check_in(report, superseded)
            except NoAnswer as error:
                if not superseded.is_set():
                    self._answered(report, error)
                superseded.wait(next(pauses))
            else:
                self._hold_seconds = order.hold_seconds
                if order.tag == report.known:
                    superseded.wait(max(0, began + _SHORTEST_POLL_SECONDS - time.monotonic()))
                self._answered(report, order)
                return

    def _check_in(self, report: Report, superseded: threading.Event) -> Order:
        claims = self._claim == "1" or (self._claim not in ("", "0") and os.access(self._claim, os.F_OK))
        body = write_report(report, launcher=self._launcher, sequence=next(self._sequence), claims_master=claims)
        return read_order(
            self._client.request("/v1/check-in", body, abandoned=superseded, hold_seconds=self._hold_seconds)
        )
