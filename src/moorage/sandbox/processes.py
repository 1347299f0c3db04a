"""Child processes, and a directory for them, that cannot outlive their parent.

No handler runs when a process is killed, so cleaning up is left to two idle shells:

    parent ──pipe──> anchor ──pipe──> sweeper

The anchor leads the process group that every child joins. The kernel closes the first pipe however the parent ends;
the anchor then kills the group, itself included, which closes the second pipe, and the sweeper removes the directory.
Neither is in the parent's group, so a signal from the terminal reaches the parent alone.
"""

import os
import signal
import socket
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Self

from moorage.model.errors import MoorageError

LOOPBACK = "127.0.0.1"
_ANCHOR = "trap '' HUP INT TERM; read -r _; kill -KILL 0"
# A child that is still dying may add a file while the first attempt runs.
_SWEEPER = """trap '' HUP INT TERM; read -r _; rm -rf -- "$1" || { sleep 1; rm -rf -- "$1"; }"""
_TAIL_BYTES = 3000


class ProcessFailed(MoorageError):
    """A child could not start, never became ready, or ended unasked."""


def free_port() -> int:
    """A loopback port that nothing listens on now."""
    with socket.create_server((LOOPBACK, 0)) as server:
        return int(server.getsockname()[1])


class Process:
    """A running child, whose output goes to `log_path`."""

    def __init__(self, name: str, child: subprocess.Popen[bytes], log_path: Path) -> None:
        self.name = name
        self.pid = child.pid
        self.log_path = log_path
        self._child = child
        self._dismissed = False

    def stop(self, grace_seconds: float = 10) -> int:
        """Ask it to end, kill it if it has not in time, and return its exit status."""
        self._dismissed = True
        self._child.terminate()
        with suppress(subprocess.TimeoutExpired):
            return self._child.wait(grace_seconds)
        return self.kill()

    def kill(self) -> int:
        """End it at once, and return its exit status."""
        self._dismissed = True
        self._child.kill()
        return self._child.wait()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """It gets no time to run in this context, as on a machine that has frozen."""
        self._child.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._child.send_signal(signal.SIGCONT)

    def check(self) -> None:
        """Raise if it has ended without `stop` or `kill`."""
        status = self._child.poll()
        if status is not None and not self._dismissed:
            raise self.failure(f"was killed by signal {-status}" if status < 0 else f"exited with status {status}")

    def failure(self, what_happened: str) -> ProcessFailed:
        """An error that quotes the end of the log, since the log goes when the supervisor does."""
        with self.log_path.open("rb") as log:
            start = log.seek(max(0, log.seek(0, os.SEEK_END) - _TAIL_BYTES))
            tail = log.read().decode(errors="replace").strip()
        if start:
            tail = tail.split("\n", 1)[-1]  # Its first line is cut short.
        ending = f"Its log ends:\n{tail}" if tail else "Its log is empty."
        return ProcessFailed(f"{self.name} {what_happened}. {ending}")


class Supervisor:
    """A context that starts children. Leaving it kills them and their descendants, and removes `directory`.

    Their logs go with it, unless `logs` names another place for them.
    """

    directory: Path

    def __init__(self, logs: Path | None = None) -> None:
        self._logs = logs
        self._processes: list[Process] = []
        self._recipes: dict[str, Callable[[], Process]] = {}

    def __enter__(self) -> Self:
        self.directory = Path(tempfile.mkdtemp(prefix="moorage-")).absolute()
        with ExitStack() as stack:
            self._anchor = _shell(_ANCHOR, stdin=subprocess.PIPE)
            stack.enter_context(self._anchor)
            assert self._anchor.stdout is not None
            stack.enter_context(_shell(_SWEEPER, self.directory, stdin=self._anchor.stdout.fileno()))
            stack.callback(self._kill_all)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def __getitem__(self, name: str) -> Process:
        """The child most recently started under this name."""
        return {process.name: process for process in self._processes}[name]

    def start(
        self,
        name: str,
        argv: Sequence[str | Path],
        env: Mapping[str, str | None] | None = None,
        *,
        cwd: Path | None = None,
    ) -> Process:
        """Start a child. `env` adds to this process's environment, and None there removes a variable."""
        log_path = (self._logs or self.directory) / f"{name}.log"
        environment = {key: value for key, value in {**os.environ, **(env or {})}.items() if value is not None}
        with log_path.open("ab") as log:
            try:
                child = subprocess.Popen(
                    argv,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    env=environment,
                    cwd=cwd,
                    process_group=self._anchor.pid,
                )
            except OSError as error:
                raise ProcessFailed(f"cannot start {name} from {argv[0]}: {error.strerror}.") from error
        self._processes.append(Process(name, child, log_path))
        self._recipes[name] = partial(self.start, name, argv, env, cwd=cwd)
        return self._processes[-1]

    def start_again(self, name: str) -> Process:
        """Start a successor to a child that has ended, in the same way and with the same log."""
        return self._recipes[name]()

    def check(self) -> None:
        """Raise, with the end of its log, if a child has ended unasked."""
        for process in self._processes:
            process.check()

    def _kill_all(self) -> None:
        # Their data is about to be removed, so a graceful stop would only take longer.
        with suppress(ProcessLookupError):
            os.killpg(self._anchor.pid, signal.SIGKILL)
        for process in self._processes:
            process.kill()


def _shell(script: str, *arguments: Path, stdin: int) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        ["/bin/sh", "-c", script, "sh", *arguments],
        stdin=stdin,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        process_group=0,
    )
