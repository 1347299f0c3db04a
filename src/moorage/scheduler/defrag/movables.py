"""Which pods may be moved, and what their replacements will ask for."""

from moorage.dialects import objects
from moorage.dialects.disruption import MOVABLE
from moorage.dialects.quotas import account_of
from moorage.model.occupants import Occupant
from moorage.model.requests import Request
from moorage.scheduler.state.cluster import Cluster

Manifests = dict[str, objects.Pod]  # Of the pods that allow being moved, by uid.

NOT_ALLOWED = f'lacks the annotation {MOVABLE}: "true"'


class Movables:
    def __init__(self, cluster: Cluster, manifests: Manifests) -> None:
        self.manifests = manifests
        self._cluster = cluster

    def occupant(self, key: str) -> Occupant | None:
        return self._cluster.occupants.by_uid.get(key)

    def find(self, key: str) -> Occupant | None:
        pod = self.occupant(key)
        return pod if pod and pod.movable and not self.objection(pod) else None

    def objection(self, pod: Occupant) -> str:
        """Why it must stay, if it must. Its own consent comes last."""
        cluster = self._cluster
        booking = cluster.ledger.bookings.get(pod.uid)
        if pod.leaving:
            return "is leaving already"
        if booking is None or pod.uid in cluster.pending or booking.node not in cluster.ledger.nodes:
            return "is not running on a node that Moorage sees"
        if not pod.ours:
            return "has another scheduler"
        if not pod.owner or booking.resident:
            return "has no controller that would replace it elsewhere"
        if cluster.roster.find(pod.uid):
            return "is in a gang or placement group"
        manifest = self.manifests.get(pod.uid) if cluster.queues else None
        if manifest and (refusal := cluster.queues.refusal(account_of(manifest))):
            return f"would not be replaced, because {refusal.rstrip('.')}"
        return "" if pod.movable else NOT_ALLOWED

    def request_of(self, pod: Occupant) -> Request | None:
        if (manifest := self.manifests.get(pod.uid)) is None:
            return None
        need = self._cluster.need_of(manifest)
        return need if isinstance(need, Request) else None
