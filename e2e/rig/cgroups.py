"""Cgroups of the rig's own, under version 1 or 2. Those that were there before are only read."""

import errno
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from e2e.rig.tools import RigError

ROOT = Path("/sys/fs/cgroup")
_NEEDED = ("cpu", "cpuset", "memory", "pids")
_EMPTYING_SECONDS = 30


def is_unified() -> bool:
    return (ROOT / "cgroup.controllers").exists()


def hierarchies() -> dict[Path, str]:
    """Those of version 1, as the options that each mount point has."""
    found = {}
    for line in Path("/proc/self/mounts").read_text().splitlines():
        _, point, kind, options, *_ = line.split()
        if kind == "cgroup" and Path(point).parent == ROOT:
            # A mount in a cgroup namespace may not name a release agent.
            kept = [option for option in options.split(",") if not option.startswith("release_agent=")]
            found[Path(point)] = ",".join(kept)
    return found


@dataclass(frozen=True)
class Cgroup:
    """One directory in each hierarchy."""

    directories: tuple[Path, ...]

    @classmethod
    def home(cls) -> Self:
        """Where this process may make cgroups."""
        own = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
        if is_unified():
            return cls((_delegating(ROOT / own[""].lstrip("/")),))
        return cls(
            tuple(
                point / path.lstrip("/")
                for point, options in hierarchies().items()
                for controllers, path in own.items()
                if controllers.split(",")[0] in options.split(",")
            )
        )

    def child(self, name: str) -> Self:
        return type(self)(tuple(directory / name for directory in self.directories))

    def children(self, pattern: str) -> set[str]:
        return {found.name for directory in self.directories for found in directory.glob(pattern)}

    def make(self) -> None:
        for directory in self.directories:
            directory.mkdir()
            if not is_unified() and (directory / "cpuset.cpus").exists():
                for name in ("cpuset.cpus", "cpuset.mems"):  # No process can join while they are empty.
                    (directory / name).write_text((directory.parent / name).read_text())

    def delegate(self) -> None:
        """Pass the controllers on to children. Under version 2 no process may then be in this cgroup itself."""
        if is_unified():
            (directory,) = self.directories
            offered = (directory / "cgroup.controllers").read_text().split()
            (directory / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in offered))

    def joining(self) -> list[str]:
        """A prefix for a command that is to run in this cgroup."""
        script = 'while [ "$1" != -- ]; do echo $$ > "$1/cgroup.procs" || exit; shift; done; shift; exec "$@"'
        return ["sh", "-c", script, "sh", *map(str, self.directories), "--"]

    def remove(self) -> None:
        """With all below it, once the processes there have finished dying."""
        deadline = time.monotonic() + _EMPTYING_SECONDS
        for top in self.directories:
            while top.exists():
                try:
                    for procs in sorted(top.rglob("cgroup.procs"), key=lambda path: -len(path.parts)):
                        procs.parent.rmdir()
                except OSError as error:
                    if error.errno not in (errno.EBUSY, errno.ENOENT) or time.monotonic() > deadline:
                        raise RigError(f"cannot remove the cgroup {error.filename}: {error.strerror}") from error
                    time.sleep(0.05)


def _delegating(own: Path) -> Path:
    """A cgroup with processes cannot pass controllers on, so take the nearest one that already does."""
    for directory in (own, *own.parents):
        control = directory / "cgroup.subtree_control"
        if control.exists() and set(_NEEDED) <= set(control.read_text().split()):
            return directory
    raise RigError(
        f"no cgroup above {own} delegates {', '.join(_NEEDED)}. Try `systemd-run --scope -p Delegate=yes make e2e`."
    )
