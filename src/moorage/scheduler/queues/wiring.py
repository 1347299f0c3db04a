"""Introduces a cluster's waiting work and gangs to its queues."""

from collections.abc import Hashable, Iterator

from moorage.model.requests import Request
from moorage.queues.demand import Wish
from moorage.scheduler.state.cluster import Cluster
from moorage.scheduler.state.pending import PendingPod


def connect(cluster: Cluster) -> None:
    def gang_of(uid: str) -> tuple[Hashable, int] | None:
        found = cluster.roster.find(uid)
        if found is None or found[0].spec is None or found[0].group_uid:
            return None
        return found[0].key, found[0].spec.minimum

    cluster.queues.gang_of = gang_of
    cluster.keeper.gate = cluster.queues


def survey(cluster: Cluster) -> None:
    """For a snapshot, which has no decider to keep its queues informed. Call it once all is listed."""
    if cluster.queues and cluster.keeper.gate is not cluster.queues:
        connect(cluster)
        cluster.keeper.tidy()
        cluster.keeper.queues_changed()
        for uid, wish in wishes(cluster):
            cluster.queues.demand.set(uid, wish)


def wishes(cluster: Cluster) -> Iterator[tuple[str, Wish]]:
    """By uid, for each waiting pod outside any gang that no ResourceQuota holds back."""
    for pod in waiting_pods(cluster):
        if isinstance(pod.need, Request) and not cluster.ledger.quotas.least_excess(pod.account, pod.need):
            yield pod.ref.uid, wish_for(pod, pod.need)


def waiting_pods(cluster: Cluster) -> list[PendingPod]:
    """Those outside any gang."""
    return [pod for uid, pod in cluster.pending.items() if cluster.is_waiting(pod) and not cluster.roster.find(uid)]


def wish_for(pod: PendingPod, need: Request) -> Wish:
    return Wish(((pod.account, need, 1),))
