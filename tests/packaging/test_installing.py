"""Moorage as a user gets it: in a new environment, far from the checkout."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from moorage.dialects.crds import definitions
from tests.support.manifests import pod, shares_of
from tests.support.sandbox import kubectl

pytestmark = [pytest.mark.lengthy, pytest.mark.timeout(600)]
PROJECT = Path(__file__).parents[2]


def run(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def as_wheel(directory):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", directory, PROJECT)
    (wheel,) = directory.glob("*.whl")
    return f"{wheel}[all]"


def as_git_url(directory):
    """Of a new repository, so that changes which are not yet committed count too."""
    repository = directory / "moorage.git"
    run("git", "init", "--bare", repository)
    author = ("-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    git = ("git", "--git-dir", repository, "--work-tree", PROJECT, *author)
    run(*git, "add", "--all", cwd=PROJECT)
    run(*git, "commit", "--message", "The working tree", cwd=PROJECT)
    return f"moorage[all] @ git+file://localhost{repository}"  # Older releases of pip refuse a URL with no host.


class Installation:
    def __init__(self, directory, requirement):
        self.prefix = directory / "environment"
        path = f"{self.prefix / 'bin'}{os.pathsep}{os.environ['PATH']}"
        inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        self.surroundings = {"cwd": directory, "env": inherited | {"PATH": path}}
        run(sys.executable, "-m", "venv", "--without-pip", self.prefix)
        pip = (sys.executable, "-m", "pip", "--python", self.prefix)
        run(*pip, "install", "--no-compile", "--constraint", PROJECT / "constraints.txt", requirement, cwd=directory)

    def run(self, program, *arguments):
        return run(self.prefix / "bin" / program, *arguments, **self.surroundings)


def files_in(package):
    found = (path for path in package.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {str(path.relative_to(package)) for path in found}


def check_files_and_commands(installed, binaries):
    package = Path(installed.run("python", "-c", "import moorage; print(*moorage.__path__)").strip())
    assert package.is_relative_to(installed.prefix)
    assert files_in(package) == files_in(PROJECT / "src/moorage")
    assert {".html", ".css", ".js"} <= {Path(name).suffix for name in files_in(package / "web")}
    assert installed.run("moorage", "crds").strip() == definitions().strip()
    plugin = run(binaries.path("kubectl"), "moorage", "crds", **installed.surroundings)
    assert plugin.strip() == definitions().strip()
    assert (installed.prefix / "bin/kubectl-moorage").exists()  # Not one from further along $PATH.


def check_replay(installed, directory):
    (directory / "nodes.csv").write_text("sn,cpu_milli,memory_mib,gpu,model\nonly,8000,32768,1,T4\n")
    (directory / "pods.csv").write_text("name,cpu_milli,memory_mib,num_gpu,gpu_milli\na,1,1,1,600\nb,1,1,1,600\n")
    installed.run("moorage", "replay", "--nodes=nodes.csv", "--pods=pods.csv", "--placements=out.csv")
    assert (directory / "out.csv").read_text() == "name,node,gpus\na,only,0\nb,,\n"


def check_sandbox(installed, binaries, kubeconfig):
    argv = [installed.prefix / "bin/moorage", "sandbox", "--nodes=1", "--write-kubeconfig", kubeconfig]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True, **installed.surroundings) as sandbox:
        try:
            assert any("Ctrl-C stops it" in line for line in sandbox.stdout)
            manifest = {"apiVersion": "v1", "kind": "Pod"} | pod("first", 1, 4000, cores=10)
            kubectl(binaries, kubeconfig, "create", "--filename=-", stdin=json.dumps(manifest))
            kubectl(binaries, kubeconfig, "wait", "pod/first", "--for=condition=Ready", "--timeout=120s")
            placed = json.loads(kubectl(binaries, kubeconfig, "get", "pod/first", "--output=json"))
        finally:
            sandbox.send_signal(signal.SIGTERM)
            sandbox.communicate()
    assert [share[1:] for share in shares_of(placed)["main"]] == [(4000, 10)]
    assert sandbox.returncode == 0


@pytest.mark.parametrize("source", [as_wheel, as_git_url], ids=["a wheel", "a git URL"])
def test_an_installation_is_whole_and_replays_and_runs_a_sandbox(binaries, tmp_path, source):
    installed = Installation(tmp_path, source(tmp_path))
    check_replay(installed, tmp_path)
    check_sandbox(installed, binaries, tmp_path / "kubeconfig")
    check_files_and_commands(installed, binaries)
