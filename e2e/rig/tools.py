"""Fetches the programs of a node into the user's cache. Nothing is installed on the system."""

import fcntl
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from moorage.model.errors import MoorageError
from moorage.sandbox.binaries import KUBERNETES_VERSION, Binaries, cache_directory, find_binaries
from moorage.sandbox.download import install_once
from tests.support.helm import find_helm

MIRROR_VARIABLE = "MOORAGE_DEBIAN_MIRROR"
# Debian 12's containerd has no CDI. Debian 13's has, and runs on either.
_PACKAGES = ("containerd/trixie", "runc/bookworm", "containernetworking-plugins/bookworm", "busybox-static/bookworm")
_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")


class RigError(MoorageError):
    """This machine lacks or refuses something that the rig needs."""


@dataclass(frozen=True)
class Tools:
    kubernetes: Binaries
    kubelet: Path
    debian: Path  # The packages, unpacked.

    @property
    def busybox(self) -> Path:
        return self.debian / "bin/busybox"

    @property
    def cni_plugins(self) -> Path:
        return self.debian / "usr/lib/cni"

    @property
    def search_path(self) -> str:
        return f"{self.debian}/usr/bin:{self.debian}/usr/sbin:{self.debian}/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def find_tools() -> Tools:
    kubernetes = find_binaries()
    find_helm()
    node = cache_directory() / f"kubelet-{KUBERNETES_VERSION}"
    install_once(node, packages=[f"kubernetes-node={KUBERNETES_VERSION}"], programs=["kubelet"])
    debian = cache_directory() / "containerd-trixie"
    with debian.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not debian.exists():
            _unpack_packages(debian)
    return Tools(kubernetes, node / "bin/kubelet", debian)


def run(*argv: str | Path, cwd: Path | None = None) -> str:
    """What a command prints. If it fails, the error quotes it."""
    try:
        done = subprocess.run(argv, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    except OSError as error:
        raise RigError(f"cannot run {argv[0]}: {error.strerror}") from error
    if done.returncode:
        raise RigError(f"`{' '.join(map(str, argv))}` exited with status {done.returncode}: {done.stderr.strip()}")
    return done.stdout


def _unpack_packages(target: Path) -> None:
    if not _KEYRING.exists():
        raise RigError(f"Debian's packages cannot be verified without {_KEYRING}. Install debian-archive-keyring.")
    print(f"Fetching {', '.join(_PACKAGES)} from Debian into {target}. This happens once.", flush=True)
    staging = target.with_suffix(".partial")
    shutil.rmtree(staging, ignore_errors=True)
    for name in ("lists/partial", "cache/archives/partial", "root"):
        (staging / name).mkdir(parents=True)
    mirror = _mirror()
    (staging / "sources.list").write_text(
        "".join(f"deb [signed-by={_KEYRING}] {mirror} {suite} main\n" for suite in ("bookworm", "trixie"))
    )
    (staging / "status").touch()
    # The system's own hooks would tidy the system's own caches.
    (staging / "apt.conf").write_text(f"""
        #clear APT::Update::Pre-Invoke;
        #clear APT::Update::Post-Invoke;
        #clear APT::Update::Post-Invoke-Success;
        APT::Update::Error-Mode "any";
        Acquire::Languages "none";
        Dir::Etc::sourcelist "{staging}/sources.list";
        Dir::Etc::sourceparts "-";
        Dir::State::lists "{staging}/lists";
        Dir::State::status "{staging}/status";
        Dir::Cache "{staging}/cache";
    """)
    apt = ("apt-get", "--config-file", staging / "apt.conf")
    run(*apt, "update")
    run(*apt, "download", *_PACKAGES, cwd=staging)
    for package in staging.glob("*.deb"):
        run("dpkg-deb", "--extract", package, staging / "root")
    (staging / "root").rename(target)
    shutil.rmtree(staging)


def _mirror() -> str:
    """The one from which this machine takes Debian's main archive."""
    if named := os.environ.get(MIRROR_VARIABLE):
        return named
    for line in run("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)").splitlines():
        if line.rstrip("/").endswith("/debian"):
            return line
    raise RigError(f"apt has no Debian mirror among its sources. Name one in ${MIRROR_VARIABLE}.")
