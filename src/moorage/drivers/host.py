"""The child process that makes a driver's calls: `python -m moorage.drivers.host NAME [ARGUMENT…]`.

Each call and each answer is one line of JSON. So is each signal, on a descriptor that the call to `watch` names.
"""

import contextlib
import os
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO, Protocol

import msgspec
from msgspec import Raw, Struct

from moorage.drivers.protocol import Driver, DriverError, DriverMissing, Instance, Medic, PartlyWatching
from moorage.model.health import Signal
from moorage.model.partitions import Partition

VENDORS = ("nvidia", "ascend")
AUTO, SIMULATED = "auto", "simulated"
_ARGUMENTS: dict[str, Any] = {
    "survey": tuple[()],
    "readings": tuple[()],
    "create": tuple[str, Partition],
    "destroy": tuple[Instance],
    "separate_dies": tuple[bool],
    "checkups": tuple[()],
    "watch": tuple[int],
    "reset": tuple[tuple[str, ...], str],
}


class Call(Struct):
    method: str
    arguments: Raw


class Answer(Struct):
    result: Raw = Raw(b"null")
    error: str = ""


class WholeDriver(Driver, Medic, Protocol): ...


class _Relay:
    """Passes a driver's signals on to the parent, and subscribes only once however often the parent asks."""

    def __init__(self) -> None:
        self._descriptor = -1
        self._subscribed = False
        self._turn = threading.Lock()

    def watch(self, driver: Medic, descriptor: int) -> str:
        """Says what is not watched, if only a part is."""
        self._descriptor = descriptor
        os.set_inheritable(descriptor, False)
        if not self._subscribed:
            try:
                driver.watch(self._tell)
            except PartlyWatching as error:
                return str(error)
            self._subscribed = True
        return ""

    def _tell(self, signal: Signal) -> None:
        line = msgspec.json.encode(signal) + b"\n"
        with self._turn, contextlib.suppress(OSError):  # The parent has gone, and this process is about to.
            while line:
                line = line[os.write(self._descriptor, line) :]


def open_driver(name: str, arguments: Sequence[str]) -> WholeDriver:
    """Only the chosen vendor's code is imported."""
    if name == SIMULATED:
        from moorage.drivers.simulated import SimulatedDriver

        return SimulatedDriver(Path(arguments[0]), node=arguments[1], memory=Path(arguments[2]))
    if name == "nvidia":
        from moorage.drivers.nvml import NvmlDriver

        return NvmlDriver(baselines=Path(arguments[0]) if arguments else None)
    if name == "ascend":
        from moorage.drivers.dcmi import DcmiDriver

        return DcmiDriver()
    absences = []
    for vendor in VENDORS:
        try:
            return open_driver(vendor, arguments)
        except DriverMissing as error:
            absences.append(str(error).rstrip("."))
    raise DriverMissing(f"no driver is installed: {'; '.join(absences)}")


def serve(name: str, arguments: Sequence[str], calls: BinaryIO, answers: BinaryIO) -> None:
    driver, relay = None, _Relay()
    for line in calls:
        call = msgspec.json.decode(line, type=Call)
        try:
            driver = driver or open_driver(name, arguments)
            given = msgspec.json.decode(call.arguments, type=_ARGUMENTS[call.method])
            result = relay.watch(driver, *given) if call.method == "watch" else getattr(driver, call.method)(*given)
            answer = Answer(Raw(msgspec.json.encode(result)))
        except DriverError as error:
            answer = Answer(error=str(error) or f"{call.method} failed")
        answers.write(msgspec.json.encode(answer) + b"\n")
        answers.flush()


if __name__ == "__main__":
    # Vendors' libraries print, so the answers get a descriptor of their own.
    with os.fdopen(os.dup(1), "wb") as own_output:
        os.dup2(2, 1)
        serve(sys.argv[1], sys.argv[2:], sys.stdin.buffer, own_output)
