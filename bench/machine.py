"""The hardware, and who used how much of it. Usage comes from Linux's /proc."""

import os
import platform
import re
import time
from pathlib import Path

from msgspec import Struct

from moorage.sandbox.binaries import UnsupportedPlatform

_PROC = Path("/proc")


class Usage(Struct, frozen=True):
    cpu_seconds: float
    peak_mib: float  # Resident, over the whole life of the process.


def can_measure_usage() -> bool:
    return (_PROC / "stat").exists()


def hardware() -> str:
    processor, cores = platform.machine(), os.cpu_count()
    if can_measure_usage():
        model = re.search(r"^model name\s*: (.+)", (_PROC / "cpuinfo").read_text(), re.MULTILINE)
        processor, cores = model[1] if model else processor, len(os.sched_getaffinity(0))
    memory_gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    software = f"{platform.system()} {platform.release()}, Python {platform.python_version()}"
    return f"{cores} cores of {processor}, {memory_gib:.1f} GiB, {software}"


def usage(pid: int) -> Usage:
    """What a running process has used since it began."""
    after_name = (_PROC / f"{pid}/stat").read_text().rpartition(")")[2].split()
    ticks = sum(int(field) for field in after_name[11:15])  # User and system, of its own and of ended children.
    peak_kib = re.search(r"^VmHWM:\s*(\d+)", (_PROC / f"{pid}/status").read_text(), re.MULTILINE)
    if peak_kib is None:
        raise ProcessLookupError(f"process {pid} has ended")
    return Usage(ticks / os.sysconf("SC_CLK_TCK"), int(peak_kib[1]) / 1024)


def resident_mib() -> float:
    """Of this process, now."""
    return int((_PROC / "self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def require_usage() -> None:
    if not can_measure_usage():
        raise UnsupportedPlatform("CPU time and memory are read from /proc, which this system lacks.")


def busy_seconds() -> float:
    """CPU time that the whole machine has spent since boot. What a hypervisor took counts as spent."""
    ticks = [int(field) for field in (_PROC / "stat").read_text().split()[1:9]]
    idle, waiting_for_disk = ticks[3:5]
    return (sum(ticks) - idle - waiting_for_disk) / os.sysconf("SC_CLK_TCK")


class Bystanders:
    """Counts the CPU time of all other processes, from now on."""

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._before = self._so_far() if can_measure_usage() else None

    def describe(self) -> str:
        if self._before is None:
            return "This system does not say how much CPU other processes used."
        used, elapsed = max(0, self._so_far() - self._before), time.monotonic() - self._began
        return f"Other processes used {used:.1f} CPU seconds during these {elapsed:.1f} seconds."

    @staticmethod
    def _so_far() -> float:
        return busy_seconds() - time.process_time()
