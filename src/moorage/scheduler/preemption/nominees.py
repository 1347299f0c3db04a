"""Nominations that this leader did not make: another scheduler's, or an earlier leader's. It does no I/O."""

from msgspec.structs import replace

from moorage.dialects import objects
from moorage.dialects.extender import request_without_rules
from moorage.dialects.pod_rules import read_pod_rules, whole_presence
from moorage.dialects.quotas import account_of
from moorage.dialects.resources import host_ports
from moorage.eviction.gangs import seat_all
from moorage.model.errors import InvalidInput
from moorage.model.requests import Booking, Request
from moorage.placement.holds import Hold
from moorage.scheduler.state.cluster import Cluster


class Nominees:
    """Each such pod counts as being on its nominee, for equal and lower priorities."""

    def __init__(self, cluster: Cluster) -> None:
        self.unsettled: dict[str, None] = {}  # Pods whose node may have been only partly known when they were placed.
        self._cluster = cluster
        self._nodes: dict[str, str] = {}  # By uid.
        self._by_node: dict[str, dict[str, None]] = {}
        self._holds: dict[str, Hold] = {}
        self._placing = False  # One's move must not unsettle the others, or they might chase each other.

    def follow(self, uid: str) -> None:
        self.forget(uid)
        if pod := self._cluster.occupants.nominated.get(uid):
            node = self._nodes[uid] = pod.status.nominated_node_name
            self._by_node.setdefault(node, {})[uid] = None
            self.unsettled[uid] = None
            self.place(uid)

    def forget(self, uid: str) -> None:
        if node := self._nodes.pop(uid, None):
            del self._by_node[node][uid]
            if not self._by_node[node]:
                del self._by_node[node]
            self.unsettled.pop(uid, None)
            if self._holds.pop(uid, None) is self._cluster.holds.by_heir.get(uid):
                self._cluster.holds.drop(uid)

    def node_gained(self, name: str) -> None:
        if (uids := self._by_node.get(name)) and not self._placing:
            self.unsettled |= uids
            for uid in [uid for uid in uids if uid not in self._holds]:
                self.place(uid)

    def next_unsettled(self) -> str:
        """Of two of our own that a node cannot both hold, the one that is settled first gives way.

        So one that waits for pods to leave comes last, or else they would have been evicted for nothing.
        """
        first = next(iter(self.unsettled))
        rivals = [uid for uid in self._by_node[self._nodes[first]] if uid in self.unsettled]
        return next((uid for uid in rivals if not self._awaits_departures(uid)), first) if len(rivals) > 1 else first

    def place(self, uid: str) -> None:
        """On the devices that are nearest to being free. A gang's members are held together, once it has a problem."""
        cluster = self._cluster
        pod, old = cluster.occupants.nominated[uid], cluster.holds.by_heir.get(uid)
        if cluster.roster.find(uid) or uid in cluster.assumed or not (place := self._nearest_place(pod)):
            return
        title = f"pod {pod.metadata.namespace}/{pod.metadata.name}"
        if not (old and replace(place, holder=title, claim=True) in old.bookings.values()):
            self._placing = True
            cluster.holds.put(uid, title, pod.spec.priority, account_of(pod), [place])
            self._placing = False
        self._holds[uid] = cluster.holds.by_heir[uid]

    def _awaits_departures(self, uid: str) -> bool:
        cluster, node = self._cluster, self._nodes[uid]
        request = self._request(cluster.occupants.nominated[uid])
        return request is not None and not seat_all(cluster.ledger, node, [request], cluster.holds.heir_of)

    def _nearest_place(self, pod: objects.Pod) -> Booking | None:
        cluster, node = self._cluster, pod.status.nominated_node_name
        if (book := cluster.ledger.nodes.get(node)) is None or (request := self._request(pod)) is None:
            return None
        others = [other for key in book.bookings if (other := cluster.occupants.by_uid.get(key))]
        own = {key for key in book.bookings if cluster.holds.heir_of.get(key) == pod.metadata.uid}
        leaving = own | {other.uid for other in others if other.leaving}
        lower = leaving | {other.uid for other in others if other.priority < pod.spec.priority}
        for going in (own, leaving, lower, book.bookings):
            if places := seat_all(cluster.ledger, node, [request], going):
                return places[0]
        return None

    def _request(self, pod: objects.Pod) -> Request | None:
        try:
            request = request_without_rules(pod, self._cluster.catalog)
            return replace(request, ports=host_ports(pod.spec), presence=whole_presence(pod, read_pod_rules(pod)))
        except InvalidInput:
            return None
