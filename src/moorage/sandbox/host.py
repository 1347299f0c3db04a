"""What this machine lends to pods that run on it: addresses, directories and programs."""

import errno
import os
import secrets
import shlex
import socket
import sys
from contextlib import ExitStack
from pathlib import Path

from moorage.model.errors import MoorageError

DIRECTORY = "moorage.dev/local-directory"  # A pod annotation, which the sandbox writes.

_INHERITED = ("LANG", "LC_ALL", "TZ", "PYTHONPATH", "LD_LIBRARY_PATH")
_PROGRAMS = {"python": (), "python3": (), "moorage": ("-m", "moorage")}


class PodFiles:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.scratch = directory / "scratch"
        self.token = directory / "token"

    def log(self, container: str) -> Path:
        return self.directory / f"{container}.log"


class Host:
    def __init__(self, directory: Path, assembler_url: str) -> None:
        self._directory = directory
        self._assembler_url = assembler_url
        self._programs = directory / "bin"
        self._programs.mkdir(parents=True)
        for name, arguments in _PROGRAMS.items():
            # A link would not do: Python finds its virtual environment by the path that it was started from.
            (self._programs / name).write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, *arguments])} "$@"\n')
            (self._programs / name).chmod(0o700)

    def files_of(self, uid: str) -> PodFiles:
        return PodFiles(self._directory / uid)

    def variables(self, pod_name: str, files: PodFiles) -> dict[str, str]:
        return {name: os.environ[name] for name in _INHERITED if name in os.environ} | {
            "PATH": f"{self._programs}{os.pathsep}{os.environ.get('PATH', os.defpath)}",
            "HOME": str(files.scratch),
            "TMPDIR": str(files.scratch),
            "HOSTNAME": pod_name,
            "PYTHONUNBUFFERED": "1",
            "MOORAGE_ASSEMBLER": self._assembler_url,
            "MOORAGE_TOKEN_FILE": str(files.token),
        }


def claim_address(stack: ExitStack) -> str:
    """A loopback address that no other pod of any sandbox gets until `stack` closes.

    The claim is a name among Linux's abstract sockets, which one process holds at a time and none holds after death.
    """
    if sys.platform != "linux":
        raise MoorageError("pods run locally only on Linux, where every 127.x.y.z is an address of the machine.")
    claim = stack.enter_context(socket.socket(socket.AF_UNIX))
    while True:
        address = ".".join(["127", *(str(1 + secrets.randbelow(254)) for _ in range(3))])
        try:
            claim.bind(f"\0moorage-pod-{address}")
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
        else:
            return address
