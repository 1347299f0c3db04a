"""What a simulation is given, and what it records."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from msgspec import Struct

from moorage.dialects import objects
from moorage.kube.decoding import Unreadable
from moorage.model.requests import Booking

DEFAULT_TERMINATION_SECONDS = 30  # Kubernetes' default grace period.
_ARBITRARY_START = 1_700_000_000


class Job(Struct, frozen=True, gc=False):
    """One pod's work, which outlives the pod if that is evicted and has an owner."""

    pod: objects.Pod  # With a uid if it is there from the start. If not, each pod that does the work gets its own.
    arrival: float  # Seconds from the start.
    seconds: float  # Of running. It may be infinite.


class Scenario(Struct, frozen=True, kw_only=True):
    nodes: Sequence[objects.Node]
    jobs: Sequence[Job]  # In the order of arrival.
    # Queues, budgets and so on as JSON, by resource: "queues.moorage.dev". Also the unreadable nodes and pods.
    others: Mapping[str, Sequence[bytes | Unreadable]] = {}
    start: int = _ARBITRARY_START  # Seconds since 1970.
    duration: float = math.inf  # If infinite, it runs until nothing more happens.
    warm_up: float = 0  # So many seconds at the start are not measured.
    termination: float = DEFAULT_TERMINATION_SECONDS  # How long an evicted pod keeps its room.
    restart: bool = False  # Whether an evicted pod's work is lost.


@dataclass(slots=True)
class Stay:
    """One pod's time on its node, in seconds from the start."""

    booking: Booking
    devices: float  # A quarter of one counts as a quarter.
    began: float
    stopped: float = math.inf  # It finished, or was told to leave.
    left: float = math.inf


@dataclass(slots=True, eq=False)
class Life:
    """What became of a job."""

    job: Job
    ours: bool  # Moorage is its scheduler.
    devices: float = 0  # That it asks for.
    refusal: str = ""  # Why no amount of room would let it start, if so.
    gang: tuple[str, str] | None = None
    stays: list[Stay] = field(default_factory=list)
    waits: list[tuple[float, float]] = field(default_factory=list)  # From and until when it had a pod and no node.
    evictions: int = 0
    moves: int = 0


class QueueUse(Struct, frozen=True):
    """Means over the measured time, in devices of all models, with its descendants."""

    name: str
    used: float
    share: float
    leaf: bool


class History(Struct, frozen=True, kw_only=True):
    lives: Sequence[Life]  # Of the jobs that arrived.
    queues: Sequence[QueueUse] = ()
    devices: int
    begin: float  # Of the time that is measured.
    end: float
