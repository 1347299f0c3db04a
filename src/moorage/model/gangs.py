"""Gangs: work that is placed all together or not at all, and how it must lie in the cluster's topology."""

from collections.abc import Iterable, Mapping, Sequence
from enum import StrEnum

from msgspec import Struct

from moorage.model.errors import InvalidInput
from moorage.model.requests import Request

NODE_LEVEL = "kubernetes.io/hostname"  # Stands for the node itself, whatever that label says.
MAX_LEVELS = 16
MAX_GANG_SIZE = 8192  # So that a plan fits in one object.
DEFAULT_REPAIR_SECONDS = 300.0


class Strategy(StrEnum):
    PACK = "PACK"  # As few domains as there is room for.
    SPREAD = "SPREAD"  # As many.
    STRICT_PACK = "STRICT_PACK"  # One domain. Below a level that spreads, one in each of that level's domains.
    STRICT_SPREAD = "STRICT_SPREAD"  # A domain for each member, or for each slice.

    @property
    def strict(self) -> bool:
        return self in (Strategy.STRICT_PACK, Strategy.STRICT_SPREAD)

    @property
    def packs(self) -> bool:
        return self in (Strategy.PACK, Strategy.STRICT_PACK)


class Level(Struct, frozen=True):
    """One node label. Nodes that agree on it, and on every wider level, form a domain."""

    key: str
    strategy: Strategy = Strategy.PACK
    slice_size: int = 0  # Each run of this many ranks stays in one domain.

    @property
    def noun(self) -> str:
        return "node" if self.key == NODE_LEVEL else self.key.rpartition("/")[2]

    def __str__(self) -> str:
        return f"{self.key}={self.strategy}" + (f"/{self.slice_size}" if self.slice_size else "")


class Topology(Struct, frozen=True, cache_hash=True):
    """Make one with `topology_of`."""

    levels: tuple[Level, ...] = (Level(NODE_LEVEL),)  # Widest first. The last is the node's.
    slice_offset: int = 0  # This many leading ranks, such as a leader, join the first slice as extras.

    def __str__(self) -> str:
        return ",".join(map(str, self.levels))


def topology_of(levels: Iterable[Level], *, slice_offset: int = 0) -> Topology:
    """Check levels, widest first, and add the node's if it is missing. Error texts follow the name of a field."""
    levels = tuple(levels)
    keys = [level.key for level in levels]
    if len(levels) > MAX_LEVELS:
        raise InvalidInput(f"has {len(levels)} levels, and the most is {MAX_LEVELS}.")
    if repeated := [key for key in keys if keys.count(key) > 1]:
        raise InvalidInput(f"names the label {repeated[0]} twice.")
    if NODE_LEVEL in keys[:-1]:
        raise InvalidInput(f"has a level after {NODE_LEVEL}. List the levels widest first, with the node's last.")
    wider = None
    for level in levels:
        if not level.key:
            raise InvalidInput("has a level with no label.")
        if not 0 <= level.slice_size <= MAX_GANG_SIZE:
            raise InvalidInput(f"has the slice size {level.slice_size}. Use 1 to {MAX_GANG_SIZE:,}.")
        if level.slice_size:
            if wider and wider % level.slice_size:
                raise InvalidInput(f"has slices of {level.slice_size} inside slices of {wider}, which is no multiple.")
            wider = level.slice_size
    return Topology(levels if NODE_LEVEL in keys else (*levels, Level(NODE_LEVEL)), slice_offset)


class Bundle(Struct, frozen=True):
    """Room on one node that is reserved before any pod exists."""

    request: Request  # At most one ask for each kind of device.
    # The node resources that its pods must stay within. Any others they take from what the node has free.
    limited: frozenset[str] = frozenset()


class GangSpec(Struct, frozen=True, kw_only=True):
    """What all of a gang's members must agree on. With `bundles` it is a placement group."""

    minimum: int
    topology: Topology = Topology()
    repair_seconds: float | None = DEFAULT_REPAIR_SECONDS  # None keeps its domain for ever.
    role_minimums: tuple[tuple[str, int], ...] = ()
    counts_finished: bool = True  # Succeeded pods of the same owner count toward the minimum.
    # The others may be created only once rank 0 is bound, so room is reserved for them when it is.
    leader_first: bool = False
    follower: Request | None = None  # What each of those will ask for. None assumes the same as the leader.
    bundles: tuple[Bundle, ...] = ()
    lease: str = ""  # A placement group ends when this Lease is no longer renewed.


class InstanceNeed(Struct, frozen=True):
    """The Instance that a pod's label names, and how many pods must be placed together for it."""

    name: str
    pods: int = 0  # 0 while it is missing or invalid.


class Declaration(Struct, frozen=True, kw_only=True):
    """What one pod says about its gang. With no spec, problem or awaited object, it joins a placement group."""

    gang: str  # The name of the Gang object, in the pod's namespace.
    source: str  # For people: "Job train", "label moorage.dev/gang".
    spec: GangSpec | None = None
    rank: int | None = None
    role: str = ""
    bundle: int | None = None
    instance: InstanceNeed | None = None
    problem: str = ""  # What is wrong with it, naming the field.
    awaited: str = ""  # Why it cannot be known yet: "the PodGroup train does not exist".


class State(StrEnum):
    PENDING = "PENDING"
    PREPARED = "PREPARED"  # The plan is saved, and its pods are being bound.
    CREATED = "CREATED"
    RESCHEDULING = "RESCHEDULING"


class Obstacle(StrEnum):
    """Why a gang is not whole."""

    NONE = ""
    INVALID = "Invalid"
    INCOMPLETE = "Incomplete"  # Pods or other objects are missing, or old pods are still there.
    NO_ROOM = "NoRoom"
    INFEASIBLE = "Infeasible"  # It would not fit even if all other work ended.
    OVER_QUOTA = "OverQuota"
    REFUSED = "Refused"  # By the API server.


class SavedSeat(Struct, frozen=True, gc=False):
    """One member's or bundle's part of a plan."""

    rank: int
    node: str = ""  # Empty while it has no place.
    pod: str = ""
    devices: tuple[int, ...] = ()  # Their indexes, ask by ask.


class Legacy(Struct, frozen=True):
    """What a new leader needs to keep an instance's room while there is no pod to learn it from."""

    instances: Mapping[str, InstanceNeed]
    spec: GangSpec
    requests: tuple[Request | None, ...]  # Seat by seat.


class GangStatus(Struct, frozen=True, kw_only=True):
    """What a Gang object records. Times are seconds since 1970."""

    state: State = State.PENDING
    obstacle: Obstacle = Obstacle.NONE
    message: str = ""
    size: int = 0
    placed: int = 0
    finished: int = 0
    domains: Mapping[str, str] = {}  # For each level above the node at which all of it lies in one domain.
    seats: tuple[SavedSeat, ...] = ()
    legacy: Legacy | None = None
    unsettled_since: float | None = None  # When it became PREPARED or RESCHEDULING.
    attempts: int = 0
    waited_ms: float = 0  # From when the scheduler first saw it to its first plan.
    planning_ms: float = 0  # Of the attempt that made that plan.


def ends_with_leader(sizes: Sequence[int]) -> bool:
    """Given the pods of each template: a lone pod that is listed last, after more, leads and ranks first."""
    return len(sizes) > 1 and sizes[-1] == 1 < sizes[0]
