"""Helpers for tests that start processes and must see them all end."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path


def wait_until(condition, seconds=120):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} seconds"
        time.sleep(0.05)
    return value


def kubectl(binaries, kubeconfig, *arguments, stdin=None):
    cache = Path(kubeconfig).parent / "kubectl-cache"
    argv = [binaries.path("kubectl"), "--kubeconfig", kubeconfig, "--cache-dir", cache, *arguments]
    done = subprocess.run(argv, input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


class Family:
    """A Python process and all that it starts, recognised by the private $TMPDIR that they inherit or lie in."""

    def __init__(self, parent, temporary):
        self.parent = parent
        self.temporary = temporary

    def running(self):
        """Their command lines, by process id."""
        mark = f"TMPDIR={self.temporary}".encode()
        found = {}
        for entry in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if any(line.startswith(mark) for line in (entry / "environ").read_bytes().split(b"\0")):
                    found[int(entry.name)] = (entry / "cmdline").read_text().replace("\0", " ")
        return found

    def leftovers(self):
        return [*self.running().values(), *self.temporary.iterdir()]

    def signal(self, number):
        """Signal the parent's process group, as a terminal does."""
        os.killpg(self.parent.pid, number)

    def read_until(self, text):
        output = ""
        while text not in output:
            line = self.parent.stdout.readline()
            assert line, f"it ended without printing {text!r}:\n{output}"
            output += line
        return output


@contextmanager
def python_family(tmp_path, *arguments):
    temporary = tmp_path / "tmp"
    temporary.mkdir()
    with subprocess.Popen(
        [sys.executable, *arguments],
        env=os.environ | {"TMPDIR": str(temporary)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        preexec_fn=_heed_terminal_signals,
    ) as parent:
        try:
            yield Family(parent, temporary)
        finally:
            parent.kill()


def _heed_terminal_signals():
    # A test run started with `&` or `nohup` ignores these, and its children would inherit that.
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)
