import os
import pty
import signal
import subprocess
import sys

import pytest

from moorage.cli.answers import Question, repeated
from moorage.cli.options import Format
from moorage.kube.client import Client
from moorage.kube.errors import ApiError, Unreachable
from tests.support.manifests import node
from tests.support.world import simulated


def scripted(*answers):
    """Gives each answer in turn, and then is forbidden."""
    remaining = iter([*answers, ApiError(403, "Forbidden", "no")])

    async def ask(*_client):
        if isinstance(answer := next(remaining), Exception):
            raise answer
        return answer

    return ask


@pytest.mark.parametrize(
    ("output", "expected"),
    [(Format.TEXT, "1\n\n2\n"), (Format.JSON, "[\n  1\n]\n[\n  2\n]\n"), (Format.YAML, "- 1\n---\n- 2\n")],
)
@simulated
async def test_a_pipe_gets_only_changes_and_an_outage_is_told_once(world, capsys, output, expected):
    ask = scripted([1], [1], Unreachable("down"), ApiError(503, "", "busy"), [1], [2], [2])
    question = Question(ask, lambda out, found: out.print(*found), bool)
    with pytest.raises(ApiError, match="403"):
        await question.watch(Client(world.api.transport(), world.clock), output)
    out, err = capsys.readouterr()
    assert (out, err.count("may be stale"), err.count("answers again")) == (expected, 1, 1)


@simulated
async def test_a_slow_answer_is_asked_for_less_often(world):
    answers, times = repeated(lambda: world.clock.sleep(5), world.clock), []
    for _ in range(4):
        await anext(answers)
        times.append(world.clock.monotonic())
    assert times[3] - times[2] == pytest.approx(50)


def test_a_terminal_is_redrawn_until_ctrl_c(live):
    live.add(node("first"))
    ours, theirs = pty.openpty()
    words = [sys.executable, "-m", "moorage", "device", "list", "--all", "-w", f"--kubeconfig={live.plane.kubeconfig}"]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120"}

    def read_until(text):
        seen = b""
        while text not in seen:
            seen += os.read(ours, 65536)
        return seen

    with subprocess.Popen(words, stdout=theirs, stderr=subprocess.PIPE, env=environment) as process:
        os.close(theirs)
        try:
            read_until(b"first-gpu0")
            live.add(node("second"))
            assert b"\x1b[1A\x1b[2K" in read_until(b"second-gpu0")  # Up a line, and erase it.
            process.send_signal(signal.SIGINT)
            read_until(b"\x1b[?25h")  # The cursor is shown again.
            assert (process.stderr.read(), process.wait()) == (b"", 130)
        finally:
            process.kill()
            os.close(ours)
