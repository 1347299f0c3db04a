"""A driver in a child process, so that a call which hangs or crashes takes only that child with it."""

import asyncio
import contextlib
import logging
import signal
import socket
import subprocess
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import AsyncGenerator, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from moorage.drivers.host import SIMULATED, Answer
from moorage.drivers.protocol import DriverError, Instance, Reading, Survey
from moorage.model.health import Checkup, Signal
from moorage.model.partitions import Partition

log = logging.getLogger(__name__)

DEADLINE_SECONDS = 20  # The kubelet gives a container's start 30.
RESET_DEADLINE_SECONDS = 400  # Above the longest that a driver waits of its own accord.
_WATCH_AGAIN_SECONDS = 60
_LONGEST_ANSWER = 2**24
_MOST_STUCK = 3  # A process that is inside the kernel's driver may not die when it is killed.


class _Child(Struct):
    process: Process
    signals: asyncio.StreamReader
    connection: asyncio.StreamWriter  # Only to close `signals` with.
    descriptor: int  # The other end, as the child knows it.


class IsolatedDriver:
    """Calls go one at a time. Each raises only DriverError, and the next one after a failure gets a new child."""

    def __init__(
        self,
        name: str,
        *arguments: str,
        deadline_seconds: float = DEADLINE_SECONDS,
        reset_deadline_seconds: float = RESET_DEADLINE_SECONDS,
    ) -> None:
        self._name = name
        self._command = (sys.executable, "-m", "moorage.drivers.host", name, *arguments)
        self._deadline_seconds = deadline_seconds
        self._reset_deadline_seconds = reset_deadline_seconds
        self._vendor = name  # Until a survey tells which one "auto" found.
        self._reset: asyncio.Future[None] | None = None
        self._child: _Child | None = None
        self._killed: list[Process] = []
        self._turn = asyncio.Lock()

    async def survey(self) -> Survey:
        try:
            survey: Survey = await self._call("survey", Survey)
        except DriverError:
            self._kill()  # A library may have to be loaded afresh before it sees what has come since.
            raise
        self._vendor = survey.vendor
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

    async def checkups(self) -> tuple[Checkup, ...]:
        checkups: tuple[Checkup, ...] = await self._call("checkups", tuple[Checkup, ...])
        return checkups

    async def signals(self) -> AsyncGenerator[Signal, None]:
        """For one reader at a time. It ends only with a DriverError: subscribing failed, or the child has gone."""
        told = ""
        while True:
            async with self._turn:
                child = await self._running_child()
                unwatched = await self._ask(child, "watch", str, child.descriptor)
            if unwatched and unwatched != told:
                log.warning("some of the driver's events are not watched: %s", told := unwatched)
            again = asyncio.get_running_loop().time() + _WATCH_AGAIN_SECONDS if unwatched else None
            while True:
                try:
                    async with asyncio.timeout_at(again):
                        line = await child.signals.readline()
                    if not line.endswith(b"\n"):
                        raise DriverError("the driver's process has ended, and its events with it")
                    received = msgspec.json.decode(line, type=Signal)
                except TimeoutError:
                    break
                except (OSError, ValueError, msgspec.DecodeError) as error:
                    raise DriverError(f"the driver's events cannot be read: {error}") from None
                yield received

    async def reset(self, devices: Sequence[str], faulty: str) -> None:
        """It runs to its end even if the caller is cancelled. On NVIDIA, other calls fail at once until then."""
        async with self._turn:
            if self._resetting:
                raise DriverError("another reset is under way")
            if self._resets_alone:
                await self.close()
            # A thread and a plain process, since asyncio kills its own subprocesses when the loop ends.
            self._reset = reset = asyncio.get_running_loop().run_in_executor(
                None, _reset, self._command, _line("reset", (devices, faulty)), self._reset_deadline_seconds
            )
        await asyncio.shield(reset)

    async def await_reset(self) -> None:
        """Until the reset that is under way, if any, has ended, however it ends."""
        if self._reset:
            await asyncio.wait([self._reset])

    async def reload(self) -> None:
        """The next call loads the library afresh."""
        async with self._turn:
            self._kill()

    async def close(self) -> None:
        self._kill()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*(child.wait() for child in self._killed)), 1)

    @property
    def _resetting(self) -> bool:
        return self._reset is not None and not self._reset.done()

    @property
    def _resets_alone(self) -> bool:
        """A GPU cannot be reset while any other session of NVML is open."""
        return self._name != SIMULATED and self._vendor != "ascend"

    async def _call(self, method: str, result: Any, *arguments: object) -> Any:
        async with self._turn:
            return await self._ask(await self._running_child(), method, result, *arguments)

    async def _ask(self, child: _Child, method: str, result: Any, *arguments: object) -> Any:
        process = child.process
        assert process.stdin
        assert process.stdout
        try:
            async with asyncio.timeout(self._deadline_seconds):
                process.stdin.write(_line(method, arguments))
                if not (line := await process.stdout.readline()):
                    raise DriverError(f"the driver crashed in {method}: {_fate(await process.wait())}")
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

    async def _running_child(self) -> _Child:
        if self._resetting and self._resets_alone:
            raise DriverError("the driver is closed while a device is reset")
        if self._child is None or self._child.process.returncode is not None:
            self._kill()
            self._killed = [child for child in self._killed if child.returncode is None]
            if len(self._killed) >= _MOST_STUCK:
                raise DriverError(f"{len(self._killed)} calls are stuck in the driver. The node may need a reboot")
            try:
                self._child = await _start(self._command)
            except OSError as error:
                raise DriverError(f"cannot start a process for the driver: {error.strerror}") from None
        return self._child

    def _kill(self) -> None:
        child, self._child = self._child, None
        if child is None:
            return
        child.connection.close()
        if child.process.returncode is None:
            self._killed.append(child.process)
            with contextlib.suppress(ProcessLookupError):
                child.process.kill()


async def _start(command: Sequence[str]) -> _Child:
    ours, theirs = socket.socketpair()
    with theirs, contextlib.ExitStack() as on_failure:
        on_failure.callback(ours.close)
        signals, connection = await asyncio.open_connection(sock=ours)
        on_failure.callback(connection.close)
        # A group of its own, so that the agent's signals do not end it in the middle of a call.
        process = await asyncio.create_subprocess_exec(
            *command, stdin=PIPE, stdout=PIPE, limit=_LONGEST_ANSWER, process_group=0, pass_fds=[theirs.fileno()]
        )
        on_failure.pop_all()
        return _Child(process, signals, connection, theirs.fileno())


def _reset(command: Sequence[str], call: bytes, seconds: float) -> None:
    try:
        process = subprocess.Popen(command, stdin=PIPE, stdout=PIPE, process_group=0)
    except OSError as error:
        raise DriverError(f"cannot start a process for the reset: {error.strerror}") from None
    try:
        line, _ = process.communicate(call, seconds)
    except subprocess.TimeoutExpired:
        process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=1)
        raise DriverError(f"the driver did not answer reset in {seconds:g} seconds") from None
    try:
        answer = msgspec.json.decode(line, type=Answer)
    except msgspec.DecodeError:
        raise DriverError(f"the driver crashed in reset: {_fate(process.returncode)}") from None
    if answer.error:
        raise DriverError(answer.error)


def _line(method: str, arguments: Sequence[object]) -> bytes:
    return msgspec.json.encode({"method": method, "arguments": arguments}) + b"\n"


def _fate(status: int) -> str:
    return f"it exited with status {status}" if status >= 0 else signal.strsignal(-status) or f"signal {-status}"
