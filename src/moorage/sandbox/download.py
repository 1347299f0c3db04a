"""Fetches programs from conda-forge, with no conda client."""

import asyncio
import fcntl
import shutil
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import rattler
from rattler import exceptions
from rattler.install import InstallerReporter
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

from moorage.model.errors import MoorageError

CHANNEL = "conda-forge"
_FAILURES = (
    OSError,
    exceptions.FetchRepoDataError,
    exceptions.GatewayError,
    exceptions.InstallerError,
    exceptions.IoError,
    exceptions.SolverError,
)


class DownloadFailed(MoorageError):
    """The programs could not be fetched or stored."""


def install_once(prefix: Path, *, packages: Sequence[str], programs: Collection[str], channel: str = CHANNEL) -> None:
    """Install `packages` at `prefix` unless it exists, keeping only `programs` in its bin directory.

    The prefix appears whole or not at all, and of several callers at once only one downloads.
    """
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    staging = prefix.with_name(f"{prefix.name}.partial")
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with _locked(prefix.with_name(f"{prefix.name}.lock"), console):
            if prefix.exists():
                return
            console.print(f"Fetching {', '.join(packages)} from {channel} into {prefix}. This happens once.")
            shutil.rmtree(staging, ignore_errors=True)  # What an interrupted run left cannot be trusted.
            built = asyncio.run(_install(channel, packages, staging, console))
            for program in (built / "bin").iterdir():
                if program.name not in programs:
                    program.unlink()
            built.rename(prefix)
            shutil.rmtree(staging, ignore_errors=True)
    except _FAILURES as error:
        raise DownloadFailed(
            f"cannot fetch {', '.join(packages)} from {channel} into {prefix}: {str(error).strip()}\n"
            "Try again, set $XDG_CACHE_HOME to store them elsewhere, or set $MOORAGE_KUBE_BIN to your own binaries."
        ) from error


@contextmanager
def _locked(path: Path, console: Console) -> Iterator[None]:
    with path.open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            console.print("Waiting for another process that is fetching the same programs.")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


async def _install(channel: str, packages: Sequence[str], staging: Path, console: Console) -> Path:
    built = staging / "prefix"
    with Progress(
        TextColumn("{task.description}"), BarColumn(), DownloadColumn(), TimeElapsedColumn(), console=console
    ) as progress:
        bar = progress.add_task("Resolving", total=None)
        records = await rattler.solve(
            [channel],
            packages,
            gateway=rattler.Gateway(cache_dir=staging / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        progress.update(bar, description="Downloading", total=sum(record.size or 0 for record in records))
        counter = _ByteCounter(progress, bar)  # type: ignore[abstract]  # The inherited hooks are meant to be empty.
        await rattler.install(records, built, cache_dir=staging / "packages", reporter=counter)
    return built


class _ByteCounter(InstallerReporter):
    """Adds the concurrent downloads up into one bar."""

    def __init__(self, progress: Progress, bar: TaskID) -> None:
        self._progress = progress
        self._bar = bar
        self._received: dict[int, int] = {}

    def on_populate_cache_start(self, operation: int, package_name: str) -> int:
        return operation

    def on_download_start(self, cache_entry: int) -> int:
        return cache_entry

    def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
        self._received[download_idx] = progress
        self._progress.update(self._bar, completed=sum(self._received.values()))
