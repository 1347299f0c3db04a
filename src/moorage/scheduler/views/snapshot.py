"""The cluster as the scheduler would see it now, built from one list of each kind of object."""

from dataclasses import dataclass

from moorage.dialects import objects
from moorage.dialects.gangs import gang_named
from moorage.dialects.instances.members import instance_name
from moorage.dialects.instances.objects import Instance
from moorage.gangs.gang import Gang, Key, Order
from moorage.kube.client import Client
from moorage.kube.feeds import Feed
from moorage.kube.resources import INSTANCES, NODES, PODS, Ref
from moorage.model.errors import NoSuchObject
from moorage.placement.ledger import Ledger
from moorage.placement.steps import finish
from moorage.scheduler.preemption.nominees import Nominees
from moorage.scheduler.queues.wiring import survey
from moorage.scheduler.settings import Settings
from moorage.scheduler.state.cluster import NOT_FAILED, Cluster


@dataclass(frozen=True, slots=True)
class Snapshot:
    cluster: Cluster
    pods: dict[str, Ref]  # By uid.
    running: dict[str, objects.Pod]  # Those of ours that have a node, by uid.
    instances: dict[Key, Instance]
    members: dict[Key, list[objects.Pod]]  # By Instance, whether or not that exists. None has ended or is ending.

    def find_gang(self, namespace: str, name: str) -> Gang:
        """By its object's name or its label. Raises NoSuchObject."""
        gangs = self.cluster.keeper.gangs
        if gang := gangs.get((namespace, name)) or gangs.get((namespace, gang_named(name))):
            return gang
        raise NoSuchObject(f"there is no gang {name} in the namespace {namespace}. `moorage status` lists the gangs.")

    def plan_gangs(self, up_to: Order) -> None:
        """Give their turn to the gangs that go no later than this, as the scheduler would. Nothing is written."""
        keeper = self.cluster.keeper
        while (gang := keeper.first_due()) and (gang.urgent or gang.order <= up_to):
            finish(self.cluster.attempts.attempt(gang, may_evict=False))
            keeper.tidy()


async def take_snapshot(client: Client, settings: Settings) -> Snapshot:
    cluster, pods = Cluster(Ledger(), settings.names, clock=client.clock, catalog=settings.catalog), {}
    nodes = client.list_each(
        NODES, type=objects.Node, on_unreadable=cluster.unreadable_node, label_selector=settings.node_selector
    )
    async for node in nodes:
        cluster.apply_node(node)
    for feed in cluster.feeds():
        await feed.list_once(client)
    instances: dict[Key, Instance] = {}
    members: dict[Key, list[objects.Pod]] = {}
    running: dict[str, objects.Pod] = {}

    def keep(instance: Instance) -> None:
        instances[instance.metadata.namespace, instance.metadata.name] = instance

    await Feed(INSTANCES, Instance, keep, lambda _ref: None, lambda _ref, _raw, _error: None).list_once(client)
    listing = client.list_each(PODS, type=objects.Pod, on_unreadable=cluster.unreadable_pod, field_selector=NOT_FAILED)
    async for pod in listing:
        cluster.apply_pod(pod)
        pods[pod.metadata.uid] = Ref(pod.metadata.namespace, pod.metadata.name, pod.metadata.uid)
        if pod.spec.node_name and pod.spec.scheduler_name in settings.names:
            running[pod.metadata.uid] = pod
        if (name := instance_name(pod.metadata)) and not (pod.finished or pod.metadata.deletion_timestamp):
            members.setdefault((pod.metadata.namespace, name), []).append(pod)
    for gang in cluster.keeper.gangs.values():
        gang.last_joined = 0  # They are new only to this list.
    cluster.keeper.tidy()
    survey(cluster)
    nominees = Nominees(cluster)
    for uid in list(cluster.occupants.nominated):
        nominees.follow(uid)
    return Snapshot(cluster, pods, running, instances, members)
