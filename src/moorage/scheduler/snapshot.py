"""The cluster as the scheduler would see it now, built from one list of each kind of object."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from moorage.dialects import objects
from moorage.dialects.gang_objects import GangObject
from moorage.dialects.gangs import OwnerKind
from moorage.dialects.instances.members import instance_name
from moorage.dialects.instances.objects import Instance
from moorage.dialects.quotas import ResourceQuota
from moorage.gangs.gang import Key, Order
from moorage.kube.client import Client
from moorage.kube.errors import ApiError
from moorage.kube.resources import GANGS, NODES, PODS, QUOTAS, Ref, Resource
from moorage.placement.ledger import Ledger
from moorage.placement.steps import finish
from moorage.scheduler.cluster import NOT_FAILED, Cluster
from moorage.scheduler.gangs.owners import WATCHED_KINDS, resource_of
from moorage.scheduler.settings import Settings


@dataclass(frozen=True, slots=True)
class Snapshot:
    cluster: Cluster
    pods: dict[str, Ref]  # By uid.
    instances: dict[Key, Instance]
    members: dict[Key, list[objects.Pod]]  # By Instance, whether or not that exists. None has ended or is ending.

    def plan_gangs(self, up_to: Order) -> None:
        """Give their turn to the gangs that go no later than this, as the scheduler would. Nothing is written."""
        keeper = self.cluster.keeper
        while (gang := keeper.first_due()) and (gang.urgent or gang.order <= up_to):
            finish(keeper.attempt(gang, may_evict=False))
            keeper.tidy()


async def take_snapshot(client: Client, settings: Settings) -> Snapshot:
    cluster, pods = Cluster(Ledger(), settings.names, clock=client.clock, catalog=settings.catalog), {}
    nodes = client.list_each(
        NODES, type=objects.Node, on_unreadable=cluster.unreadable_node, label_selector=settings.node_selector
    )
    async for node in nodes:
        cluster.apply_node(node)
    await _list_if_there(client, QUOTAS, ResourceQuota, cluster.apply_quota, cluster.unreadable_quota)
    records, roster = cluster.records, cluster.roster
    cluster.keeper.set_can_save(await _list_if_there(client, GANGS, GangObject, records.apply, records.unreadable))
    instances: dict[Key, Instance] = {}
    members: dict[Key, list[objects.Pod]] = {}

    def apply_owner(kind: OwnerKind, obj: object) -> None:
        roster.apply_owner(kind, obj)
        if isinstance(obj, Instance):
            instances[obj.metadata.namespace, obj.metadata.name] = obj

    for kind in WATCHED_KINDS:
        apply, unreadable = partial(apply_owner, kind), partial(roster.unreadable_owner, kind)
        roster.set_installed(kind, await _list_if_there(client, resource_of(kind), kind.type, apply, unreadable))
    listing = client.list_each(PODS, type=objects.Pod, on_unreadable=cluster.unreadable_pod, field_selector=NOT_FAILED)
    async for pod in listing:
        cluster.apply_pod(pod)
        pods[pod.metadata.uid] = Ref(pod.metadata.namespace, pod.metadata.name, pod.metadata.uid)
        if (name := instance_name(pod.metadata)) and not (pod.finished or pod.metadata.deletion_timestamp):
            members.setdefault((pod.metadata.namespace, name), []).append(pod)
    for gang in cluster.keeper.gangs.values():
        gang.last_joined = 0  # They are new only to this list.
    cluster.keeper.tidy()
    return Snapshot(cluster, pods, instances, members)


async def _list_if_there(
    client: Client,
    resource: Resource,
    type: Any,
    apply: Callable[[Any], object],
    on_unreadable: Callable[[Ref, bytes, str], None],
) -> bool:
    try:
        async for obj in client.list_each(resource, type=type, on_unreadable=on_unreadable):
            apply(obj)
    except ApiError as error:
        if error.status not in (403, 404):
            raise
        return False
    return True
