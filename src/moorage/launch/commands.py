"""The words and variables of each process of a run."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from moorage.launch.errors import CannotStart
from moorage.launch.protocol import Process

_REFERENCE = re.compile(r"(?<!\$)(\$+)\(([^$()]+)\)")


@dataclass(frozen=True)
class Command:
    words: tuple[str, ...]
    environment: Mapping[str, str]


def command_for(process: Process, words: Sequence[str], inherited: Mapping[str, str], rank_table: str = "") -> Command:
    """`inherited` is the container's own environment, so nothing of an earlier run can reach this one."""
    assigned = dict(process.environment)
    for name, positions in process.device_variables.items():
        assigned[name] = _pick_devices(name, positions, inherited.get(name))
    if rank_table:
        assigned.update(RANK_TABLE_FILE=rank_table, RANKTABLE_PATH=rank_table)
    return Command((*(expand(word, assigned) for word in words), *process.arguments), {**inherited, **assigned})


def expand(word: str, variables: Mapping[str, str]) -> str:
    """As Kubernetes does, except that `$$` is an escape only before one of these variables.

    The kubelet has been over the word already, so any other `$$` is meant for the command.
    """

    def replace(reference: re.Match[str]) -> str:
        dollars, name = reference.groups()
        if name not in variables:
            return reference[0]
        literal, refers = divmod(len(dollars), 2)
        return "$" * literal + (variables[name] if refers else f"({name})")

    return _REFERENCE.sub(replace, word)


def _pick_devices(name: str, positions: Sequence[int], visible: str | None) -> str:
    if visible is None:
        return ",".join(map(str, positions))
    if not visible.strip():
        return ""  # The container hides its devices on purpose.
    entries = [entry.strip() for entry in visible.split(",")]
    for position in positions:
        if not 0 <= position < len(entries):
            raise CannotStart(
                f"{name} is {visible!r}, which has no device at position {position}. "
                "Unset it, or list all of the container's devices."
            )
    return ",".join(entries[position] for position in positions)
