"""Placement groups: keeps their bundles reserved, and runs pods inside them."""

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from moorage.gangs.bundles import fit_inside, within_limits
from moorage.gangs.gang import NO_VERDICT, Gang, Member, Seat, Verdict
from moorage.gangs.reservations import Reservations, key_of
from moorage.model.gangs import Bundle, Obstacle, State
from moorage.model.requests import Booking, Request
from moorage.placement.books import NodeBook
from moorage.placement.fit import booking_on

Bind = Callable[[Gang, Member, Booking], None]


class Groups:
    def __init__(self, reservations: Reservations, bind: Bind) -> None:
        self._reservations = reservations
        self._ledger = reservations.ledger
        self._bind = bind

    def reserve(self, gang: Gang) -> None:
        """Put in the ledger what its pods leave of each bundle that has a place. Nothing new is taken."""
        if gang.spec:
            self._match_seats(gang, gang.spec.bundles)
            tenants = self._tenants(gang)
            for seat in gang.seats.values():
                # A bundle that was placed again may have returned to its pods' node, but on other devices.
                own = _devices_of(seat.booking) if seat.booking else set()
                pods = tenants.get((gang.tenancy(seat.rank), seat.node), ())
                self._reservations.set_tenants(gang, seat, tuple(pod for pod in pods if _devices_of(pod) <= own))

    def tidy(self, gang: Gang, now: float) -> None:
        """After `reserve`: review the bundles, seat the pods that wait, and say what must be planned."""
        if gang.spec is None:
            self._reservations.drop(gang, *gang.seats.values())
            gang.enter(State.PENDING, now)
            return
        in_use = {member.tenancy for member in gang.members.values() if member.active}
        for seat in gang.seats.values():
            if seat.short or (seat.node and seat.node in gang.suspect_nodes):
                self._review(gang, seat, in_use=gang.tenancy(seat.rank) in in_use)
        unplaced = [seat for seat in gang.seats.values() if not seat.node]
        short = next((seat for seat in gang.seats.values() if seat.short), None)
        if not unplaced and not short:
            gang.enter(State.CREATED, now)
        elif gang.state is State.CREATED:
            gang.enter(State.RESCHEDULING, now)
        if unplaced:
            gang.wishes = [unplaced]
        elif short:
            text = f"has lost room of bundle {short.rank} on {short.node}, and stays there while pods run in it"
            gang.verdict = Verdict(Obstacle.INCOMPLETE, text)
        else:
            gang.verdict = NO_VERDICT
        self._admit(gang, gang.spec.bundles, now)

    def _match_seats(self, gang: Gang, bundles: tuple[Bundle, ...]) -> None:
        self._reservations.drop(gang, *(seat for seat in gang.seats.values() if not 0 <= seat.rank < len(bundles)))
        for rank, bundle in enumerate(bundles):
            seat = gang.seats.get(rank) or gang.seats.setdefault(rank, Seat(rank))
            if seat.request and seat.request != bundle.request:
                if replace(seat.request, rules=bundle.request.rules) != bundle.request:
                    self._reservations.vacate(gang, seat)
                gang.suspect_nodes.add(seat.node)
            seat.request = bundle.request
            if seat.node and not seat.booking:  # Restored. Its pods may be running, so there need be no room.
                book = self._ledger.nodes.get(seat.node)
                if booking := book and booking_on(book, bundle.request, seat.devices):
                    self._reservations.reserve(gang, seat, booking)
                    gang.suspect_nodes.add(seat.node)
                else:
                    self._reservations.vacate(gang, seat)

    def _tenants(self, gang: Gang) -> dict[tuple[str, str], list[Booking]]:
        tenants: dict[tuple[str, str], list[Booking]] = {}
        for member in gang.members.values():
            if member.node and (booking := self._ledger.bookings.get(member.uid)):
                tenants.setdefault((member.tenancy, member.node), []).append(booking)
        return tenants

    def _review(self, gang: Gang, seat: Seat, *, in_use: bool) -> None:
        book = self._ledger.nodes.get(seat.node)
        driven_out = bool(book and seat.request and _drives_out(book, seat.request))
        # Pods on an unreachable node never finish terminating, so there only those that still run keep the bundle.
        if book and seat.tenants and (in_use or not driven_out):
            seat.short = driven_out or not self._reservations.has_its_room(gang, seat)
        elif self._reservations.still_holds(gang, seat):
            seat.short = False
        else:
            self._reservations.vacate(gang, seat)

    def _admit(self, gang: Gang, bundles: tuple[Bundle, ...], now: float) -> None:
        refused: dict[tuple[Request, int | None], Verdict] = {}
        for member in sorted((m for m in gang.members.values() if not m.node), key=lambda member: member.order):
            declaration, request, member.verdict = member.declaration, member.request, NO_VERDICT
            if declaration.problem:
                member.verdict = Verdict(Obstacle.INVALID, f"cannot take the pod: {declaration.problem}")
            elif declaration.instance and declaration.awaited:
                member.verdict = Verdict(Obstacle.INCOMPLETE, f"cannot take the pod yet: {declaration.awaited}")
            elif declaration.bundle is not None and declaration.bundle >= len(bundles):
                text = f"has bundles 0 to {len(bundles) - 1}, but the pod's moorage.dev/bundle is {declaration.bundle}"
                member.verdict = Verdict(Obstacle.INVALID, text)
            elif member.retry_at > now:
                member.verdict = Verdict(Obstacle.REFUSED, f"has room, but {member.refusal}")
                gang.wake_by(member.retry_at, now)
            elif request and gang.state is not State.PENDING and gang.saved_revision == gang.revision:
                wish = (request, declaration.bundle)
                if wish not in refused and not self._seat_tenant(gang, bundles, member, request):
                    refused[wish] = self._why_not(gang, bundles, member, request)
                member.verdict = refused.get(wish, NO_VERDICT)

    def _seat_tenant(self, gang: Gang, bundles: tuple[Bundle, ...], member: Member, request: Request) -> bool:
        for seat in _choices(gang, member):
            key = key_of(gang, seat)
            if not seat.booking or not within_limits(bundles[seat.rank], left := self._ledger.bookings[key], request):
                continue
            book = self._ledger.nodes[seat.node]
            allowed = self._ledger.admits(request, book)
            if allowed and (booking := fit_inside(_without(book, key), seat.booking, left, request)):
                self._ledger.book(member.uid, booking := replace(booking, account=member.account))
                self._reservations.set_tenants(gang, seat, (*seat.tenants, booking))
                member.tenancy = gang.tenancy(seat.rank)
                self._bind(gang, member, booking)
                return True
        return False

    def _why_not(self, gang: Gang, bundles: tuple[Bundle, ...], member: Member, request: Request) -> Verdict:
        index = member.declaration.bundle
        which, large_enough = "any bundle" if index is None else f"bundle {index}", False
        for seat in _choices(gang, member):
            if not seat.booking:
                return NO_VERDICT  # The group's own says why.
            book = self._ledger.nodes[seat.node]
            empty = book.draft(lambda _key, _booking: False)
            if within_limits(bundles[seat.rank], seat.booking, request) and fit_inside(
                empty, seat.booking, seat.booking, request
            ):
                large_enough = True
                if self._ledger.admits(request, book):
                    return Verdict(Obstacle.INCOMPLETE, f"has no room left for the pod in {which}")
        if large_enough:
            rules = "rules about nodes and other pods" if request.minds_others else "node rules"
            return Verdict(Obstacle.INCOMPLETE, f"has {which} only where the pod's {rules} do not let it run")
        return Verdict(Obstacle.INVALID, f"cannot take the pod, which asks for more than {which} holds")


def _choices(gang: Gang, member: Member) -> Iterator[Seat]:
    declaration = member.declaration
    if declaration.bundle is not None:
        yield gang.seats[declaration.bundle]
        return
    if declaration.rank in gang.seats:
        yield gang.seats[declaration.rank]
    yield from gang.seats.values()


def _devices_of(booking: Booking) -> set[str]:
    return {share.device for grant in booking.grants for share in grant.shares}


def _without(book: NodeBook, reservation: str) -> NodeBook:
    return book.draft(lambda key, booking: key != reservation and not booking.claim)


def _drives_out(book: NodeBook, request: Request) -> bool:
    return any(taint.effect == "NoExecute" and not request.rules.tolerates(taint) for taint in book.node.taints)
