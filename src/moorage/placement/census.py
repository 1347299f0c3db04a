"""Where the pods and volumes are that rules between pods speak of. Bookings with neither never reach it."""

import itertools
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from moorage.model.presence import Labels, Presence
from moorage.model.requests import Booking, Request
from moorage.placement.probes import Probe
from moorage.placement.terms import TermIndex

Tally = NDArray[np.int32]  # By Footing, then by row.
_Key = TypeVar("_Key")

_MIN_TALLIES, _MAX_TALLIES = 400, 2048
_MAX_CELLS = 4_000_000  # Tallies times nodes, at 12 bytes each.
_CHANGES_KEPT, _CHANGES_WEIGHED = 2048, 64


class Footing(IntEnum):
    POD = 0
    SEAT = 1
    CLAIM = 2

    @staticmethod
    def of(booking: Booking) -> "Footing":
        return Footing.CLAIM if booking.claim else Footing.SEAT if booking.holder else Footing.POD


@dataclass(slots=True)
class _Crowd:
    """The bookings that have one presence."""

    places: Counter[tuple[Footing, int]] = field(default_factory=Counter)
    tallies: list[tuple[Tally, int]] = field(default_factory=list)  # Those that count it, and its weight in each.


class Census:
    def __init__(self) -> None:
        self.namespaces: dict[str, Labels] = {}
        self.namespaces_listed = True
        self.version = 0
        self.repelling = TermIndex()  # The terms of booked pods' anti-affinity.
        self.drawing = TermIndex()  # Their other terms.
        self.promises = 0  # The seats, holds and claims that it knows.
        self.seats: Counter[str] = Counter()  # By node.
        self.sociable_seats = 0  # Those with an affinity or a spread, which another pod can break by leaving.
        self.volumes: dict[str, Counter[tuple[Footing, str]]] = {}  # By id: on which nodes it is used.
        self._crowds: dict[Presence, _Crowd] = {}
        self._empty_crowds: set[Presence] = set()  # They are kept for a while, as a trial soon refills them.
        self._tallies: dict[Probe, Tally] = {}
        self._rows = 0
        self._changes: deque[tuple[Booking, int]] = deque(maxlen=_CHANGES_KEPT)  # With signs, the latest first.

    def charge(self, booking: Booking, sign: int) -> None:
        """For a booking on any node, known or not."""
        self.version += 1
        self._changes.appendleft((booking, sign))
        self.promises += sign * bool(booking.holder)
        if Footing.of(booking) is Footing.SEAT:
            _count(self.seats, booking.node, sign)
            self.sociable_seats += sign * bool(booking.presence and booking.presence.rules.required_keys())
        for volume in booking.volumes:
            _count(users := self.volumes.setdefault(volume.id, Counter()), (Footing.of(booking), booking.node), sign)
            if not users:
                del self.volumes[volume.id]

    def place(self, booking: Booking, row: int, sign: int) -> None:
        """For one on a known node."""
        if (presence := booking.presence) is None:
            return
        if row >= self._rows:
            self._forget_tallies()
        crowd, footing = self._crowds.get(presence) or self._add_crowd(presence), Footing.of(booking)
        _count(crowd.places, (footing, row), sign)
        for tally, weight in crowd.tallies:
            tally[footing, row] += sign * weight
        self.repelling.count(presence.rules.anti_affinity, sign)
        self.drawing.count((*presence.rules.affinity, *presence.rules.preferred), sign)
        if crowd.places:
            self._empty_crowds.discard(presence)
        else:
            self._retire(presence)

    def set_namespaces(self, namespaces: Mapping[str, Labels | None]) -> None:
        """None for one that is gone."""
        for name, labels in namespaces.items():
            if labels is None:
                self.namespaces.pop(name, None)
            else:
                self.namespaces[name] = labels
        self._forget_tallies()
        self.note_upheaval()

    def note_upheaval(self) -> None:
        """Something has changed that any rule may depend on."""
        self.version += 1
        self._changes.clear()

    def has_news_for(self, request: Request, since: int) -> bool:
        """False only if nothing since that version can have changed where other pods let the request go."""
        if self.version - since > len(self._changes):
            return True
        # A booking that was lifted for a trial and put back is no news. Or else each trial would cause more of them.
        net: Counter[int] = Counter()
        bookings = {}
        for booking, sign in itertools.islice(self._changes, self.version - since):
            net[id(booking)] += sign
            bookings[id(booking)] = booking
        changed = [bookings[each] for each, count in net.items() if count]
        return len(changed) > _CHANGES_WEIGHED or any(self.concerns(request, booking) for booking in changed)

    def concerns(self, request: Request, booking: Booking) -> bool:
        """Whether the booking may bar the request from other nodes than its own, or let it onto them."""
        if request.presence and booking.presence and request.presence.minds(booking.presence, self.namespaces):
            return True
        return any(used.id == own.id for used in booking.volumes for own in request.volumes if own.sole or own.unbound)

    def tally(self, probe: Probe, rows: int) -> Tally:
        """Do not change it. The first call visits each distinct presence, and it is kept up to date from then on."""
        if rows != self._rows:
            self._forget_tallies()
            self._rows = rows
        if probe not in self._tallies:
            if len(self._tallies) >= min(_MAX_TALLIES, max(_MAX_CELLS // rows, _MIN_TALLIES)):
                self._forget_tallies()
            tally = self._tallies[probe] = np.zeros((len(Footing), rows), np.int32)
            for presence, crowd in self._crowds.items():
                if weight := probe.weigh(presence, self.namespaces):
                    crowd.tallies.append((tally, weight))
                    for place, count in crowd.places.items():
                        tally[place] += weight * count
        return self._tallies[probe]

    def pods_that(self, probe: Probe) -> Iterator[tuple[Presence, int]]:
        """Each distinct presence and row."""
        for presence, crowd in self._crowds.items():
            if probe.weigh(presence, self.namespaces):
                yield from ((presence, row) for footing, row in crowd.places if footing is Footing.POD)

    def _add_crowd(self, presence: Presence) -> _Crowd:
        weighed = ((tally, probe.weigh(presence, self.namespaces)) for probe, tally in self._tallies.items())
        crowd = self._crowds[presence] = _Crowd(tallies=[(tally, weight) for tally, weight in weighed if weight])
        return crowd

    def _retire(self, presence: Presence) -> None:
        self._empty_crowds.add(presence)
        if len(self._empty_crowds) > len(self._crowds) // 2 + 64:
            while self._empty_crowds:
                del self._crowds[self._empty_crowds.pop()]

    def _forget_tallies(self) -> None:
        if self._tallies:
            self._tallies = {}
            for crowd in self._crowds.values():
                crowd.tallies = []


def _count(counter: Counter[_Key], key: _Key, sign: int) -> None:
    counter[key] += sign
    if not counter[key]:
        del counter[key]
