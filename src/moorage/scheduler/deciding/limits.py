"""Room is neither kept nor made for work that would not be allowed to take it."""

from collections.abc import Sequence

from moorage.model.quotas import Account
from moorage.model.requests import Booking
from moorage.placement.holds import Heir
from moorage.placement.quotas import Excess, usage_of
from moorage.scheduler.state.cluster import Cluster


def excess_over_limits(cluster: Cluster, heir: Heir, places: Sequence[tuple[Account, Booking]]) -> Excess | None:
    """A namespace's quota or a queue's limit that these places would pass together."""
    quotas = cluster.ledger.quotas
    for namespace in sorted({account.namespace for account, _ in places} & quotas.by_namespace.keys()):
        usages = [(account, usage_of(place.grants)) for account, place in places if account.namespace == namespace]
        if excess := quotas.excess(namespace, usages):
            return excess
    return cluster.queues.excess(heir, places)
