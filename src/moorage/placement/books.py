"""Exact accounts of what is promised on one node."""

from collections import Counter
from collections.abc import Callable, Sequence

from msgspec import Struct

from moorage.model.devices import WHOLE_CORES, Device, Grant, Kind, Role
from moorage.model.nodes import Node
from moorage.model.requests import Booking
from moorage.model.rules import HostPort


class Load(Struct, frozen=True, gc=False):
    """What a pod takes of one device."""

    memory_mib: int = 0
    cores: int = 0
    tenants: int = 0
    sole_tenants: int = 0  # Those that asked for the device alone.

    def plus(self, memory_mib: int, cores: int) -> "Load":
        sole = self.sole_tenants + (cores >= WHOLE_CORES)
        return Load(self.memory_mib + memory_mib, self.cores + cores, self.tenants + 1, sole)

    def at_least(self, other: "Load") -> "Load":
        return Load(
            max(self.memory_mib, other.memory_mib),
            max(self.cores, other.cores),
            max(self.tenants, other.tenants),
            max(self.sole_tenants, other.sole_tenants),
        )


NO_LOAD = Load()


def peak_loads(grants: Sequence[Grant]) -> dict[str, Load]:
    """The most that a pod's containers hold of each device at any one time."""
    running: dict[str, Load] = {}
    starting: dict[str, Load] = {}
    for grant in grants:
        loads = dict(running) if grant.role is Role.INIT else running
        for share in grant.shares:
            loads[share.device] = loads.get(share.device, NO_LOAD).plus(share.memory_mib, share.cores)
        if grant.role is Role.INIT:
            for device, load in loads.items():
                starting[device] = load.at_least(starting.get(device, NO_LOAD))
    for device, load in starting.items():
        running[device] = load.at_least(running.get(device, NO_LOAD))
    return running


class DeviceBook:
    """One device and the sum of its tenants' loads."""

    __slots__ = ("cores", "device", "memory_mib", "position", "sole_tenants", "tenants")

    def __init__(self, device: Device, position: int) -> None:
        self.device = device
        self.position = position  # Among its node's devices.
        self.memory_mib = self.cores = self.tenants = self.sole_tenants = 0

    @property
    def share_taken(self) -> float:
        """The larger of its memory and core shares."""
        cores = 1 if self.sole_tenants else self.cores / self.device.cores
        return max(self.memory_mib / self.device.memory_mib, cores)

    def add(self, load: Load, sign: int) -> None:
        self.memory_mib += sign * load.memory_mib
        self.cores += sign * load.cores
        self.tenants += sign * load.tenants
        self.sole_tenants += sign * load.sole_tenants


class NodeBook:
    """One node and the sum of its bookings. Facts are recorded as they are, even when they over-commit it."""

    __slots__ = (
        "_by_id",
        "_counted",
        "bookings",
        "closed",
        "closed_kinds",
        "devices",
        "free",
        "node",
        "ports",
        "row",
        "strays",
    )

    def __init__(self, node: Node, row: int, bookings: dict[str, Booking]) -> None:
        self.node = node
        self.row = row  # In the ledger's arrays.
        self.bookings = bookings
        self.free = dict(node.allocatable)
        self.ports: list[HostPort] = []
        self.devices = [DeviceBook(device, position) for position, device in enumerate(node.devices)]
        self.closed = ""  # Why nothing may be placed here.
        self.closed_kinds: dict[Kind, str] = {}  # Why no device of a kind may be given out.
        self.strays: dict[str, list[str]] = {}  # Bookings that close a kind, and the unlisted devices that they name.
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
        return touched

    def unlisted_in(self, booking: Booking) -> list[str]:
        """The devices that a booking names and the node does not list."""
        return [share.device for grant in booking.grants for share in grant.shares if share.device not in self._by_id]

    def device_named(self, id: str) -> DeviceBook | None:
        return self._by_id.get(id)

    def draft(self, keep: Callable[[str, Booking], bool] | None = None) -> "NodeBook":
        """A copy to try things on, with all of the bookings or those that `keep` accepts."""
        kept = {key: booking for key, booking in self.bookings.items() if not keep or keep(key, booking)}
        return NodeBook(self.node, self.row, kept)

    def unclaimed(self) -> "NodeBook":
        """The node without what is claimed for a waiting gang. It may be this very book, so do not change it."""
        if any(booking.claim for booking in self.bookings.values()):
            return self.draft(lambda _key, booking: not booking.claim)
        return self

    def is_open(self, device: Device) -> bool:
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
        touched, loads = [], peak_loads(booking.grants)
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
        return self.devices

    def _close_for_stray(self, key: str, booking: Booking, unlisted: list[str]) -> None:
        """Its pod may be on any device of the kinds that it asked for."""
        asked = {self.node.kinds_by_resource.get(name) for name, _ in booking.resources}
        for kind in dict.fromkeys(device.kind for device in self.node.devices if device.kind in asked):
            self.strays[key] = unlisted
            if kind in self._counted:  # Such a node counts slots, not devices, so the count cannot be trusted.
                self.closed_kinds[kind] = "pods hold shares of them, but its inventory is gone"
            else:
                self.closed_kinds[kind] = f"a pod holds the device {unlisted[0]!r}, which its inventory does not list"
