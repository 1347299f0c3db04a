"""Pods as those who would have their room see them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from moorage.model.quotas import Account
from moorage.model.requests import Booking
from moorage.model.rules import Requirement


@dataclass(slots=True, eq=False, kw_only=True)
class Occupant:
    """A pod that has not ended, bound or not. Its uid is its key in the ledger."""

    uid: str
    namespace: str
    name: str
    labels: Mapping[str, str]
    priority: int = 0
    owner: str = ""  # The uid of a controller that would replace it.
    ours: bool = False  # Moorage is its scheduler.
    bound_at: float | None = None  # Seconds since 1970.
    leaving: bool = False  # It is being deleted, or has been told to leave.
    gone_by: float | None = None  # When its grace period ends, once it is being deleted.
    preempts: bool = True
    movable: bool = False  # It has said so.
    nominee: str = ""  # Its status.nominatedNodeName.

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


@dataclass(frozen=True, slots=True, kw_only=True)
class Budget:
    """A disruption budget."""

    namespace: str
    name: str
    selector: tuple[Requirement, ...] | None = ()  # All must hold. None covers no pod.
    allowed: int = 0  # How many more of its pods may be evicted now.
    counted: frozenset[str] = frozenset()  # The names of pods whose eviction `allowed` has taken in already.

    def covers(self, pod: Occupant) -> bool:
        return self.selector is not None and all(test.accepts(pod.labels.get(test.key)) for test in self.selector)


@dataclass(frozen=True, slots=True)
class Claimant:
    """A pod or gang that wants room."""

    priority: int
    account: Account


# Whether a claimant may have these places, if those pods leave. With no places, whether it might at all.
# What it allows, it also allows with fewer of the pods.
Permit = Callable[[Sequence[Booking], Sequence[Occupant]], bool]
