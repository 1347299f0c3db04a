"""Keeps an instance's room when it loses every pod, and passes it to the pods that follow, under any gang's name.

Such a gang is *held*: it stays RESCHEDULING with all of its seats, as if it still had a running member.
"""

from collections.abc import Callable, Iterable, Iterator

from moorage.gangs.gang import Gang, Key, Seat, Verdict
from moorage.gangs.reservations import Reservations
from moorage.gangs.roll import Roll
from moorage.model.gangs import DEFAULT_REPAIR_SECONDS, GangSpec, Obstacle, State
from moorage.model.requests import Request


class Succession:
    def __init__(self, reservations: Reservations, touch: Callable[[Gang], None]) -> None:
        self._reservations = reservations
        self._touch = touch
        self._ended: dict[Key, bool] = {}  # Has each valid Instance.
        self._gangs: dict[Key, dict[Gang, None]] = {}  # By each Instance that they depend on.
        self._filed: dict[Gang, set[Key]] = {}
        self._waiting: dict[Gang, dict[Gang, None]] = {}  # By the gang whose room they wait for.
        self._heirs: dict[Key, Gang] = {}  # By the gang whose room they took.

    def see_instance(self, key: Key, *, ended: bool | None) -> None:
        """`ended` is None for one that is gone or invalid."""
        if ended is not None:
            self._ended[key] = ended
        else:
            self._ended.pop(key, None)
        for gang in self._gangs.get(key, ()):
            self._touch(gang)

    def is_passing_on(self, key: Key) -> bool:
        """Whether an ended gang's object is still the only record of its room."""
        heir = self._heirs.get(key)
        if heir and heir.seats and heir.revision != heir.saved_revision:
            return True
        self._heirs.pop(key, None)
        return False

    def follow(self, gang: Gang, roll: Roll) -> None:
        """Note the instances whose pods it has, and those that go on and whose pods it has had in these seats."""
        for heir in self._waiting.pop(gang, ()):
            self._touch(heir)
        present = {m.instance: m.declaration.instance for m in (*roll.running, *roll.pending) if m.declaration.instance}
        if present or gang.instances:
            lasting = {name: need for name, need in gang.instances.items() if self._goes_on(gang, name, need.name)}
            gang.instances = lasting | present if gang.seats else present
            gang.moving &= bool(gang.instances)
            self.file(gang)

    def forget(self, gang: Gang) -> None:
        gang.instances, gang.held = {}, False
        self.file(gang)
        for heir in self._waiting.pop(gang, ()):
            self._touch(heir)

    def file(self, gang: Gang) -> None:
        """Call it when `gang.instances` has changed."""
        old = self._filed.pop(gang, set())
        new = {(gang.key[0], each) for name, need in gang.instances.items() for each in (name, need.name)}
        for key in old - new:
            del self._gangs[key][gang]
            if not self._gangs[key]:
                del self._gangs[key]
        for key in new - old:
            self._gangs.setdefault(key, {})[gang] = None
        if new:
            self._filed[gang] = new

    def holds(self, gang: Gang, roll: Roll, spec: GangSpec, now: float) -> bool:
        """Whether a gang with no running member keeps its seats. `gang.spec` is what they were planned for."""
        if gang.state not in (State.CREATED, State.RESCHEDULING) or gang.yielded or gang.moving or not gang.seats:
            return False
        if not any(self._goes_on(gang, name, need.name) for name, need in gang.instances.items()):
            return False
        if not _suits(gang, roll, spec) or any(other.seats and other.members for other in self._kin(gang)):
            return False
        gang.enter(State.RESCHEDULING, now)
        gang.wake_by(deadline := _end_of_hold(gang), now)
        if spec.leader_first:
            for seat in gang.seats.values():
                seat.expected |= seat.rank > 0 and not seat.member
        return now < deadline

    def inherit(self, gang: Gang, roll: Roll, spec: GangSpec, now: float) -> Verdict | None:
        """Give a gang with no seats the room of its instance's last one. Says why, if it must wait for that."""
        for forebear in [other for other in self._kin(gang) if other.seats and not other.group_uid]:
            if self._is_in_use(forebear, gang, now):
                self._waiting.setdefault(forebear, {})[gang] = None
                text = f"waits for its previous run: {forebear.title} still has pods, and an instance lies in one gang"
                return Verdict(Obstacle.INCOMPLETE, text)
            if forebear.held or forebear.moving:
                self._pass_on(forebear, gang, suits=not gang.seats and _suits(forebear, roll, spec))
        return None

    def _is_in_use(self, forebear: Gang, heir: Gang, now: float) -> bool:
        roll = Roll(forebear, self._reservations.ledger.nodes)
        if any(member.instance in heir.instances for member in (*roll.running, *roll.pending)):
            return True
        if not roll.running:  # One that is neither held nor moving has yet to be tidied.
            return bool(roll.terminating(self._reservations.ledger.nodes)) or not (forebear.held or forebear.moving)
        heir.wake_by(deadline := _end_of_hold(forebear), now)
        return forebear.state is State.RESCHEDULING and now < deadline

    def _pass_on(self, forebear: Gang, heir: Gang, *, suits: bool) -> None:
        for old in list(forebear.seats.values()):
            node, devices = old.node, old.devices
            self._reservations.drop(forebear, old)
            if suits:
                seat = heir.seats[old.rank] = Seat(old.rank, old.request, pod=old.pod, expected=old.expected)
                self._reservations.locate(heir, seat, node)
                seat.devices = devices
        if suits:
            heir.state, heir.unsettled_since = forebear.state, forebear.unsettled_since
            heir.held, heir.moving = forebear.held, forebear.moving
            heir.instances = forebear.instances | heir.instances
            heir.revision += 1
            self._heirs[forebear.key] = heir
            self._touch(heir)
        forebear.moving = False
        self._touch(forebear)

    def _kin(self, gang: Gang) -> Iterator[Gang]:
        for name in gang.instances:
            others = self._gangs.get((gang.key[0], name), ())
            yield from (other for other in others if other is not gang and name in other.instances)

    def _goes_on(self, gang: Gang, name: str, original: str) -> bool:
        """A copy of an Instance comes and goes with its pods, so only its original must exist."""
        return (gang.key[0], original) in self._ended and not self._ended.get((gang.key[0], name))


def _end_of_hold(gang: Gang) -> float:
    seconds = gang.spec.repair_seconds if gang.spec else None
    return (gang.unsettled_since or 0) + (DEFAULT_REPAIR_SECONDS if seconds is None else seconds)


def _suits(gang: Gang, roll: Roll, spec: GangSpec) -> bool:
    """Whether a gang's seats are of the shape that these waiting pods need."""
    old = gang.spec or spec
    if (old.minimum, old.topology, old.follower) != (spec.minimum, spec.topology, spec.follower):
        return False
    kept = _shapes(seat.request for seat in gang.seats.values())
    return not kept or _shapes(member.request for member in roll.pending) <= kept


def _shapes(requests: Iterable[Request | None]) -> set[Request]:
    """Without the labels and volumes that differ from one run to the next."""
    return {request.anonymous() for request in set(requests) if request}
