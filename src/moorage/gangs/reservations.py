"""Seats in the ledger: room that is kept for a gang while no pod holds it."""

from collections import Counter
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from moorage.gangs.bundles import remainder
from moorage.gangs.gang import Gang, Member, Seat
from moorage.model.presence import NO_POD_RULES
from moorage.model.requests import Booking, Request
from moorage.placement.books import NodeBook
from moorage.placement.fit import booking_on, device_indexes, fit
from moorage.placement.labels import Verdict
from moorage.placement.ledger import Ledger
from moorage.placement.preferences import member_preference
from moorage.placement.soundness import is_sound, would_be_sound
from moorage.planning.network import is_cut_off, networked

_BY_ORDER = frozenset({Verdict.POD_AFFINITY, Verdict.SPREAD})  # Whether these hold depends on who came first.


def key_of(gang: Gang, seat: Seat) -> str:
    return f"seat {seat.rank} of {gang.key[0]}/{gang.key[1]}"


class Reservations:
    def __init__(
        self, ledger: Ledger, room_freed: Callable[[str], None], is_allowed: Callable[[Gang, Seat, Booking], bool]
    ) -> None:
        """`is_allowed` says whether quotas and queues let a seat have that booking."""
        self._is_allowed = is_allowed
        self.ledger = ledger
        self._room_freed = room_freed
        self._seats_on: dict[str, Counter[Gang]] = {}

    def gangs_on(self, node: str) -> list[Gang]:
        return list(self._seats_on.get(node, ()))

    def locate(self, gang: Gang, seat: Seat, node: str) -> None:
        """Note where a seat is, without reserving anything."""
        if node == seat.node:
            return
        if seat.node:
            here = self._seats_on[seat.node]
            here[gang] -= 1
            if not here[gang]:
                del here[gang]
            if not here:
                del self._seats_on[seat.node]
        if node:
            self._seats_on.setdefault(node, Counter())[gang] += 1
        seat.node, seat.devices = node, ()

    def reserve(self, gang: Gang, seat: Seat, booking: Booking) -> None:
        self.locate(gang, seat, booking.node)
        if booking.account is None:
            booking = replace(booking, account=gang.account_of(seat))
        seat.booking, seat.tenants = booking, ()
        if book := self.ledger.nodes.get(booking.node):
            seat.devices = device_indexes(book, booking)
        self.ledger.book(key_of(gang, seat), replace(booking, holder=gang.title))

    def reserve_again(self, gang: Gang, seat: Seat) -> None:
        """Reserve the seat's own node, on the same devices if they are free. With no room or no right, it loses it."""
        if seat.expected and seat.request and not seat.member:
            seat.request = gang.guess_from(seat.request)
        book, request = self.ledger.nodes.get(seat.node), seat.request
        if book and request and self._allows(gang, seat, request, book):
            booking = booking_on(book, request, seat.devices)
            if not booking or not would_be_sound(book, booking) or self._lacks_network(gang, booking):
                if seat.node in self.ledger.unnetworked and _spans_nodes(gang):
                    request = networked(request)
                booking = fit(book.unclaimed(), request, member_preference(request))
            if booking and self._is_allowed(gang, seat, booking):
                self.reserve(gang, seat, booking)
                return
        elif book and request and (terms := _terms(request, Verdict.POD_AFFINITY)):
            # Those that must be together are planned again together, unless one of them runs and so fixes the domain.
            alike = [other for other in gang.seats.values() if _terms(other.request, Verdict.POD_AFFINITY) == terms]
            if not any(map(_is_taken, alike)) and Verdict.POD_AFFINITY in self._rules_broken(request, book, ()):
                for other in alike:
                    self.vacate(gang, other)
        self.vacate(gang, seat)

    def set_tenants(self, gang: Gang, seat: Seat, tenants: tuple[Booking, ...]) -> None:
        """Pods are booked in their own right, so a bundle reserves only what they leave of it."""
        if seat.booking and tenants != seat.tenants:
            seat.tenants = tenants
            left = remainder(seat.booking, tenants) if tenants else seat.booking
            self.ledger.book(key_of(gang, seat), replace(left, holder=gang.title))

    def hand_over(self, gang: Gang, seat: Seat, member: Member) -> Booking:
        booking, seat.booking = seat.booking, None
        assert booking
        self.ledger.hand_over(key_of(gang, seat), member.uid, booking)
        return booking

    def release(self, gang: Gang, seat: Seat) -> None:
        if seat.booking:
            self.ledger.release(key_of(gang, seat))
            self._room_freed(seat.node)
            seat.booking, seat.tenants, seat.short = None, (), False

    def vacate(self, gang: Gang, seat: Seat) -> None:
        self.release(gang, seat)
        self.locate(gang, seat, "")

    def drop(self, gang: Gang, *seats: Seat) -> None:
        for seat in seats:
            self.vacate(gang, seat)
            del gang.seats[seat.rank]

    def has_its_room(self, gang: Gang, seat: Seat) -> bool:
        """Other schedulers cannot see reservations, and devices fail."""
        book = self.ledger.nodes.get(seat.node)
        return bool(book and is_sound(book.unclaimed(), self.ledger.bookings[key_of(gang, seat)]))

    def still_holds(self, gang: Gang, seat: Seat) -> bool:
        if seat.booking and self._lacks_network(gang, seat.booking):
            return False
        book = self.ledger.nodes.get(seat.node)
        return bool(
            book and seat.request and self._allows(gang, seat, seat.request, book) and self.has_its_room(gang, seat)
        )

    def is_tied(self, gang: Gang, is_lost: Callable[[Seat], bool]) -> bool:
        """Whether a seat that stays holds a device with a network fault."""
        if not self.ledger.unnetworked:
            return False
        bookings = (
            seat.booking or (self.ledger.bookings.get(seat.member.uid) if seat.member and not is_lost(seat) else None)
            for seat in gang.seats.values()
        )
        return any(is_cut_off(self.ledger, booking) for booking in bookings if booking)

    def _allows(self, gang: Gang, seat: Seat, request: Request, book: NodeBook) -> bool:
        if not self.ledger.labels.allows(request.rules, book.row):
            return False
        broken = self._rules_broken(request, book, [seat]) if request.minds_others else set()
        return broken <= _BY_ORDER and all(self._holds_in_turn(gang, seat, request, book, rule) for rule in broken)

    def _holds_in_turn(self, gang: Gang, seat: Seat, request: Request, book: NodeBook, rule: Verdict) -> bool:
        """It may have come first in its plan, and then only those that have the same rule are bound to it."""
        terms = _terms(request, rule)
        alike = {other for other in gang.seats.values() if other is not seat and _terms(other.request, rule) == terms}
        # Seats are reserved again in any order, and a spread may be even only once they all are.
        coming = [s for s in alike if not (s.booking or _is_taken(s))] if rule is Verdict.SPREAD else []
        return rule not in self._rules_broken(request, book, set(gang.seats.values()) - alike, coming)

    def _rules_broken(
        self, request: Request, book: NodeBook, without: Iterable[Seat], coming: Iterable[Seat] = ()
    ) -> set[Verdict]:
        survey = self.ledger.survey(for_seat=True)
        for seat in without:
            if seat.booking and (home := self.ledger.nodes.get(seat.node)):
                survey.add(seat.booking, home.row, -1)
        for seat in coming:
            if seat.request and (home := self.ledger.nodes.get(seat.node)):
                survey.add(Booking(node=seat.node, presence=seat.request.presence), home.row)
        return {verdict for verdict, barred in survey.bars(request) if barred[book.row]}

    def _lacks_network(self, gang: Gang, booking: Booking) -> bool:
        return is_cut_off(self.ledger, booking) and _spans_nodes(gang)


def _is_taken(seat: Seat) -> bool:
    return bool(seat.member and seat.member.node)


def _terms(request: Request | None, rule: Verdict) -> tuple[object, ...]:
    rules = request.presence.rules if request and request.presence else NO_POD_RULES
    return rules.spreads if rule is Verdict.SPREAD else rules.affinity


def _spans_nodes(gang: Gang) -> bool:
    return len({seat.node for seat in gang.seats.values() if seat.node}) > 1
