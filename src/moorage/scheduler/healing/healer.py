"""Follows the nodes whose devices must be emptied or reset, and acts as far as the brake allows."""

import asyncio
import logging
from collections import Counter
from collections.abc import Iterator

from moorage.dialects import health, objects
from moorage.kube.client import Client
from moorage.kube.clock import wait_for
from moorage.kube.errors import Conflict, KubeError, NotLeader
from moorage.kube.resources import NODES, Ref
from moorage.model.errors import InvalidInput
from moorage.model.health import Phase, Report
from moorage.model.requests import Booking
from moorage.placement.books import NodeBook
from moorage.scheduler.healing.brake import Act, Brake, Demand
from moorage.scheduler.healing.evictor import Evictor
from moorage.scheduler.metrics.counters import Metrics
from moorage.scheduler.reporting.events import Events
from moorage.scheduler.settings import Settings
from moorage.scheduler.state.cluster import Cluster

log = logging.getLogger(__name__)

_NOUNS = {Act.EVICT: "evictions", Act.RESET: "resets"}
_RETRY_SECONDS = 2
_HELD_SECONDS = 15  # How often a brake that holds is tried again, as its window moves.


class Healer:
    def __init__(self, client: Client, cluster: Cluster, events: Events, metrics: Metrics, settings: Settings) -> None:
        self.held: dict[Act, str] = {}  # Why the brake holds.
        self.evictor = Evictor(client, events, metrics)
        self._client = client
        self._cluster = cluster
        self._ledger = cluster.ledger
        self._metrics = metrics
        self._brake = Brake(client, settings.lease_namespace, f"{settings.lease_name}-brake", settings.brake)
        self._tasks = asyncio.TaskGroup()
        self._news = asyncio.Event()
        self._stirred: dict[str, None] = {}
        self._leaving: set[str] = set()  # Pods that are terminating.
        self._unstarted: set[str] = set()  # Pods that are bound, and still Pending.
        self._evicting: set[str] = set()
        self._permitting: set[str] = set()
        # The rest are by node, and but for the reports hold only the few that have something wrong.
        self._reports: dict[str, tuple[int, Report]] = {}  # With a hash of the text.
        self._marked: dict[str, frozenset[str]] = {}  # Devices that call for eviction.
        self._requests: dict[str, str] = {}  # For a reset, until it has ended.
        self._permits: dict[str, str] = {}
        self._victims: dict[str, dict[str, frozenset[str]]] = {}  # Pods to evict, with their marked devices.
        self._resettable: dict[str, str] = {}  # Requests that lack only their permit.

    def see_node(self, metadata: objects.Metadata) -> None:
        name, book = metadata.name, self._ledger.nodes.get(metadata.name)
        self.stir(name)
        self._marked.pop(name, None)
        if book and (marked := [device.id for device in book.node.devices if device.evict]):
            self._marked[name] = frozenset(marked)
        self._requests.pop(name, None)
        self._permits.pop(name, None)
        if request := self._read_report(name, metadata.annotations.get(health.REPORT)):
            self._requests[name] = request
            self._permits[name] = metadata.annotations.get(health.RESET_PERMIT, "")
        self.stir(name)

    def forget_node(self, name: str) -> None:
        self.stir(name)
        for by_node in (self._reports, self._marked, self._requests, self._permits):
            by_node.pop(name, None)

    def see_pod(self, pod: objects.Pod) -> None:
        if pod.metadata.deletion_timestamp:
            self._leaving.add(pod.metadata.uid)
        if pod.spec.node_name and pod.status.phase == "Pending":
            self._unstarted.add(pod.metadata.uid)
        else:
            self._unstarted.discard(pod.metadata.uid)
        if self._marked or self._requests:
            self.stir(pod.spec.node_name)

    def forget_pod(self, uid: str) -> None:
        self._leaving.discard(uid)
        self._unstarted.discard(uid)

    def stir(self, node: str) -> None:
        if node in self._marked or node in self._requests:
            self._stirred[node] = None
            self._news.set()

    def count_phases(self) -> Counter[Phase]:
        counts: Counter[Phase] = Counter()
        for name, (_, report) in self._reports.items():
            ailing = [told.phase for told in report.devices.values() if told.phase is not Phase.IN_SERVICE]
            counts.update(ailing)
            if book := self._ledger.nodes.get(name):
                counts[Phase.IN_SERVICE] += max(len(book.devices) - len(ailing), 0)
        return counts

    async def run(self) -> None:
        async with self._tasks:
            pause: float | None = None
            while True:
                await wait_for(self._news, self._client.clock, pause)
                self._news.clear()
                self._survey()
                try:
                    self._hold(await self._act())
                    pause = _HELD_SECONDS if self.held else None
                except Conflict:
                    pause = 0.1
                except NotLeader:
                    raise
                except (KubeError, InvalidInput) as error:
                    waiting = {Act.EVICT: bool(self._victims), Act.RESET: bool(self._resettable)}
                    self._hold({act: f"its count cannot be kept: {error}" for act in Act if waiting[act]})
                    pause = _RETRY_SECONDS
                if self.held:  # A storm of faults must not become a storm of reads.
                    await self._client.clock.sleep(0.2)

    def _read_report(self, name: str, text: str | None) -> str:
        """Returns the node's request for a reset."""
        if text is None:
            self._reports.pop(name, None)
            return ""
        if name not in self._reports or self._reports[name][0] != hash(text):
            try:
                report = health.read_report(text)
            except InvalidInput as error:
                log.warning("node %s gets no permit to reset: %s", name, error, extra={"node": name})
                report = Report()
            self._reports[name] = hash(text), Report(devices=report.devices, reset_request=report.reset_request)
        return self._reports[name][1].reset_request

    def _survey(self) -> None:
        stirred, self._stirred = self._stirred, {}
        for name in stirred:
            book = self._ledger.nodes.get(name)
            if victims := dict(self._victims_on(book)) if book and name in self._marked else {}:
                self._victims[name] = victims
            else:
                self._victims.pop(name, None)
            if name not in self._permitting and (request := self._awaited_permit(name)):
                self._resettable[name] = request
            else:
                self._resettable.pop(name, None)

    def _victims_on(self, book: NodeBook) -> Iterator[tuple[str, frozenset[str]]]:
        """A pod that is being bound is left until the watch shows that its bind has landed."""
        marked = self._marked[book.node.name]
        for uid, booking in book.bookings.items():
            stays = uid in self._cluster.grantees and uid not in self._leaving and uid not in self._evicting
            if stays and (held := marked & _devices_of(booking)):
                yield uid, held

    def _awaited_permit(self, name: str) -> str:
        """The node's request, if it has no permit yet and the ledger shows its devices closed and empty."""
        request, book = self._requests.get(name, ""), self._ledger.nodes.get(name)
        if not request or self._permits[name] == request or not book or book.closed or book.node.device_fault:
            return ""
        ids = {id for id, told in self._reports[name][1].devices.items() if told.phase is Phase.AWAITING_PERMIT}
        for device in book.node.devices:
            # A kind is closed when a pod holds some and the ledger cannot tell which.
            if device.id in ids and (book.is_open(device) or device.kind in book.closed_kinds):
                return ""
        # An agent that asks has refused to start any Pending pod, which then waits for this very reset.
        users = (booking for uid, booking in book.bookings.items() if not (booking.holder or uid in self._unstarted))
        in_use = any(ids & _devices_of(booking) for booking in users)
        return request if ids and not in_use else ""

    async def _act(self) -> dict[Act, str]:
        if not (self._victims or self._resettable):
            return {}
        sizes = [len(book.devices) for book in self._ledger.nodes.values() if book.devices]
        wanted = ((node, id) for node, pods in self._victims.items() for ids in pods.values() for id in sorted(ids))
        spent, held = await self._brake.spend(
            Demand(
                to_empty=[f"{node}/{id}" for node, id in wanted],
                to_reset=[f"{node}/{request}" for node, request in self._resettable.items()],
                open_requests={f"{node}/{request}" for node, request in self._requests.items()},
                marked=sum(map(len, self._marked.values())),
                devices=sum(sizes),
                nodes=len(sizes),
            )
        )
        for node, pods in self._victims.items():
            for uid, ids in pods.items():
                if allowed := frozenset(id for id in ids if f"{node}/{id}" in spent.emptied):
                    self._evicting.add(uid)
                    self._tasks.create_task(self._evict(uid, node, allowed))
                    self.stir(node)
        for node, request in self._resettable.items():
            if f"{node}/{request}" in spent.resets:
                self._permitting.add(node)
                self._tasks.create_task(self._permit(node, request))
                self.stir(node)
        return held

    async def _evict(self, uid: str, node: str, ids: frozenset[str]) -> None:
        def cause() -> str:
            book = self._ledger.nodes.get(node)
            if not book or uid not in book.bookings or uid in self._leaving:
                return ""
            held = ids & _devices_of(book.bookings[uid])
            device = next((device for device in book.node.devices if device.evict and device.id in held), None)
            return f"device {device.id} on node {node} {device.closed or 'must be emptied'}" if device else ""

        namespace, _, name = self._cluster.grantees.get(uid, "").partition("/")
        if await self.evictor.evict(Ref(namespace, name, uid), cause) and uid in self._cluster.grantees:
            self._leaving.add(uid)
        self._evicting.remove(uid)
        self.stir(node)

    async def _permit(self, node: str, request: str) -> None:
        try:
            if self._awaited_permit(node) == request:
                await self._client.patch(NODES, node, {"metadata": {"annotations": {health.RESET_PERMIT: request}}})
                self._metrics.reset_permits.inc()
                log.info("node %s may reset its devices", node, extra={"node": node})
                if self._requests.get(node) == request:
                    self._permits[node] = request
        except NotLeader:
            raise
        except KubeError as error:
            log.warning("cannot give node %s its permit to reset: %s", node, error, extra={"node": node})
            await self._client.clock.sleep(_RETRY_SECONDS)
        self._permitting.remove(node)
        self.stir(node)

    def _hold(self, held: dict[Act, str]) -> None:
        for act in Act:
            if act in held and held[act] != self.held.get(act):
                log.warning("the brake holds back %s: %s", _NOUNS[act], held[act])
            elif act in self.held and act not in held:
                log.info("the brake no longer holds back %s", _NOUNS[act])
        self.held = held


def _devices_of(booking: Booking) -> set[str]:
    return {share.device for grant in booking.grants for share in grant.shares}
