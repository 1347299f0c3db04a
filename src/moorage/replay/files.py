"""The files that a replay writes. Each appears whole or not at all, and never in place of an input."""

import contextlib
import csv
import io
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from moorage.model.errors import MoorageError
from moorage.replay.result import Placement
from moorage.replay.trace import MODELS_COLUMN, POD_COLUMNS, SkippedRow, TracePod


class CannotWrite(MoorageError):
    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"cannot write {path}: {cause}. Choose another path")


def check_outputs(outputs: Sequence[Path], inputs: Sequence[Path]) -> None:
    """Find out now, not after a long run, whether each output can be written."""
    for position, path in enumerate(outputs):
        with _explained(path):
            if path.is_dir():
                raise CannotWrite(path, "it is a directory")
            if path.exists() and not os.access(path, os.W_OK):
                raise CannotWrite(path, "it is read-only")
            if _is_stream(path):
                continue
            if any(_same_file(path, other) for other in inputs):
                raise CannotWrite(path, "it is an input of this replay")
            if any(_same_file(path, other) for other in outputs[:position]):
                raise CannotWrite(path, "it is named for two outputs")
            with _draft_beside(_real(path)):
                pass


def write_file(path: Path, text: str) -> None:
    with _explained(path):
        if _is_stream(path):
            path.write_bytes(text.encode())
            return
        target = _real(path)
        with _draft_beside(target) as draft:
            draft.write_bytes(text.encode())
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)


def placements_csv(placements: Sequence[Placement], skipped: Sequence[SkippedRow] = ()) -> str:
    """One row for each arrival. A skipped pod that has a name keeps its place, as unplaced."""
    rows = list(placements)
    for row in reversed(skipped):
        if row.name:
            rows.insert(min(row.position, len(placements)), Placement(row.name))
    return _csv(("name", "node", "gpus"), ((row.pod, row.node, "|".join(map(str, row.gpus))) for row in rows))


def pods_csv(pods: Iterable[TracePod]) -> str:
    """The pods as a trace, which replays in the same order."""
    return _csv((*POD_COLUMNS, MODELS_COLUMN), map(_pod_row, pods))


def _pod_row(pod: TracePod) -> tuple[object, ...]:
    shape = pod.shape
    return pod.name, shape.cpu_milli, shape.memory_mib, shape.gpus, shape.gpu_milli, "|".join(sorted(shape.models))


def _csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([header, *rows])
    return text.getvalue()


def _is_stream(path: Path) -> bool:
    """A pipe or a device, such as /dev/null, is written to and never replaced."""
    return path.exists() and not path.is_file()


def _real(path: Path) -> Path:
    # Unlike Path.resolve on some versions of Python, this does not raise RuntimeError on a loop of links.
    return Path(os.path.realpath(path))


def _same_file(one: Path, other: Path) -> bool:
    return _real(one) == _real(other) or (one.exists() and other.exists() and one.samefile(other))


@contextlib.contextmanager
def _draft_beside(target: Path) -> Iterator[Path]:
    draft = target.with_name(f".moorage-{secrets.token_hex(8)}.tmp")
    draft.touch(exist_ok=False)
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise CannotWrite(path, "its directory does not exist") from error
    except OSError as error:
        raise CannotWrite(path, error.strerror or str(error)) from error
