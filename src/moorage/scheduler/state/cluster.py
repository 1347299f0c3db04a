"""Keeps the ledger in step with the cluster's nodes and pods. It does no I/O, so `why` and `status` use it too.

A pod of ours moves through these states:

    pending --assume--> assumed --the watch shows it bound--> bound --finishes or is deleted--> gone
       ^                   |
       +------forget-------+

An assumed pod is booked but still listed in `pending`. Only proof that its bind failed lets it be forgotten.
"""

import itertools
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from moorage.dialects import objects
from moorage.dialects.catalog import DEFAULT_CATALOG, Catalog
from moorage.dialects.gang_objects import SEAT, GangObject
from moorage.dialects.gangs import disagreement
from moorage.dialects.handover import outline_of
from moorage.dialects.nodes import NodeReader
from moorage.dialects.pods import PodReader, node_name_in
from moorage.dialects.quotas import ResourceQuota, account_of, read_quota
from moorage.dialects.writes import Waiting
from moorage.gangs.attempts import Attempts
from moorage.gangs.gang import Order
from moorage.gangs.keeper import Keeper
from moorage.kube.clock import Clock, SystemClock, steady_time
from moorage.kube.feeds import Feed
from moorage.kube.resources import GANGS, QUOTAS, Ref
from moorage.model.errors import InvalidInput
from moorage.model.quotas import Quota
from moorage.model.requests import Booking, DevicePolicy, Request
from moorage.model.volumes import Volume
from moorage.placement.ledger import Ledger
from moorage.scheduler.gangs.owners import WATCHED_KINDS
from moorage.scheduler.gangs.records import Records
from moorage.scheduler.gangs.roster import Roster
from moorage.scheduler.queues.register import Register
from moorage.scheduler.state.faults import Faults
from moorage.scheduler.state.neighbours import Neighbours
from moorage.scheduler.state.occupants import Occupants
from moorage.scheduler.state.pending import Listener, PendingPod, read_need, shown_on
from moorage.scheduler.state.presences import Presences
from moorage.scheduler.storage.volumes import Storage

# A pod that fails arrives as a deletion. One that succeeds must be seen, since its gang has not lost it.
NOT_FAILED = "status.phase!=Failed"


class Cluster:
    def __init__(
        self,
        ledger: Ledger,
        scheduler_names: Collection[str],
        listener: Listener | None = None,
        clock: Clock | None = None,
        catalog: Catalog = DEFAULT_CATALOG,
        device_policy: DevicePolicy | None = None,
    ) -> None:
        self.ledger = ledger
        self.catalog = catalog
        self.pod_reader = PodReader(catalog)
        self.pending: dict[str, PendingPod] = {}
        self.assumed: set[str] = set()
        self._names = scheduler_names
        self._listener = listener or Listener()
        self._node_reader = NodeReader(catalog)
        self.grantees: dict[str, str] = {}  # The names of bound pods that have grants, by uid.
        self.faults = Faults(ledger, self.grantees)
        self._presences = Presences(self._presences_changed)
        self._arrivals = itertools.count()
        self.now = steady_time(clock or SystemClock())
        self.keeper = Keeper(ledger, self.now, disagreement)
        self.attempts = Attempts(self.keeper, ledger, self.now, device_policy)
        self.roster = Roster(self.keeper, self.now, catalog, self._reroute)
        self.records = Records(self.keeper, self._arrivals, catalog)
        self.holds = self.keeper.holds
        self._neighbours = Neighbours(ledger, self.keeper, self.node_gained)
        self.occupants = Occupants(self.now, scheduler_names)
        self.queues = Register(ledger, self.holds, self.occupants, self.now, self._listener.quota_changed)
        self.storage = Storage(ledger, self._reread, self._rebook_volumes, self.node_gained)

    def feeds(self) -> list[Feed]:
        """All that it must hear of besides nodes and pods."""
        records, can_save = self.records, self.keeper.set_can_save
        return [
            Feed(QUOTAS, ResourceQuota, self.apply_quota, self.remove_quota, self.unreadable_quota, optional=False),
            Feed(GANGS, GangObject, records.apply, records.remove, records.unreadable, on_listed=can_save),
            self._neighbours.feed(),
            *map(self.roster.feed, WATCHED_KINDS),
            *self.occupants.feeds(),
            *self.queues.feeds(),
            *self.storage.feeds(),
        ]

    def apply_node(self, node: objects.Node) -> None:
        name = node.metadata.name
        try:
            model = self._node_reader.read(node)
        except InvalidInput as error:
            self.unreadable_node(Ref("", name, node.metadata.uid), b"", str(error))
            return
        self.faults.note(
            name, model.device_fault and f"node {name} does not offer all of its devices: {model.device_fault}"
        )
        is_new = name not in self.ledger.nodes
        if self.ledger.set_node(model):
            if is_new:
                self.roster.node_returned(self.ledger.nodes[name].bookings)
            self._node_changed(name)
            self.node_gained(name)

    def remove_node(self, ref: Ref) -> None:
        self.faults.pop(ref.name, None)
        self._node_reader.forget(ref.name)
        self.ledger.remove_node(ref.name)
        self._node_changed(ref.name)

    def unreadable_node(self, ref: Ref, _raw: bytes, error: str) -> None:
        self.ledger.remove_node(ref.name)
        self._node_changed(ref.name)
        self.faults.note(ref.name, f"node {ref.name} is not used, because it cannot be read: {error}")

    def apply_pod(self, pod: objects.Pod, *, enrol: bool = True) -> None:
        """Without `enrol`, a bound pod is only booked, and its gang hears nothing until `enrol_bound`."""
        metadata, spec, finished = pod.metadata, pod.spec, pod.finished
        ours = spec.scheduler_name in self._names
        pending = ours and not (spec.node_name or finished or spec.scheduling_gates or metadata.deletion_timestamp)
        if pending or ((spec.node_name or pod.status.nominated_node_name) and not finished):
            self._presences.see(pod)
        if pending or (enrol and self._counts_for_its_gang(pod)):
            self.roster.see(pod, self._introduce)
        else:
            self.roster.remove(metadata.uid)
        if finished:
            self._drop(metadata.uid)
            return
        self.occupants.see(pod)
        if spec.node_name:
            self._apply_bound(pod)
        elif pending:
            self._apply_pending(pod)
        else:
            self._leave(metadata.uid)

    def enrol_bound(self, pod: objects.Pod) -> None:
        if self._counts_for_its_gang(pod):
            self.roster.see(pod, self._introduce)

    def remove_pod(self, ref: Ref) -> None:
        self.roster.remove(ref.uid)
        self._drop(ref.uid)

    def node_gained(self, name: str) -> None:
        self._neighbours.wake_gangs()
        self.keeper.node_gained(name)
        self.holds.node_gained(name)
        self._listener.node_gained(name)

    def unreadable_pod(self, ref: Ref, raw: bytes, error: str) -> None:
        doubt = f"pod {ref} cannot be read ({error})"
        self.faults.note(ref.uid, doubt)
        self._leave(ref.uid)
        self.roster.remove(ref.uid)
        if node := node_name_in(raw):
            self.assumed.discard(ref.uid)
            presence = self._presences.of(ref.uid)  # Its rules reach beyond the node that it closes.
            self._rebook(ref.uid, Booking(node=node, doubt=doubt, closes_node=True, presence=presence))
            self.faults.review_records(node)
        elif ref.uid not in self.assumed:
            self._release(ref.uid)

    def apply_quota(self, quota: ResourceQuota) -> None:
        self._set_quota(read_quota(quota, self.catalog))

    def remove_quota(self, ref: Ref) -> None:
        self._set_quota(Quota(namespace=ref.namespace, name=ref.name))

    def unreadable_quota(self, ref: Ref, _raw: bytes, error: str) -> None:
        self._set_quota(Quota(namespace=ref.namespace, name=ref.name, problem=error))

    def need_of(self, pod: objects.Pod) -> Request | Waiting:
        """What a pod that has been seen asks for, with its volumes and as other pods' rules see it."""
        return self._with_presence(self.storage.need_of(pod, read_need(pod, self.pod_reader)), pod.metadata.uid)

    def pending_pod(self, pod: objects.Pod, need: Request | Waiting) -> PendingPod:
        metadata = pod.metadata
        return PendingPod(
            ref=Ref(metadata.namespace, metadata.name, metadata.uid),
            order=self._order_of(pod),
            version=metadata.resource_version,
            labels=metadata.labels,
            need=need,
            shown=shown_on(pod),
            account=account_of(pod),
            outline=outline_of(pod, self.catalog),
            has_seat=SEAT in metadata.annotations,
        )

    def assume(self, pod: PendingPod, booking: Booking) -> None:
        self.assumed.add(pod.ref.uid)
        if self.ledger.bookings.get(pod.ref.uid) is not booking:
            self.ledger.book(pod.ref.uid, booking)
        self.storage.assume(pod.ref.uid, booking.node)
        self._listener.pod_left(pod)
        if booking.presence:
            self.node_gained(booking.node)  # Others may wait for just such a neighbour.

    def forget(self, uid: str) -> PendingPod | None:
        """Undo `assume`, unless the watch has settled the matter. Returns the pod if it still waits for a node."""
        if uid not in self.assumed:
            return None
        self.assumed.remove(uid)
        self.storage.unassume(uid)
        self._release(uid)
        return self.pending.get(uid)

    def is_waiting(self, pod: PendingPod) -> bool:
        return pod.ref.uid in self.pending and pod.ref.uid not in self.assumed

    def announce(self, pod: PendingPod) -> None:
        """Hand a waiting pod to its gang, or else to the listener, which also hears of all that are invalid."""
        request = pod.need if isinstance(pod.need, Request) else None
        self.roster.set_request(pod.ref.uid, request)
        if request and self.roster.find(pod.ref.uid):
            self._listener.pod_left(pod)
        else:
            self._listener.pod_pending(pod)

    def _set_quota(self, quota: Quota) -> None:
        title = f"quota {quota.namespace}/{quota.name}"
        self.faults.note(title, quota.problem and f"{title} allows no devices: {quota.problem}")
        self.ledger.quotas.set(quota)
        self._listener.quota_changed()

    def _reread(self, pod: objects.Pod) -> None:
        """Something that a pending pod's need depends on has changed."""
        if pod.metadata.uid in self.pending:
            self._set_need(self.pending[pod.metadata.uid], self.need_of(pod))

    def _rebook_volumes(self, uid: str, volumes: tuple[Volume, ...]) -> None:
        if booking := self.ledger.bookings.get(uid):
            self._rebook(uid, replace(booking, volumes=volumes))

    def _reroute(self, uid: str) -> None:
        if (pod := self.pending.get(uid)) and self.is_waiting(pod):
            self.announce(pod)

    def _counts_for_its_gang(self, pod: objects.Pod) -> bool:
        return bool(pod.spec.node_name) and pod.spec.scheduler_name in self._names and pod.status.phase != "Failed"

    def _introduce(self, pod: objects.Pod) -> tuple[Order, Request | None]:
        """A pending pod's request follows when it is announced."""
        runs = pod.spec.node_name and not pod.finished
        need = self._with_presence(read_need(pod, self.pod_reader), pod.metadata.uid) if runs else None
        return self._order_of(pod), need if isinstance(need, Request) else None

    def _order_of(self, pod: objects.Pod) -> Order:
        return -pod.spec.priority, pod.metadata.creation_timestamp or "", next(self._arrivals)

    def _drop(self, uid: str) -> None:
        self._leave(uid)
        self.assumed.discard(uid)
        self.faults.pop(uid, None)
        self.grantees.pop(uid, None)
        self._release(uid)
        self.occupants.forget(uid)
        self.storage.forget(uid)
        self._presences.forget(uid)

    def _apply_pending(self, pod: objects.Pod) -> None:
        metadata = pod.metadata
        need = self.need_of(pod)
        if known := self.pending.get(metadata.uid):
            known.version, known.labels, known.shown = metadata.resource_version, metadata.labels, shown_on(pod)
            known.outline, known.has_seat = outline_of(pod, self.catalog), SEAT in metadata.annotations
            if (account := account_of(pod)) != known.account and self.is_waiting(known):
                self._listener.pod_left(known)  # It is filed under its old queue.
                known.account, known.need = account, need
                self.announce(known)
            self._set_need(known, need)
            return
        known = self.pending_pod(pod, need)
        self.pending[metadata.uid] = known
        if isinstance(need, Request):
            self._listener.request_arrived(need)
        self.announce(known)

    def _apply_bound(self, pod: objects.Pod) -> None:
        uid = pod.metadata.uid
        is_news = uid not in self.pending and uid not in self.ledger.bookings
        if (
            is_news
            and pod.spec.scheduler_name in self._names
            and isinstance(need := read_need(pod, self.pod_reader), Request)
        ):
            self._listener.request_arrived(need)  # So a new leader learns the mix from the pods that are running.
        self._leave(uid)
        self.assumed.discard(uid)
        known = self.ledger.bookings.get(uid)
        booking = self.pod_reader.booking(pod, known.grants if known else ())
        if booking.grants or booking.unnamed:
            booking = replace(booking, account=account_of(pod))
        if pod.spec.volumes and (volumes := self.storage.held_by(pod)):
            booking = replace(booking, volumes=volumes)
        if presence := self._presences.of(uid):
            booking = replace(booking, presence=presence)
        if booking.closes_node or not booking.doubt or outline_of(pod, self.catalog).stale:
            self.faults.note(uid, booking.doubt and f"devices on node {booking.node} are closed: {booking.doubt}")
        if booking.grants:
            self.grantees[uid] = f"{pod.metadata.namespace}/{pod.metadata.name}"
        self._rebook(uid, booking)
        self.faults.review_records(booking.node)

    def _rebook(self, uid: str, booking: Booking) -> None:
        old = self.ledger.bookings.get(uid)
        if old != booking:
            self.ledger.book(uid, booking)
            self.keeper.usage_changed(booking.node)
            if (booking.presence, booking.volumes) != ((old.presence, old.volumes) if old else (None, ())):
                self._neighbours.review_promises()
            if old or booking.presence:
                self.node_gained((old or booking).node)

    def _release(self, uid: str) -> None:
        if booking := self.ledger.release(uid):
            self.faults.review_records(booking.node)
            self.keeper.usage_changed(booking.node)
            if booking.presence or booking.volumes:
                self._neighbours.review_promises(departure=True)
            self.node_gained(booking.node)

    def _leave(self, uid: str) -> None:
        if (pod := self.pending.pop(uid, None)) and uid in self.assumed:
            self._listener.pod_settled(pod)
        elif pod:
            self._listener.pod_left(pod)

    def _set_need(self, pod: PendingPod, need: Request | Waiting) -> None:
        if pod.need != need:
            pod.need = need
            if self.is_waiting(pod):
                self.announce(pod)

    def _node_changed(self, name: str) -> None:
        self.faults.review_records(name)
        self.keeper.node_changed(name)
        self._neighbours.review_promises()
        if name not in self.ledger.nodes:
            self.node_gained(name)  # Its pods and its domain no longer count in anyone's rules.

    def _presences_changed(self, uids: Sequence[str]) -> None:
        booked = [uid for uid in uids if uid in self.ledger.bookings]
        for uid in booked:
            self.ledger.set_presence(uid, self._presences.of(uid))
        if booked:
            self._neighbours.rejudge()
        for pod in filter(None, map(self.pending.get, uids)):
            self._set_need(pod, self._with_presence(pod.need, pod.ref.uid))

    def _with_presence(self, need: Request | Waiting, uid: str) -> Request | Waiting:
        presence = self._presences.of(uid)
        return need if isinstance(need, Waiting) or need.presence is presence else replace(need, presence=presence)
