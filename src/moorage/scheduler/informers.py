"""The watches of nodes and pods. A standby keeps them too, so that it need not list a large cluster to take over.

Only facts reach a standby's books: the nodes, and what bound pods hold. A waiting pod or a gang's member would also
start a line, a seat, a hold or a timer. So its latest version is set aside, and `catch_up` hands it over just as a
fresh list would.
"""

import asyncio
import logging
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from moorage.dialects import objects, writes
from moorage.dialects.gangs import owner_keys
from moorage.kube.client import Client
from moorage.kube.errors import RequestFailed
from moorage.kube.informer import Informer
from moorage.kube.resources import NODES, PODS, Ref, Resource
from moorage.scheduler.binding.locks import NodeLocks
from moorage.scheduler.healing.healer import Healer
from moorage.scheduler.metrics.hami_tenants import Tenants
from moorage.scheduler.settings import Settings
from moorage.scheduler.state.cluster import NOT_FAILED, Cluster

log = logging.getLogger(__name__)

_PODS_PER_TURN = 128


class CoreInformers:
    def __init__(
        self,
        client: Client,
        settings: Settings,
        cluster: Cluster,
        locks: NodeLocks,
        healer: Healer,
        tenants: Tenants | None,
    ) -> None:
        self._client = client
        self._names = settings.names
        self._cluster = cluster
        self._locks = locks
        self._healer = healer
        self._tenants = tenants
        self._standing_by = False
        self._set_aside: dict[str, objects.Pod] = {}  # By uid.
        self._nodes = Informer(
            client,
            NODES,
            type=objects.Node,
            on_change=self._apply_node,
            on_delete=self._remove_node,
            on_unreadable=self._unreadable_node,
            label_selector=settings.node_selector,
        )
        self._pods = Informer(
            client,
            PODS,
            type=objects.Pod,
            on_change=self._see_pod,
            on_delete=self._remove_pod,
            on_unreadable=self._unreadable_pod,
            field_selector=NOT_FAILED,
            urgent="spec.nodeName=",
        )

    @property
    def listed(self) -> bool:
        return self._nodes.synced.is_set() and self._pods.synced.is_set()

    @property
    def relisting(self) -> asyncio.Event | None:
        """Set when that ends. Until then the books may show a new pod, and not the room freed before it came."""
        return next((each.whole for each in (self._nodes, self._pods) if not each.whole.is_set()), None)

    async def stand_by(self, until: asyncio.Event) -> None:
        self._standing_by = True
        async with asyncio.TaskGroup() as tasks:
            following = [tasks.create_task(informer.run()) for informer in (self._nodes, self._pods)]
            await until.wait()
            for task in following:
                task.cancel()

    async def catch_up(self, tasks: asyncio.TaskGroup) -> None:
        """Return once the books show every write that was stored before the call. They are kept so in `tasks`."""

        async def resume(informer: Informer[Any], resource: Resource, choices: Callable[[], Iterator[Ref]]) -> None:
            await informer.catch_up(partial(self._nudge, resource, choices))
            tasks.create_task(informer.run())

        async with asyncio.TaskGroup() as both:
            both.create_task(resume(self._nodes, NODES, self._all_nodes))
            both.create_task(resume(self._pods, PODS, self._own_pods))
        self._standing_by = False
        for done, uid in enumerate(list(self._set_aside), 1):
            if pod := self._set_aside.pop(uid, None):
                self._hand_over(pod)
            if done % _PODS_PER_TURN == 0:
                await asyncio.sleep(0)
        self._set_aside.clear()  # An emptied dict keeps its size.

    async def _nudge(self, resource: Resource, choices: Callable[[], Iterator[Ref]], version: str) -> None:
        if ref := next(choices(), None):
            try:
                await self._client.patch(resource, ref.name, writes.nudge(version), namespace=ref.namespace)
            except RequestFailed as error:
                log.warning("cannot annotate %s to test the watch of %s: %s", ref, resource, error)

    def _all_nodes(self) -> Iterator[Ref]:
        return (Ref("", name, "") for name in self._cluster.ledger.nodes)

    def _own_pods(self) -> Iterator[Ref]:
        for occupant in self._cluster.occupants.by_uid.values():
            if occupant.ours:
                yield Ref(occupant.namespace, occupant.name, occupant.uid)
        for uid, pod in self._set_aside.items():
            if pod.spec.scheduler_name in self._names:
                yield Ref(pod.metadata.namespace, pod.metadata.name, uid)

    def _apply_node(self, node: objects.Node) -> None:
        self._locks.see(node.metadata)
        self._cluster.apply_node(node)
        self._healer.see_node(node.metadata)

    def _remove_node(self, ref: Ref) -> None:
        self._locks.forget(ref.name)
        self._cluster.remove_node(ref)
        self._healer.forget_node(ref.name)

    def _unreadable_node(self, ref: Ref, raw: bytes, error: str) -> None:
        self._cluster.unreadable_node(ref, raw, error)
        self._healer.stir(ref.name)

    def _see_pod(self, pod: objects.Pod) -> None:
        bound = pod.spec.node_name
        if self._standing_by and (not bound or owner_keys(pod.metadata) is not None):
            pod.detach()
            self._set_aside[pod.metadata.uid] = pod
        else:
            self._set_aside.pop(pod.metadata.uid, None)
        if bound or not self._standing_by:
            self._apply_pod(pod)

    def _hand_over(self, pod: objects.Pod) -> None:
        try:
            (self._cluster.enrol_bound if pod.spec.node_name else self._apply_pod)(pod)
        except Exception:  # One pod must not stop the others.
            log.exception("failed to handle pod %s/%s", pod.metadata.namespace, pod.metadata.name)

    def _apply_pod(self, pod: objects.Pod) -> None:
        self._cluster.apply_pod(pod, enrol=not self._standing_by)
        self._healer.see_pod(pod)
        if self._tenants:
            self._tenants.see(pod)

    def _remove_pod(self, ref: Ref) -> None:
        self._set_aside.pop(ref.uid, None)
        self._cluster.remove_pod(ref)
        self._healer.forget_pod(ref.uid)
        if self._tenants:
            self._tenants.forget(ref.uid)

    def _unreadable_pod(self, ref: Ref, raw: bytes, error: str) -> None:
        self._set_aside.pop(ref.uid, None)
        self._cluster.unreadable_pod(ref, raw, error)
