"""Checks a gang against its namespace's quotas as a whole, so that it never gets part of what it needs."""

from collections.abc import Callable, Mapping

from msgspec.structs import replace

from moorage.model.quotas import Account
from moorage.placement.ledger import Ledger
from moorage.placement.quotas import barring, costliest_build, least_usage, usage_of
from moorage.placement.steps import Steps
from moorage.planning.planner import Plan, Problem
from moorage.planning.shortfall import Shortfall

Planning = Callable[[Problem], Steps[Plan | Shortfall]]


def plan_within_quota(
    ledger: Ledger, namespace: str, accounts: Mapping[int, Account], problem: Problem, plan: Planning
) -> Steps[Plan | Shortfall]:
    quotas, excess = ledger.quotas, None
    if namespace in quotas.by_namespace:
        least = {request: least_usage(request) for request in set(problem.wanted.values())}
        excess = quotas.excess(
            namespace, ((accounts[rank], least[request]) for rank, request in problem.wanted.items())
        )
    narrowed = problem
    while not excess or narrowed is not problem:
        outcome = yield from plan(narrowed)
        if isinstance(outcome, Shortfall):
            if excess:
                break
            return outcome
        if namespace in quotas.by_namespace:
            excess = quotas.excess(namespace, ((accounts[rank], usage_of(b.grants)) for rank, b in outcome.items()))
        if not excess or namespace not in quotas.by_namespace:
            return {rank: replace(booking, account=accounts[rank]) for rank, booking in outcome.items()}
        # A percentage that is too much of one device may be right of a smaller.
        build = costliest_build((ledger.nodes[b.node].node, b) for b in outcome.values() if b.node in ledger.nodes)
        if build is None:
            break
        narrowed = replace(narrowed, wanted={rank: barring(r, build) for rank, r in narrowed.wanted.items()})
    return Shortfall(f"would be {excess}", over_quota=True)
