"""Entry point of `moorage launch`, `python -m moorage.launch` and the archive."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from moorage.launch.archive import archive
from moorage.launch.client import trust
from moorage.launch.errors import BadSettings
from moorage.launch.member import Ending
from moorage.launch.settings import build_parser, read_settings
from moorage.launch.supervisor import Supervisor, say

_USAGE_STATUS = 2


def main(arguments: Sequence[str]) -> int:
    flags = build_parser(os.environ).parse_args(arguments)
    try:
        if flags.write_archive:
            _write_archive(flags.write_archive)
            return 0
        settings = read_settings(flags)
        if settings.ca or settings.ca_file:
            trust(settings)
    except BadSettings as error:
        ending = Ending(_USAGE_STATUS, str(error))
    else:
        ending = Supervisor(settings).run()
    say(ending.reason)
    with contextlib.suppress(OSError):
        if flags.termination_log.is_file():
            with flags.termination_log.open("a", encoding="utf-8", errors="replace") as log:  # The engine's words stay.
                log.write(f"{ending.reason}\n")
    return ending.status


def _write_archive(path: Path) -> None:
    try:
        path.write_bytes(archive())
    except OSError as error:
        raise BadSettings(f"cannot write {path}: {error.strerror}") from None
