"""What the command's exit status means. docs/reference.md has the same table."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

from moorage.model.errors import MoorageError, NoSuchObject


class Exit(IntEnum):
    OK = 0
    FAILED = 1  # The command could not do its work.
    USAGE = 2
    NEGATIVE = 3  # It did its work, and the answer is bad news: no moves help, or a check found a fault.
    MOVES_FAILED = 4
    # These take the place of FAILED only under --exit-code, since scripts rely on the 1.
    NOT_FOUND = 5
    FORBIDDEN = 6
    UNREACHABLE = 7
    INTERRUPTED = 130  # 128 + SIGINT, as in a shell.


class Failure(MoorageError):
    """An error with an exit status of its own."""

    def __init__(self, message: str, status: Exit) -> None:
        super().__init__(message)
        self.status = status


@contextmanager
def failures_told_apart(wanted: bool) -> Iterator[None]:
    try:
        yield
    except MoorageError as error:
        if not wanted:
            raise
        raise Failure(str(error), _status_of(error)) from error


def _status_of(error: MoorageError) -> Exit:
    from moorage.kube.errors import ApiError, Unreachable

    if isinstance(error, ApiError):
        return {401: Exit.FORBIDDEN, 403: Exit.FORBIDDEN, 404: Exit.NOT_FOUND}.get(error.status, Exit.FAILED)
    if isinstance(error, Unreachable):
        return Exit.UNREACHABLE
    return Exit.NOT_FOUND if isinstance(error, NoSuchObject) else Exit.FAILED
