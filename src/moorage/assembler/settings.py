"""How one assembler is configured: flags that are fixed, and a file that is read again as it changes."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from moorage.assembly.presence import Timing
from moorage.dialects.catalog import DEFAULT_CATALOG, Catalog
from moorage.dialects.leases import ASSEMBLER_LEASE, LEASE_NAMESPACE
from moorage.dialects.settings import load, typed
from moorage.inputs.files import read_file
from moorage.kube.clock import Clock
from moorage.kube.resources import Ref
from moorage.model.errors import InvalidInput

log = logging.getLogger(__name__)

_VERSION = 1
_FILE_IN_CONFIG_MAP = "assembler.yaml"
_POLL_SECONDS = 1
_FIELDS = {name.replace("_seconds", "Seconds"): name for name in Timing.__struct_fields__}


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    config: Path | None = None
    catalog: Catalog = DEFAULT_CATALOG
    leader_elect: bool = True
    lease_name: str = ASSEMBLER_LEASE
    lease_namespace: str = LEASE_NAMESPACE
    labelled_pod: Ref | None = None  # Its own, if that is to say whether it leads.


def read_timing(text: str | bytes) -> Timing:
    written = load(text, _FILE_IN_CONFIG_MAP)
    if (version := written.pop("version", _VERSION)) not in (_VERSION, str(_VERSION)):
        raise InvalidInput(f"version is {version!r}, and this Moorage reads only version {_VERSION}")
    if strangers := written.keys() - _FIELDS.keys():
        raise InvalidInput(f"there is no setting {min(strangers)!r}. Use {', '.join(_FIELDS)}")
    timing = Timing(**{_FIELDS[key]: _seconds(key, value) for key, value in written.items()})
    if timing.silence_seconds <= 2 * timing.heartbeat_seconds:
        raise InvalidInput(
            f"silenceSeconds is {timing.silence_seconds:g}, so one late heartbeat would restart an instance. "
            f"Use more than twice heartbeatSeconds, which is {timing.heartbeat_seconds:g}"
        )
    return timing


def _seconds(key: str, value: object) -> float:
    try:
        seconds = typed(value, float)
    except InvalidInput:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise InvalidInput(f"{key} is {value!r}. Use a number of seconds above 0, such as 30 or 0.5")
    return seconds


class LiveTiming:
    """The last good contents of the file. Only a file that is bad from the start raises InvalidInput."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._text: bytes | None = None
        self.timing = Timing()
        self.problem = ""
        self._reload()

    async def follow(self, clock: Clock, on_change: Callable[[], None]) -> None:
        while self._path:
            await clock.sleep(_POLL_SECONDS)
            before, problem = self.timing, ""
            try:
                self._reload()
            except InvalidInput as error:
                if (problem := str(error)) != self.problem:
                    log.warning("keeping the last good settings: %s", problem)
            self.problem = problem
            if self.timing != before:
                log.info("reloaded the settings", extra={"file": str(self._path)})
                on_change()

    def _reload(self) -> None:
        try:
            if self._path and (text := read_file(self._path)) != self._text:
                self.timing, self._text = read_timing(text), text
        except OSError as error:
            raise InvalidInput(f"cannot read {self._path}: {error.strerror}.") from None
        except InvalidInput as error:
            raise InvalidInput(f"cannot use {self._path}: {error}.") from None
