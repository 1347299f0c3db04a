"""The real `helm`, from conda-forge, and Moorage's chart."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

import yaml

from moorage.sandbox.binaries import cache_directory
from moorage.sandbox.download import install_once

CHART = Path(__file__).parents[2] / "charts" / "moorage"
RELEASE, NAMESPACE = "moorage", "moorage-system"
IMAGE = {"image": {"repository": "example.com/moorage", "tag": "test"}}


class HelmFailed(Exception):
    """Holds what Helm printed."""


def find_helm(major: int = 4) -> Path:
    prefix = cache_directory() / f"helm-{major}"
    install_once(prefix, packages=[f"kubernetes-helm={major}"], programs=["helm"])
    return prefix / "bin" / "helm"


@dataclass(frozen=True)
class Helm:
    """One release. Values are laid over `IMAGE`, since the chart has no default for that."""

    kubeconfig: Path | None = None  # `render` needs none.
    release: str = RELEASE
    namespace: str = NAMESPACE
    major: int = 4
    chart: Path = CHART

    def render(self, values: dict | None = None) -> list[dict]:
        return _objects(self._with_chart("template", values, "--kube-version", "1.34.0"))

    def install(self, values: dict | None = None) -> str:
        """Returns the notes, without waiting for any pod."""
        return self._with_chart("install", values, "--create-namespace")

    def upgrade(self, values: dict | None = None) -> str:
        return self._with_chart("upgrade", values)

    def uninstall(self) -> None:
        self.run("uninstall", self.release)

    def installed(self) -> list[dict]:
        return _objects(self.run("get", "manifest", self.release))

    def run(self, *arguments: str, stdin: str = "") -> str:
        command = [find_helm(self.major), *arguments, "--namespace", self.namespace]
        # Never the developer's own cluster, nor their plugins.
        environment = {"KUBECONFIG": str(self.kubeconfig or "/dev/null"), "HOME": str(cache_directory() / "helm-home")}
        done = subprocess.run(command, input=stdin, env=environment, capture_output=True, text=True, check=False)
        if done.returncode:
            raise HelmFailed(done.stderr)
        return done.stdout

    def _with_chart(self, verb: str, values: dict | None, *flags: str) -> str:
        stdin = json.dumps(IMAGE | (values or {}))
        return self.run(verb, self.release, str(self.chart), "--values", "-", *flags, stdin=stdin)


def one(objects: list[dict], kind: str, name: str) -> dict:
    (found,) = (each for each in objects if (each["kind"], each["metadata"]["name"]) == (kind, name))
    return found


def _objects(text: str) -> list[dict]:
    return [each for each in yaml.load_all(text, yaml.CSafeLoader) if each]
