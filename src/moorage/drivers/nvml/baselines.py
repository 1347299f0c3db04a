"""What each GPU's readings are compared with. It outlasts the driver's process, but not the boot."""

import logging
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from moorage.inputs.files import read_file
from moorage.inputs.json_text import MALFORMED

log = logging.getLogger(__name__)


class Baseline(Struct):
    links_seen_up: set[int] = set()
    ecc_count: int | None = None


class _Stored(Struct):
    boot: str
    gpus: dict[str, Baseline] = {}


class Baselines:
    """Without a file that works, they last as long as the process."""

    def __init__(self, path: Path | None, boot_id: Path) -> None:
        boot = ""
        with suppress(OSError):
            boot = boot_id.read_text(errors="replace").strip()
        self._path, self._stored = path, _Stored(boot)
        self._written, self._complained = b"", False
        try:
            if path and (stored := msgspec.json.decode(read_file(path), type=_Stored)).boot == boot:
                self._stored = stored
        except FileNotFoundError:
            pass
        except (OSError, *MALFORMED) as error:
            log.warning("%s cannot be read, so NVLinks that are down now pass for unused: %s", path, error)

    def of(self, gpu: str) -> Baseline:
        return self._stored.gpus.setdefault(gpu, Baseline())

    def save(self) -> None:
        content = msgspec.json.encode(self._stored, order="deterministic")
        if self._path is None or content == self._written:
            return
        draft = self._path.with_suffix(".new")
        try:
            draft.write_bytes(content)
            draft.replace(self._path)
            self._written, self._complained = content, False
        except OSError as error:
            if not self._complained:
                log.warning("%s cannot be written, so a restart would forget a lost NVLink: %s", self._path, error)
            self._complained = True
