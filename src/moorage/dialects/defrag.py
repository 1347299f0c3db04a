"""The Defrag object: a plan of moves, and how far it has come. docs/defrag.md describes the format."""

import hashlib
from enum import StrEnum
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from moorage.dialects.objects import API_VERSION, Metadata
from moorage.dialects.writes import Body
from moorage.model.devices import Grant, Role, Share
from moorage.model.nodes import MAX_AMOUNT
from moorage.model.requests import Booking, Request
from moorage.placement.loads import peak_loads

MAX_MOVES = 64

_Amount = Annotated[int, Meta(ge=0, le=MAX_AMOUNT)]


class _Stored(Struct, frozen=True, kw_only=True, rename="camel"):
    pass


class Phase(StrEnum):
    PENDING = "Pending"
    MOVING = "Moving"
    DONE = "Done"
    FAILED = "Failed"

    @property
    def ended(self) -> bool:
        return self in (Phase.DONE, Phase.FAILED)


class Newcomer(_Stored, frozen=True, kw_only=True):
    kind: Literal["Pod", "Gang"]
    namespace: str
    name: str
    uid: str = ""  # A pod's.

    def __str__(self) -> str:
        return f"{self.kind.lower()} {self.namespace}/{self.name}"


class MoveSpec(_Stored, frozen=True, kw_only=True):
    namespace: str
    name: str
    uid: str
    source: str = field(name="from")
    to: str
    devices: tuple[int, ...] = ()  # Their indexes on the node that it goes to.


class Spec(_Stored, frozen=True, kw_only=True):
    version: Literal[1] = 1
    newcomer: Newcomer
    moves: Annotated[tuple[MoveSpec, ...], Meta(min_length=1, max_length=MAX_MOVES)]
    automatic: bool = False


class Room(_Stored, frozen=True, kw_only=True):
    """Enough of a booking to hold it again when its pod no longer exists."""

    node: str
    resources: dict[str, _Amount] = {}
    shares: tuple[tuple[str, _Amount, _Amount], ...] = ()  # Device, MiB and cores.

    def booking(self) -> Booking:
        grants = (Grant("", Role.APP, tuple(Share(*share) for share in self.shares)),) if self.shares else ()
        return Booking(node=self.node, resources=tuple(sorted(self.resources.items())), grants=grants)


class Berth(_Stored, frozen=True, kw_only=True):
    """A move's destination, and how its replacement is known."""

    room: Room
    owner: str
    size: str


class Status(_Stored, frozen=True, kw_only=True):
    version: Literal[1] = 1
    phase: Phase = Phase.PENDING
    message: str = ""
    since: float = 0  # When the phase began, in seconds since 1970.
    priority: int = 0  # Of its holds.
    rooms: tuple[Room, ...] = ()  # The newcomer's.
    berths: tuple[Berth, ...] = ()  # One for each move.


class DefragObject(Struct):
    metadata: Metadata
    spec: Spec
    status: Status = field(default_factory=Status)


def room_of(booking: Booking) -> Room:
    shares = tuple((id, load.memory_mib, load.cores) for id, load in peak_loads(booking.grants).items())
    return Room(node=booking.node, resources=dict(booking.resources), shares=shares)


def size_of(request: Request) -> str:
    """The same for a pod and its replacement, whose labels and volumes may differ."""
    asks = [(ask.kind.name, ask.count, ask.memory_mib, ask.memory_percent, ask.cores) for ask in request.asks]
    return hashlib.sha256(repr((request.resources, asks)).encode()).hexdigest()[:16]


def name_prefix(newcomer: Newcomer) -> str:
    return f"{newcomer.name[:40].rstrip('.-')}-"


def defrag_body(spec: Spec, **metadata: str) -> Body:
    return {"apiVersion": API_VERSION, "kind": "Defrag", "metadata": metadata, "spec": spec}
