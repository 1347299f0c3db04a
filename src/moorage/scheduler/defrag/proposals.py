"""Makes plans from the cluster as it stands, and checks those that others have made. It changes nothing that lasts."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial

from moorage.dialects.defrag import MoveSpec, Newcomer, Spec
from moorage.eviction.moves.search import MoveSearch, Terms
from moorage.eviction.moves.survey import Survey
from moorage.eviction.moves.trial import Failure, Moves, Traveller, Want, try_moves
from moorage.gangs.gang import Gang
from moorage.model.gangs import Obstacle, Topology
from moorage.model.requests import Booking, Request
from moorage.placement.fit import booking_on, device_indexes, fit
from moorage.placement.holds import Heir
from moorage.placement.preferences import tightest
from moorage.placement.steps import Steps
from moorage.planning.planner import Planner, Problem
from moorage.scheduler.deciding.limits import excess_over_limits
from moorage.scheduler.defrag.movables import Manifests, Movables
from moorage.scheduler.state.cluster import Cluster
from moorage.scheduler.state.waiters import Waiter, heir_of

DEFAULT_MAX_MOVES = 8

_LIFTED_PER_STEP = 32  # Lifting so many bookings costs about as much as a step of the search.


class Proposer:
    def __init__(self, cluster: Cluster, manifests: Manifests) -> None:
        self.movables = Movables(cluster, manifests)
        self._cluster = cluster
        self._ledger = cluster.ledger
        self._survey = Survey(cluster.ledger)
        self._planner = Planner(cluster.ledger)

    def terms(self, max_moves: int = DEFAULT_MAX_MOVES) -> Terms:
        return Terms(
            may_move=self.movables.find,
            request_of=self.movables.request_of,
            budgets_allow=self._cluster.occupants.budgets_allow,
            max_moves=max_moves,
        )

    def find(self, newcomer: Newcomer) -> Waiter | None:
        """None unless it waits for room."""
        cluster = self._cluster
        if newcomer.kind == "Gang":
            gang = cluster.keeper.gangs.get((newcomer.namespace, newcomer.name))
            return gang if gang and gang.problems else None
        pod = cluster.pending.get(newcomer.uid)
        return pod if pod and cluster.is_waiting(pod) else None

    def want_of(self, work: Waiter) -> Want | Failure:
        """A Failure if moves are not what it needs."""
        hold = self._cluster.holds.by_heir.get(heir_of(work))
        if hold and not hold.tentative:
            return Failure("room is being made for it already")
        excess_of = partial(excess_over_limits, self._cluster, heir_of(work))
        if isinstance(work, Gang):
            if not work.problems or work.verdict.obstacle in (Obstacle.OVER_QUOTA, Obstacle.INFEASIBLE):
                return Failure(f"it {work.verdict.message.rstrip('.') or 'is not waiting for room'}")
            return Want(work.problems[-1], work.account_of(work.wishes[-1][0]), excess_of, is_gang=True)
        if not isinstance(work.need, Request):
            return Failure(work.need.message.rstrip("."))
        if found := self._cluster.roster.find(work.ref.uid):
            return Failure(f"it is placed only with the rest of {found[0].title}")
        if refusal := self._cluster.queues.refusal(work.account):
            return Failure(refusal.rstrip("."))
        if excess := self._ledger.quotas.least_excess(work.account, work.need):
            return Failure(f"it would be {excess}")
        return Want(Problem(topology=Topology(), wanted={0: work.need}), work.account, excess_of)

    def search(self, work: Waiter, terms: Terms) -> Steps[Moves | Failure]:
        if isinstance(want := self.want_of(work), Failure):
            return want
        heir, holds = heir_of(work), self._cluster.holds
        steps = MoveSearch(self._ledger, self._survey, self._planner, want, terms).run()
        while True:
            own, claims = [heir] if heir in holds.by_heir else [], self._cluster.keeper.claim.gang is work
            lifted = len(want.problem.wanted) if own or claims else 0
            with self._lifted(own, claim=claims):
                try:
                    for _ in range(1 + lifted // _LIFTED_PER_STEP):
                        next(steps)
                except StopIteration as stop:
                    outcome: Moves | Failure = stop.value
                    return outcome
            yield

    def check(self, spec: Spec) -> Moves | Failure:
        """Whether a plan holds in every part. It goes before room that is only reserved."""
        if (work := self.find(spec.newcomer)) is None:
            return Failure(f"{spec.newcomer} is not waiting for room")
        if isinstance(want := self.want_of(work), Failure):
            return want
        if isinstance(travellers := self.travellers(spec), Failure):
            return travellers
        fixed: dict[str, Booking] = {}
        for move, (pod, request) in zip(spec.moves, travellers, strict=True):
            book = self._ledger.nodes.get(move.to)
            if book is None or (booking := booking_on(book, request, move.devices)) is None:
                return Failure(f"node {move.to} does not have the devices that pod {pod} is to go to")
            fixed[pod.uid] = booking

        def destination(traveller: Traveller) -> list[Booking]:
            booking = fixed[traveller.pod.uid]
            return [booking] if fit(self._ledger.nodes[booking.node], traveller.request, tightest) else []

        reserved = [heir for heir, hold in self._cluster.holds.by_heir.items() if hold.tentative]
        with self._lifted(reserved, claim=True):
            return try_moves(self._ledger, self._planner, want, travellers, destination, fixed)

    def travellers(self, spec: Spec, gone: Callable[[MoveSpec], bool] = lambda _: False) -> list[Traveller] | Failure:
        """The pods that a plan moves, if all of them may still be moved."""
        travellers: dict[str, Traveller] = {}
        for move in (move for move in spec.moves if not gone(move)):
            pod, title = self._cluster.occupants.by_uid.get(move.uid), f"pod {move.namespace}/{move.name}"
            if pod is None or (pod.namespace, pod.name) != (move.namespace, move.name):
                return Failure(f"{title} is gone")
            if move.uid in travellers:
                return Failure(f"{title} is listed twice")
            if objection := self.movables.objection(pod):
                return Failure(f"{title} {objection}")
            if self._ledger.bookings[pod.uid].node != move.source:
                return Failure(f"{title} is not on node {move.source}")
            if (request := self.movables.request_of(pod)) is None:
                return Failure(f"{title} could not be placed again as it is written")
            travellers[pod.uid] = Traveller(pod, request)
        if not self._cluster.occupants.budgets_allow([pod for pod, _ in travellers.values()]):
            return Failure("a disruption budget does not allow these evictions")
        return list(travellers.values())

    def spec_of(self, work: Waiter, found: Moves, *, automatic: bool = False) -> Spec:
        moves = tuple(
            MoveSpec(
                namespace=pod.namespace,
                name=pod.name,
                uid=pod.uid,
                source=source.node,
                to=destination.node,
                devices=device_indexes(self._ledger.nodes[destination.node], destination),
            )
            for pod, _, source, destination in found.moves
        )
        return Spec(newcomer=newcomer_of(work), moves=moves, automatic=automatic)

    @contextmanager
    def _lifted(self, heirs: list[Heir], *, claim: bool) -> Iterator[None]:
        with self._cluster.holds.lifted(heirs), self._cluster.keeper.claim.lifted() if claim else nullcontext():
            yield


def newcomer_of(work: Waiter) -> Newcomer:
    if isinstance(work, Gang):
        return Newcomer(kind="Gang", namespace=work.key[0], name=work.key[1])
    return Newcomer(kind="Pod", namespace=work.ref.namespace, name=work.ref.name, uid=work.ref.uid)
