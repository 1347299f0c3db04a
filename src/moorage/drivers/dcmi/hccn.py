"""A chip's RoCE port, through Huawei's hccn_tool. A run that fails is unknown, never down or zero."""

import re
import subprocess
from collections.abc import Callable
from pathlib import Path

from moorage.drivers.dcmi.census import Identity
from moorage.drivers.dcmi.library import USUAL_HOME
from moorage.drivers.dcmi.products import ASCEND_910A, ASCEND_910B, ASCEND_A3

_TOOL = Path("tools/hccn_tool")  # In the driver's directory.

_LINK, _STATISTICS = "-link", "-stat"
_KEPT_SECONDS = {_LINK: 300, _STATISTICS: 15}
_RUN_SECONDS = 2
_ROUND_SECONDS = 2  # No run starts later than this in a round, so that a tool that hangs cannot hold up the rest.


class HccnTool:
    def __init__(self, library: Path, clock: Callable[[], float]) -> None:
        """The tool belongs to the same driver as the library, wherever that is installed."""
        homes = (each.parent for each in library.parents if each.name == "lib64")
        self._path = next((home / _TOOL for home in homes if (home / _TOOL).is_file()), USUAL_HOME / _TOOL)
        self._clock = clock
        self._answers: dict[tuple[int, str], tuple[float, str]] = {}  # When each expires, and its text.
        self._round_ends = 0.0

    def begin_round(self) -> None:
        self._round_ends = self._clock() + _ROUND_SECONDS

    def serves(self, chip: Identity) -> bool:
        return chip.family in (ASCEND_910A, ASCEND_910B, ASCEND_A3) and self._path.is_file()

    def link_is_up(self, physical_id: int) -> bool | None:
        words = self._answer(physical_id, _LINK).split()
        return {"UP": True, "DOWN": False}.get(words[-1]) if words else None

    def forget_link(self, physical_id: int) -> None:
        """The driver has spoken of the link since, and an older answer must not contradict it."""
        self._answers.pop((physical_id, _LINK), None)

    def packets(self, physical_id: int) -> int | None:
        counts = dict(re.findall(r"\broce_(tx|rx)_all_pkt_num: *(\d{1,20})\b", self._answer(physical_id, _STATISTICS)))
        return int(counts["tx"]) + int(counts["rx"]) if len(counts) == 2 else None

    def _answer(self, physical_id: int, topic: str) -> str:
        now, kept = self._clock(), self._answers.get((physical_id, topic))
        if kept and now < kept[0]:
            return kept[1]
        if now >= self._round_ends:
            return ""
        command = [str(self._path), "-i", str(physical_id), topic, "-g"]
        try:
            done = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_RUN_SECONDS, check=True
            )
            text = done.stdout.decode(errors="replace")
        except (OSError, subprocess.SubprocessError):
            text = ""
        self._answers[physical_id, topic] = (now + _KEPT_SECONDS[topic], text)
        return text
