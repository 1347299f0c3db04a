"""Asks one process, over and over, whether it is ready."""

from __future__ import annotations

import contextlib
import http.client
import threading
from collections.abc import Iterator
from http import HTTPStatus

from moorage.launch.protocol import Process

_FIRST_PAUSE_SECONDS = 0.05  # It doubles up to the period, so that a quick engine is not kept waiting.


def probe_results(
    address: str, process: Process, over: threading.Event, *, period_seconds: float, timeout_seconds: float
) -> Iterator[bool]:
    pause_seconds = _FIRST_PAUSE_SECONDS
    while not over.wait(min(pause_seconds, period_seconds)):
        passed = _probe(address, process, timeout_seconds)
        pause_seconds = period_seconds if passed else min(2 * pause_seconds, period_seconds)
        yield passed


def _probe(address: str, process: Process, timeout_seconds: float) -> bool:
    try:
        connection = http.client.HTTPConnection(address, process.probe_port, timeout=timeout_seconds)
        with contextlib.closing(connection):
            connection.connect()
            if not process.probe_path:
                return True
            connection.request("GET", process.probe_path, headers={"Connection": "close"})
            with connection.getresponse() as response:
                response.read(2**16)  # Hanging up on an answer makes some servers log an error.
                return HTTPStatus.OK <= response.status < HTTPStatus.BAD_REQUEST
    except (OSError, ValueError, OverflowError, http.client.HTTPException):
        return False
