"""The cluster as the scheduler would see it now, built from one list of nodes and pods."""

from dataclasses import dataclass

from moorage.dialects import objects
from moorage.kube.client import Client
from moorage.kube.resources import NODES, PODS, Ref
from moorage.placement.ledger import Ledger
from moorage.scheduler.cluster import UNFINISHED, Cluster


@dataclass(frozen=True, slots=True)
class Snapshot:
    cluster: Cluster
    pods: dict[str, Ref]  # By uid.


async def take_snapshot(client: Client, scheduler_names: tuple[str, ...]) -> Snapshot:
    cluster, pods = Cluster(Ledger(), scheduler_names), {}
    async for node in client.list_each(NODES, type=objects.Node, on_unreadable=cluster.unreadable_node):
        cluster.apply_node(node)
    listing = client.list_each(PODS, type=objects.Pod, on_unreadable=cluster.unreadable_pod, field_selector=UNFINISHED)
    async for pod in listing:
        cluster.apply_pod(pod)
        pods[pod.metadata.uid] = Ref(pod.metadata.namespace, pod.metadata.name, pod.metadata.uid)
    return Snapshot(cluster, pods)
