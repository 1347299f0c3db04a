"""Tries a set of moves in the ledger, by every rule, and takes it out again. Searches and the leader both end here."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from moorage.eviction.moves.clearing import has_room
from moorage.model.occupants import Occupant
from moorage.model.quotas import Account
from moorage.model.requests import Booking, Request
from moorage.placement.fit import fit
from moorage.placement.ledger import Ledger
from moorage.placement.preferences import tightest
from moorage.placement.quotas import Excess
from moorage.placement.steps import finish
from moorage.planning.planner import Planner, Problem


@dataclass(frozen=True, slots=True)
class Want:
    """A pod or gang that waits. A pod is the only member of its problem."""

    problem: Problem
    account: Account
    excess: Callable[[Sequence[tuple[Account, Booking]]], Excess | None]  # A limit that these would pass together.
    is_gang: bool = False


class Traveller(NamedTuple):
    pod: Occupant
    request: Request


class Move(NamedTuple):
    pod: Occupant
    request: Request
    source: Booking
    destination: Booking


class Moves(NamedTuple):
    moves: tuple[Move, ...]
    places: tuple[Booking, ...]  # The newcomer's.


class Failure(NamedTuple):
    text: str
    pod: Occupant | None = None  # The one that has no destination, if that is the cause.


# Places that a pod might take as the ledger stands, best first.
Destinations = Callable[[Traveller], Iterable[Booking]]


def try_moves(
    ledger: Ledger,
    planner: Planner,
    want: Want,
    travellers: Sequence[Traveller],
    destinations: Destinations,
    fixed: Mapping[str, Booking] = {},
) -> Moves | Failure:
    """`fixed` has the destinations that are settled already, by uid. The newcomer must leave them alone."""
    sources = {pod.uid: ledger.bookings[pod.uid] for pod, _ in travellers}
    # A destination must be free now, and not only once another of these pods has left.
    before = {booking.node: ledger.nodes[booking.node].draft() for booking in sources.values()}
    with ledger.without(sources), _booking(ledger) as book:
        with _booking(ledger) as keep_clear:
            for booking in fixed.values():
                keep_clear(booking)
            places = _places(ledger, planner, want, list(before))
        if not places:
            return Failure("it would not fit after these moves")
        charges = [(want.account, place) for place in places]
        if excess := want.excess(charges):
            return Failure(f"it would be {excess}")
        for place in places:
            book(place)
        moves = []
        for traveller in travellers:
            pod, request = traveller
            excess = None
            for place in destinations(traveller):
                node, was = ledger.nodes[place.node], before.get(place.node)
                if (
                    ledger.admits(request, node)
                    and has_room(node, place)
                    and (not was or has_room(was, place, pod.uid))
                ):
                    if account := sources[pod.uid].account:
                        if excess := want.excess([*charges, (account, place)]):
                            continue  # A device of another model may count differently.
                        charges.append((account, place))
                    book(place)
                    moves.append(Move(pod, request, sources[pod.uid], place))
                    break
            else:
                if excess:
                    return Failure(f"the replacement of pod {pod} would be {excess}", pod)
                return Failure(f"there is no room for pod {pod} to go to", pod)
    # The replacements may be placed first, and the newcomer's own rules may mind where they are.
    with ledger.without(sources), _booking(ledger) as book:
        for move in moves:
            book(move.destination)
        if not want.is_gang and not _places(ledger, planner, want, [places[0].node]):
            return Failure("it would not fit after these moves")
    return Moves(tuple(moves), tuple(places))


def _places(ledger: Ledger, planner: Planner, want: Want, nodes: Sequence[str]) -> list[Booking]:
    if want.is_gang:
        plan = finish(planner.plan(want.problem))
        return list(plan.values()) if isinstance(plan, dict) else []
    (request,) = want.problem.wanted.values()
    for book in map(ledger.nodes.__getitem__, nodes):
        if ledger.admits(request, book) and (booking := fit(book, request, tightest)):
            return [booking]
    return []


@contextmanager
def _booking(ledger: Ledger) -> Iterator[Callable[[Booking], None]]:
    """What is booked with the function that this gives is released at the end."""
    keys: list[str] = []

    def book(booking: Booking) -> None:
        keys.append(f"trial {len(ledger.bookings)}")
        ledger.book(keys[-1], replace(booking, account=None))

    try:
        yield book
    finally:
        for key in keys:
            ledger.release(key)
