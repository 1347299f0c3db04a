"""A snapshot that informers keep up to date. It decides nothing and writes nothing."""

import asyncio
import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from msgspec import Struct

from moorage.dialects import health, objects
from moorage.dialects.gang_objects import GangObject
from moorage.dialects.instances.members import instance_name
from moorage.dialects.instances.objects import Instance
from moorage.kube.client import Client
from moorage.kube.errors import ApiError, KubeError
from moorage.kube.feeds import Feed
from moorage.kube.informer import ABSENT, Informer
from moorage.kube.resources import GANGS, INSTANCES, NODES, PODS, Ref, Resource
from moorage.model.errors import InvalidInput
from moorage.model.health import Report
from moorage.model.requests import Booking
from moorage.placement.ledger import Ledger, Observer
from moorage.scheduler.preemption.nominees import Nominees
from moorage.scheduler.queues.wiring import survey, wishes
from moorage.scheduler.settings import Settings
from moorage.scheduler.state.cluster import NOT_FAILED, Cluster
from moorage.scheduler.views.snapshot import Snapshot

PROBE_SECONDS = 5
_ALMOST_NOTHING = "metadata.name=moorage-dashboard-probe"
_NO_REPORT = Report()


class PodFacts(Struct, frozen=True, kw_only=True, gc=False):
    """The little that is kept of every pod."""

    uid: str
    node: str
    phase: str
    scheduler: str
    priority: int
    created: str
    instance: str
    gates: tuple[str, ...]


class _TouchedNodes(Observer):
    def __init__(self) -> None:
        self.names: set[str] = set()

    def charged(self, booking: Booking, sign: int) -> None:
        self.names.add(booking.node)

    def node_changed(self, name: str) -> None:
        self.names.add(name)


class Mirror:
    def __init__(self, client: Client, settings: Settings) -> None:
        cluster = Cluster(Ledger(), settings.names, clock=client.clock, catalog=settings.catalog)
        self.snapshot = Snapshot(cluster, pods={}, running={}, instances={}, members={})
        self.pods: dict[str, PodFacts] = {}  # By NAMESPACE/NAME.
        self.events = 0
        self.outage = ""  # Why the API server does not answer.
        self._client = client
        self._cluster = cluster
        self._reports: dict[str, Report | str] = {}  # By node: its report, or why that cannot be read.
        self._touched = _TouchedNodes()
        cluster.ledger.observers.append(self._touched)
        self._nominees = Nominees(cluster)
        self._nominations: set[str] = set()  # Pods whose nomination may have changed.
        self._wishers: set[str] = set()
        self._absences: dict[Resource, int] = {}  # The status with which each list is refused.
        feeds = [
            Feed(NODES, objects.Node, self._apply_node, self._remove_node, cluster.unreadable_node),
            Feed(PODS, objects.Pod, self._apply_pod, self._remove_pod, cluster.unreadable_pod),
            Feed(INSTANCES, Instance, self._apply_instance, self._remove_instance, self._unreadable_instance),
            *(
                replace(feed, on_change=self._apply_gang, on_delete=self._remove_gang)
                if feed.resource == GANGS
                else feed
                for feed in cluster.feeds()
            ),
        ]
        self._informers = {self._informer(feed, settings.node_selector): feed.resource for feed in feeds}

    @property
    def synced(self) -> bool:
        return all(informer.synced.is_set() for informer in self._informers)

    def absent(self, status: int) -> list[Resource]:
        """What the user may not list (403), or what is not installed (404)."""
        return [resource for resource, got in self._absences.items() if got == status]

    def report(self, node: str) -> tuple[Report, str]:
        """With why it is empty, if it cannot be read."""
        report = self._reports.get(node, _NO_REPORT)
        return (_NO_REPORT, report) if isinstance(report, str) else (report, "")

    async def probe(self, resource: Resource = NODES) -> int:
        """The status that a list gets. Raises unless that is 200, 403 or 404."""
        try:
            await anext(self._client.pages(resource, type=objects.Namespace, field_selector=_ALMOST_NOTHING))
        except ApiError as error:
            if error.status not in ABSENT:
                raise
            return error.status
        return 200

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for informer in self._informers:
                tasks.create_task(informer.run())
            await self._keep_probing()

    def settle(self) -> set[str]:
        """Work out what follows from the events so far, once `synced`. Returns the nodes touched since last time."""
        cluster = self._cluster
        cluster.keeper.tidy()
        survey(cluster)
        self._restate_demand()
        while self._nominations:
            self._nominees.follow(self._nominations.pop())
        touched, self._touched.names = self._touched.names, set()
        return touched

    async def _keep_probing(self) -> None:
        """Informers retry in silence, and do not say why a resource is absent."""
        while True:
            try:
                await self.probe()
                known = self._absences
                self._absences = {each: known.get(each) or await self.probe(each) for each in self._unlisted()}
                self.outage = ""
            except KubeError as error:
                self.outage = str(error)
            settled = self.outage or (self.synced and list(self._absences) == self._unlisted())
            await self._client.clock.sleep(PROBE_SECONDS if settled else PROBE_SECONDS / 10)

    def _unlisted(self) -> list[Resource]:
        refused = (each for each in self._informers if each.synced.is_set() and not each.available)
        return list(dict.fromkeys(self._informers[each] for each in refused))

    def _informer(self, feed: Feed, node_selector: str) -> Informer[Any]:
        def counted(callback: Callable[..., None], *arguments: object) -> None:
            self.events += 1
            callback(*arguments)

        return Informer(
            self._client,
            feed.resource,
            feed.type,
            on_change=functools.partial(counted, feed.on_change),
            on_delete=functools.partial(counted, feed.on_delete),
            on_unreadable=functools.partial(counted, feed.on_unreadable),
            on_listed=feed.on_listed,
            label_selector=node_selector if feed.resource == NODES else "",
            field_selector=NOT_FAILED if feed.resource == PODS else "",
            optional=True,  # A person may lack rights that the scheduler has.
        )

    def _restate_demand(self) -> None:
        """In a scheduler, the decider does this."""
        cluster = self._cluster
        wished = dict(wishes(cluster)) if cluster.queues else {}
        for uid, wish in wished.items():
            cluster.queues.demand.set(uid, wish)
        for uid in self._wishers - wished.keys():
            cluster.queues.demand.remove(uid)
        self._wishers = set(wished)

    def _apply_node(self, node: objects.Node) -> None:
        name = node.metadata.name
        self._cluster.apply_node(node)
        try:
            report: Report | str = health.read_report(node.metadata.annotations.get(health.REPORT, ""))
        except InvalidInput as error:
            report = str(error)
        if report != self._reports.get(name):
            self._reports[name] = report
            self._touched.names.add(name)

    def _remove_node(self, ref: Ref) -> None:
        self._cluster.remove_node(ref)
        self._reports.pop(ref.name, None)

    def _apply_pod(self, pod: objects.Pod) -> None:
        metadata, spec = pod.metadata, pod.spec
        ref = Ref(metadata.namespace, metadata.name, metadata.uid)
        self._forget_pod(ref)
        instance = instance_name(metadata) or ""
        self.snapshot.pods[ref.uid] = ref
        self.pods[str(ref)] = PodFacts(
            uid=ref.uid,
            node=spec.node_name,
            phase="Terminating" if metadata.deletion_timestamp else pod.status.phase or "Pending",
            scheduler=spec.scheduler_name,
            priority=spec.priority,
            created=metadata.creation_timestamp or "",
            instance=instance,
            gates=tuple(gate.name for gate in spec.scheduling_gates),
        )
        if instance and not (pod.finished or metadata.deletion_timestamp):
            self.snapshot.members.setdefault((ref.namespace, instance), []).append(pod)
        self._cluster.apply_pod(pod)
        if ref.uid in self._cluster.occupants.nominated:
            self._nominations.add(ref.uid)

    def _remove_pod(self, ref: Ref) -> None:
        self._forget_pod(ref)
        self._cluster.remove_pod(ref)

    def _forget_pod(self, ref: Ref) -> None:
        self.snapshot.pods.pop(ref.uid, None)
        self._nominations.discard(ref.uid)
        self._nominees.forget(ref.uid)
        members = self.snapshot.members
        if (facts := self.pods.pop(str(ref), None)) and (key := (ref.namespace, facts.instance)) in members:
            members[key] = [pod for pod in members[key] if pod.metadata.uid != ref.uid]
            if not members[key]:
                del members[key]

    def _apply_gang(self, obj: GangObject) -> None:
        """A leader reads a gang's status once and then trusts its memory. Here every version is read as new."""
        keeper, key = self._cluster.keeper, (obj.metadata.namespace, obj.metadata.name)
        if not obj.metadata.deletion_timestamp:
            self._cluster.records.stored.pop(key, None)
            gang = keeper.gang(key)
            keeper.reset(gang)
            gang.revision += 1  # It is never saved, so the keeper books no pod ahead of its real bind.
        self._cluster.records.apply(obj)

    def _remove_gang(self, ref: Ref) -> None:
        self._cluster.records.remove(ref)
        if gang := self._cluster.keeper.gangs.get((ref.namespace, ref.name)):
            self._cluster.keeper.reset(gang)

    def _apply_instance(self, instance: Instance) -> None:
        self.snapshot.instances[instance.metadata.namespace, instance.metadata.name] = instance

    def _remove_instance(self, ref: Ref) -> None:
        self.snapshot.instances.pop((ref.namespace, ref.name), None)

    def _unreadable_instance(self, ref: Ref, _raw: bytes, _error: str) -> None:
        self._remove_instance(ref)
