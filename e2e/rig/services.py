"""Moorage's own processes on the rig."""

import json
import os
import re
import signal
import stat
import sys
from pathlib import Path

from e2e.rig.cluster import Cluster
from e2e.rig.node import Daemon, Node, children_of
from moorage.kube.resources import NODES
from moorage.sandbox.processes import free_port
from tests.support.certificates import Authority
from tests.support.live import moorage
from tests.support.manifests import GPU, INVENTORY

# Linux keeps this number for local experiments. No driver has it, so opening such a node does nothing.
STAND_IN_MAJOR = 60
_HANDLES = range(100, 116)  # What the simulated driver calls its first partitions.
STAND_INS = (  # Each has its position as its minor number.
    *(f"nvidia{index}" for index in range(8)),
    *("nvidiactl", "nvidia-uvm"),
    *(f"nvidia-caps/nvidia-cap{handle}" for handle in _HANDLES),
    *(f"davinci{index}" for index in range(16)),
    *("davinci_manager", "devmm_svm", "hisi_hdc"),
    *(f"vdavinci{handle}" for handle in _HANDLES),
)


def start_scheduler(cluster: Cluster, *flags: str) -> None:
    """With its webhook, which wires the limits."""
    authority = Authority(cluster.plane.directory / "webhook")
    pair, address = authority.server(), f"127.0.0.1:{free_port()}"
    cluster.install_crds()
    tls = ("--tls-cert-file", pair.cert_file, "--tls-key-file", pair.key_file)
    cluster.start("--webhook-listen", address, *tls, "--wire-limits", *flags)
    printed = moorage("webhook-config", "--url", f"https://{address}/webhook", "--ca-file", authority.ca_file)
    assert printed.returncode == 0, printed.stderr
    cluster.kubectl("apply", "--filename=-", stdin=printed.stdout)


class Agent:
    """On the simulated driver, with the default paths but for its stand-in device nodes."""

    def __init__(self, cluster: Cluster, node: Node, devices: dict, *flags: str, **settings: object) -> None:
        self.node = node
        self._cluster, self._flags = cluster, flags
        _make_stand_ins(node.directory / "dev")
        (node.directory / "settings.yaml").write_text(json.dumps(settings))
        self.simulate(devices)
        self.start()

    @property
    def daemon(self) -> Daemon:
        return self.node.daemons["agent"]

    def simulate(self, devices: dict) -> None:
        draft = self.node.directory / "devices.draft"
        draft.write_text(json.dumps(devices))
        draft.rename(draft.with_suffix(".yaml"))

    def start(self) -> None:
        home = self.node.directory
        self.node.start(
            "agent",
            *(sys.executable, "-m", "moorage", "agent", "--node-name", self.node.name),
            *("--kubeconfig", self.node.kubeconfig, "--config", home / "settings.yaml"),
            *("--simulate", home / "devices.yaml", "--dev-dir", home / "dev", *self._flags),
        )

    def restart(self, number: int = signal.SIGTERM) -> None:
        status = self.daemon.stop(number)
        assert number == signal.SIGKILL or status == 0, self.daemon.log()
        self.start()

    def inventory(self) -> list[dict]:
        annotations = (self._cluster.get(NODES, self.node.name) or {}).get("metadata", {}).get("annotations", {})
        return json.loads(annotations[INVENTORY])["devices"] if INVENTORY in annotations else []

    def allocatable(self, resource: str = GPU) -> int:
        return int(self._cluster.get(NODES, self.node.name)["status"]["allocatable"].get(resource, 0))

    def ask(self, path: str) -> str:
        """Its answer to a GET, or nothing for an error."""
        return self.node.run("sh", "-c", f"busybox wget -q -O - http://127.0.0.1:9394{path} || true")

    def ready(self, resource: str = GPU) -> None:
        """Wait until it serves the kubelet, and the node says so."""
        self._cluster.ready(self.node)
        self._cluster.until(lambda: self.ask("/readyz"))
        self._cluster.until(lambda: (devices := self.inventory()) and not any(each.get("closed") for each in devices))
        self._cluster.until(lambda: self.allocatable(resource))

    def memory_mib(self) -> float:
        """The proportional set size of all of its processes."""
        family = [self.daemon.pid]
        for pid in family:
            family += children_of(pid)
        rollups = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in family)
        return sum(int(re.search(r"^Pss: +(\d+) kB", text, re.MULTILINE)[1]) for text in rollups) / 1024


def _make_stand_ins(directory: Path) -> None:
    drivers = Path("/proc/devices").read_text().partition("Block devices")[0].split()
    assert str(STAND_IN_MAJOR) not in drivers, f"a driver on this machine has the major number {STAND_IN_MAJOR}"
    for minor, name in enumerate(STAND_INS):
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        os.mknod(path, stat.S_IFCHR, os.makedev(STAND_IN_MAJOR, minor))
        path.chmod(0o666)
