"""Checks a gang against its quotas and queues as a whole, so that it never gets part of what it needs."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager

from msgspec.structs import replace

from moorage.gangs.gang import Gang, Key, Seat, Verdict
from moorage.model.gangs import Obstacle
from moorage.model.quotas import Account
from moorage.model.requests import Booking
from moorage.placement.ledger import Ledger
from moorage.placement.quotas import Build, Excess, barring, costliest_build, least_usage, usage_of
from moorage.placement.steps import Steps
from moorage.planning.planner import Plan, Problem
from moorage.planning.shortfall import Shortfall
from moorage.queues.demand import wish_of
from moorage.queues.gate import Gate

Planning = Callable[[Problem], Steps[Plan | Shortfall]]


def plan_within_limits(
    ledger: Ledger,
    gate: Gate,
    key: Key,
    accounts: Mapping[int, Account],
    problem: Problem,
    plan: Planning,
    *,
    has_hold: bool,
) -> Steps[tuple[Problem, Plan | Shortfall]]:
    """Also returns the problem without the models that its queue may not have so much of."""
    if refusal := gate and next(filter(None, map(gate.refusal, dict.fromkeys(accounts.values()))), ""):
        return problem, Shortfall(f"cannot start, because {refusal}", over_quota=True)
    excess, narrowed = None, problem
    while True:
        if gate:
            wish = wish_of((accounts[rank], request) for rank, request in narrowed.wanted.items())
            barred = gate.barred(key, wish)
            if isinstance(barred, Excess) or (excess and not gate.has_a_model(wish)):
                return problem, _over(excess or barred)
            narrowed = _without(narrowed, barred)
        outcome = yield from _plan_within_quota(ledger, key[0], accounts, narrowed, plan, mind_kept=not has_hold)
        if isinstance(outcome, Shortfall):
            return narrowed, outcome
        if not (excess := gate.excess(key, ((accounts[rank], booking) for rank, booking in outcome.items()))):
            return narrowed, outcome
        if narrowed == (narrowed := _without(narrowed, excess.builds)):
            return problem, _over(excess)


def is_within_limits(ledger: Ledger, gate: Gate, gang: Gang, seat: Seat, booking: Booking) -> bool:
    """For a seat that is reserved with no new plan. The pod that it replaces may still count."""
    account, quotas = gang.account_of(seat), ledger.quotas
    over_quota = quotas.excess(account.namespace, [(account, usage_of(booking.grants))])
    return not (over_quota or gate.excess(gang.key, [(account, booking)]))


@contextmanager
def strangers_aside(gate: Gate, gang: Gang) -> Iterator[None]:
    """Hide a placement group's waiting pods of other queues. Its room would pass to theirs with no limit checked."""
    strangers = {}
    if gate and gang.group_uid:
        queue = gate.queue_of(gang.account_of(Seat(0)))
        where = f"the queue {queue}" if queue else "no queue"
        for uid, member in gang.members.items():
            other = gate.queue_of(member.account)
            why = gate.refusal(member.account) or (
                other != queue and f"it is in the queue {other}, and the group in {where}"
            )
            if why and not member.node:
                member.verdict = Verdict(Obstacle.OVER_QUOTA, f"cannot take the pod, because {why}")
                strangers[uid] = member
    for uid in strangers:
        del gang.members[uid]
    try:
        yield
    finally:
        gang.members |= strangers


def _plan_within_quota(
    ledger: Ledger,
    namespace: str,
    accounts: Mapping[int, Account],
    problem: Problem,
    plan: Planning,
    *,
    mind_kept: bool,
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
            additions = ((accounts[rank], usage_of(booking.grants)) for rank, booking in outcome.items())
            excess = quotas.excess(namespace, additions, mind_kept=mind_kept)
        if not excess or namespace not in quotas.by_namespace:
            return {rank: replace(booking, account=accounts[rank]) for rank, booking in outcome.items()}
        # A percentage that is too much of one device may be right of a smaller.
        build = costliest_build((ledger.nodes[b.node].node, b) for b in outcome.values() if b.node in ledger.nodes)
        if build is None:
            break
        narrowed = _without(narrowed, [build])
    return _over(excess)


def _without(problem: Problem, builds: Collection[Build]) -> Problem:
    if not builds:
        return problem
    return replace(problem, wanted={rank: barring(request, *builds) for rank, request in problem.wanted.items()})


def _over(excess: object) -> Shortfall:
    return Shortfall(f"would be {excess}", over_quota=True)
