"""What preemption would do for waiting work, or what keeps it from helping."""

from moorage.gangs.gang import Gang
from moorage.model.gangs import Obstacle
from moorage.model.occupants import Claimant, Occupant
from moorage.model.wording import listed
from moorage.placement.steps import finish
from moorage.planning.planner import Planner
from moorage.scheduler.advice import Advice
from moorage.scheduler.preemption.search import Search
from moorage.scheduler.state.cluster import Cluster
from moorage.scheduler.state.waiters import Waiter, claimant_of, may_preempt, requests_of

_HIGHEST_USER_PRIORITY = 1_000_000_000
_NAMED = 5


def advise(cluster: Cluster, waiting: Waiter) -> Advice | None:
    """None if it fits already, or if no priority would make room for it."""
    if not requests_of(waiting):
        return None
    if isinstance(waiting, Gang) and (waiting.optional or waiting.verdict.obstacle is Obstacle.OVER_QUOTA):
        return None
    claimant, allowed = claimant_of(waiting), may_preempt(cluster, waiting)
    if found := _victims(cluster, waiting, claimant):
        pods, nodes = found
        if not pods:
            bookings = filter(None, map(cluster.ledger.bookings.get, cluster.occupants.leaving))
            if not any(booking.node in nodes for booking in bookings):
                return None
            where = listed(nodes, _NAMED)
            return _advice(f"Pods that are leaving {where} will make room for it, with no more evicted.", pods)
        opening = "It would preempt" if allowed else "Its preemptionPolicy is Never. Otherwise it would preempt"
        return _advice(f"{opening} {_described(*found)}.", pods)
    if found := _victims(cluster, waiting, claimant, heed_budgets=False):
        if budget := cluster.occupants.budgets.objection(found[0]):
            text = f"The disruption budget {budget.namespace}/{budget.name} keeps it from preempting"
            return _advice(f"{text} {_described(*found)}.", found[0])
        return None
    if (found := _victims(cluster, waiting, Claimant(_HIGHEST_USER_PRIORITY, claimant.account))) and found[0]:
        needed = max(pod.priority for pod in found[0])
        if needed >= claimant.priority and not (isinstance(waiting, Gang) and waiting.group_uid):
            also = "" if allowed else " and no preemptionPolicy of Never"
            text = f"Its priority is {claimant.priority}. With one above {needed}{also}, it would preempt"
            return _advice(f"{text} {_described(*found)}.", found[0])
    return None


def _victims(
    cluster: Cluster, waiter: Waiter, claimant: Claimant, *, heed_budgets: bool = True
) -> tuple[list[Occupant], list[str]] | None:
    """With the nodes that the waiter would have."""
    search = Search(cluster, Planner(cluster.ledger), waiter, claimant, heed_budgets=heed_budgets)
    if clearance := finish(search.cheapest()):
        return search.terms.victims(clearance.loss), sorted({place.node for place in clearance.places})
    return None


def _advice(text: str, pods: list[Occupant]) -> Advice:
    return Advice(kind="preempt", text=text, pods=tuple(sorted(map(str, pods))))


def _described(pods: list[Occupant], nodes: list[str]) -> str:
    return f"{listed(sorted(map(str, pods)), _NAMED)}, to run on {listed(nodes, _NAMED)}"
