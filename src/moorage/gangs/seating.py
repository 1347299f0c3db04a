"""Matches a gang's pods to its seats, as pods come and go."""

from collections.abc import Callable, Hashable, Sequence

from moorage.gangs.gang import Gang, Member, Seat
from moorage.gangs.reservations import Reservations
from moorage.gangs.roll import Roll, in_rank_order, ranks_for


class Seating:
    def __init__(self, reservations: Reservations) -> None:
        self._reservations = reservations
        self._nodes = reservations.ledger.nodes

    def follow(self, gang: Gang, roll: Roll) -> None:
        """Empty the seats of pods that are gone, and give one to each pod that runs."""
        by_name = {member.name: member for member in gang.members.values()}
        for seat in list(gang.seats.values()):
            if seat.member and gang.members.get(seat.member.uid) is not seat.member:
                seat.member = None
            if not seat.member and (namesake := by_name.get(seat.pod)) and namesake.node:
                seat.member = namesake
            if seat.member and seat.member.succeeded:
                gang.finishers = {seat.member.owner, *(gang.finishers if gang.finished else ())}
                gang.finished += 1
                self._reservations.drop(gang, seat)
            elif seat.member and seat.member.node and (seat.member.active or seat.member.node == seat.node):
                # A pod that is leaving must not draw its seat back to a domain which the gang has given up.
                self._occupy(gang, seat, seat.member)
        strangers = in_rank_order(unseated(gang, roll.running))
        for seat, member in self._pair(gang, strangers):
            self._occupy(gang, seat, member)
        strangers = unseated(gang, strangers)
        for member, rank in zip(strangers, ranks_for(strangers, gang.seats), strict=True):
            self._occupy(gang, gang.seats.setdefault(rank, Seat(rank)), member)

    def fill(self, gang: Gang, candidates: Sequence[Member]) -> None:
        """Give the empty seats to pods that wait."""
        for seat, member in self._pair(gang, unseated(gang, candidates)):
            guess = gang.guess_from(member.request) if seat.expected and member.request else member.request
            if seat.expected and seat.request not in (member.request, guess):
                # The guess was wrong, and will be as wrong for the others.
                for other in gang.seats.values():
                    if other.expected and not other.member:
                        self._reservations.release(gang, other)
                        other.request = guess
            if seat.pod != member.name:
                gang.revision += 1
            seat.member, seat.pod = member, member.name
        for seat in gang.seats.values():
            if seat.member and not seat.member.node and seat.request != seat.member.request:
                self._reservations.release(gang, seat)
                seat.request = seat.member.request

    def is_lost(self, seat: Seat) -> bool:
        """Whether it has no pod, or one that will not run again."""
        member = seat.member
        if member is None:
            return True
        return not member.active or member.node not in self._nodes if member.node else member.request is None

    def _occupy(self, gang: Gang, seat: Seat, member: Member) -> None:
        self._reservations.release(gang, seat)
        self._reservations.locate(gang, seat, member.node)
        seat.member, seat.pod, seat.request = member, member.name, member.request
        seat.expected &= member.binding

    def _pair(self, gang: Gang, members: Sequence[Member]) -> list[tuple[Seat, Member]]:
        """A member takes the lost seat of its name, or else of its rank, or else one for the same request, or any."""
        seats = [seat for _, seat in sorted(gang.seats.items()) if self.is_lost(seat)] if members else []
        likenesses: list[tuple[Callable[[Seat], Hashable], Callable[[Member], Hashable]]] = [
            (lambda seat: seat.pod, lambda member: member.name),
            (lambda seat: seat.rank, lambda member: member.declaration.rank),
            (lambda seat: seat.request, lambda member: member.request),
            (lambda _seat: None, lambda _member: None),
        ]
        pairs: dict[Seat, Member] = {}
        for of_seat, of_member in likenesses:
            offers: dict[Hashable, list[Seat]] = {}
            for seat in reversed(seats):
                if seat not in pairs:
                    offers.setdefault(of_seat(seat), []).append(seat)
            rest = []
            for member in members:
                if offer := offers.get(of_member(member)):
                    pairs[offer.pop()] = member
                else:
                    rest.append(member)
            members = rest
        return list(pairs.items())


def unseated(gang: Gang, members: Sequence[Member]) -> list[Member]:
    seated = {seat.member for seat in gang.seats.values()}
    return [member for member in members if member not in seated]
