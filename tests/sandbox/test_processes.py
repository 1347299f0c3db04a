import os
import signal
import stat

import pytest

from moorage.sandbox.processes import ProcessFailed, Supervisor
from tests.support.sandbox import python_family, wait_until

# Its child ignores polite signals and has a child of its own. It is started from a thread that then ends.
PARENT = """
import sys, threading
from moorage.sandbox.processes import Supervisor

with Supervisor() as processes:
    argv = ["sh", "-c", "trap '' HUP INT TERM; sleep 600 & wait"]
    thread = threading.Thread(target=processes.start, args=("stubborn", argv))
    thread.start()
    thread.join()
    if sys.stdin.readline() == "fail\\n":
        raise RuntimeError
"""


def interrupt_repeatedly(family):
    while family.parent.poll() is None:
        family.signal(signal.SIGINT)


ENDINGS = {
    "it leaves normally": lambda family: family.parent.communicate("\n"),
    "it raises": lambda family: family.parent.communicate("fail\n"),
    "Ctrl-C": lambda family: family.signal(signal.SIGINT),
    "Ctrl-C again and again": interrupt_repeatedly,
    "SIGTERM": lambda family: family.signal(signal.SIGTERM),
    "its terminal closes": lambda family: family.signal(signal.SIGHUP),
    "SIGKILL": lambda family: family.signal(signal.SIGKILL),
}


@pytest.fixture
def processes():
    with Supervisor() as supervisor:
        yield supervisor


def failure(processes):
    try:
        processes.check()
    except ProcessFailed as error:
        return str(error)
    return None


@pytest.mark.parametrize("end", ENDINGS.values(), ids=list(ENDINGS))
def test_nothing_outlives_the_parent(tmp_path, end):
    with python_family(tmp_path, "-c", PARENT) as family:
        wait_until(lambda: "sleep 600 " in family.running().values())
        assert list(family.temporary.iterdir())
        end(family)
        wait_until(lambda: not family.leftovers(), seconds=30)


def test_the_directory_is_private_and_gone_by_the_time_the_context_is_left():
    with Supervisor() as processes:
        child = processes.start("idle", ["sleep", "600"])
        assert stat.S_IMODE(processes.directory.stat().st_mode) == 0o700
    assert not processes.directory.exists()
    assert child.stop() == -signal.SIGKILL


def test_a_child_that_dies_is_reported_with_the_end_of_its_log(processes):
    processes.start("noisy", ["sh", "-c", "seq 100000; echo last words >&2; exit 3"])
    message = wait_until(lambda: failure(processes))
    assert message.startswith("noisy exited with status 3. Its log ends:\n99")
    assert message.endswith("100000\nlast words")


def test_a_child_that_was_told_to_end_is_no_failure(processes):
    assert processes.start("stopped", ["sleep", "600"]).stop() == -signal.SIGTERM
    assert processes.start("killed", ["sleep", "600"]).kill() == -signal.SIGKILL
    assert failure(processes) is None


def test_a_successor_starts_in_the_same_way_and_logs_can_be_kept(tmp_path):
    with Supervisor(logs=tmp_path) as processes:
        first = processes.start("echo", ["sh", "-c", "echo $WORD; exec sleep 600"], {"WORD": "up"})
        wait_until(first.log_path.read_text)
        first.kill()
        assert processes.start_again("echo") is processes["echo"] is not first
        wait_until(lambda: first.log_path.read_text() != "up\n")
    assert (tmp_path / "echo.log").read_text() == "up\nup\n"


def test_a_paused_child_is_stopped_and_then_goes_on(processes):
    child = processes.start("idle", ["sleep", "600"])
    with child.paused():
        assert os.WIFSTOPPED(os.waitpid(child.pid, os.WUNTRACED)[1])
    assert child.stop() == -signal.SIGTERM


def test_a_child_that_ignores_stop_is_killed(processes):
    child = processes.start("stubborn", ["sh", "-c", "trap '' TERM; echo deaf; exec sleep 600"])
    wait_until(child.log_path.read_text)
    assert child.stop(grace_seconds=0.1) == -signal.SIGKILL


def test_the_environment_is_inherited_added_to_and_taken_from(processes, monkeypatch):
    monkeypatch.setenv("KEPT", "kept")
    monkeypatch.setenv("DROPPED", "dropped")
    child = processes.start("echo", ["sh", "-c", "echo $KEPT $DROPPED $ADDED"], {"ADDED": "added", "DROPPED": None})
    assert wait_until(child.log_path.read_text) == "kept added\n"


def test_a_program_that_cannot_run_is_named(processes, tmp_path):
    with pytest.raises(ProcessFailed, match=r"cannot start etcd from \S+/absent: No such file"):
        processes.start("etcd", [tmp_path / "absent"])
