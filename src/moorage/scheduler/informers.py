"""The watches that feed the ledger."""

from typing import Any

from moorage.dialects import objects
from moorage.kube.client import Client
from moorage.kube.informer import Informer
from moorage.kube.resources import NODES, PODS, Ref
from moorage.scheduler.cluster import NOT_FAILED, Cluster
from moorage.scheduler.hami_tenants import Tenants
from moorage.scheduler.healing.healer import Healer
from moorage.scheduler.locks import NodeLocks


def core_informers(
    client: Client, cluster: Cluster, locks: NodeLocks, healer: Healer, node_selector: str, tenants: Tenants | None
) -> list[Informer[Any]]:
    def apply_node(node: objects.Node) -> None:
        locks.see(node.metadata)
        cluster.apply_node(node)
        healer.see_node(node.metadata)

    def remove_node(ref: Ref) -> None:
        locks.forget(ref.name)
        cluster.remove_node(ref)
        healer.forget_node(ref.name)

    def unreadable_node(ref: Ref, raw: bytes, error: str) -> None:
        cluster.unreadable_node(ref, raw, error)
        healer.stir(ref.name)

    def apply_pod(pod: objects.Pod) -> None:
        cluster.apply_pod(pod)
        healer.see_pod(pod)
        if tenants:
            tenants.see(pod)

    def remove_pod(ref: Ref) -> None:
        cluster.remove_pod(ref)
        healer.forget_pod(ref.uid)
        if tenants:
            tenants.forget(ref.uid)

    nodes = Informer(
        client,
        NODES,
        type=objects.Node,
        on_change=apply_node,
        on_delete=remove_node,
        on_unreadable=unreadable_node,
        label_selector=node_selector,
    )
    pods = Informer(
        client,
        PODS,
        type=objects.Pod,
        on_change=apply_pod,
        on_delete=remove_pod,
        on_unreadable=cluster.unreadable_pod,
        field_selector=NOT_FAILED,
    )
    return [nodes, pods]
