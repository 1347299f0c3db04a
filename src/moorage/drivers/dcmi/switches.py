"""The faults of an A3's switch chips, through a library that not every driver has."""

import threading
from collections.abc import Callable, Sequence
from ctypes import byref, c_uint32
from pathlib import Path

from moorage.drivers.dcmi.api import UNSET
from moorage.drivers.dcmi.faults import CHANGES, severity_of
from moorage.drivers.dcmi.layouts import SwitchEvent, SwitchFilter
from moorage.drivers.dcmi.library import Library, callback, find
from moorage.drivers.protocol import DriverError, DriverMissing
from moorage.model.health import Change, Checkup, Scope, Signal

NAME = "liblingqu-dcmi.so"
_MAX_FAULTS = 128
_PEERS = {0: "cpu", 1: "npu", 2: "L2"}


class Switches:
    def __init__(self, directories: Sequence[Path]) -> None:
        self._directories = directories
        self._library: Library | None = None
        self._lock = threading.Lock()
        self._faulty_ports: set[tuple[str, int, int]] = set()  # Code, switch chip and port.

    def checkups(self) -> tuple[Checkup, ...]:
        events, count = (SwitchEvent * _MAX_FAULTS)(), c_uint32()
        try:
            self._started().call("lq_dcmi_get_fault_info", len(events), byref(count), events)
        except DriverMissing:
            return ()
        except DriverError:
            return (Checkup(device=""),)
        standing = [event for event in events[: count.value] if CHANGES.get(event.assertion) != Change.RECOVERED]
        with self._lock:
            self._faulty_ports = {(_code(event), event.chip, event.port) for event in standing}
        signals = tuple(_signal(event, Change.RAISED) for event in standing)
        return (Checkup(device="", standing={Scope.SWITCH: signals}),)

    def watch(self, tell: Callable[[Signal], None]) -> None:
        def receive(event: SwitchEvent) -> None:
            if (change := CHANGES.get(event.assertion)) and self._is_news(event, change):
                tell(_signal(event, change))

        try:
            library = self._started()
        except DriverMissing:
            return
        library.call("lq_dcmi_subscribe_fault_event", SwitchFilter(), callback(SwitchEvent, receive))

    def _is_news(self, event: SwitchEvent, change: Change) -> bool:
        """A code names no port, so it has recovered only when its last port has."""
        code = _code(event)
        with self._lock:
            if change == Change.RAISED:
                self._faulty_ports.add((code, event.chip, event.port))
            if change != Change.RECOVERED:
                return True
            self._faulty_ports.discard((code, event.chip, event.port))
            return all(other != code for other, _, _ in self._faulty_ports)

    def _started(self) -> Library:
        if self._library is None:
            library = Library(find(self._directories, NAME), NAME)
            try:
                library.call("lq_dcmi_init")
            except DriverError:
                library.close()
                raise
            self._library = library
        return self._library


def _code(event: SwitchEvent) -> str:
    """As SwitchFaultCode.json spells it."""
    subtype = "na" if event.subtype == UNSET else event.subtype
    return f"[0x{event.type:08x},{subtype},{_PEERS.get(event.peer_kind, 'na')},na]"


def _signal(event: SwitchEvent, change: Change) -> Signal:
    return Signal(
        device="",
        code=_code(event),
        change=change,
        scope=Scope.SWITCH,
        severity=severity_of(event.severity),
        detail=f"switch chip {event.chip}, port {event.port}",
        serial=f"{_code(event)}/{event.chip}/{event.port}/{change}/{event.event_serial}/{event.raised_time}",
    )
