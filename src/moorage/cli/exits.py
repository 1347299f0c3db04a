"""What the command's exit status means. docs/reference.md has the same table."""

from enum import IntEnum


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
    BROKEN_PIPE = 141  # 128 + SIGPIPE.
