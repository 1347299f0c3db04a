"""Finds the Kubernetes programs that a sandbox runs."""

import os
import platform
import shutil
from dataclasses import dataclass
from pathlib import Path

from moorage.model.errors import InvalidInput, MoorageError

DIRECTORY_VARIABLE = "MOORAGE_KUBE_BIN"
KUBERNETES_VERSION = "1.34"
PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl")
_PACKAGES = (f"kubernetes-server={KUBERNETES_VERSION}", f"kubernetes-client={KUBERNETES_VERSION}", "etcd")


class UnsupportedPlatform(MoorageError):
    """No control plane can be had on this kind of machine."""


@dataclass(frozen=True, slots=True)
class Binaries:
    """A directory that holds all of `PROGRAMS`."""

    directory: Path

    def path(self, name: str) -> Path:
        return self.directory / name


def find_binaries(directory: Path | None = None) -> Binaries:
    """Use `directory`, else $MOORAGE_KUBE_BIN, else the user's cache, which is filled on first use."""
    if platform.system() == "Windows":
        raise UnsupportedPlatform("kube-apiserver does not run on Windows. The sandbox works under WSL.")
    if directory is not None:
        return _checked(directory, cure="Put them there, or name another directory.")
    if named := os.environ.get(DIRECTORY_VARIABLE):
        return _checked(Path(named), cure=f"Put them there, or change or unset ${DIRECTORY_VARIABLE}.")
    prefix = cache_directory() / f"kubernetes-{KUBERNETES_VERSION}"
    if not os.path.isdir(prefix):  # noqa: PTH112 - Path.is_dir raises when a parent is unreadable.
        _require_published_builds()
        from moorage.sandbox.download import install_once  # Slow to import, and needed once.

        install_once(prefix, packages=_PACKAGES, programs=PROGRAMS)
    return _checked(prefix / "bin", cure=f"Delete {prefix} to have them fetched again.")


def cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "moorage"


def _require_published_builds() -> None:
    system, machine = platform.system(), platform.machine()
    if (system, machine) != ("Linux", "x86_64"):
        raise UnsupportedPlatform(
            f"conda-forge has both etcd and Kubernetes only for Linux on x86_64, and this is {system} on {machine}. "
            f"For a sandbox, set ${DIRECTORY_VARIABLE} to a directory with your own {', '.join(PROGRAMS)}."
        )


def _checked(directory: Path, *, cure: str) -> Binaries:
    binaries = Binaries(directory.expanduser().absolute())
    if missing := [name for name in PROGRAMS if not shutil.which(binaries.path(name))]:
        raise InvalidInput(f"{binaries.directory} lacks these executables: {', '.join(missing)}. {cure}")
    return binaries
