"""Exact accounts of what is promised on one node."""

import functools
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence

from moorage.model.devices import WHOLE_CORES, Device, Kind
from moorage.model.nodes import Node
from moorage.model.partitions import Partition
from moorage.model.requests import Booking
from moorage.model.rules import HostPort
from moorage.model.volumes import Volume
from moorage.placement.loads import NO_LOAD, NO_MARKS, PLAIN_MARKS, Load, Marks, peak_loads

__all__ = ["NO_LOAD", "DeviceBook", "Load", "NodeBook", "peak_loads"]


class DeviceBook:
    """One device and the sum of its tenants' loads."""

    __slots__ = ("_marked", "cores", "device", "marks", "memory_mib", "only", "position", "sole_tenants", "tenants")

    def __init__(self, device: Device, position: int) -> None:
        self.device = device
        self.position = position  # Among its node's devices.
        self.memory_mib = self.cores = self.tenants = self.sole_tenants = 0
        self.marks: Marks | None = None
        self.only: tuple[Partition, ...] | None = None  # On a draft: the only partitions that may be given out.
        self._marked: tuple[Load, ...] = ()

    @property
    def share_taken(self) -> float:
        """The larger of its memory and core shares."""
        cores = 1 if self.sole_tenants else self.cores / self.device.cores
        return max(self.memory_mib / self.device.memory_mib, cores)

    @property
    def over_committed(self) -> bool:
        """Whether its tenants hold more than it has, or clash. Slots and sole tenants are not looked at."""
        device, marks = self.device, self.marks or NO_MARKS
        # A profile's cores are rounded up, so partitions may add up to more than the device's.
        if self.memory_mib > device.memory_mib or (self.cores > device.cores and not marks.partitions):
            return True
        units = zip(marks.units, device.partitioning.units if device.partitioning else (), strict=False)
        return bool(marks.fault) or marks.at_odds or any(taken > total for taken, total in units)

    def add(self, load: Load, sign: int) -> None:
        self.memory_mib += sign * load.memory_mib
        self.cores += sign * load.cores
        self.tenants += sign * load.tenants
        self.sole_tenants += sign * load.sole_tenants
        if load.marks or self.marks:
            self._mark(load, sign)

    def state(self) -> tuple[Hashable, ...]:
        """All that decides what fits it, but for its id, NUMA node and links."""
        device, marks = self.device, self.marks
        return (
            *(
                device.kind,
                device.model,
                device.memory_mib,
                device.cores,
                device.slots,
                device.anonymous,
                device.dedicated,
            ),
            *(device.healthy and not device.closed, device.networked, device.mode, device.partitioning, self.only),
            *(self.memory_mib, self.cores, self.tenants, self.sole_tenants),
            marks and (marks.sharings, frozenset(marks.partitions), marks.units, marks.fault),
        )

    def _mark(self, load: Load, sign: int) -> None:
        marked = list(self._marked)
        if load.marks and sign > 0:
            marked.append(load)
        elif load.marks:
            marked.remove(load)
        self._marked = tuple(marked)
        plain = PLAIN_MARKS if self.tenants > sum(load.tenants for load in marked) else NO_MARKS
        each = [load.marks for load in marked if load.marks]
        self.marks = functools.reduce(Marks.beside, each, plain) if each else None


class NodeBook:
    """One node and the sum of its bookings. Facts are recorded as they are, even when they over-commit it."""

    __slots__ = (
        "_by_id",
        "_counted",
        "_unusual",
        "attach_limits",
        "bookings",
        "closed",
        "closed_kinds",
        "devices",
        "faults",
        "free",
        "node",
        "partitioned",
        "ports",
        "row",
        "strays",
    )

    def __init__(self, node: Node, row: int, bookings: dict[str, Booking]) -> None:
        self.node = node
        self.row = row  # In the ledger's arrays.
        self.bookings = bookings
        self.attach_limits: Mapping[str, int] = {}  # By driver.
        self.free = dict(node.allocatable)
        self.ports: list[HostPort] = []
        self.devices = [DeviceBook(device, position) for position, device in enumerate(node.devices)]
        self.closed = ""  # Why nothing may be placed here.
        self.closed_kinds: dict[Kind, str] = {}  # Why no device of a kind may be given out.
        self.strays: dict[str, list[str]] = {}  # Bookings that close a kind, and the unlisted devices that they name.
        self.faults: dict[str, str] = {}  # By device: how its pods' records contradict it or each other.
        self._unusual = {d.id: d for d in node.devices if d.partitioning or d.cores != WHOLE_CORES}
        self.partitioned = any(device.partitioning for device in self._unusual.values())
        self._by_id = {book.device.id: book for book in self.devices if not book.device.anonymous}
        self._counted = {device.kind for device in node.devices if device.anonymous}
        for booking in bookings.values():
            self._charge(booking, 1)
        self.review()

    def apply(self, booking: Booking, sign: int) -> Sequence[DeviceBook]:
        """Account for a booking just added to (1) or taken from (-1) `bookings`. Returns the devices it affects."""
        touched = self._charge(booking, sign)
        if touched is None or booking.unnamed or booking.closes_node:
            return self.review()
        for used in touched:
            if used.marks or self.faults:
                self._review_fault(used)
        return touched

    def add(self, key: str, booking: Booking) -> None:
        """Only for a draft, like `remove`: the ledger changes its own books."""
        self.bookings[key] = booking
        self.apply(booking, 1)

    def remove(self, key: str) -> None:
        self.apply(self.bookings.pop(key), -1)

    def unlisted_in(self, booking: Booking) -> list[str]:
        """The devices that a booking names and the node does not list."""
        return [share.device for grant in booking.grants for share in grant.shares if share.device not in self._by_id]

    def loads_of(self, booking: Booking) -> dict[str, Load]:
        """By device id."""
        return peak_loads(booking.grants, self._unusual)

    def device_named(self, id: str) -> DeviceBook | None:
        return self._by_id.get(id)

    def draft(self, keep: Callable[[str, Booking], bool] | None = None) -> "NodeBook":
        """A copy to try things on, with all of the bookings or those that `keep` accepts."""
        kept = {key: booking for key, booking in self.bookings.items() if not keep or keep(key, booking)}
        draft = NodeBook(self.node, self.row, kept)
        draft.attach_limits = self.attach_limits
        return draft

    def over_attached(self, volumes: Sequence[Volume], *, booked: bool = False) -> Iterator[tuple[str, int]]:
        """The drivers whose limits these would exceed, and by how many. One that is attached already takes nothing."""
        for driver, limit in self.attach_limits.items():
            if wanted := {volume.id for volume in volumes if volume.driver == driver}:
                attached = {v.id for booking in self.bookings.values() for v in booking.volumes if v.driver == driver}
                if (booked or not wanted <= attached) and (excess := len(attached | wanted) - limit) > 0:
                    yield driver, excess

    def unclaimed(self) -> "NodeBook":
        """The node without what is claimed for a waiting gang. It may be this very book, so do not change it."""
        if any(booking.claim for booking in self.bookings.values()):
            return self.draft(lambda _key, booking: not booking.claim)
        return self

    def is_open(self, device: Device) -> bool:
        if device.closed or (self.faults and device.id in self.faults):
            return False
        return device.healthy and not (self.closed_kinds and device.kind in self.closed_kinds)

    def _charge(self, booking: Booking, sign: int) -> list[DeviceBook] | None:
        """Returns the devices charged, or None if it names some that the node does not list."""
        free = self.free
        for name, amount in booking.resources:
            free[name] = free.get(name, 0) - sign * amount
        for port in booking.ports:
            if sign > 0:
                self.ports.append(port)
            else:
                self.ports.remove(port)
        touched, loads = [], peak_loads(booking.grants, self._unusual)
        for device_id, load in loads.items():
            # A device that has left the inventory is charged again if it returns.
            if book := self._by_id.get(device_id):
                book.add(load, sign)
                touched.append(book)
        return touched if len(touched) == len(loads) else None

    def review(self) -> Sequence[DeviceBook]:
        """Settle the bookings that do not say which of the node's devices they hold. Returns the devices."""
        self.closed = ""
        self.closed_kinds = {}
        self.strays = {}
        taken: Counter[Kind] = Counter()
        for key, booking in self.bookings.items():
            if booking.closes_node:
                self.closed = booking.doubt
            for kind, count in booking.unnamed:
                taken[kind] += count
                if kind not in self._counted:
                    self.closed_kinds[kind] = booking.doubt or "a pod holds some with no record of which"
            # A reservation runs nothing, so it cannot be using a device under another name.
            if not booking.holder and (unlisted := self.unlisted_in(booking)):
                self._close_for_stray(key, booking, unlisted)
        for book in self.devices:
            if book.device.anonymous:
                book.tenants = int(taken[book.device.kind] > 0)
                book.memory_mib = book.tenants * book.device.memory_mib
                taken[book.device.kind] -= 1
            elif book.marks or self.faults:
                self._review_fault(book)
        return self.devices

    def _review_fault(self, used: DeviceBook) -> None:
        """Only pods count. A claim overlaps them by design, and a reservation that does is planned again."""
        id = used.device.id
        self.faults.pop(id, None)
        if used.marks and used.marks.fault:
            marks = NO_MARKS
            for booking in self.bookings.values():
                if not booking.holder:
                    marks = marks.beside(self.loads_of(booking).get(id, NO_LOAD).marks or NO_MARKS)
            if marks.fault:
                self.faults[id] = marks.fault

    def _close_for_stray(self, key: str, booking: Booking, unlisted: list[str]) -> None:
        """Its pod may be on any device of the kinds that it asked for."""
        asked = {self.node.kinds_by_resource.get(name) for name, _ in booking.resources}
        for kind in dict.fromkeys(device.kind for device in self.node.devices if device.kind in asked):
            self.strays[key] = unlisted
            if kind in self._counted:  # Such a node counts slots, not devices, so the count cannot be trusted.
                self.closed_kinds[kind] = "pods hold shares of them, but its inventory is gone"
            else:
                self.closed_kinds[kind] = f"a pod holds the device {unlisted[0]!r}, which its inventory does not list"
