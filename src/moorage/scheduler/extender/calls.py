"""/filter and /bind, for one term as leader.

/filter books the pod in the ledger and writes nothing. /bind writes everything at once, in the Binding. So a pod that
is never bound leaves no record that could come back as a booking.
"""

import asyncio
import logging
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from moorage.dialects import objects, writes
from moorage.dialects.extender import BindCall, FilterCall, filter_result, request_without_rules
from moorage.dialects.quotas import account_of
from moorage.dialects.writes import Body
from moorage.kube.errors import KubeError
from moorage.kube.resources import PODS, Ref
from moorage.model.errors import InvalidInput
from moorage.model.requests import Booking, Request
from moorage.placement.engine import Engine
from moorage.placement.steps import Steps
from moorage.scheduler.binding.binder import Outcome
from moorage.scheduler.extender.failures import summaries
from moorage.scheduler.extender.filtering import Choice, choose_among, lacking_resources, load_nodes, success_text
from moorage.scheduler.pacing import run_steps
from moorage.scheduler.state.pending import PendingPod
from moorage.scheduler.term import Term

log = logging.getLogger(__name__)

BOOKING_SECONDS = 60  # From /filter to /bind.
_BIND_SECONDS = 25  # kube-scheduler is usually set to give up after 30.
_PODS_REMEMBERED = 65_536


@dataclass(slots=True)
class _Offer:
    pod: PendingPod
    booking: Booking
    expires: float
    binding: "asyncio.Task[Outcome] | None" = None

    @property
    def is_under_way(self) -> bool:
        return self.binding is not None and not self.binding.done()


class Extender:
    def __init__(self, term: Term) -> None:
        self._term = term
        self._cluster = term.cluster
        self._clock = term.client.clock
        self._offers: dict[str, _Offer] = {}  # By uid, oldest first.
        self._last_failure: dict[str, int] = {}  # By uid. kube-scheduler asks again and again about a waiting pod.
        term.spawn(self._expire_forever())

    async def filter(self, call: FilterCall) -> Body:
        """Raises InvalidInput."""
        pod, metadata = call.pod, call.pod.metadata
        try:
            request = request_without_rules(pod, self._cluster.catalog)
        except InvalidInput as error:
            raise InvalidInput(f"pod {metadata.namespace}/{metadata.name}: {error}") from None
        if not request.asks:
            failed = lacking_resources(self._cluster.ledger, request, call.names or [])
            names = call.names and [name for name in call.names if name not in failed]
            return filter_result(names=names, nodes=call.nodes, failed=failed or None)
        if call.nodes is not None:
            return await self._simulate(pod, request, call)
        if not (metadata.uid and metadata.name and metadata.namespace):
            raise InvalidInput("Pod.metadata needs a uid, a name and a namespace")
        async with self._term.deciding():
            self._withdraw(Ref(metadata.namespace, metadata.name, metadata.uid))
            choice = await run_steps(self._offer(self._cluster.pending_pod(pod, request), request, call.names or []))
        if choice.booking:
            return filter_result(names=[choice.booking.node])
        return filter_result(failed=choice.failed)

    async def bind(self, call: BindCall) -> str:
        """Returns the error, if any."""
        offer, ref = self._offers.get(call.uid), Ref(call.namespace, call.name, call.uid)
        if offer is None or offer.pod.ref != ref or not (offer.binding or call.uid in self._cluster.assumed):
            held = self._cluster.ledger.bookings.get(call.uid)
            if held and held.node == call.node and call.uid not in self._cluster.assumed:
                return ""  # A repeat of a call that succeeded.
            return await self._bind_unfiltered(ref, call.node)
        if offer.booking.node != call.node:
            return f"pod {ref} is booked on node {offer.booking.node}, not on {call.node}"
        offer.binding = offer.binding or self._term.spawn(self._bind(offer))
        try:
            async with self._clock.timeout(_BIND_SECONDS):
                await asyncio.wait([offer.binding])
        except TimeoutError:
            return f"the bind of pod {ref} is still under way"
        return "this replica no longer leads" if offer.binding.cancelled() else _error_of(offer.binding.result())

    def _withdraw(self, pod: Ref) -> None:
        offer = self._offers.get(pod.uid)
        if offer and offer.is_under_way:
            raise InvalidInput(f"pod {pod} is bound, or being bound, to node {offer.booking.node}")
        if offer and not offer.binding:
            del self._offers[pod.uid]
            self._cluster.forget(pod.uid)
        if pod.uid in self._cluster.pending:
            raise InvalidInput(
                f"pod {pod} is also Moorage's own to place. Take its schedulerName out of --scheduler-name"
            )
        if held := self._cluster.ledger.bookings.get(pod.uid):
            raise InvalidInput(f"pod {pod} is bound, or being bound, to node {held.node}")

    def _offer(self, pod: PendingPod, request: Request, names: list[str]) -> Steps[Choice]:
        term, uid, holds = self._term, pod.ref.uid, self._cluster.holds
        engine, claim, quotas = term.engine, self._cluster.keeper.claim, term.engine.ledger.quotas
        term.metrics.decisions.inc()
        if uid not in self._last_failure:
            engine.observe(request)
        choice = Choice(None)
        choose = partial(choose_among, engine, quotas, pod.account, request, queues=self._cluster.queues, uid=uid)
        if stuck := term.dispatcher.locks.stuck_nodes():
            unlocked = [name for name in names if name not in stuck]
            choice = yield from choose(unlocked)
        if not choice.booking:
            choice = yield from choose(names)
        heirs, outranks = holds.open_to(pod.priority, uid), claim.yields_to(pod.order)
        if not choice.booking and (heirs or outranks):
            with holds.lifted(heirs), claim.lifted() if outranks else nullcontext():
                choice = yield from choose(names)
        if choice.booking:
            term.events.record(pod.ref, "FilteringSucceed", success_text(engine, request, names, choice.booking.node))
            booking = replace(choice.booking, account=pod.account)
            self._book(pod, booking)
            self._last_failure.pop(uid, None)
            return choice
        texts = summaries(choice.failed)
        if self._last_failure.get(uid) != (digest := hash(tuple(texts))):
            if len(self._last_failure) >= _PODS_REMEMBERED:
                self._last_failure.clear()
            self._last_failure[uid] = digest
            for text in texts:
                term.events.record(pod.ref, "FilteringFailed", text, warning=True)
        return choice

    def _book(self, pod: PendingPod, booking: Booking) -> None:
        self._offers.pop(pod.ref.uid, None)  # So that the oldest stays first.
        self._offers[pod.ref.uid] = _Offer(pod, booking, self._clock.monotonic() + BOOKING_SECONDS)
        self._cluster.assume(pod, booking)

    async def _simulate(self, pod: objects.Pod, request: Request, call: FilterCall) -> Body:
        """The nodes are taken to be empty. The quotas are the live ones."""
        live = self._term.engine
        engine = Engine(live.policy, live.device_policy)
        engine.observe(request)
        by_name, faults = await run_steps(load_nodes(engine, call.nodes or [], self._cluster.catalog))
        choice = await run_steps(choose_among(engine, live.ledger.quotas, account_of(pod), request, list(by_name)))
        if choice.booking:
            return filter_result(nodes=[by_name[choice.booking.node]], failed=faults or None)
        return filter_result(nodes=[], failed=choice.failed | faults)

    async def _bind(self, offer: _Offer) -> Outcome:
        ref, node = offer.pod.ref, offer.booking.node
        outcome = await self._term.dispatcher.send(offer.pod, offer.booking, lambda _text: None)
        if outcome.refusal or outcome.gone:
            self._cluster.forget(ref.uid)
        if ref.uid not in self._cluster.assumed:  # Otherwise it stays until the watch shows the pod.
            self._offers.pop(ref.uid, None)
        self._term.events.bind_ended(ref, node, _error_of(outcome))
        return outcome

    async def _bind_unfiltered(self, ref: Ref, node: str) -> str:
        """kube-scheduler also hands over pods that asked for no device, if its extender lists no resources."""
        error = f"pod {ref} has no booking: it was not filtered here, or more than {BOOKING_SECONDS} seconds ago"
        pod = await self._term.fetch_pod(ref)
        if pod is None or ref.uid in self._cluster.ledger.bookings or ref.uid in self._cluster.pending:
            return error
        request = request_without_rules(pod, self._cluster.catalog)
        if request.asks or ref.uid in self._offers:
            return error
        if node not in self._cluster.ledger.nodes:
            return await self._bind_unmanaged(ref, node)
        self._book(self._cluster.pending_pod(pod, request), Booking(node=node, resources=request.resources))
        return await self.bind(BindCall(ref.namespace, ref.name, ref.uid, node))

    async def _bind_unmanaged(self, ref: Ref, node: str) -> str:
        """To a node outside the node selector, where nothing is booked."""
        try:
            body = writes.binding(ref.name, ref.uid, node, {})
            await self._term.client.post(PODS, ref.name, "binding", body, namespace=ref.namespace)
        except KubeError as error:
            return str(error)
        return ""

    async def _expire_forever(self) -> None:
        while True:
            await self._clock.sleep(1)
            now = self._clock.monotonic()
            for uid, offer in list(self._offers.items()):
                if offer.expires > now:
                    break
                if offer.is_under_way or self._offers.get(uid) is not offer:
                    continue
                if not offer.binding:
                    log.info("the booking of pod %s has expired with no bind", offer.pod.ref)
                elif uid in self._cluster.assumed and await self._may_exist(offer.pod.ref):
                    continue
                self._offers.pop(uid, None)
                self._cluster.forget(uid)

    async def _may_exist(self, ref: Ref) -> bool:
        """A pod that was bound and deleted during a gap in the watch is never heard of."""
        try:
            pod = await self._term.fetch_pod(ref)
        except KubeError:
            return True
        return pod is not None and not pod.finished


def _error_of(outcome: Outcome) -> str:
    return outcome.refusal or ("the pod is gone, or is bound elsewhere" if outcome.gone else "")
