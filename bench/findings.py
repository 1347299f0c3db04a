"""What a benchmark hands back: figures, their targets, and what a reader should know about them."""

import operator
from typing import Literal

from msgspec import Struct

_RELATIONS = {">=": operator.ge, "<=": operator.le, "<": operator.lt}


class Target(Struct, frozen=True):
    relation: Literal[">=", "<=", "<"]
    bound: float
    basis: str = ""  # Where the bound comes from.


class Figure(Struct, frozen=True):
    name: str
    value: float
    unit: str
    target: Target | None = None

    @property
    def met(self) -> bool | None:
        """None if it has no target."""
        return _RELATIONS[self.target.relation](self.value, self.target.bound) if self.target else None


class Findings(Struct, kw_only=True):
    figures: list[Figure] = []
    notes: list[str] = []
    not_run: list[str] = []  # Each part that was left out, and why.
    faults: list[str] = []  # From audits of its own. Those of the rig's trials stay with the trials.
