"""The network, mount and process namespaces around a whole run.

    launcher ──> keeper ──> process 1 ──> the command, the control plane, and each node's own namespaces

When process 1 ends, the kernel ends every other process inside, and their mounts and links go with them. It ends when
the command does, or when its pipe from the launcher closes, as it does however the launcher ends. The keeper, which
no signal from the terminal reaches, then removes the cgroups and files.
"""

import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path

from e2e.rig.cgroups import Cgroup
from e2e.rig.tools import RigError, find_tools, run

BRIDGE, GATEWAY = "nodes", "10.213.0.1"
_DIRECTORY_VARIABLE = "MOORAGE_E2E_DIRECTORY"
_MYSELF = (sys.executable, "-m", "e2e.rig.enclosure")


def run_enclosed(command: Sequence[str]) -> int:
    """Its exit status. After a failure the logs are kept."""
    if os.geteuid():
        raise RigError("real kubelets need root.")
    find_tools()  # There is no network inside.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    keeper = subprocess.Popen([*_MYSELF, "keeper", *command], stdin=subprocess.PIPE, start_new_session=True)
    try:
        return keeper.wait()
    finally:
        keeper.communicate()


def run_directory() -> Path:
    if _DIRECTORY_VARIABLE not in os.environ:
        raise RigError("the rig runs only inside its own namespaces. Start it with `make e2e` or `python -m e2e`.")
    return Path(os.environ[_DIRECTORY_VARIABLE])


def shared_directory() -> Path:
    """Every node can write to it, as to a network file system."""
    return run_directory() / "shared"


def run_cgroup() -> Cgroup:
    return Cgroup.home().child(run_directory().name)


def _be_keeper(command: Sequence[str]) -> int:
    env = {key: value for key, value in os.environ.items() if not key.lower().endswith("_proxy")}
    unshare = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    # Not in $TMPDIR, which may lie where a node mounts its own files.
    with tempfile.TemporaryDirectory(prefix="moorage-e2e-", dir="/tmp") as directory:
        logs, cgroup = Path(directory, "logs"), Cgroup.home().child(Path(directory).name)
        logs.mkdir()
        try:
            cgroup.make()
            cgroup.delegate()
            env |= {_DIRECTORY_VARIABLE: directory, "TMPDIR": directory}
            status = subprocess.call([*unshare, *_MYSELF, "init", *command], env=env)
        finally:
            cgroup.remove()
        if status and any(logs.iterdir()):
            kept = logs.rename(tempfile.mkdtemp(prefix="moorage-logs-", dir="/tmp"))
            print(f"The logs are in {kept}.", file=sys.stderr)
    return status


def _be_process_one(command: Sequence[str]) -> int:
    ip = (find_tools().busybox, "ip")
    run(*ip, "link", "set", "lo", "up")
    run(*ip, "link", "add", BRIDGE, "type", "bridge")
    # Otherwise the bridge borrows the address of a node's link, and changes it when that node leaves.
    run(*ip, "link", "set", BRIDGE, "address", "02:00:00:00:00:01")
    run(*ip, "address", "add", f"{GATEWAY}/24", "dev", BRIDGE)
    run(*ip, "link", "set", BRIDGE, "up")
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")  # This namespace has its own.
    shared_directory().mkdir()
    threading.Thread(target=_end_with_launcher, daemon=True).start()
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    while True:
        pid, status = os.wait()  # Orphans too.
        if pid == child.pid:
            return os.waitstatus_to_exitcode(status)


def _end_with_launcher() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    try:
        sys.exit({"keeper": _be_keeper, "init": _be_process_one}[sys.argv[1]](sys.argv[2:]))
    except (RigError, OSError) as error:
        sys.exit(f"error: {error}")
