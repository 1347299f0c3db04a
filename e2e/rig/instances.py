"""The assembler and the launcher's image, and the objects that a user writes for them."""

import re
import sys
from dataclasses import replace

from e2e.rig.cluster import Cluster
from e2e.rig.enclosure import run_directory
from e2e.rig.release import ASSEMBLER, IMAGE
from e2e.rig.tools import run
from moorage.kube.resources import INSTANCES
from moorage.sandbox.processes import Process


class Assembler:
    """The chart's, on the bridge, where pods reach it. Making one starts nothing."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._pod, self._service = cluster, cluster.release.assembler, cluster.release.assembler_service
        self.url, self.authority = self._service.url, self._pod.authority
        archive = run_directory() / "launch.pyz"
        run(sys.executable, "-m", "moorage", "launch", "--write-archive", archive)
        self.launcher_image = replace(IMAGE, files={"/opt/moorage/launch.pyz": archive.read_bytes()})

    @property
    def process(self) -> Process:
        return self._cluster.plane.processes[ASSEMBLER]

    def start(self) -> None:
        """Wait until it leads. After a SIGKILL, that is when the Lease has run out."""
        self._cluster.plane.processes.start(ASSEMBLER, self._pod.argv())
        self._cluster.until(lambda: self._pod.is_ready() and self._pod.ask("/leader"))
        self._cluster.until(self._service.selects_its_pod)

    def launchers_heard(self) -> int:
        """By this process, which has each one's token reviewed once."""
        series = r'^moorage_assembler_token_reviews_total{outcome="accepted"} (\d+)'
        return sum(map(int, re.findall(series, self._pod.ask("/metrics"), re.MULTILINE)))


def add_instance(cluster: Cluster, name: str, **spec: object) -> None:
    instance = {"apiVersion": "moorage.dev/v1alpha1", "kind": "Instance", "metadata": {"name": name}, "spec": spec}
    cluster.call("POST", INSTANCES.path("default") + "?fieldValidation=Strict", instance)


def status_of(cluster: Cluster, name: str) -> dict:
    return cluster.get(INSTANCES, name).get("status", {})


def member_template(instance: str, manifest: dict, topology: str) -> dict:
    """That pod as a member whose container `main` the webhook wraps."""
    labels = {"moorage.dev/instance": instance}
    annotations = {"moorage.dev/launch": "main", "moorage.dev/topology": topology}
    return {"metadata": {"labels": labels, "annotations": annotations}, "spec": manifest["spec"]}


def said(cluster: Cluster, pod: str, word: str) -> list[str]:
    """The rest of each line that a workload began with `word`."""
    return re.findall(rf"^{word}: (.*)\n", cluster.logs(pod), re.MULTILINE)
