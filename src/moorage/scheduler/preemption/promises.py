"""Room that is held for a preemptor or a nominated pod, for as long as it can still come free. It does no I/O."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from moorage.eviction.gangs import seat_all
from moorage.eviction.terms import FREE
from moorage.gangs.gang import Gang
from moorage.model.requests import Booking, Request
from moorage.placement.holds import Heir, Hold
from moorage.placement.soundness import is_sound
from moorage.scheduler.preemption.terms import PreemptionTerms
from moorage.scheduler.state.cluster import Cluster
from moorage.scheduler.state.waiters import Waiter, claimant_of, heir_of, requests_of, title_of

log = logging.getLogger(__name__)

UNUSED_SECONDS = 30  # Room that is free and that its heir does not take is given up after this long.


@dataclass(slots=True, eq=False)
class Promise:
    waiter: Waiter
    requests: tuple[Request, ...]
    hold: Hold
    nominees: dict[str, str]  # By uid.
    awaited_at: float  # When something was last seen leaving its room.
    under_limit: frozenset[str]  # Leaving pods, on any node, that may count against a limit which keeps it out.


class Promises:
    def __init__(self, cluster: Cluster, nominate: Callable[[str, str], None]) -> None:
        """`nominate` is given a pod's uid and its nominee, which is empty to clear it."""
        self.by_heir: dict[Heir, Promise] = {}
        self._cluster = cluster
        self._holds = cluster.holds
        self._nominate = nominate

    def make(self, waiter: Waiter, places: Sequence[Booking]) -> Promise:
        heir, claimant = heir_of(waiter), claimant_of(waiter)
        self._holds.put(heir, title_of(waiter), claimant.priority, claimant.account, places)
        if isinstance(waiter, Gang):
            members = [seat.member for seat in waiter.wishes[-1] if seat.request]
            nominees = {member.uid: place.node for member, place in zip(members, places, strict=True) if member}
        else:
            nominees = {waiter.ref.uid: places[0].node}
        old = self.by_heir.get(heir)
        for uid, node in (dict.fromkeys(old.nominees if old else (), "") | nominees).items():
            self._nominate(uid, node)
        cluster, wish = self._cluster, self._cluster.queues.demand.of(heir)
        under_limit = frozenset(cluster.occupants.leaving if wish and cluster.queues.barred(heir, wish) else ())
        promise = Promise(waiter, requests_of(waiter), self._holds.by_heir[heir], nominees, cluster.now(), under_limit)
        self.by_heir[heir] = promise
        return promise

    def stands(self, promise: Promise) -> bool:
        return self._holds.by_heir.get(heir_of(promise.waiter)) is promise.hold

    def end(self, promise: Promise) -> None:
        heir = heir_of(promise.waiter)
        if self.stands(promise):
            self._holds.drop(heir)
        if self.by_heir.get(heir) is promise:
            del self.by_heir[heir]
            for uid in promise.nominees:
                self._nominate(uid, "")

    def resume(self, waiter: Waiter, nodes: Sequence[str]) -> bool:
        """Hold the nodes that were nominated before, one for each request, if they are free or coming free."""
        places = self._seat(waiter, nodes)
        if places:
            self.make(waiter, places)
        return bool(places)

    def restate(self, promise: Promise) -> None:
        """An attempt takes barred models out of a gang's requests. It keeps its nodes, if they will still do."""
        requests = requests_of(promise.waiter)
        if self.stands(promise) and requests != promise.requests and len(requests) == len(promise.requests):
            self.resume(promise.waiter, [booking.node for booking in promise.hold.bookings.values()])

    def review(self, promise: Promise) -> bool:
        """Whether it can still come true. If it cannot, it is ended."""
        why = self._flaw(promise) if self.stands(promise) else "its hold has ended"
        if why:
            if self.stands(promise):
                log.info("the room that was held for %s is given up: %s", title_of(promise.waiter), why)
            self.end(promise)
        return not why

    def _flaw(self, promise: Promise) -> str:
        cluster, waiter, ledger = self._cluster, promise.waiter, self._cluster.ledger
        if requests_of(waiter) != promise.requests:
            return "it now needs something else"
        terms, now = PreemptionTerms(cluster, waiter, claimant_of(waiter)), cluster.now()
        held = promise.hold.bookings
        for request, node in {(request, b.node) for request, b in zip(promise.requests, held.values(), strict=True)}:
            if node not in ledger.nodes or not ledger.could_admit(request)[ledger.nodes[node].row]:
                return f"it can no longer use {node}"
        going = self._going(terms, promise.hold.nodes) - held.keys()
        awaited = going | {uid for uid in promise.under_limit if terms.toll(uid) == FREE}
        if not awaited.isdisjoint(cluster.occupants.leaving):
            promise.awaited_at = now
        elif now > promise.awaited_at + UNUSED_SECONDS:
            return "it has not taken it"
        drafts = {node: ledger.nodes[node].draft(lambda key, _: key not in going) for node in promise.hold.nodes}
        if all(is_sound(drafts[booking.node], booking, new=True) for booking in held.values()):
            return ""
        if (places := self._seat(waiter, [booking.node for booking in held.values()])) is None:
            return "it is taken, or is not coming free"
        claimant = claimant_of(waiter)  # Other devices of the same nodes will do.
        self._holds.put(heir_of(waiter), title_of(waiter), claimant.priority, claimant.account, places)
        promise.hold = self._holds.by_heir[heir_of(waiter)]
        return ""

    def _seat(self, waiter: Waiter, nodes: Sequence[str]) -> list[Booking] | None:
        ledger, requests = self._cluster.ledger, requests_of(waiter)
        going = self._going(PreemptionTerms(self._cluster, waiter, claimant_of(waiter)), set(nodes))
        by_node: dict[str, list[Request]] = {}
        for node, request in zip(nodes, requests, strict=True):
            by_node.setdefault(node, []).append(request)
        seated = {}
        for node, here in by_node.items():
            places = seat_all(ledger, node, here, going)
            if places is None or not all(ledger.could_admit(r)[ledger.nodes[node].row] for r in set(here)):
                return None
            seated[node] = iter(places)
        return [next(seated[node]) for node in nodes]

    def _going(self, terms: PreemptionTerms, nodes: set[str]) -> set[str]:
        books = filter(None, map(self._cluster.ledger.nodes.get, nodes))
        return {key for book in books for key in book.bookings if terms.toll(key) == FREE}
