"""Fetches a run's rank table, and keeps its file."""

from __future__ import annotations

import contextlib
import json
import os
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlencode

from moorage.launch.client import Client, retry_pauses
from moorage.launch.errors import CannotStart, NoAnswer
from moorage.launch.settings import Settings

_MODE = 0o640  # Ascend's engines refuse a table that others can read or write.


def fetch_attempts(settings: Settings, run: str, over: threading.Event) -> Iterator[bytes | NoAnswer]:
    """Each failure and at last the table, unless the run is over first."""
    pauses = retry_pauses()
    with contextlib.closing(Client(settings)) as client:
        while not over.is_set():
            try:
                table = client.request(f"/v1/rank-table?{urlencode({'run': run})}", None, abandoned=over)
                json.loads(table)
            except (RecursionError, ValueError):
                yield NoAnswer("the assembler's rank table is not JSON")
            except NoAnswer as error:
                yield error
            else:
                yield table
                return
            over.wait(next(pauses))


class RankTableFile:
    def __init__(self, path: Path | None, scratch_dir: Path | None) -> None:
        self._path, self._scratch_dir = path, scratch_dir
        self._written: Path | None = None

    def write(self, table: bytes) -> Path:
        """A reader sees the whole table or none of it."""
        try:
            if not self._path:
                self._path = Path(self._scratch_dir or tempfile.mkdtemp(prefix="moorage-"), "rank-table.json")
            _replace(self._path, table)
        except OSError as error:
            raise CannotStart(
                f"cannot write the rank table to {self._path or 'a temporary directory'}: {error.strerror}. "
                "Set RANK_TABLE_FILE to a path in a writable volume."
            ) from None
        self._written = self._path
        return self._path.absolute()

    def discard(self) -> None:
        """A table names the members of one run."""
        if self._written:
            with contextlib.suppress(OSError):
                self._written.unlink()
        self._written = None


def _replace(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "wb") as draft:
            os.fchmod(descriptor, _MODE)
            draft.write(content)
        Path(name).replace(path)
    finally:
        Path(name).unlink(missing_ok=True)
