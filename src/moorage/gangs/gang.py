"""One gang's state.

    PENDING --plan--> PREPARED --all bound--> CREATED <--lost, repaired--> RESCHEDULING
       ^                 |                       |                              |
       +--rolled back----+-----------------------+------no member is left-------+

A placement group has nothing to bind, so it skips PREPARED, and it stays RESCHEDULING when all of it is lost. So
does an instance's gang, for a time: see `succession`.
"""

import math
from dataclasses import dataclass, field

from msgspec import Struct
from msgspec.structs import replace

from moorage.model.gangs import Declaration, GangSpec, InstanceNeed, Obstacle, State
from moorage.model.quotas import Account
from moorage.model.requests import Booking, Request
from moorage.planning.planner import Problem

Key = tuple[str, str]  # Namespace and name.
Order = tuple[int, str, int]  # The least goes first: by priority, then age, then arrival.
_BUNDLE_SCOPES = (("NotTerminating", ""), ("NotBestEffort", ""))


class Verdict(Struct, frozen=True):
    """Why something waits."""

    obstacle: Obstacle = Obstacle.NONE
    message: str = ""


NO_VERDICT = Verdict()


@dataclass(slots=True, eq=False, kw_only=True)
class Member:
    uid: str
    name: str
    order: Order
    declaration: Declaration
    request: Request | None  # None if it cannot be placed as written.
    account: Account
    owner: str = ""  # Its controller's uid.
    instance: str = ""  # Its Instance object, which may be a copy of the one that it declares.
    node: str = ""  # Also while its bind is under way.
    binding: bool = False
    leaving: bool = False
    succeeded: bool = False
    evicted: bool = False
    tenancy: str = ""  # The placement group and bundle that it was bound into, as Gang.tenancy gives them.
    refusal: str = ""  # Why its latest bind failed.
    retry_at: float = 0
    verdict: Verdict = NO_VERDICT  # Its own, in place of its gang's.

    @property
    def active(self) -> bool:
        return not (self.leaving or self.succeeded)


@dataclass(slots=True, eq=False)
class Seat:
    """The place of one member or bundle."""

    rank: int
    request: Request | None = None  # Unknown for an empty seat of a restored plan.
    member: Member | None = None
    pod: str = ""  # The name of its latest member.
    expected: bool = False  # Its pod has yet to be created for the first time.
    node: str = ""
    devices: tuple[int, ...] = ()
    booking: Booking | None = None  # What is reserved. None once a member has taken it over.
    tenants: tuple[Booking, ...] = ()  # What the pods in a bundle hold of it.
    short: bool = False  # A bundle that has lost some of its room, and stays because pods run in it.

    def __post_init__(self) -> None:
        if self.expected and self.request and not self.member:
            self.request = self.request.anonymous()


@dataclass(slots=True, eq=False)
class Gang:
    key: Key
    order: Order = (0, "", 0)
    group_uid: str = ""  # Set for a placement group.
    spec: GangSpec | None = None
    members: dict[str, Member] = field(default_factory=dict)
    seats: dict[int, Seat] = field(default_factory=dict)
    state: State = State.PENDING
    verdict: Verdict = NO_VERDICT
    unsettled_since: float | None = None
    finished: int = 0  # Members of this run that have succeeded.
    carried: tuple[int, float] = (0, 0)  # The same of a run that lost its last members, and until when that counts.
    finishers: set[str] = field(default_factory=set)  # The owners of those members.
    binding: int = 0  # Members whose bind is under way.
    last_joined: float = 0

    # What it needs planned: sets of seats that would do, the best first. An optional wish claims nothing.
    wishes: list[list[Seat]] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    unnarrowed: list[Problem] | None = None  # What `problems` were before limits barred some models.
    optional: bool = False
    rests_until: float = 0
    wake_at: float = math.inf
    suspect_nodes: set[str] = field(default_factory=set)  # Changed since its reservations there were checked.

    moving: bool = False  # It gave up its domain for a better one.
    yielded: bool = False  # It gave up its domain for another gang.
    helper: "Gang | None" = None  # The gang that is giving way for this one.

    instances: dict[str, InstanceNeed] = field(default_factory=dict)  # By Member.instance.
    held: bool = False  # It has no running member, and keeps its seats for an instance's next pods.

    revision: int = 0  # Rises with each change that must be saved before anything is bound.
    saved_revision: int = 0
    first_seen: float = 0
    attempts: int = 0
    waited_ms: float = 0
    planning_ms: float = 0

    @property
    def title(self) -> str:
        return f"{'placement group' if self.group_uid else 'gang'} {'/'.join(self.key)}"

    @property
    def priority(self) -> int:
        return -self.order[0]

    @property
    def urgent(self) -> bool:
        """It is being made whole, which comes before new work."""
        return self.state in (State.PREPARED, State.RESCHEDULING) and not (self.yielded or self.optional)

    @property
    def outlives_its_pods(self) -> bool:
        return bool(self.group_uid or self.moving or (self.instances and self.seats))

    @property
    def place_in_line(self) -> Order:
        return (self.order[0], "", self.order[2]) if self.urgent else self.order

    @property
    def repair_deadline(self) -> float:
        if self.state is not State.RESCHEDULING or not self.spec or self.spec.repair_seconds is None:
            return math.inf
        return (self.unsettled_since or 0) + self.spec.repair_seconds

    def account_of(self, seat: Seat) -> Account:
        """A seat with no pod is charged as its fellows are."""
        member = seat.member or (None if self.group_uid else next(iter(self.members.values()), None))
        return member.account if member else Account(self.key[0], _BUNDLE_SCOPES)

    def guess_from(self, request: Request) -> Request:
        """What a pod that is yet to be created will ask for, given one of its fellows.

        Webhooks tie each follower to its own leader's domain with a node selector, which says nothing of the others'.
        """
        guess, keys = request.anonymous(), {level.key for level in self.spec.topology.levels} if self.spec else ()
        selector = tuple(each for each in guess.rules.selector if each.key not in keys)
        return replace(guess, rules=replace(guess.rules, selector=selector))

    def tenancy(self, rank: int) -> str:
        return f"{self.group_uid}/{rank}"

    def enter(self, state: State, now: float) -> None:
        if state is not self.state:
            self.state = state
            self.unsettled_since = now if state in (State.PREPARED, State.RESCHEDULING) else None
            self.yielded = False

    def wake_by(self, moment: float, now: float) -> None:
        if moment > now:
            self.wake_at = min(self.wake_at, moment)


class Effects:
    """What the outside world is asked to do. This base does nothing, which suits a look at a snapshot."""

    def stirred(self) -> None:
        """Keeper.tidy has work to do."""

    def changed(self, gang: Gang) -> None:
        """Its status or its members' verdicts may be different. Call Keeper.saved once a revision is stored."""

    def stuck(self, gang: Gang) -> None:
        """An attempt found no room for its `problems`. Its verdict says whether a quota is to blame."""

    def ended(self, gang: Gang) -> None:
        """It has no members left, and is no placement group."""

    def bind(self, gang: Gang, member: Member, booking: Booking) -> None:
        """The ledger has the booking already, under the pod's uid."""

    def evict(self, gang: Gang, member: Member, why: str) -> None: ...

    def room_freed(self, node: str) -> None: ...
