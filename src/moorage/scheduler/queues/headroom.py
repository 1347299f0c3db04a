"""Evicts for work that a limit keeps out, where the preemptor does so for work that lacks room.

Without it, a team could not get its guarantee back from a sibling that has borrowed up to their parent's limit, and
priority would mean nothing in a queue at its own.
"""

import logging
import math
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from moorage.eviction.gangs import clear_for_gang
from moorage.eviction.survey import Survey
from moorage.eviction.terms import FREE, Loss
from moorage.eviction.victims import Clearance
from moorage.gangs.gang import Gang
from moorage.model.occupants import Claimant
from moorage.model.requests import Booking, Request
from moorage.placement.quotas import barring
from moorage.placement.steps import Steps
from moorage.planning.planner import Planner
from moorage.scheduler.deciding.remedy import Remedy
from moorage.scheduler.preemption.preemptor import Preemptor
from moorage.scheduler.preemption.terms import PreemptionTerms
from moorage.scheduler.queues.admission import Admission
from moorage.scheduler.state.cluster import Cluster
from moorage.scheduler.state.waiters import Waiter, claimant_of, heir_of, may_preempt, requests_of

log = logging.getLogger(__name__)

_RETRY_SECONDS, _REST_PER_SECOND = 5, 4
_KEYS_PER_STEP = 256


class Headroom(Remedy):
    def __init__(self, cluster: Cluster, admission: Admission, preemptor: Preemptor, *, enabled: bool) -> None:
        self._cluster = cluster
        self._queues = cluster.queues
        self._admission = admission
        self._preemptor = preemptor
        self._enabled = enabled
        self._steps: Steps[None] | None = None
        self._due_at = self._rests_until = -math.inf
        self._version = 0

    def due_at(self) -> float:
        if self._steps:
            return -math.inf
        if not (self._enabled and self._queues and self._admission.limits_bind):
            return math.inf
        return self._due_at if self._version == self._queues.version else self._rests_until

    def work(self) -> None:
        self._steps = self._steps or self._round()
        try:
            next(self._steps)
        except StopIteration:
            self._steps = None
        except Exception:  # It must not stop the scheduler.
            log.exception("failed to look for victims under a limit")
            self._steps = None

    def _round(self) -> Steps[None]:
        cluster, started = self._cluster, self._cluster.now()
        self._version, self._due_at, self._rests_until = self._queues.version, started + _RETRY_SECONDS, started + 1
        for waiters in self._admission.limited():
            for waiter in waiters:
                if not self._preemptor.is_helped(waiter) and not (yield from self._help(waiter)):
                    break
        self._rests_until += _REST_PER_SECOND * (cluster.now() - started)
        self._due_at = max(self._due_at, self._rests_until)

    def _help(self, waiter: Waiter) -> Steps[bool]:
        cluster = self._cluster
        if not (self._waits(waiter) and may_preempt(cluster, waiter)):
            return False
        claimant = claimant_of(waiter)
        if claimant.priority <= cluster.occupants.lowest_priority() and not self._queues.may_reclaim(claimant):
            return False
        search = LimitSearch(cluster, waiter, claimant)
        if not (clearance := (yield from search.run(lambda: self._waits(waiter)))):
            return False
        self._preemptor.act(search.terms, clearance)
        return True

    def _waits(self, waiter: Waiter) -> bool:
        wanted = bool(self._queues and requests_of(waiter)) and heir_of(waiter) in self._queues.demand
        return wanted and not self._preemptor.is_helped(waiter) and not (isinstance(waiter, Gang) and waiter.optional)


class _RoomTerms(PreemptionTerms):
    def allows(self, places: Sequence[Booking], loss: Loss) -> bool:
        """Limits are judged afterwards, with the victims that they call for."""
        return True


class LimitSearch:
    """Finds room first, and then the cheapest further victims that bring the waiter under every limit."""

    def __init__(self, cluster: Cluster, waiter: Waiter, claimant: Claimant) -> None:
        self.terms = PreemptionTerms(cluster, waiter, claimant)
        self._room_terms = _RoomTerms(cluster, waiter, claimant)
        self._cluster = cluster
        self._waiter = waiter
        self._claimant = claimant

    def run(self, is_wanted: Callable[[], bool]) -> Steps[Clearance | None]:
        steps, requests = self._search(), requests_of(self._waiter)
        while is_wanted() and requests_of(self._waiter) == requests:
            self.terms.refresh()
            self._room_terms.refresh()
            try:
                next(steps)
            except StopIteration as stop:
                clearance: Clearance | None = stop.value
                return clearance
            yield
        return None

    def _search(self) -> Steps[Clearance | None]:
        for model, confine in list(self._limited_models()):
            candidates = yield from self._candidates(model)
            room = (yield from self._room(confine)) if candidates else None
            if room and (loss := self._topped_up(room, candidates)) and self.terms.allows(room.places, loss):
                return Clearance(room.places, loss)
        return None

    def _limited_models(self) -> Iterator[tuple[str, Callable[[Request], Request]]]:
        """Each with a way to confine a request to it."""
        queues, heir = self._cluster.queues, heir_of(self._waiter)
        books, wish = queues.books, queues.demand.of(heir)
        sizes = books.sizes(wish) if wish else {}
        path, limits = books.tree.path_of(self._claimant.account), books.limits(heir)
        for model in sorted(sizes):
            if sizes[model] > limits.tightest(path, model)[0]:

                def confine(request: Request, model: str = model) -> Request:
                    rivals = {m for option in books.fleet.options(request) if model in option for m in option} - {model}
                    return barring(request, *(build for rival in rivals for build in books.fleet.builds(rival)))

                yield model, confine

    def _candidates(self, model: str) -> Steps[list[str]]:
        """Pods that may go and that share a limit on the model with the waiter, the cheapest first."""
        books, tolls = self._cluster.queues.books, {}
        path = books.tree.path_of(self._claimant.account)
        widest = next(branch for branch in path if books.tree.terms(branch, model).limit is not None)
        for done, (key, booking) in enumerate(list(self._cluster.ledger.bookings.items()), 1):
            shares = booking.account and widest in books.tree.path_of(booking.account)
            if shares and model in books.usage.size_of(booking) and (toll := self.terms.toll(key)) and toll != FREE:
                tolls[key] = toll
            if done % _KEYS_PER_STEP == 0:
                yield
        return sorted(tolls, key=lambda key: (tolls[key], key))

    def _room(self, confine: Callable[[Request], Request]) -> Steps[Clearance | None]:
        ledger, waiter = self._cluster.ledger, self._waiter
        if isinstance(waiter, Gang):
            problem = waiter.problems[-1]
            problem = replace(problem, wanted={rank: confine(request) for rank, request in problem.wanted.items()})
            return (yield from clear_for_gang(Planner(ledger), problem, self._room_terms))
        lowest = self._cluster.occupants.lowest_priority()
        return (yield from Survey(ledger, confine(requests_of(waiter)[0]), self._room_terms, lowest).cheapest())

    def _topped_up(self, room: Clearance, candidates: Sequence[str]) -> Loss | None:
        terms, reclaim = self.terms, self._cluster.queues.reclaim(self._claimant)
        loss, added = room.loss, list[str]()
        passed = reclaim.limit_passed(room.places, terms.victims(loss))
        for key in candidates:
            pod = self._cluster.occupants.by_uid.get(key)
            helps = passed and pod and passed[0] in reclaim.loss(pod).path
            if helps and (larger := terms.loss([*room.loss.keys, *added, key])):
                loss, added = larger, [*added, key]
                passed = reclaim.limit_passed(room.places, terms.victims(loss))
        for key in [] if passed else added[::-1]:
            fewer = [other for other in added if other != key]
            smaller = terms.loss([*room.loss.keys, *fewer])
            if smaller and not reclaim.limit_passed(room.places, terms.victims(smaller)):
                loss, added = smaller, fewer
        return None if passed else loss
