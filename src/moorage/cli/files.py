"""Reads the files that options name."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from moorage.inputs import files
from moorage.model.errors import InvalidInput

T = TypeVar("T")


def read_file(path: Path, parse: Callable[[str], T]) -> T:
    """Any error names the file."""
    try:
        return parse(files.read_file(path, pipe=True).decode("utf-8-sig"))
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from None
    except (InvalidInput, UnicodeDecodeError) as error:
        raise InvalidInput(f"cannot use {path}: {error}") from None
