"""Waiting work, which is a pod or a gang, as the remedies see it."""

from moorage.gangs.gang import Gang
from moorage.model.occupants import Claimant
from moorage.model.requests import Request
from moorage.placement.holds import Heir
from moorage.scheduler.state.cluster import Cluster
from moorage.scheduler.state.pending import PendingPod

Waiter = PendingPod | Gang


def heir_of(waiter: Waiter) -> Heir:
    return waiter.key if isinstance(waiter, Gang) else waiter.ref.uid


def title_of(waiter: Waiter) -> str:
    return waiter.title if isinstance(waiter, Gang) else f"pod {waiter.ref}"


def claimant_of(waiter: Waiter) -> Claimant:
    account = waiter.account_of(waiter.wishes[-1][0]) if isinstance(waiter, Gang) else waiter.account
    return Claimant(waiter.priority, account)


def may_preempt(cluster: Cluster, waiter: Waiter) -> bool:
    """By its `preemptionPolicy`. One pod's Never holds for its whole gang."""
    uids = waiter.members if isinstance(waiter, Gang) else [waiter.ref.uid]
    return all(pod.preempts for uid in uids if (pod := cluster.occupants.by_uid.get(uid)))


def requests_of(waiter: Waiter) -> tuple[Request, ...]:
    """What it waits for now. For a gang, that is the least that would do."""
    if isinstance(waiter, Gang):
        return tuple(waiter.problems[-1].wanted.values()) if waiter.problems and waiter.wishes else ()
    return (waiter.need,) if isinstance(waiter.need, Request) else ()
