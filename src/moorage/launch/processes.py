"""The engine's processes, and all that descend from them."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from moorage.launch.commands import Command
from moorage.launch.errors import CannotStart

_PR_SET_CHILD_SUBREAPER = 36
_NOT_RUNNABLE, _NOT_FOUND = 126, 127  # A shell's statuses.


class Processes:
    """Reaps every child of this process, so nothing else in it may start one."""

    def __init__(self, grace_seconds: float) -> None:
        self._grace_seconds = grace_seconds
        self._leaders: dict[int, tuple[int, subprocess.Popen[bytes]]] = {}
        self._groups: set[int] = set()
        self._has_children = False
        self._kill_at: float | None = None
        _adopt_orphans()

    @property
    def any_left(self) -> bool:
        """As of the last `reap`. Orphans become our children, so having no child means having no descendant."""
        return self._has_children or bool(self._groups)

    def start(self, commands: Sequence[Command]) -> None:
        self._kill_at = None
        for index, command in enumerate(commands):
            try:
                leader = subprocess.Popen(command.words, env=command.environment, start_new_session=True)
            except (OSError, ValueError) as error:
                cause = error.strerror if isinstance(error, OSError) else error
                status = _NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_RUNNABLE
                raise CannotStart(f"cannot start {command.words[0]!r}: {cause}", status) from None
            self._leaders[leader.pid] = index, leader
            self._groups.add(leader.pid)
            self._has_children = True

    def reap(self) -> list[tuple[int, int]]:
        """The index and exit code of each started process that has ended since the last call."""
        ended = []
        try:
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                if child[0] in self._leaders:
                    index, leader = self._leaders.pop(child[0])
                    leader.returncode = os.waitstatus_to_exitcode(child[1])
                    ended.append((index, leader.returncode))
            self._has_children = True
        except ChildProcessError:
            self._has_children = False
        self._groups = {group for group in self._groups if _send(-group, 0)}
        if not self.any_left:
            self._kill_at = None
        return ended

    def pass_on(self, number: int) -> None:
        """To the started processes alone, as if each were the container's first. Their workers are their business."""
        for pid in self._leaders:
            _send(pid, number)

    def stop(self) -> None:
        """Call it until none is left. It asks once, and kills after the grace."""
        if self._kill_at is None:
            self._kill_at = time.monotonic() + self._grace_seconds
            self._send_to_all(signal.SIGTERM)
        elif time.monotonic() >= self._kill_at:
            self._send_to_all(signal.SIGKILL)

    def _send_to_all(self, number: int) -> None:
        # Each gets it once, since many programs take a second TERM as an order to skip their cleanup.
        strays = [pid for pid, group in _descendants() if group not in self._groups]
        for target in (*(-group for group in self._groups), *strays):
            _send(target, number)


def _send(target: int, number: int) -> bool:
    try:
        os.kill(target, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _descendants() -> list[tuple[int, int]]:
    """Each one's id and process group. Empty where there is no /proc of our own PID namespace."""
    children: dict[int, list[tuple[int, int]]] = {}
    if Path("/proc/self").resolve().name == str(os.getpid()):
        for entry in Path("/proc").iterdir():
            if entry.name.isdigit():
                with contextlib.suppress(OSError, ValueError):  # It has just ended.
                    _state, parent, group, *_ = (entry / "stat").read_bytes().rpartition(b")")[2].split()
                    children.setdefault(int(parent), []).append((int(entry.name), int(group)))
    found = children.pop(os.getpid(), [])
    for pid, _group in found:
        found.extend(children.pop(pid, []))
    return found


def _adopt_orphans() -> None:
    """PID 1 does so anyway. Where this is impossible, a stop misses orphans that left their process group."""
    if sys.platform == "linux":
        with contextlib.suppress(ImportError, OSError, AttributeError):
            import ctypes  # Some builds of Python lack it.

            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
