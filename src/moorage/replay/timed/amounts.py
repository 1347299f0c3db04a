"""How many devices a pod holds or wants, with a share counted as the larger of its parts of memory and cores."""

from collections.abc import Iterable

from moorage.model.devices import Ask, Device, Role
from moorage.model.requests import Booking, Request
from moorage.placement.books import NodeBook


def held(booking: Booking, book: NodeBook) -> float:
    parts: dict[str, float] = {}
    for grant in booking.grants:
        for share in grant.shares:
            if used := book.device_named(share.device):
                device = used.device
                part = 1 if share.sole else max(share.memory_mib / device.memory_mib, share.cores / device.cores)
                before = parts.get(device.id, 0)
                parts[device.id] = max(before, part) if grant.role is Role.INIT else min(1, before + part)
    return sum(parts.values()) + sum(count for _, count in booking.unnamed)


class Appetites:
    """What requests would hold of the roomiest devices that they accept."""

    def __init__(self, books: Iterable[NodeBook]) -> None:
        devices = (used.device for book in books for used in book.devices)
        self._builds = list({(d.kind, d.model, d.memory_mib, d.cores, d.anonymous): d for d in devices}.values())
        self._known: dict[Request, float] = {}

    def of(self, request: Request) -> float:
        if (amount := self._known.get(request)) is None:
            running = sum(self._of_ask(ask) for ask in request.asks if ask.role is not Role.INIT)
            amount = self._known[request] = max([running, *map(self._of_ask, request.asks)])
        return amount

    def _of_ask(self, ask: Ask) -> float:
        suitable = (device for device in self._builds if device.kind == ask.kind and ask.selector.accepts(device.model))
        return ask.count * min([1, *(_part(ask, device) for device in suitable)])


def _part(ask: Ask, device: Device) -> float:
    if ask.alone or device.anonymous:
        return 1
    return max(ask.memory_on(device.memory_mib) / device.memory_mib, ask.cores_on(device.cores) / device.cores)
