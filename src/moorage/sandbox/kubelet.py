"""Stands in for the kubelet of every simulated node. It admits every pod, and runs only those that ask."""

import asyncio
import ipaddress
import itertools
import logging
import time

from msgspec import Struct, field

from moorage.kube.client import Client
from moorage.kube.errors import Conflict, KubeError, NotFound
from moorage.kube.informer import Informer
from moorage.kube.resources import NODES, PODS, Ref
from moorage.sandbox.fleet import READY, SIMULATED
from moorage.sandbox.host import Host
from moorage.sandbox.lifecycle import Metadata, Pod, Stage, Status, Step, next_step, status_patch
from moorage.sandbox.local_pods import LocalPods
from moorage.sandbox.tasks import run_together

log = logging.getLogger(__name__)

_WORKERS = 16
_RETRY_SECONDS = 2
_POD_NETWORK = ipaddress.ip_network("198.18.0.0/15")  # Reserved for testing, so no real host is there.


class Node(Struct):
    metadata: Metadata
    status: Status = field(default_factory=Status)  # Only its conditions are read, and those are like a pod's.


class SimulatedKubelet:
    """Takes the pods of nodes labelled `SIMULATED` through their lives.

    Every write names the version that it was derived from. One that loses a race is dropped, since the winner's
    event brings the object back here. Without a `host`, no pod runs locally.
    """

    def __init__(self, client: Client, host: Host | None = None) -> None:
        self._client = client
        self._local = LocalPods(client, host) if host else None
        self._nodes: dict[str, Node] = {}
        self._pods: dict[Ref, Pod] = {}
        self._due: asyncio.Queue[Ref] = asyncio.Queue()
        self._timers: dict[Ref, asyncio.TimerHandle] = {}
        self._addresses = itertools.cycle(_POD_NETWORK.hosts())

    async def run(self) -> None:
        """Runs until cancelled."""
        nodes = Informer(
            self._client,
            NODES,
            Node,
            on_change=self._node_changed,
            on_delete=self._forget,
            on_unreadable=self._unreadable,
            label_selector=f"{SIMULATED}=true",
        )
        pods = Informer(
            self._client,
            PODS,
            Pod,
            on_change=self._pod_changed,
            on_delete=self._forget,
            on_unreadable=self._unreadable,
            field_selector="spec.nodeName!=",
        )
        local = [self._local.run()] if self._local else []
        await run_together([nodes.run(), pods.run(), *local, *(self._work() for _ in range(_WORKERS))])

    def _node_changed(self, node: Node) -> None:
        name = node.metadata.name
        is_new = name not in self._nodes
        self._nodes[name] = node
        self._visit(_ref(node.metadata))
        if is_new:
            for ref, pod in self._pods.items():
                if pod.spec.node_name == name:
                    self._visit(ref)

    def _pod_changed(self, pod: Pod) -> None:
        ref = _ref(pod.metadata)
        self._pods[ref] = pod
        self._visit(ref)

    def _forget(self, ref: Ref) -> None:
        self._cancel_visit(ref)
        if ref.namespace:
            self._pods.pop(ref, None)
            if self._local:
                self._local.forget(ref.uid)
        else:
            self._nodes.pop(ref.name, None)

    def _unreadable(self, ref: Ref, _raw: bytes, error: str) -> None:
        self._forget(ref)
        log.warning("the simulated kubelet cannot read %s: %s", ref, error)

    def _visit(self, ref: Ref, *, after_seconds: float = 0) -> None:
        self._cancel_visit(ref)
        self._timers[ref] = asyncio.get_running_loop().call_later(after_seconds, self._due.put_nowait, ref)

    def _cancel_visit(self, ref: Ref) -> None:
        if timer := self._timers.pop(ref, None):
            timer.cancel()

    async def _work(self) -> None:
        while True:
            ref = await self._due.get()
            try:
                await (self._advance_pod(ref) if ref.namespace else self._make_ready(ref))
            except (Conflict, NotFound):
                continue
            except KubeError as error:
                log.warning("the simulated kubelet cannot update %s, and will try again: %s", ref, error)
                self._visit(ref, after_seconds=_RETRY_SECONDS)

    async def _make_ready(self, ref: Ref) -> None:
        # A Ready condition that is false is someone's experiment, and stays.
        node = self._nodes.get(ref.name)
        if node and not any(condition.type == "Ready" for condition in node.status.conditions):
            patch = {"metadata": _unchanged(node.metadata), "status": {"conditions": [READY]}}
            await self._client.patch(NODES, ref.name, patch, subresource="status", strategy="strategic")

    async def _advance_pod(self, ref: Ref) -> None:
        pod = self._pods.get(ref)
        if pod is None or pod.spec.node_name not in self._nodes:
            return
        if (self._local and self._local.takes(pod)) or (step := next_step(pod)) is None:
            return
        if (early := step.due - time.time()) > 0:
            self._visit(ref, after_seconds=early)
        elif step.stage is Stage.GONE:
            await self._client.delete(PODS, ref.name, namespace=ref.namespace, uid=ref.uid, grace_seconds=0)
        else:
            await self._report(pod, step)

    async def _report(self, pod: Pod, step: Step) -> None:
        address = pod.status.pod_ip or str(next(self._addresses))
        await self._client.patch(
            PODS,
            pod.metadata.name,
            {"metadata": _unchanged(pod.metadata), "status": status_patch(pod, step, now=time.time(), address=address)},
            namespace=pod.metadata.namespace,
            subresource="status",
            strategy="strategic",
        )


def _ref(metadata: Metadata) -> Ref:
    return Ref(metadata.namespace, metadata.name, metadata.uid)


def _unchanged(metadata: Metadata) -> dict[str, str]:
    return {"resourceVersion": metadata.resource_version}
