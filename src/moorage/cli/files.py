"""Reads the files that options name."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from moorage.inputs.files import read_file
from moorage.model.errors import InvalidInput

T = TypeVar("T")


def parse_file(path: Path, parse: Callable[[str], T]) -> T:
    """Any error names the file."""
    try:
        return parse(read_file(path, pipe=True).decode("utf-8-sig"))
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from None
    except (InvalidInput, UnicodeDecodeError) as error:
        raise InvalidInput(f"cannot use {path}: {error}") from None
