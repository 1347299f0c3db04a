"""Finds libdcmi, checks who could have changed it, and calls its functions by name."""

import ctypes
import os
import re
import shutil
import stat
import subprocess
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from moorage.drivers.dcmi import layouts
from moorage.drivers.protocol import DriverError, DriverMissing

NAME = "libdcmi.so"
USUAL_HOME = Path("/usr/local/Ascend/driver")
_LIBRARIES = USUAL_HOME / "lib64"
_DIRECTORIES = (_LIBRARIES, _LIBRARIES / "driver", _LIBRARIES / "common", Path("/usr/local/dcmi"))

BAD_DEVICE = -8007
NO_DEVICE = -8008
NOT_READY = -8012
_NOT_IN_CONTAINERS = -8013
_UNSUPPORTED = -8255
_CAUSES = {
    -8001: "a bad argument",
    -8002: "not permitted",
    -8003: "a memory operation failed",
    -8004: "a secure function failed",
    -8005: "an internal error",
    -8006: "timed out",
    BAD_DEVICE: "a bad device id",
    NO_DEVICE: "no such device",
    -8009: "an ioctl failed",
    -8010: "a message was not sent",
    -8011: "a message was not received",
    NOT_READY: "not ready",
    _NOT_IN_CONTAINERS: "not available in a container",
    -8014: "a file operation failed",
    -8015: "the reset failed",
    -8016: "the reset was aborted",
    -8017: "an upgrade is running",
    -8020: "busy",
    -8022: "the partitions do not match",
    -8023: "no such configuration",
    _UNSUPPORTED: "not supported",
}

# No subscription can be ended, so a library may call these for as long as the process lives.
_CALLBACKS: list[object] = []


class CallFailed(DriverError):
    """`code` is None if the library lacks the function."""

    def __init__(self, text: str, code: int | None = None) -> None:
        super().__init__(text)
        self.code = code

    @property
    def unsupported(self) -> bool:
        """Asking again would not help."""
        return self.code in (None, _UNSUPPORTED, _NOT_IN_CONTAINERS)


def callback(layout: type[ctypes.Structure], receive: Callable[[Any], None]) -> object:
    """A C function that takes a pointer to `layout`. The struct is the library's again once `receive` returns."""
    function = ctypes.CFUNCTYPE(None, ctypes.POINTER(layout))(lambda event: receive(event.contents) if event else None)
    _CALLBACKS.append(function)
    return function


def usual_directories() -> Iterator[Path]:
    for entry in os.environ.get("LD_LIBRARY_PATH", "").split(":"):
        if entry.startswith("/"):  # Any other would depend on the working directory.
            yield Path(entry)
    yield from _DIRECTORIES
    yield from _cached_directories()


def _cached_directories() -> list[Path]:
    if not (ldconfig := shutil.which("ldconfig", path="/sbin:/usr/sbin")):
        return []
    try:
        listing = subprocess.run([ldconfig, "-p"], capture_output=True, timeout=10, check=False).stdout
    except (OSError, subprocess.TimeoutExpired):
        return []
    return [Path(found) for found in re.findall(rf"=> (/.*)/{re.escape(NAME)}$", os.fsdecode(listing), re.MULTILINE)]


def find(directories: Iterable[Path], name: str = NAME) -> Path:
    """The real path of the first library, which must be safe to load."""
    searched = []
    for directory in directories:
        try:
            if (directory / name).is_file():
                path = (directory / name).resolve()
                _check_owners(path, directory.resolve())
                return path
        except OSError as error:
            searched.append(f"{directory} ({error.strerror})")
        else:
            searched.append(str(directory))
    raise DriverMissing(f"Ascend's {name} is not in {', '.join(searched) or 'any directory'}")


def _check_owners(library: Path, found_in: Path) -> None:
    """Whoever can change the library can run code as the agent."""
    for path in (library, *library.parents, found_in, *found_in.parents):
        status = path.stat()
        if status.st_uid not in (0, os.geteuid()):
            raise DriverError(f"{library} is not loaded, since {path} belongs to user {status.st_uid}: give it to root")
        # Under a sticky directory further up, others cannot replace what is not theirs.
        guarded = status.st_mode & stat.S_ISVTX and path not in (library, library.parent, found_in)
        if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH) and not guarded:
            raise DriverError(f"{library} is not loaded, since others may write to {path}: run chmod go-w on it")


class Library:
    """Each function is looked up on first use, since an older driver may lack any of them."""

    def __init__(self, path: Path, name: str = NAME) -> None:
        self._name = name
        if misfits := layouts.misfits():
            raise DriverError(f"this machine does not lay out {', '.join(misfits)} as {name} does")
        # ctypes' own loader binds every symbol at once, which fails if one of the library's imports is absent.
        self._loader = loader = ctypes.CDLL(None)
        loader.dlopen.restype = loader.dlsym.restype = ctypes.c_void_p
        loader.dlerror.restype = ctypes.c_char_p
        last_error = loader.dlerror
        self._handle = ctypes.c_void_p(loader.dlopen(os.fsencode(path), os.RTLD_LAZY | os.RTLD_GLOBAL))
        if not self._handle:
            cause = os.fsdecode(last_error() or b"no cause given")
            raise DriverError(f"{path} does not load ({cause}). The libraries that it needs must be in LD_LIBRARY_PATH")
        self._functions: dict[str, Callable[..., int] | None] = {}

    def call(self, name: str, *arguments: object) -> None:
        """Numbers are passed as C ints, and structs by value."""
        if name not in self._functions:
            address = self._loader.dlsym(self._handle, name.encode())
            self._functions[name] = ctypes.CFUNCTYPE(ctypes.c_int)(address) if address else None
        if (function := self._functions[name]) is None:
            raise CallFailed(f"this {self._name} has no {name}")
        if code := function(*arguments):
            raise CallFailed(f"{name} returned {code} ({_CAUSES.get(code, 'an unknown code')})", code)

    def close(self) -> None:
        """The library keeps what it saw at its start, so a retry needs it loaded afresh."""
        self._functions.clear()
        self._loader.dlclose(self._handle)
