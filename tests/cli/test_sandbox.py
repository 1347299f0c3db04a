import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.sandbox import kubectl, python_family, wait_until

EXAMPLES = Path(__file__).parents[2] / "examples"
READY = "Ctrl-C stops it"
ON_A_MAC = """
import platform
from moorage.cli.main import main

platform.system = lambda: "Darwin"
main()
"""


def moorage_sandbox(*arguments):
    return subprocess.run([sys.executable, "-m", "moorage", "sandbox", *arguments], capture_output=True, text=True)


def test_a_session_with_kubectl_from_start_to_ctrl_c(binaries, tmp_path):
    kubeconfig = tmp_path / "my config"
    arguments = ("--nodes", "2", "--policy", "spread", "--write-kubeconfig", kubeconfig)

    def run(*arguments):
        return kubectl(binaries, kubeconfig, *arguments)

    def pods(*selection):
        return json.loads(run("get", "pods", "--output=json", *selection))["items"]

    with python_family(tmp_path, "-m", "moorage", "sandbox", *arguments) as family:
        assert f"export KUBECONFIG='{kubeconfig}'" in family.read_until(READY)
        assert any(line.endswith("--policy spread ") for line in family.running().values())
        run("apply", "--filename", EXAMPLES)
        run("run", "ordinary", "--image=none")

        run("rollout", "status", "deployment/embedder", "--timeout=120s")
        assert all("moorage.dev/grant" in pod["metadata"]["annotations"] for pod in pods("--selector=app=embedder"))
        run("wait", "pod/ordinary", "--for=condition=Ready", "--timeout=120s")
        run("wait", "pod/too-big", "--for=condition=PodScheduled=False", "--timeout=120s")

        def job_is_complete():
            run("annotate", "pods", "--selector=job-name=fine-tune", "--overwrite", "moorage.dev/run-seconds=0")
            return run("get", "job/fine-tune", "--output=jsonpath={.status.succeeded}") == "3"

        wait_until(job_is_complete)
        assert run("get", "gangs", "--output=name") == ""  # That Job is not indexed, so its runs are on their own.
        run("delete", "deployment/embedder")
        wait_until(lambda: not pods("--selector=app=embedder"))

        family.signal(signal.SIGINT)
        assert family.parent.communicate()[0].strip() == "The sandbox has stopped."
        assert family.parent.returncode == 0
        assert family.leftovers() == []
        assert not kubeconfig.exists()


def test_the_gang_examples_run_beside_the_others(binaries, tmp_path):
    kubeconfig = tmp_path / "config"

    def run(*arguments):
        return kubectl(binaries, kubeconfig, *arguments)

    def nodes_of(selector):
        return run("get", "pods", f"--selector={selector}", "--output=jsonpath={.items[*].spec.nodeName}").split()

    def racks_of(nodes):
        found = (json.loads(run("get", "node", node, "--output=json")) for node in nodes)
        return {node["metadata"]["labels"]["topology.kubernetes.io/rack"] for node in found}

    with python_family(tmp_path, "-m", "moorage", "sandbox", "--write-kubeconfig", kubeconfig) as family:
        family.read_until(READY)
        run("apply", "--filename", EXAMPLES, "--filename", EXAMPLES / "gangs")
        wait_until(lambda: run("get", "gangs", "--output=jsonpath={.items[*].status.state}").split() == ["CREATED"] * 3)
        run("wait", "pod/learner", "--for=condition=Ready", "--timeout=120s")
        pair, job = nodes_of("moorage.dev/gang=pair"), nodes_of("job-name=pretrain")
        assert (len(set(pair)), len(racks_of(pair))) == (2, 1)
        assert (len(job), len(racks_of(job))) == (4, 1)

        run("delete", "pod/pair-1")
        run("apply", "--filename", EXAMPLES / "gangs/pods.yaml")
        run("wait", "pod/pair-1", "--for=condition=Ready", "--timeout=120s")
        assert nodes_of("moorage.dev/gang=pair") == pair


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=lambda number: number.name)
def test_a_signal_while_it_starts_leaves_nothing(binaries, tmp_path, number):
    with python_family(tmp_path, "-m", "moorage", "sandbox") as family:
        wait_until(lambda: any("kube-apiserver" in line for line in family.running().values()))
        family.signal(number)
        assert "Traceback" not in family.parent.communicate()[0]
        assert family.parent.returncode == 0
        assert family.leftovers() == []


def test_a_part_that_dies_ends_it_with_that_parts_log(binaries, tmp_path):
    own = tmp_path / "bin"
    own.mkdir()
    for program in binaries.directory.iterdir():
        if program.name != "etcd":
            (own / program.name).symlink_to(program)
    (own / "etcd").write_text("#!/bin/sh\necho the disk is full; exit 1\n")
    (own / "etcd").chmod(0o755)
    with python_family(tmp_path, "-m", "moorage", "sandbox", "--binaries", own) as family:
        output = family.parent.communicate()[0]
        assert output.endswith("moorage: etcd exited with status 1. Its log ends:\nthe disk is full\n")
        assert family.parent.returncode == 1
        assert family.leftovers() == []


def test_a_users_kubeconfig_is_never_replaced(tmp_path):
    theirs = tmp_path / "config"
    theirs.write_text("precious")
    done = moorage_sandbox("--write-kubeconfig", theirs)
    assert (done.returncode, done.stdout) == (1, "")
    assert f"{theirs} exists" in done.stderr
    assert theirs.read_text() == "precious"


@pytest.mark.parametrize("command", ["sandbox", "demo"])
def test_an_unsupported_platform_gets_the_offline_replay(monkeypatch, tmp_path, command):
    monkeypatch.delenv("MOORAGE_KUBE_BIN", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    done = subprocess.run([sys.executable, "-c", ON_A_MAC, command], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert re.search(r"this is Darwin.*\nRunning the offline replay instead", done.stderr)
    assert re.search(r"Replayed .* offline", done.stdout)
