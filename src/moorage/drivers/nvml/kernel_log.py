"""Xids in the kernel's log, which gives each occurrence its serial and keeps those that no event brought."""

import os
import re
import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from moorage.model.health import Change, Signal

# A priority of two digits, or above 7, is that of a line that a program wrote and the kernel did not.
_XID = re.compile(
    r"[0-7],(?P<record>[0-9]{1,20}),[^;]*;NVRM: Xid \((?:PCI:)?(?P<slot>[0-9a-fA-F]{4}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2})"
    r"[^)]*\): (?P<xid>[0-9]{1,9}),(?P<detail>.*)"
)
_KEPT = 16  # For each GPU and Xid, so that a storm of one Xid pushes out no other.
_PAIRING_SECONDS = 5.0  # An event and a line further apart than this are two occurrences.
_LINE_SECONDS, _LOOK_SECONDS = 0.1, 0.01  # How long an event waits for its line.
_READ_BYTES, _MOST_READS, _MOST_DETAIL = 8192, 100_000, 200


class _Line(Struct):
    serial: str
    detail: str
    read_at: float
    paired: bool = False
    reported: bool = False
    echo: bool = False


class KernelLog:
    """A log that cannot be read has no lines. GPUs go by PCI address. Any thread may call."""

    def __init__(self, path: Path, boot_id: Path) -> None:
        self._path, self._boot_id = path, boot_id
        self._lock = threading.Lock()
        self._descriptor: int | None = None
        self._boot, self._unfinished = "", b""
        self._lines: dict[tuple[str, int], deque[_Line]] = defaultdict(lambda: deque(maxlen=_KEPT))
        self._early_events: dict[tuple[str, int], deque[float]] = defaultdict(lambda: deque(maxlen=_KEPT))

    def missed(self, device: str, address: str) -> tuple[Signal, ...]:
        """The lines not returned before. Those that an event brought are among them, under the event's serial."""
        signals = []
        with self._lock:
            self._catch_up()
            for (where, xid), lines in self._lines.items():
                for line in lines:
                    if where == address and not line.reported:
                        line.reported = True
                        signals.append(_signal(device, xid, line))
        return tuple(signals)

    def expect_events(self) -> None:
        """No event will come for what has been logged so far."""
        with self._lock:
            self._catch_up()
            for lines in self._lines.values():
                for line in lines:
                    line.paired = True

    def event(self, device: str, address: str, xid: int) -> Signal:
        """It has its line's serial. If it has none, a line that comes late is an echo."""
        deadline = time.monotonic() + _LINE_SECONDS
        while True:
            with self._lock:
                self._catch_up()
                now = time.monotonic()
                for line in reversed(self._lines[address, xid]):
                    if not line.paired and now - line.read_at < _PAIRING_SECONDS:
                        line.paired = True
                        return _signal(device, xid, line)
                early = self._early_events[address, xid]
                # In a storm the kernel stops logging, and a wait for each line would hold up other GPUs' events.
                storm = early and now - early[-1] < _PAIRING_SECONDS
                if self._descriptor is None or storm or now >= deadline:
                    early.append(now)
                    return Signal(device=device, code=f"Xid-{xid}", change=Change.ONCE)
            time.sleep(_LOOK_SECONDS)

    def _catch_up(self) -> None:
        for text in self._new_lines():
            if not (match := _XID.match(text)):
                continue
            key, now = (f"{match['slot'].lower()}.0", int(match["xid"])), time.monotonic()
            early = self._early_events[key]
            while early and now - early[0] >= _PAIRING_SECONDS:
                early.popleft()
            if late := bool(early):
                early.popleft()
            serial, detail = f"{self._boot}/{match['record']}", match["detail"].strip()[:_MOST_DETAIL]
            self._lines[key].append(_Line(serial, detail, now, paired=late, echo=late))

    def _new_lines(self) -> Iterator[str]:
        if self._descriptor is None:
            try:
                self._boot = self._boot_id.read_text(errors="replace").strip()
                self._descriptor = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK)
            except OSError:
                return
        for _ in range(_MOST_READS):
            try:
                chunk = os.read(self._descriptor, _READ_BYTES)
            except BrokenPipeError:  # Records were overwritten. The next read gives the oldest that is left.
                continue
            except OSError:
                return
            if not chunk:
                return
            *lines, self._unfinished = (self._unfinished + chunk).split(b"\n")
            yield from (line.decode(errors="replace") for line in lines)


def _signal(device: str, xid: int, line: _Line) -> Signal:
    return Signal(
        device=device, code=f"Xid-{xid}", change=Change.ONCE, detail=line.detail, serial=line.serial, echo=line.echo
    )
