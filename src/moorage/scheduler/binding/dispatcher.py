"""Takes a pod from its booking to its node: its volumes, what the node's plugin must be told, locks, the Binding."""

import asyncio
import contextlib
import logging
from collections.abc import Coroutine, Iterator, Mapping
from typing import Any

from moorage.dialects.gang_objects import SEAT
from moorage.dialects.handover import Handover, handover
from moorage.kube.client import Client
from moorage.kube.errors import RequestFailed
from moorage.kube.resources import PODS, Ref
from moorage.model.errors import InvalidInput
from moorage.model.requests import Booking, Request
from moorage.model.rules import CORDON_KEY, Taint
from moorage.placement.books import NodeBook
from moorage.scheduler.binding.binder import Binder, Outcome
from moorage.scheduler.binding.locks import LockFailed, NodeLocks, Stuck
from moorage.scheduler.state.cluster import Cluster
from moorage.scheduler.state.pending import PendingPod
from moorage.scheduler.storage.preparer import Preparer, Tell, Wait

log = logging.getLogger(__name__)

_FEW_HANDOVERS, _PAUSE_IN_A_BURST_SECONDS = 8, 0.2


class Dispatcher:
    def __init__(self, client: Client, cluster: Cluster, binder: Binder) -> None:
        self.locks = NodeLocks(client, cluster.ledger.bookings.__contains__)
        self._client = client
        self._cluster = cluster
        self._binder = binder
        self._preparer = Preparer(client, cluster)
        self._handovers = 0  # Pods that are taking a lock, or binding under one.
        self._unlabelled: asyncio.Queue[tuple[Ref, Mapping[str, str]]] = asyncio.Queue()

    def send(
        self, pod: PendingPod, booking: Booking, tell: Tell, *, tenancy: str = "", patient: bool = False
    ) -> Coroutine[Any, Any, Outcome]:
        """For a pod that is assumed. A bind with nothing to wait for takes its vacancy at once, not when awaited."""
        if wait := self._preparer.wait_of(pod.ref.uid):
            return self._send_after(wait, pod, booking, tenancy, tell, patient=patient)
        return self._send(pod, booking, tenancy, tell, patient=patient)

    async def label_forever(self) -> None:
        """Labels that a burst of binds has put off follow at leisure."""
        while True:
            pod, labels = await self._unlabelled.get()
            if pod.uid in self._cluster.ledger.bookings:
                await self._label(pod, labels)
                await self._client.clock.sleep(_PAUSE_IN_A_BURST_SECONDS if self._handovers >= _FEW_HANDOVERS else 0)

    async def _send_after(
        self, wait: Wait, pod: PendingPod, booking: Booking, tenancy: str, tell: Tell, *, patient: bool
    ) -> Outcome:
        if refusal := await wait(tell):
            # While the pod is still assumed, so that a change in its need does not let it skip the pause that follows.
            self._cluster.storage.unassume(pod.ref.uid)
            return Outcome(refusal=refusal)
        await self._binder.vacancy()
        if pod.ref.uid not in self._cluster.assumed:
            return Outcome(gone=True)
        return await self._send(pod, booking, tenancy, tell, patient=patient)

    def _send(
        self, pod: PendingPod, booking: Booking, tenancy: str, tell: Tell, *, patient: bool
    ) -> Coroutine[Any, Any, Outcome]:
        try:
            papers = self._papers(pod, booking, tenancy)
        except InvalidInput as error:
            return _refuse(str(error))
        if papers.locks:
            return self._send_in_turn(pod, booking, tenancy, tell, patient=patient)
        self._binder.reserve(pod.ref)
        return self._binder.bind(pod.ref, booking.node, papers.annotations, tell)

    def _papers(self, pod: PendingPod, booking: Booking, tenancy: str) -> Handover:
        cluster = self._cluster
        if (book := cluster.ledger.nodes.get(booking.node)) is None:
            raise InvalidInput(f"node {booking.node} has gone")
        if book.unlisted_in(booking):
            raise InvalidInput(f"node {booking.node} no longer lists the devices")
        if book.node.cordoned and isinstance(pod.need, Request) and not pod.need.rules.tolerates(Taint(CORDON_KEY)):
            raise InvalidInput(f"node {booking.node} is cordoned")
        _require_open(book, booking)
        papers = handover(pod.outline, book.node, booking, self._client.clock.now(), cluster.catalog)
        if tenancy or pod.has_seat:
            return Handover({**papers.annotations, SEAT: tenancy}, papers.labels, papers.locks)
        return papers

    async def _send_in_turn(
        self, pod: PendingPod, booking: Booking, tenancy: str, tell: Tell, *, patient: bool
    ) -> Outcome:
        ref, node, began = pod.ref, booking.node, self._client.clock.monotonic()
        if why := self.locks.why_stuck(node):
            tell(why)
        try:
            async with self.locks.turn_at(node):
                with self._handing_over():
                    first = self._papers(pod, booking, tenancy)  # Again: the wait may have been long.
                    await self.locks.acquire(
                        node, first.locks, ref, lambda: ref.uid in self._cluster.assumed, began=began, patient=patient
                    )
        except (InvalidInput, LockFailed) as error:
            return Outcome(refusal=str(error), stuck=isinstance(error, Stuck))
        with self.locks.binding_at(node), self._handing_over():
            outcome = await self._bind_under_lock(pod, booking, tenancy, tell, first.labels)
            held = self._cluster.ledger.bookings.get(ref.uid)
            if outcome.refusal or outcome.gone or not held or held.node != node:
                await self.locks.release(node, first.locks, ref)
            return outcome

    async def _bind_under_lock(
        self, pod: PendingPod, booking: Booking, tenancy: str, tell: Tell, labels: Mapping[str, str]
    ) -> Outcome:
        if labels and self._handovers < _FEW_HANDOVERS:
            await self._label(pod.ref, labels)
        elif labels:
            self._unlabelled.put_nowait((pod.ref, labels))
        try:
            papers = self._papers(pod, booking, tenancy)  # A device may have closed during any wait.
        except InvalidInput as error:
            return Outcome(refusal=str(error))
        self._binder.reserve(pod.ref)
        return await self._binder.bind(pod.ref, booking.node, papers.annotations, tell)

    @contextlib.contextmanager
    def _handing_over(self) -> Iterator[None]:
        self._handovers += 1
        try:
            yield
        finally:
            self._handovers -= 1

    async def _label(self, pod: Ref, labels: Mapping[str, str]) -> None:
        """A Binding cannot carry labels. No plugin needs them, so a bind goes on without."""
        try:
            patch = {"metadata": {"uid": pod.uid, "labels": labels}}
            await self._client.patch(PODS, pod.name, patch, namespace=pod.namespace)
        except RequestFailed as error:
            log.info("cannot label pod %s: %s", pod, error, extra={"pod": str(pod)})


def _require_open(book: NodeBook, booking: Booking) -> None:
    for grant in booking.grants:
        for share in grant.shares:
            if (used := book.device_named(share.device)) and (used.device.closed or not used.device.healthy):
                why = used.device.closed or "is unhealthy"
                raise InvalidInput(f"device {share.device} on node {booking.node} {why}")


async def _refuse(why: str) -> Outcome:
    return Outcome(refusal=why)
