"""Queues: what each team is promised of each model of device, and what it may borrow."""

from collections.abc import Mapping

from msgspec import Struct

WHOLE = 1_000_000  # One device. All amounts are millionths, which is finer than a MiB of any real one.
ANY = "*"  # Each model that a queue does not list, or every namespace.
NO_QUEUE = ""  # Stands for all work that is in none.


class Allotment(Struct, frozen=True, kw_only=True):
    """A queue's terms for one model."""

    guarantee: int = 0
    limit: int | None = None
    weight: int | None = None  # None takes the queue's.


_NO_TERMS = Allotment()


class Queue(Struct, frozen=True, kw_only=True):
    name: str
    parent: str = ""
    weight: int = 1
    allotments: Mapping[str, Allotment] = {}  # By model.
    namespaces: frozenset[str] | None = None  # None takes its parent's.
    default: bool = False
    minimum_run_seconds: float | None = None  # None takes its parent's.
    problem: str = ""  # Why it cannot be read. It then admits nothing.

    def allotment(self, model: str) -> Allotment:
        return self.allotments.get(model) or self.allotments.get(ANY, _NO_TERMS)


class Fault(Struct, frozen=True):
    reason: str
    message: str


class Standing(Struct, frozen=True, kw_only=True):
    """Where a queue stands with one model, its descendants included."""

    model: str
    guarantee: int = 0  # After any scaling.
    limit: int | None = None
    used: int = 0
    share: int = 0
    waiting: int = 0


class QueueStatus(Struct, frozen=True, kw_only=True):
    closed: Fault | None = None  # Why it admits nothing.
    warnings: tuple[Fault, ...] = ()  # How it differs from what its spec says.
    standings: tuple[Standing, ...] = ()


def in_devices(amount: int) -> str:
    """To three decimals, with no trailing zeros: "0.25"."""
    return f"{amount / WHOLE:.3f}".rstrip("0").rstrip(".")
