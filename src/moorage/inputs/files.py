"""Reading a whole file without letting it choose how much memory that takes, or how long."""

import errno
import os
import stat
from pathlib import Path

LARGEST_FILE_BYTES = 16 * 2**20
LARGEST_TRACE_BYTES = 2**31  # Also of a snapshot.
_MIB = 2**20


def read_file(path: Path, *, limit_bytes: int = LARGEST_FILE_BYTES, pipe: bool = False) -> bytes:
    """Every failure is an OSError with a `strerror`.

    Allow a `pipe` only where a person waits for the result: one that nobody writes to would stop a service for ever.
    """
    if "\0" in str(path):
        raise OSError(errno.EINVAL, "Its name has a null character")
    with open(path, "rb", buffering=0, opener=None if pipe else _without_waiting) as file:
        status = os.fstat(file.fileno())
        if stat.S_ISFIFO(status.st_mode) and not pipe:
            raise OSError(errno.EINVAL, "It is a pipe, and a regular file is needed")
        chunks: list[bytes] = []
        size = 0
        # Devices and pipes have no size, and a file may grow.
        while max(size, status.st_size) <= limit_bytes:
            if not (chunk := file.read(max(_MIB // 16, status.st_size - size))):
                return b"".join(chunks)
            chunks.append(chunk)
            size += len(chunk)
    raise OSError(errno.EFBIG, f"It is larger than the limit of {size_text(limit_bytes)}")


def size_text(size_bytes: int) -> str:
    return f"{size_bytes} bytes" if size_bytes % _MIB else f"{size_bytes // _MIB:,} MiB"


def _without_waiting(path: str, flags: int) -> int:
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0))
