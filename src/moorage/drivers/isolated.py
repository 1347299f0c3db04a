"""A driver in a child process, so that a call which hangs or crashes takes only that child with it."""

import asyncio
import contextlib
import signal
import sys
from asyncio.subprocess import PIPE, Process
from typing import Any

import msgspec

from moorage.drivers.host import Answer
from moorage.drivers.protocol import DriverError, Instance, Reading, Survey
from moorage.model.partitions import Partition

DEADLINE_SECONDS = 20  # The kubelet gives a container's start 30.
_LONGEST_ANSWER = 2**24
_MOST_STUCK = 3  # A process that is inside the kernel's driver may not die when it is killed.


class IsolatedDriver:
    """Calls go one at a time. Each raises only DriverError, and the next one after a failure gets a new child."""

    def __init__(self, name: str, *arguments: str, deadline_seconds: float = DEADLINE_SECONDS) -> None:
        self._command = (sys.executable, "-m", "moorage.drivers.host", name, *arguments)
        self._deadline_seconds = deadline_seconds
        self._child: Process | None = None
        self._killed: list[Process] = []
        self._turn = asyncio.Lock()

    async def survey(self) -> Survey:
        try:
            survey: Survey = await self._call("survey", Survey)
        except DriverError:
            self._kill()  # A library may have to be loaded afresh before it sees what has come since.
            raise
        return survey

    async def readings(self) -> tuple[Reading, ...]:
        readings: tuple[Reading, ...] = await self._call("readings", tuple[Reading, ...])
        return readings

    async def create(self, device: str, partition: Partition) -> Instance:
        instance: Instance = await self._call("create", Instance, device, partition)
        return instance

    async def destroy(self, instance: Instance) -> None:
        await self._call("destroy", None, instance)

    async def separate_dies(self, separate: bool) -> None:
        await self._call("separate_dies", None, separate)

    async def reload(self) -> None:
        """The next call loads the library afresh."""
        async with self._turn:
            self._kill()

    async def close(self) -> None:
        self._kill()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*(child.wait() for child in self._killed)), 1)

    async def _call(self, method: str, result: Any, *arguments: object) -> Any:
        async with self._turn:
            child = await self._running_child()
            assert child.stdin
            assert child.stdout
            try:
                async with asyncio.timeout(self._deadline_seconds):
                    child.stdin.write(msgspec.json.encode({"method": method, "arguments": arguments}) + b"\n")
                    if not (line := await child.stdout.readline()):
                        raise DriverError(f"the driver crashed in {method}: {_fate(await child.wait())}")
                answer = msgspec.json.decode(line, type=Answer)
                value = None if answer.error else msgspec.json.decode(answer.result, type=result)
            except TimeoutError:
                self._kill()
                raise DriverError(f"the driver did not answer {method} in {self._deadline_seconds:g} seconds") from None
            except (ValueError, msgspec.DecodeError) as error:
                self._kill()
                raise DriverError(f"the driver's answer to {method} cannot be read: {error}") from None
            except BaseException:
                self._kill()  # Its late answer would be taken for the next call's.
                raise
        if answer.error:
            raise DriverError(answer.error)
        return value

    async def _running_child(self) -> Process:
        if self._child is None or self._child.returncode is not None:
            self._killed = [child for child in self._killed if child.returncode is None]
            if len(self._killed) >= _MOST_STUCK:
                raise DriverError(f"{len(self._killed)} calls are stuck in the driver. The node may need a reboot")
            try:
                # A group of its own, so that the agent's signals do not end it in the middle of a call.
                self._child = await asyncio.create_subprocess_exec(
                    *self._command, stdin=PIPE, stdout=PIPE, limit=_LONGEST_ANSWER, process_group=0
                )
            except OSError as error:
                raise DriverError(f"cannot start a process for the driver: {error.strerror}") from None
        return self._child

    def _kill(self) -> None:
        child, self._child = self._child, None
        if child and child.returncode is None:
            self._killed.append(child)
            with contextlib.suppress(ProcessLookupError):
                child.kill()


def _fate(status: int) -> str:
    return f"it exited with status {status}" if status >= 0 else signal.strsignal(-status) or f"signal {-status}"
