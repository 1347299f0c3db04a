"""Runs a command, and ends all that it started when it ends or when standard input closes, as a container would.

The sandbox holds the other end of standard input, which the kernel closes however the sandbox ends. This process adopts
every orphan below it, so one that leaves its process group is found too. SIGTERM is passed to the command alone.
It runs as a script, with only the standard library.
"""

import ctypes
import os
import select
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

_PR_SET_CHILD_SUBREAPER = 36
_CANNOT_START = 128
_KILLED = 128 + signal.SIGKILL


def main(argv: list[str]) -> int:
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signals, notify = os.pipe()
    os.set_blocking(notify, False)
    signal.set_wakeup_fd(notify)
    for number in (signal.SIGTERM, signal.SIGCHLD):
        signal.signal(number, lambda *_: None)
    try:
        command = subprocess.Popen(argv, stdin=subprocess.DEVNULL, process_group=0)
    except OSError as error:
        print(f"cannot start {argv[0]}: {error.strerror}. No image is pulled: it must be on this machine.")
        return _CANNOT_START
    try:
        return _attend(command.pid, signals)
    finally:
        while children := _children():
            for child in children:
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)


def _attend(command: int, signals: int) -> int:
    while sys.stdin not in select.select([sys.stdin, signals], [], [])[0]:
        if signal.SIGTERM in os.read(signals, 1024):
            os.kill(command, signal.SIGTERM)
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == command:
                code = os.waitstatus_to_exitcode(ended[1])
                return code if code >= 0 else 128 - code
    return _KILLED


def _children() -> list[int]:
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, ValueError):  # It has just ended.
            _state, parent, *_ = (entry / "stat").read_bytes().rpartition(b")")[2].split()
            if int(parent) == os.getpid():
                found.append(int(entry.name))
    return found


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
