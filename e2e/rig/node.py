"""One node: containerd and a kubelet, in namespaces and a cgroup of their own."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from e2e.rig import cgroups, configs, node_init
from e2e.rig.enclosure import BRIDGE, GATEWAY, run_cgroup, run_directory
from e2e.rig.images import BUSYBOX, Image
from e2e.rig.tools import Tools, run
from moorage.sandbox.processes import Process
from tests.support.sandbox import wait_until

_NAMESPACES = ("--net", "--mount", "--pid", "--uts", "--ipc", "--cgroup")


def children_of(pid: int) -> list[int]:
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            if int(stat.read_text().rpartition(")")[2].split()[1]) == pid:
                found.append(int(stat.parent.name))
    return found


class Daemon:
    """A program in a node. `unshare` and `nsenter` pass no signal on, so signals go to their child, `pid`."""

    def __init__(self, name: str, argv: list[str | Path]) -> None:
        self.log_path = run_directory() / "logs" / f"{name}.log"
        with self.log_path.open("ab") as log:
            self._wrapper = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        self._process = Process(name, self._wrapper, self.log_path)
        self._stopped = False
        self.pid = wait_until(lambda: self.check() or children_of(self._wrapper.pid))[0]

    def check(self) -> None:
        """Raise, with the end of its log, if it has ended unasked."""
        if not self._stopped:
            self._process.check()

    def log(self) -> str:
        """With that of its predecessors."""
        return self.log_path.read_text(errors="replace")

    def send(self, number: int) -> None:
        os.kill(self.pid, number)

    def stop(self, number: int = signal.SIGTERM) -> int:
        """Its exit status."""
        self._stopped = True
        if self._wrapper.poll() is None:
            with suppress(ProcessLookupError):
                self.send(number)
        return self._wrapper.wait(60)


class Node:
    """Its /var/lib, /var/log, /var/tmp and /run are its own. So is `directory`. The root file system is read-only."""

    def __init__(self, name: str, number: int, tools: Tools, kubeconfig: Path) -> None:
        self.name, self.kubeconfig = name, kubeconfig
        self.address, self.pod_subnet = f"10.213.0.{number + 1}", f"10.214.{number}.0/24"
        self.directory = run_directory() / f"node-{number}"  # At the same path inside and outside.
        self.daemons: dict[str, Daemon] = {}
        self._tools, self._link = tools, f"node{number}"
        self._cgroup = run_cgroup().child(self._link)
        # Under version 2, a cgroup whose children have controllers can hold no process.
        self._system = self._cgroup.child("system")

    def boot(self, *, cdi: bool) -> None:
        self.directory.mkdir()
        self._make_namespaces()
        self._connect()
        self._start_containerd(cdi)
        self.load(BUSYBOX)
        (self.directory / "kubelet.json").write_text(configs.kubelet(self.address))
        self._start_kubelet()

    def run(self, *argv: str | Path) -> str:
        """What a command prints in the node."""
        return run(*self._entering(), *argv)

    def start(self, name: str, *argv: str | Path) -> Daemon:
        self.daemons[name] = Daemon(f"{self.name}-{name}", [*self._entering(), *argv])
        return self.daemons[name]

    def path(self, inside: str) -> Path:
        """Where a file of the node's can be reached from outside it. Absolute links on the way lead astray."""
        return Path(f"/proc/{self.daemons['init'].pid}/root", inside.lstrip("/"))

    def load(self, image: Image) -> None:
        archive = self.directory / "image.tar"
        archive.write_bytes(image.archive(self._tools.busybox))
        self.run("ctr", "--namespace", "k8s.io", "images", "import", archive)
        archive.unlink()

    def ip(self, *arguments: str) -> str:
        return self.run("busybox", "ip", *arguments)

    def restart_kubelet(self, number: int = signal.SIGTERM) -> None:
        self.daemons["kubelet"].stop(number)
        self._start_kubelet()

    def check(self) -> None:
        for daemon in self.daemons.values():
            daemon.check()

    def destroy(self) -> None:
        for daemon in reversed(self.daemons.values()):  # Last comes process 1, which takes the containers with it.
            daemon.stop(signal.SIGKILL)
        self._cgroup.remove()

    def _make_namespaces(self) -> None:
        self._cgroup.make()
        self._system.make()
        unshare = ["unshare", *_NAMESPACES, "--fork", "--kill-child", "--mount-proc"]
        command = [sys.executable, "-m", node_init.__name__, self.name, self.directory]
        self.daemons["init"] = Daemon(f"{self.name}-init", [*self._cgroup.joining(), *unshare, *command])
        wait_until(lambda: self.check() or self.path(node_init.READY).exists())
        if cgroups.is_unified():
            (own,), (system,) = self._cgroup.directories, self._system.directories
            for pid in (own / "cgroup.procs").read_text().split():
                (system / "cgroup.procs").write_text(pid)
            self._cgroup.delegate()

    def _connect(self) -> None:
        ip = (self._tools.busybox, "ip")
        run(*ip, "link", "add", self._link, "type", "veth")  # The kernel calls its other end veth0.
        run(*ip, "link", "set", "veth0", "netns", str(self.daemons["init"].pid))
        run(*ip, "link", "set", self._link, "master", BRIDGE)
        run(*ip, "link", "set", self._link, "up")
        self.ip("link", "set", "lo", "up")
        self.ip("address", "add", f"{self.address}/24", "dev", "veth0")
        self.ip("link", "set", "veth0", "up")
        # Pods reach those of other nodes through the bridge's namespace, which has no way out.
        self.ip("route", "add", "10.214.0.0/16", "via", GATEWAY)
        run(*ip, "route", "add", self.pod_subnet, "via", self.address)

    def _start_containerd(self, cdi: bool) -> None:
        networks, config = self.directory / "cni", self.directory / "containerd.toml"
        networks.mkdir()
        (networks / "pods.conflist").write_text(configs.network(self.pod_subnet))
        config.write_text(configs.containerd(cdi=cdi, cni_plugins=self._tools.cni_plugins, cni_directory=networks))
        self.start("containerd", "containerd", "--config", config)
        wait_until(lambda: self.check() or self.path(configs.CONTAINERD_SOCKET).exists())

    def _start_kubelet(self) -> None:
        self.start(
            "kubelet",
            self._tools.kubelet,
            f"--config={self.directory / 'kubelet.json'}",
            f"--kubeconfig={self.kubeconfig}",
            f"--hostname-override={self.name}",
            f"--node-ip={self.address}",
        )

    def _entering(self) -> list[str]:
        nsenter = ["nsenter", f"--target={self.daemons['init'].pid}", *_NAMESPACES]
        return [*self._system.joining(), *nsenter, "env", f"PATH={self._tools.search_path}", "TMPDIR=/var/tmp"]
