"""Keeps room for large pods as it comes free, so that small ones cannot starve them.

A reservation is a tentative hold that waits only for running pods, never for other kept room. A gang's claim may be
staked over it later: then the pod still takes its room when that is free, and gives it up if the gang is ahead in line.
"""

import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass

from msgspec import Struct

from moorage.dialects.disruption import seconds_of
from moorage.eviction.moves.clearing import clear
from moorage.eviction.moves.survey import PER_TENANT, Survey
from moorage.eviction.terms import bulk_of
from moorage.gangs.gang import Gang
from moorage.model.requests import Booking, Request
from moorage.placement.books import NodeBook
from moorage.scheduler.deciding.limits import excess_over_limits
from moorage.scheduler.deciding.lines import Line, Lines
from moorage.scheduler.deciding.remedy import Remedy
from moorage.scheduler.settings import Settings
from moorage.scheduler.state.cluster import Cluster
from moorage.scheduler.state.pending import PendingPod

_NODES_COMPARED, _NODES_TRIED = 2, 32
_SEARCHES_PER_SLICE = 4
_REST_SECONDS, _RECHECK_SECONDS = 20.0, 600.0
_WORTH_MOVING = 0.25  # How much less must stand in a reservation's way elsewhere.


class Limits(Struct, frozen=True, kw_only=True):
    patience_seconds: float = 30  # How long a pod waits before room is kept for it.
    most_pods: int = 32
    device_share: float


@dataclass(slots=True, eq=False)
class _Place:
    booking: Booking
    debt: float  # How much stands in its way.


class Reserver(Remedy):
    def __init__(self, cluster: Cluster, lines: Lines, settings: Settings, stirred: Callable[[], None]) -> None:
        self.limits = Limits(device_share=settings.reserve_fraction)
        self._cluster = cluster
        self._lines = lines
        self._enabled = settings.reserve
        self._stirred = stirred
        self._ledger, self._holds = cluster.ledger, cluster.holds
        self._survey = Survey(cluster.ledger)
        self._stuck: dict[Hashable, Line] = {}
        self._places: dict[PendingPod, _Place] = {}
        self._hopeless: dict[Request, int] = {}  # No node could ever take it, as of this count of node changes.
        self._gained: set[str] = set()
        self._due_at = self._recheck_at = math.inf
        self._rests_until = -math.inf

    def line_stuck(self, line: Line) -> None:
        if self._enabled and _whole_devices(line.request) > 1:
            self._stuck[line.key] = line
            if not self._is_hopeless(line.request):
                self._wake()

    def gang_stuck(self, gang: Gang) -> None:
        if claimed := {place.booking.node for place in self._places.values()} & self._cluster.keeper.claim.nodes:
            self._gained |= claimed
            self._wake()

    def pod_left(self, pod: PendingPod) -> None:
        """What has been drained for it goes straight to the next in line, before small pods can fill it."""
        if (place := self._places.pop(pod, None)) is None:
            return
        taken = self._ledger.bookings.get(pod.ref.uid)
        if self._is_ours(pod) and not (taken and taken.node == place.booking.node):
            alike = (line.pods.values() for line in self._stuck.values() if line.pods and line.first().need == pod.need)
            waiting = (other for pods in alike for other in pods if other.ref.uid not in self._holds.by_heir)
            heir = min(waiting, key=lambda other: other.order, default=None)
            if heir and self._may_have(heir, place.booking):
                self._keep(heir, place)
        self._wake()

    def node_gained(self, name: str) -> None:
        if self._places:
            self._gained.add(name)
            self._wake()
        elif self._stuck and not all(self._is_hopeless(line.request) for line in self._stuck.values()):
            self._wake()

    def due_at(self) -> float:
        return self._due_at

    def work(self) -> None:
        now = self._cluster.now()
        self._due_at, self._rests_until = math.inf, now + _REST_SECONDS
        gained, self._gained = self._gained, set()
        if recheck := now >= self._recheck_at:
            self._recheck_at = math.inf
        self._review(None if recheck else gained)
        self._improve(gained)
        self._serve(self._oldest(now))
        self._put_in_order()
        self._gained.clear()  # By its own changes.
        if self._places:
            self._recheck_at = min(self._recheck_at, now + _RECHECK_SECONDS)
            self._due_at = min(self._due_at, self._recheck_at)

    def _wake(self) -> None:
        if self._due_at > self._rests_until:
            self._due_at = self._rests_until
            self._stirred()

    def _review(self, nodes: set[str] | None) -> None:
        """Measure the reservations on these nodes, or all, and drop those that can no longer come true."""
        for pod, place in list(self._places.items()):
            if not (self._is_ours(pod) and self._lines.line_of(pod)):
                self._release(pod)
            elif nodes is None or place.booking.node in nodes:
                book = self._ledger.nodes.get(place.booking.node)
                if book is None or (now := self._place_on(book, pod)) is None:
                    self._release(pod)
                elif now.booking == place.booking:
                    place.debt = now.debt
                else:
                    self._keep(pod, now)

    def _oldest(self, now: float) -> list[PendingPod]:
        """The large pods that have waited long enough, in the order of their turns."""
        self._stuck = {key: line for key, line in self._stuck.items() if line.pods}
        requests = {line.request for line in self._stuck.values()}
        self._hopeless = {request: as_of for request, as_of in self._hopeless.items() if request in requests}
        most, ripe = self.limits.most_pods, []
        for line in self._stuck.values():
            for pod in () if self._is_hopeless(line.request) else line.in_order(most):
                if (ripe_at := (seconds_of(pod.order[1]) or 0) + self.limits.patience_seconds) > now:
                    self._due_at = min(self._due_at, ripe_at)
                elif pod in self._places or pod.ref.uid not in self._holds.by_heir:
                    ripe.append(pod)
        return sorted(ripe, key=lambda pod: pod.order)

    def _serve(self, pods: list[PendingPod]) -> None:
        left = self.limits.device_share * self._survey.device_count() if pods else 0
        served: set[PendingPod] = set()
        refused: set[object] = set()
        searches = 0
        for pod in pods:
            size = _whole_devices(_request(pod))
            if len(served) >= self.limits.most_pods or (served and size > left):
                break
            if pod not in self._places and (pod.need, pod.account) not in refused:
                if searches == _SEARCHES_PER_SLICE:
                    self._due_at = self._rests_until
                    continue
                if place := self._seek(pod):
                    searches += 1
                    self._keep(pod, place)
                else:
                    refused.add((pod.need, pod.account))
            if pod in self._places:
                served.add(pod)
                left -= size
        for pod in [pod for pod in self._places if pod not in served]:
            self._release(pod)

    def _seek(self, pod: PendingPod) -> _Place | None:
        line, ledger = self._lines.line_of(pod), self._ledger
        request = line.request if line else _request(pod)
        rows, _ = self._survey.nearest(request)
        if not len(rows):
            self._hopeless[request] = ledger.node_changes
        places: list[_Place] = []
        books = (book for row in rows.tolist() if not self._holds.heirs_on((book := ledger.rows[row]).node.name))
        for book, _ in zip(books, range(_NODES_TRIED), strict=False):
            if place := self._place_on(book, pod):
                places.append(place)
                if len(places) == _NODES_COMPARED:
                    break
        return min(places, key=lambda place: place.debt, default=None)

    def _improve(self, nodes: Iterable[str]) -> None:
        """Offer each node that has gained room to the reservation that is the furthest from coming true."""
        for node in sorted(nodes):
            if self._holds.heirs_on(node) or (book := self._ledger.nodes.get(node)) is None:
                continue
            loads, allocatable = sorted(used.share_taken for used in book.devices), book.node.allocatable
            tried = set()
            for pod, place in sorted(self._places.items(), key=lambda item: -item[1].debt):
                size, limit = _whole_devices(request := _request(pod)), place.debt - _WORTH_MOVING
                if request in tried or size > len(loads) or sum(loads[:size]) + PER_TENANT > limit:
                    continue
                tried.add(request)
                if any(amount > allocatable.get(name, 0) for name, amount in request.resources):
                    continue
                # A node with nothing in the way is about to be taken in the ordinary way.
                if (better := self._place_on(book, pod)) and 0 < better.debt <= limit:
                    self._keep(pod, better)
                    break

    def _put_in_order(self) -> None:
        """Among equal pods, the oldest gets the room that is the nearest to being free."""
        alike: dict[object, list[PendingPod]] = {}
        for pod in sorted(self._places, key=lambda pod: pod.order):
            alike.setdefault((pod.need, pod.account), []).append(pod)
        for first, *others in alike.values():
            best = min(others, key=lambda pod: self._places[pod].debt, default=first)
            own, better = self._places[first], self._places[best]
            if better.debt <= own.debt - _WORTH_MOVING:
                self._keep(first, better)
                self._keep(best, own)

    def _place_on(self, book: NodeBook, pod: PendingPod) -> _Place | None:
        request, ledger, claim = _request(pod), self._ledger, self._cluster.keeper.claim
        if book.node.name in claim.nodes and not claim.yields_to(pod.order):
            return None
        own = hold.bookings if (hold := self._holds.by_heir.get(pod.ref.uid)) else {}
        if not own.keys().isdisjoint(book.bookings):
            book = book.draft(lambda key, _booking: key not in own)
        passing = [key for key, booking in book.bookings.items() if not (booking.resident or booking.holder)]
        clearing = clear(book, request, passing)
        if clearing is None or not self._may_have(pod, clearing.booking):
            return None
        real = ledger.nodes[book.node.name]
        if not ledger.admits(request, real):
            with ledger.without([*passing, *own]):
                if not ledger.admits(request, real):
                    return None
        in_the_way = (book.bookings[key] for key in clearing.leavers)
        return _Place(clearing.booking, sum(bulk_of(book, booking) + PER_TENANT for booking in in_the_way))

    def _may_have(self, pod: PendingPod, booking: Booking) -> bool:
        cluster, uid = self._cluster, pod.ref.uid
        excess = excess_over_limits(cluster, uid, [(pod.account, booking)])
        return not (excess or cluster.queues.hinders_an_owner(uid))

    def _keep(self, pod: PendingPod, place: _Place) -> None:
        self._places[pod] = place
        self._holds.put(pod.ref.uid, f"pod {pod.ref}", pod.priority, pod.account, [place.booking], tentative=True)

    def _release(self, pod: PendingPod) -> None:
        del self._places[pod]
        if self._is_ours(pod):
            self._holds.drop(pod.ref.uid)

    def _is_ours(self, pod: PendingPod) -> bool:
        """Another remedy may have replaced its reservation."""
        hold = self._holds.by_heir.get(pod.ref.uid)
        return hold is not None and hold.tentative

    def _is_hopeless(self, request: Request) -> bool:
        return self._hopeless.get(request) == self._ledger.node_changes


def _request(pod: PendingPod) -> Request:
    assert isinstance(pod.need, Request)
    return pod.need


def _whole_devices(request: Request) -> int:
    return sum(ask.count for ask in request.asks if ask.wants_whole or ask.alone)
