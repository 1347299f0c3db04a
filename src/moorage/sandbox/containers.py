"""One container of a pod that runs locally: a command under the shim, restarted as its pod's policy says."""

import asyncio
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from moorage.sandbox.commands import Command
from moorage.sandbox.host import PodFiles
from moorage.sandbox.lifecycle import Container, State, ended, timestamp

_SHIM = (sys.executable, "-I", "-S", str(Path(__file__).with_name("shim.py")))
_FIRST_PAUSE_SECONDS = 1
_LONGEST_PAUSE_SECONDS = 30


class LocalContainer:
    def __init__(self, spec: Container, command: Command, files: PodFiles, on_change: Callable[[], None]) -> None:
        self.exit_code: int | None = None  # Set once it will not run again.
        self._spec = spec
        self._command = command
        self._files = files
        self._on_change = on_change
        self._state: State = {"waiting": {"reason": "ContainerCreating"}}
        self._last_state: State = {}
        self._restarts = 0
        self._shim: asyncio.subprocess.Process | None = None
        self._stopping = asyncio.Event()

    @property
    def running(self) -> bool:
        return "running" in self._state

    @property
    def has_run(self) -> bool:
        return self._shim is not None

    def status(self) -> dict[str, Any]:
        return {
            "name": self._spec.name,
            "image": self._spec.image,
            "imageID": "",
            "containerID": f"local://{self._shim.pid}" if self._shim else "",
            "state": self._state,
            "lastState": self._last_state,
            "started": self.running,
            "ready": self.running,
            "restartCount": self._restarts,
        }

    async def run(self, restart_policy: str) -> None:
        """Return once it has ended for good. Cancelling kills it."""
        pause = _FIRST_PAUSE_SECONDS
        while True:
            began = time.time()
            code = await self._run_once(began)
            ending = ended(began, time.time(), code)
            if self._stopping.is_set() or restart_policy == "Never" or (restart_policy == "OnFailure" and code == 0):
                break
            self._last_state = ending
            self._enter({"waiting": {"reason": "CrashLoopBackOff"}})
            if time.time() - began > _LONGEST_PAUSE_SECONDS:
                pause = _FIRST_PAUSE_SECONDS
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), pause)
                break
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
            self._restarts += 1
        self.exit_code = code
        self._enter(ending)

    def stop(self) -> None:
        """Send SIGTERM, once, and restart it no more."""
        if not self._stopping.is_set():
            self._stopping.set()
            self._terminate()

    def kill(self) -> None:
        if self._shim and self._shim.stdin:
            self._shim.stdin.close()

    async def _run_once(self, began: float) -> int:
        with self._files.log(self._spec.name).open("ab") as log:
            self._shim = shim = await asyncio.create_subprocess_exec(
                *_SHIM,
                *self._command.argv,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=self._command.environment,
                cwd=self._files.scratch,
                start_new_session=True,
            )
        self._enter({"running": {"startedAt": timestamp(began)}})
        if self._stopping.is_set():
            self._terminate()
        try:
            await shim.wait()
        finally:
            self.kill()
            code = await shim.wait()
        return code if code >= 0 else 128 - code

    def _terminate(self) -> None:
        if self._shim and self._shim.returncode is None:
            with suppress(ProcessLookupError):
                self._shim.terminate()

    def _enter(self, state: State) -> None:
        self._state = state
        self._on_change()
