"""Process 1 of a node. It makes the default paths the node's own and the host's read-only, and then only reaps."""

import os
import signal
import socket
import sys
from pathlib import Path

from e2e.rig import cgroups
from e2e.rig.enclosure import shared_directory
from e2e.rig.tools import run
from moorage.sandbox.binaries import cache_directory

READY = "run/ready"
# These are the whole machine's, and the kubelet insists on these values. It is shown plain files instead.
_SYSCTLS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
}


def _mount(*arguments: str | Path) -> None:
    run("mount", "--no-mtab", *arguments)


def _mount_files(directory: Path) -> None:
    for writable in (directory, shared_directory()):
        _mount("--bind", writable, writable)
    needed = {Path(path).resolve() for path in (Path.cwd(), sys.prefix, sys.base_prefix, cache_directory())}
    for name in ("lib", "log", "tmp"):
        hidden, own = Path("/var", name), directory / "var" / name
        own.mkdir(parents=True)
        for path in sorted(path for path in needed if hidden in path.parents):  # Such as a CI server's workspace.
            (own / path.relative_to(hidden)).mkdir(parents=True, exist_ok=True)
            _mount("--bind", "-o", "ro", path, own / path.relative_to(hidden))
        _mount("--rbind", own, hidden)
    for path in ("/run", "/dev/shm"):
        _mount("-t", "tmpfs", "tmpfs", path)
    Path("/run/cdi").mkdir()
    for name, value in _SYSCTLS.items():
        stand_in = Path("/run/sysctls", name)
        stand_in.parent.mkdir(parents=True, exist_ok=True)
        stand_in.write_text(f"{value}\n")
        _mount("--bind", stand_in, Path("/proc/sys", name))
    for path in ("/", "/dev"):
        _mount("-o", "remount,bind,ro", path)


def _mount_cgroups() -> None:
    """Mounted afresh, each hierarchy has the node's cgroup as its root."""
    unified, hierarchies = cgroups.is_unified(), cgroups.hierarchies()
    links = {path: path.readlink() for path in cgroups.ROOT.iterdir() if path.is_symlink()}
    run("umount", "--no-mtab", "--lazy", "/sys")
    _mount("-t", "sysfs", "-o", "ro", "sysfs", "/sys")
    if unified:
        _mount("-t", "cgroup2", "cgroup2", cgroups.ROOT)
        return
    _mount("-t", "tmpfs", "tmpfs", cgroups.ROOT)
    for point, options in hierarchies.items():
        point.mkdir()
        _mount("-t", "cgroup", "-o", options, "cgroup", point)
    for path, target in links.items():
        path.symlink_to(target)


def main(name: str, directory: str) -> None:
    socket.sethostname(name)
    _mount_files(Path(directory))
    _mount_cgroups()
    _mount("--make-rshared", "/")
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel then reaps orphans.
    Path("/", READY).touch()
    os.execvp("sleep", ["sleep", "infinity"])


if __name__ == "__main__":
    main(*sys.argv[1:])
