"""An ordinary mistake gets one line and an exit status, never a traceback."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from moorage.sandbox.processes import free_port
from tests.support.manifests import node

MOORAGE = [sys.executable, "-m", "moorage"]
WITH_EXIT_CODE = ["status", "why p", "why gang/g", "device list", "device cordon n 0", "defrag"]
CLIENTS = [*WITH_EXIT_CODE, "status -w", "snapshot", "replay", "sandbox logs p", "sandbox fault node n"]
BAD_KUBECONFIGS = {
    "missing": (lambda path: None, "No such file"),
    "a directory": (Path.mkdir, "Is a directory"),
    "a link to itself": (lambda path: path.symlink_to(path), "Too many levels"),
    "garbled": (lambda path: path.write_text("a: [b"), "neither YAML nor JSON"),
    "binary": (lambda path: path.write_bytes(b"\xff\x00\xfe"), "neither YAML nor JSON"),
    "a list": (lambda path: path.write_text("[1]"), "is not valid"),
    "without the context": (lambda path: path.write_text("{}"), "has no context 'c'"),
}
MISUSES = {
    "stauts": "Did you mean 'status'",
    "-n team stauts": "Did you mean 'status'",
    "device lsit": "Did you mean 'list'",
    "status --wacth": "--watch",
    "status -o xml": "'xml' is not one of",
    "status -n": "requires an argument",
    "-n team crds": "No such option",
    "why": "Missing argument",
    "why svc/a": "does not name one object",
    "why pod a b": "does not name one object",
    "why pod/": "does not name one object",
    "status pod/a": "does not name one object",
    "defrag instance/a": "does not name one object",
    "defrag --max-moves 0": "--max-moves",
    "sandbox --nodes many": "--nodes",
    "demo --seed 1.5": "--seed",
    "replay --duration soon": "is not a time",
    "scheduler --evict-floor few": "--evict-floor",
    "completion csh": "'csh' is not one of",
}
FILE_FLAGS = [
    "status --device-config",
    "why p --xpu-templates",
    "defrag --device-config",
    "dashboard --device-config",
    "doctor --agent-config",
    "webhook-config --url https://example.com --ca-file",
    "replay --snapshot",
    "replay --churn --queues",
    "snapshot",
]


def assert_one_line(ended, saying, status=1):
    assert (ended.status, len(ended.err.splitlines()), ended.out) == (status, 1, "")
    assert ended.err.startswith("moorage: ")
    assert saying in ended.err


@pytest.mark.parametrize(("make", "saying"), BAD_KUBECONFIGS.values(), ids=list(BAD_KUBECONFIGS))
def test_a_bad_kubeconfig_is_named(command, tmp_path, make, saying):
    make(path := tmp_path / "config")
    for line in *CLIENTS, "doctor":
        assert_one_line(command("--kubeconfig", path, "--context", "c", *line.split()), saying)


@pytest.mark.parametrize("service", ["scheduler", "assembler", "agent", "dashboard"])
def test_a_server_names_a_bad_kubeconfig(service, tmp_path):
    own = [f"--{name}-dir={tmp_path}" for name in ("state", "plugin", "cdi", "dev")]
    flags = [*own, "--node-name=n", f"--simulate={tmp_path}/devices"] if service == "agent" else []
    words = [service, *flags, f"--kubeconfig={tmp_path}", f"--listen=127.0.0.1:{free_port()}"]
    done = subprocess.run([*MOORAGE, *words], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, f"moorage: cannot read the kubeconfig {tmp_path}: Is a directory.\n")


@pytest.mark.parametrize(
    ("changes", "saying", "status"),
    [
        pytest.param({"cluster": {"server": "https://127.0.0.1:{port}"}}, "127.0.0.1", 7, id="the server is down"),
        pytest.param({"user": {"as": "nobody"}}, "403 Forbidden", 6, id="no rights"),
        pytest.param({"user": {"token": "stale"}}, "401 Unauthorized", 6, id="a stale token"),
    ],
)
def test_a_cluster_that_will_not_answer_is_1_unless_asked(command, kubeconfig_with, changes, saying, status):
    changes = {part: {key: text.format(port=free_port()) for key, text in new.items()} for part, new in changes.items()}
    path = kubeconfig_with("config", **changes)
    for line in CLIENTS:
        assert_one_line(command(*line.split(), "--kubeconfig", path), saying)
    for line in WITH_EXIT_CODE:
        assert_one_line(command(*line.split(), "--kubeconfig", path, "--exit-code"), saying, status)


def test_a_missing_object_is_1_unless_asked(command, live):
    live.add(node("n"))
    for line in "why", "why -A", "why gang", "why instance", "status", "device list", "defrag", "defrag gang":
        words = (*line.split(), "absent", "--kubeconfig", live.plane.kubeconfig)
        assert_one_line(command(*words), "absent")
        assert_one_line(command(*words, "--exit-code"), "absent", 5)


@pytest.mark.parametrize(("line", "saying"), MISUSES.items(), ids=list(MISUSES))
def test_misuse_is_2(command, line, saying):
    ended = command(*line.split())
    assert ended.status == 2
    assert saying in " ".join(ended.err.replace("│", " ").split())


@pytest.mark.parametrize("line", FILE_FLAGS)
def test_a_directory_for_a_file_is_named(command, tmp_path, line):
    assert_one_line(command(*line.split(), tmp_path), f"{tmp_path}")


def test_a_missing_extra_says_how_to_install_it(tmp_path):
    code = "import sys; sys.modules['numpy'] = None; from moorage.cli.main import main; main()"
    words = ["status", f"--kubeconfig={tmp_path}"]
    done = subprocess.run([sys.executable, "-c", code, *words], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (
        1,
        'moorage: this command needs numpy. Install it with: pip install ".[all]"\n',
    )


@pytest.mark.parametrize("line", ["crds", "--version"])
def test_a_broken_pipe_is_quiet(line):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as pipe:
        done = subprocess.run([*MOORAGE, line], stdout=pipe, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (1, "")


def test_ctrl_c_while_waiting_for_the_server_is_quiet(kubeconfig_with):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        path = kubeconfig_with("config", cluster={"server": f"https://127.0.0.1:{silent.getsockname()[1]}"})
        words = [*MOORAGE, "device", "list", f"--kubeconfig={path}"]
        with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process, silent.accept()[0]:
            process.send_signal(signal.SIGINT)
            assert (process.stderr.read(), process.wait()) == ("", 130)
