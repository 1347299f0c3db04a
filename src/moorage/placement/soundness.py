"""Checks a booking that was made earlier, or by someone else."""

from moorage.model.devices import Role
from moorage.model.requests import Booking
from moorage.placement.books import NO_LOAD, DeviceBook, NodeBook


def is_sound(book: NodeBook, booking: Booking, *, new: bool = False) -> bool:
    """Whether all that one of a node's bookings holds is really there for it."""
    if book.closed or any(book.free.get(name, 0) < 0 for name, _ in booking.resources):
        return False
    if any(sum(map(port.clashes_with, book.ports)) > 1 for port in booking.ports):
        return False
    if booking.volumes and any(book.over_attached(booking.volumes, booked=True)):
        return False
    if any(kind in book.closed_kinds for kind, _ in booking.unnamed):
        return False
    for share in (share for grant in booking.grants for share in grant.shares):
        used = book.device_named(share.device)
        if not used or not book.is_open(used.device):
            return False
        if used.over_committed:
            return False
        # A bundle's remainder takes a slot beside its own pods, so only a newcomer is held to these.
        if new and (used.tenants > used.device.slots or (used.sole_tenants and not _is_alone(used, booking))):
            return False
    return True


def would_be_sound(book: NodeBook, booking: Booking) -> bool:
    """The same for a booking that the node does not have yet. Claims do not count."""
    draft = book.draft(lambda _key, other: not other.claim)
    draft.add("", booking)
    return is_sound(draft, booking, new=True)


def _is_alone(used: DeviceBook, booking: Booking) -> bool:
    """Whether a device has no other booking, and each sole tenant of this one has it to itself while it runs."""
    running, most = NO_LOAD, 0
    for grant in booking.grants:
        load = running
        for share in grant.shares:
            if share.device == used.device.id:
                load = load.plus(share, used.device)
        if load.sole_tenants and load.tenants > 1:
            return False
        most = max(most, load.tenants)
        if grant.role is not Role.INIT:
            running = load
    return used.tenants <= most
