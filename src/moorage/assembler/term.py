"""One term as leader: it follows the cluster, and keeps a steward for each Instance."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from http import HTTPStatus
from typing import TypeVar

from moorage.assembler.copies import Copies
from moorage.assembler.metrics import Metrics
from moorage.assembler.outsiders import Outsiders
from moorage.assembler.refusals import NoInstance, Refusal
from moorage.assembler.roll import Entry, Roll
from moorage.assembler.routing import Router
from moorage.assembler.settings import LiveTiming
from moorage.assembler.steward import Steward, Surroundings
from moorage.assembler.tokens import Tokens
from moorage.assembly.peers import Key, Peers
from moorage.dialects import objects
from moorage.dialects.catalog import Catalog
from moorage.dialects.instances import keys
from moorage.dialects.instances.objects import KIND, Instance
from moorage.dialects.instances.routes import UNMARKED, Marks
from moorage.dialects.objects import API_VERSION
from moorage.kube.client import Client
from moorage.kube.clock import steady_time
from moorage.kube.events import Events
from moorage.kube.informer import Informer
from moorage.kube.known import HasMetadata
from moorage.kube.resources import INSTANCES, NODES, PODS, Ref, Resource
from moorage.model.orders import Action, Activity, Order, Report

log = logging.getLogger(__name__)

T = TypeVar("T", bound=HasMetadata)

_NO_INSTANCE_TAG = f"{Action.WAIT}/"


class _NodeMetadata(objects.Wire):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    labels: dict[str, str] = {}  # noqa: RUF012  # msgspec copies it.


class _Node(objects.Wire):
    metadata: _NodeMetadata


class Term:
    def __init__(self, client: Client, catalog: Catalog, settings: LiveTiming, metrics: Metrics) -> None:
        self.caught_up = False
        self._client = client
        self._tasks = asyncio.TaskGroup()
        self._tokens = Tokens(client, metrics)
        self._outsiders = Outsiders(client)
        self._roll = Roll(catalog, self._on_entry, self._on_leaving)
        self._router = Router(client, metrics, self._marks_of)
        self._copies = Copies(client, self._roll.label_of)
        self._stewards: dict[Key, tuple[Steward, asyncio.Task[None]]] = {}
        self._unreadable: set[Key] = set()  # Instances that exist, though nothing more is known of them.
        self._around = Surroundings(
            client=client,
            now=steady_time(client.clock),
            settings=settings,
            metrics=metrics,
            events=Events(client, "moorage-assembler", api_version=API_VERSION, kind=KIND),
            peers=Peers(),
            reroute=self._router.review,
        )

    def stewards(self) -> Iterable[Steward]:
        return (steward for steward, _ in self._stewards.values())

    async def run(self) -> None:
        try:
            async with self._tasks:
                # In this order, so that no steward takes a pod that has yet to be listed for one that is gone.
                await self._follow(NODES, _Node, self._on_node, lambda ref: self._roll.lose_node(ref.name))
                await self._follow(PODS, objects.Pod, self._on_pod, self._on_pod_gone, keys.INSTANCE)
                await self._follow(INSTANCES, Instance, self._on_instance, self._on_instance_gone)
                for chore in (self._router.run, self._router.sweep, self._copies.run, self._around.events.run):
                    self._tasks.create_task(chore())
                self.caught_up = True
                log.info("caught up", extra={"instances": len(self._stewards)})
        finally:
            self.caught_up = False
            self._tokens.close()
            for steward in self.stewards():
                steward.close()

    async def check_in(self, token: str, report: Report) -> Order:
        """Raises Refusal."""
        try:
            steward, uid = await self.identify(token)
        except NoInstance as refusal:
            if report.activity is Activity.IDLE or report.known == _NO_INSTANCE_TAG:
                raise
            # A launcher keeps its engine through a refusal, so it must first get the order to stop.
            return Order(action=Action.WAIT, tag=_NO_INSTANCE_TAG, message=str(refusal))
        return await steward.check_in(uid, report)

    async def identify(self, token: str) -> tuple[Steward, str]:
        """The steward of the caller's instance, and the caller's uid. Raises Refusal."""
        pod = await self._tokens.pod_of(token)
        if (entry := self._roll.get(pod.uid)) is None:
            raise await self._outsiders.refusal_for(pod)
        if entry.ending:
            raise Refusal(HTTPStatus.FORBIDDEN, f"Pod {pod.name} {entry.ending}, so it is no longer a member.")
        if (steward := self._steward(entry.key)) is None:
            named = entry.pod.metadata.labels[keys.INSTANCE]
            if self._steward((pod.namespace, named)):
                raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, f"The Instance {entry.key[1]} is being made.")
            if entry.key in self._unreadable:
                raise Refusal(
                    HTTPStatus.CONFLICT, f"The Instance {entry.key[1]} cannot be read. See the assembler's log."
                )
            raise NoInstance(HTTPStatus.FORBIDDEN, f"There is no Instance {named} in {pod.namespace}. Create it.")
        return steward, pod.uid

    async def _follow(
        self,
        resource: Resource,
        type: type[T],
        on_change: Callable[[T], None],
        on_delete: Callable[[Ref], None],
        label_selector: str = "",
    ) -> None:
        def on_unreadable(ref: Ref, _raw: bytes, error: str) -> None:
            log.warning("cannot read %s %s: %s", resource, ref, error)
            if resource is INSTANCES:
                self._unreadable.add((ref.namespace, ref.name))

        informer = Informer(
            self._client,
            resource,
            type,
            on_change=on_change,
            on_delete=on_delete,
            on_unreadable=on_unreadable,
            label_selector=label_selector,
        )
        self._tasks.create_task(informer.run())
        await informer.synced.wait()

    def _on_node(self, node: _Node) -> None:
        self._roll.see_node(node.metadata.name, node.metadata.labels)

    def _on_pod(self, pod: objects.Pod) -> None:
        self._roll.see(pod)
        self._router.see(pod)

    def _on_pod_gone(self, ref: Ref) -> None:
        self._tokens.forget(ref.uid)
        self._roll.lose(ref.uid)
        self._router.lose(ref.uid)

    def _on_entry(self, entry: Entry) -> None:
        if steward := self._steward(entry.key):
            _enrol(steward, entry)
        else:
            self._copies.review(entry.key)

    def _on_leaving(self, entry: Entry) -> None:
        if steward := self._steward(entry.key):
            steward.lose(entry.member.uid, "was deleted, or left the instance")
        self._copies.review(entry.key)

    def _on_instance(self, instance: Instance) -> None:
        metadata = instance.metadata
        ref, key = Ref(metadata.namespace, metadata.name, metadata.uid), (metadata.namespace, metadata.name)
        if metadata.deletion_timestamp:
            self._on_instance_gone(ref)
            return
        self._copies.see(key, instance)
        if steward := self._steward(key):
            steward.adopt(instance)
            return
        steward = Steward(ref, self._around)
        self._stewards[key] = steward, self._tasks.create_task(steward.run())
        steward.adopt(instance)
        for entry in self._roll.of(key):
            _enrol(steward, entry)
        steward.publish()

    def _on_instance_gone(self, ref: Ref) -> None:
        key = (ref.namespace, ref.name)
        self._unreadable.discard(key)
        self._copies.see(key, None)
        if key in self._stewards:
            steward, task = self._stewards.pop(key)
            task.cancel()
            steward.close()
            for entry in self._roll.of(key):
                self._router.review(entry.member.uid)

    def _steward(self, key: Key) -> Steward | None:
        return self._stewards[key][0] if key in self._stewards else None

    def _marks_of(self, uid: str) -> Marks | None:
        steward = (entry := self._roll.get(uid)) and self._steward(entry.key)
        return steward.marks_of(uid) if steward else UNMARKED


def _enrol(steward: Steward, entry: Entry) -> None:
    if entry.ending:
        steward.lose(entry.member.uid, entry.ending)
    else:
        steward.see(entry.member)
