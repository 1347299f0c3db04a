"""What the doctor says: findings, the outcome of each check, and the report."""

from collections.abc import Iterable, Iterator
from enum import StrEnum
from typing import TypeVar

from msgspec import Struct

from moorage.model.natural import natural

T = TypeVar("T")

EXAMPLES_SHOWN = 5


class Status(StrEnum):
    """Worst first."""

    FAILED = "failed"
    WARNING = "warning"
    NOT_CHECKED = "not checked"
    PASSED = "passed"
    NOT_USED = "not used"


class Unknown(Exception):
    """Stands in for a fact that could not be had. A check that needs the fact ends with it."""


class NotUsed(Exception):
    """The installation lacks an optional part, so there is nothing to check."""


def known(fact: T | Unknown) -> T:
    if isinstance(fact, Unknown):
        raise fact
    return fact


class Finding(Struct, frozen=True, kw_only=True):
    status: Status
    code: str
    problem: str
    count: int
    examples: tuple[str, ...]
    cure: str


class Ailment(Struct, frozen=True):
    """One thing that can be wrong, however many objects have it."""

    status: Status
    code: str
    problem: str
    cure: str

    def of(self, subjects: Iterable[str]) -> Iterator[Finding]:
        """One finding for all of them, or none."""
        if found := sorted(set(subjects), key=natural):
            yield Finding(
                status=self.status,
                code=self.code,
                problem=self.problem,
                count=len(found),
                examples=tuple(found[:EXAMPLES_SHOWN]),
                cure=self.cure,
            )


class Outcome(Struct, frozen=True, kw_only=True):
    name: str
    title: str
    status: Status
    note: str = ""  # Why it was not checked, or not to the end, or is not used.
    findings: tuple[Finding, ...] = ()


class Report(Struct, frozen=True, kw_only=True):
    version: int = 1
    checks: tuple[Outcome, ...]

    def count(self, *statuses: Status) -> int:
        return sum(check.status in statuses for check in self.checks)
