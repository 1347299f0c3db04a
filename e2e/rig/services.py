"""The chart's agent on a node of the rig, with simulated devices."""

import json
import os
import re
import signal
import stat
from pathlib import Path

from e2e.rig.cluster import Cluster
from e2e.rig.mapping import MappedPod
from e2e.rig.node import Daemon, Node, children_of
from moorage.drivers.simulated import Description, survey_of
from moorage.kube.resources import NODES
from tests.support.manifests import GPU, INVENTORY

RIG_FILES = "/var/lib/rig"  # On each node: what stands in for its hardware.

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


class Agent:
    """In place of the DaemonSet's pod on that node. `flags` and `settings` go through the chart's values."""

    def __init__(self, cluster: Cluster, node: Node, devices: dict, *flags: str, **settings: object) -> None:
        self.node, self._cluster = node, cluster
        _make_stand_ins(node.path(RIG_FILES) / "dev")
        self.simulate(devices)
        cluster.release.configure_agent(
            node.name,
            settings,
            vendor=survey_of(Description(machine=devices["machine"]), node.name).vendor,
            extraArgs=[f"--simulate={RIG_FILES}/devices.yaml", f"--dev-dir={RIG_FILES}/dev", *flags],
            extraHostPaths=[RIG_FILES],
        )
        self.pod = MappedPod(cluster, cluster.release.agent_pod(node.name), node.directory / "agent", node.address)
        self.start()

    @property
    def daemon(self) -> Daemon:
        return self.node.daemons["agent"]

    def simulate(self, devices: dict) -> None:
        draft = self.node.path(RIG_FILES) / "devices.draft"
        draft.write_text(json.dumps(devices))
        draft.rename(draft.with_suffix(".yaml"))

    def start(self) -> None:
        self.node.start("agent", *self.pod.argv())

    def restart(self, number: int = signal.SIGTERM) -> None:
        status = self.daemon.stop(number)
        assert number == signal.SIGKILL or status == 0, self.daemon.log()
        self.start()

    def inventory(self) -> list[dict]:
        annotations = (self._cluster.get(NODES, self.node.name) or {}).get("metadata", {}).get("annotations", {})
        return json.loads(annotations[INVENTORY])["devices"] if INVENTORY in annotations else []

    def allocatable(self, resource: str = GPU) -> int:
        return int(self._cluster.get(NODES, self.node.name)["status"]["allocatable"].get(resource, 0))

    def ready(self, resource: str = GPU) -> None:
        """Wait until it serves the kubelet, and the node says so."""
        self._cluster.ready(self.node)
        self._cluster.until(self.pod.is_ready)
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
