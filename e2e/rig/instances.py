"""The assembler and the launcher's image, and the objects that a user writes for them."""

import re
import sys
import urllib.request

from e2e.rig.cluster import Cluster
from e2e.rig.enclosure import GATEWAY, run_directory
from e2e.rig.images import Image
from e2e.rig.tools import run
from moorage.kube.resources import INSTANCES
from moorage.sandbox.processes import Process, free_port
from tests.support.certificates import Authority


class Assembler:
    """On the bridge, where pods reach it. Making one starts nothing."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._plane = cluster, cluster.plane
        self._address = f"{GATEWAY}:{free_port()}"
        self.url = f"https://{self._address}"
        self.authority = Authority(cluster.plane.directory / "assembler")
        self._pair = self.authority.server(address=GATEWAY)
        archive = run_directory() / "launch.pyz"
        run(sys.executable, "-m", "moorage", "launch", "--write-archive", archive)
        self.launcher_image = Image("launcher", files={"/opt/moorage/launch.pyz": archive.read_bytes()})

    @property
    def webhook_flags(self) -> list[str]:
        return [
            f"--launcher-image={self.launcher_image.reference}",
            f"--assembler-url={self.url}",
            f"--assembler-ca-file={self.authority.ca_file}",
        ]

    @property
    def process(self) -> Process:
        return self._plane.processes["assembler"]

    def start(self) -> None:
        """Wait until it leads. After a SIGKILL, that is when the Lease has run out."""
        command = [sys.executable, "-m", "moorage", "assembler", "--kubeconfig", self._plane.kubeconfig]
        tls = ["--tls-cert-file", self._pair.cert_file, "--tls-key-file", self._pair.key_file]
        self._plane.processes.start("assembler", [*command, "--listen", self._address, *tls])
        self._cluster.until(lambda: self._ask("/leader"))

    def launchers_heard(self) -> int:
        """By this process, which has each one's token reviewed once."""
        series = r'^moorage_assembler_token_reviews_total{outcome="accepted"} (\d+)'
        return sum(map(int, re.findall(series, self._ask("/metrics"), re.MULTILINE)))

    def _ask(self, path: str) -> str:
        """Its answer to a GET, or nothing for an error."""
        try:
            with urllib.request.urlopen(self.url + path, context=self.authority.client_context()) as answer:
                return answer.read().decode()
        except OSError:
            return ""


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
