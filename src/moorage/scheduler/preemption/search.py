"""The search for one waiting pod's or gang's victims, which the preemptor and `why` share."""

from collections.abc import Iterable

from moorage.eviction.gangs import clear_for_gang
from moorage.eviction.survey import Survey
from moorage.eviction.victims import Clearance
from moorage.gangs.gang import Gang
from moorage.model.occupants import Claimant
from moorage.model.requests import Request
from moorage.placement.steps import Steps
from moorage.planning.planner import Planner
from moorage.scheduler.preemption.terms import PreemptionTerms
from moorage.scheduler.state.cluster import Cluster
from moorage.scheduler.state.waiters import Waiter


class Search:
    def __init__(
        self, cluster: Cluster, planner: Planner, waiter: Waiter, claimant: Claimant, *, heed_budgets: bool = True
    ) -> None:
        self.terms = PreemptionTerms(cluster, waiter, claimant, heed_budgets=heed_budgets)
        self._ledger = cluster.ledger
        self._planner = planner
        self._survey: Survey | None = None
        if not isinstance(waiter, Gang) and isinstance(waiter.need, Request):
            self._survey = Survey(cluster.ledger, waiter.need, self.terms, cluster.occupants.lowest_priority())
            self.look_at(sorted(cluster.occupants.leaving))

    def cheapest(self) -> Steps[Clearance | None]:
        """For a pod, it may be asked again with an equal one as `terms.waiter`."""
        if isinstance(waiter := self.terms.waiter, Gang):
            return (yield from clear_for_gang(self._planner, waiter.problems[-1], self.terms))
        return (yield from self._survey.cheapest()) if self._survey else None

    def look_at(self, keys: Iterable[str]) -> None:
        """These bookings are leaving."""
        for booking in filter(None, map(self._ledger.bookings.get, keys)):
            self.node_gained(booking.node)

    def node_gained(self, name: str) -> None:
        if self._survey:
            self._survey.look_again([name])
