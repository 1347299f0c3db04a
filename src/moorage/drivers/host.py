"""The child process that makes a driver's calls: `python -m moorage.drivers.host NAME [ARGUMENT…]`.

Each call and each answer is one line of JSON.
"""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
from msgspec import Raw, Struct

from moorage.drivers.protocol import Driver, DriverError, DriverMissing, Instance
from moorage.model.partitions import Partition

VENDORS = ("nvidia", "ascend")
AUTO, SIMULATED = "auto", "simulated"
_ARGUMENTS: dict[str, Any] = {
    "survey": tuple[()],
    "readings": tuple[()],
    "create": tuple[str, Partition],
    "destroy": tuple[Instance],
    "separate_dies": tuple[bool],
}


class Call(Struct):
    method: str
    arguments: Raw


class Answer(Struct):
    result: Raw = Raw(b"null")
    error: str = ""


def open_driver(name: str, arguments: Sequence[str]) -> Driver:
    """Only the chosen vendor's code is imported."""
    if name == SIMULATED:
        from moorage.drivers.simulated import SimulatedDriver

        return SimulatedDriver(Path(arguments[0]), node=arguments[1], memory=Path(arguments[2]))
    if name == "nvidia":
        from moorage.drivers.nvml import NvmlDriver

        return NvmlDriver()
    if name == "ascend":
        from moorage.drivers.dcmi import DcmiDriver

        return DcmiDriver()
    absences = []
    for vendor in VENDORS:
        try:
            return open_driver(vendor, ())
        except DriverMissing as error:
            absences.append(str(error).rstrip("."))
    raise DriverMissing(f"no driver is installed: {'; '.join(absences)}")


def serve(name: str, arguments: Sequence[str], calls: BinaryIO, answers: BinaryIO) -> None:
    driver = None
    for line in calls:
        call = msgspec.json.decode(line, type=Call)
        try:
            driver = driver or open_driver(name, arguments)
            result = getattr(driver, call.method)(*msgspec.json.decode(call.arguments, type=_ARGUMENTS[call.method]))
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
