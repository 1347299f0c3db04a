"""Room is neither kept nor made for work that would not be allowed to take it."""

from collections.abc import Sequence

from moorage.model.quotas import Account
from moorage.model.requests import Booking
from moorage.placement.holds import Heir
from moorage.placement.quotas import Excess, usage_of
from moorage.scheduler.cluster import Cluster


def excess_over_limits(cluster: Cluster, heir: Heir, account: Account, places: Sequence[Booking]) -> Excess | None:
    """The namespace's quota or the queue's limit that these places would pass."""
    usages = ((account, usage_of(place.grants)) for place in places)
    quotas = cluster.ledger.quotas
    excess = quotas.excess(account.namespace, usages) if account.namespace in quotas.by_namespace else None
    return excess or cluster.queues.excess(heir, [(account, place) for place in places])
