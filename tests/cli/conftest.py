import os
import sys
import tomllib
from pathlib import Path
from typing import NamedTuple

import pytest
import yaml

from moorage.cli.main import main


class Ended(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Runs the real entry point in this process. What would be a traceback is raised."""
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "no-default"))

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["moorage", *map(str, words)])
        try:
            main()
        except SystemExit as end:
            return Ended(end.code, *capsys.readouterr())
        return Ended(0, *capsys.readouterr())

    return run


@pytest.fixture
def kubeconfig_with(control_plane, tmp_path):
    """The control plane's kubeconfig, with some fields of its cluster or user changed."""

    def write(name, *, cluster=(), user=()):
        config = yaml.safe_load(control_plane.kubeconfig.read_text())
        config["clusters"][0]["cluster"].update(cluster)
        config["users"][0]["user"].update(user)
        (tmp_path / name).write_text(yaml.safe_dump(config))
        return tmp_path / name

    return write


@pytest.fixture
def installed(tmp_path, control_plane):
    """An environment whose PATH has the scripts that pyproject.toml declares."""
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    (folder := tmp_path / "bin").mkdir()
    for name, entry in project["scripts"].items():
        module, function = entry.split(":")
        (folder / name).write_text(f"#!{sys.executable}\nfrom {module} import {function}\n{function}()\n")
        (folder / name).chmod(0o755)
    path = f"{folder}{os.pathsep}{os.environ['PATH']}"
    return os.environ | {"PATH": path, "HOME": str(tmp_path), "KUBECONFIG": str(control_plane.kubeconfig)}
