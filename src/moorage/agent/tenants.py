"""Follows the node's pods, and works out what each container is given when the kubelet is about to start it."""

import asyncio
import logging
from collections.abc import Callable

from moorage.agent import vetting
from moorage.agent.outfits import Outfit, Refusal
from moorage.agent.partitions import Holder, Partitions
from moorage.agent.platform import Held, Tenant
from moorage.agent.stock import Stock
from moorage.dialects import objects
from moorage.dialects.limits import read_env
from moorage.dialects.resources import containers
from moorage.drivers.protocol import DriverError
from moorage.kube.client import Client
from moorage.kube.errors import KubeError
from moorage.kube.informer import Informer
from moorage.kube.resources import PODS, Ref
from moorage.model.errors import InvalidInput

log = logging.getLogger(__name__)


class NodePods:
    def __init__(self, client: Client, node: str, on_change: Callable[[], None]) -> None:
        self.by_uid: dict[str, objects.Pod] = {}
        self.unreadable: set[str] = set()
        self._client = client
        self._selector = f"spec.nodeName={node}"
        self._on_change = on_change
        self.informer = Informer(
            client,
            PODS,
            type=objects.Pod,
            on_change=self._apply,
            on_delete=self._remove,
            on_unreadable=lambda ref, _raw, _error: self.unreadable.add(ref.uid),
            field_selector=self._selector,
        )

    def live(self) -> set[str]:
        return {uid for uid, pod in self.by_uid.items() if not pod.finished} | self.unreadable

    def holders(self) -> set[Holder]:
        return {(uid, grant.container) for uid, pod in self.by_uid.items() for grant in vetting.live_grants(pod)}

    async def list_afresh(self) -> dict[str, objects.Pod]:
        listing = self._client.list_each(
            PODS, type=objects.Pod, on_unreadable=lambda *_: None, field_selector=self._selector
        )
        return {pod.metadata.uid: pod async for pod in listing}

    def _apply(self, pod: objects.Pod) -> None:
        self.by_uid[pod.metadata.uid] = pod
        self.unreadable.discard(pod.metadata.uid)
        self._on_change()

    def _remove(self, ref: Ref) -> None:
        self.by_uid.pop(ref.uid, None)
        self.unreadable.discard(ref.uid)
        self._on_change()


class Tenants:
    def __init__(
        self,
        client: Client,
        pods: NodePods,
        stock: Callable[[], Stock | None],
        served: Callable[[], set[Holder]],
    ) -> None:
        self.partitions: Partitions
        self.barred: Callable[[str], str] = lambda _device: ""  # Why no container may start on a device now.
        self._client = client
        self._pods = pods
        self._stock = stock
        self._served = served
        # Containers that this process has outfitted. Their pod may not have come through the watch yet.
        self._started: dict[str, dict[str, list[Held]]] = {}
        self._unseen: dict[str, objects.Pod] = {}
        self._annotations: dict[Ref, dict[str, str]] = {}
        self.turn = asyncio.Lock()  # Held while a container is vetted and outfitted.

    def live(self) -> set[str]:
        return self._pods.live() | self._unseen.keys()

    def holders(self) -> set[Holder]:
        unseen = {(uid, grant.container) for uid, pod in self._unseen.items() for grant in vetting.live_grants(pod)}
        return self._pods.holders() | unseen

    def busy_devices(self) -> frozenset[str] | None:
        """Those that a live pod is granted or has been started on. None while that is not known."""
        if not self._pods.informer.synced.is_set() or self._pods.unreadable:
            return None
        served = {uid for uid, _ in self._served()}
        busy: set[str] = set()
        for uid, pod in (self._unseen | self._pods.by_uid).items():
            if pod.finished:
                continue
            try:
                busy.update(share.device for grant in vetting.grants_of(pod) for share in grant.shares)
            except Refusal:
                if uid in served:  # It runs on devices that nothing names any more.
                    return None
            busy.update(each.share.device for held in self._started.get(uid, {}).values() for each in held)
        return frozenset(busy)

    async def resolve(self, resource: str, uid: str, container: str) -> Outfit | None:
        async with self.turn:
            stock = self._stock()
            if stock is None:
                raise Refusal("the node's agent has found no devices yet.")
            try:
                if self._pods.informer.synced.is_set() and uid in self._pods.by_uid:
                    return await self._outfit(stock, self._pods.by_uid | self._unseen, resource, uid, container)
            except Refusal:
                pass  # The watch may be behind.
            return await self._outfit(stock, await self._pods.list_afresh(), resource, uid, container)

    async def tidy(self) -> None:
        """Forget the pods that have gone, and write what the vendors' tools read on the others."""
        if self._unseen.keys() - self._pods.by_uid.keys():
            listed = await self._pods.list_afresh()
            self._unseen = {uid: listed[uid] for uid in self._unseen if uid in listed}
        self._unseen = {uid: pod for uid, pod in self._unseen.items() if uid not in self._pods.by_uid}
        live = self.live()
        self._started = {uid: held for uid, held in self._started.items() if uid in live}
        for ref, annotations in list(self._annotations.items()):
            try:
                if ref.uid in live:
                    patch = {"metadata": {"uid": ref.uid, "annotations": annotations}}
                    await self._client.patch(PODS, ref.name, patch, namespace=ref.namespace)
            except KubeError as error:
                log.warning("cannot annotate pod %s: %s", ref, error, extra={"pod": str(ref)})
            else:
                if self._annotations.get(ref) is annotations:
                    del self._annotations[ref]

    async def _outfit(
        self, stock: Stock, pods: dict[str, objects.Pod], resource: str, uid: str, container: str
    ) -> Outfit | None:
        if (pod := pods.get(uid)) is None or pod.finished:
            raise Refusal("the pod is not running on this node any more.")
        if vetting.has_succeeded(pod, container):
            return None  # It will not run again, and a refusal would stop the containers that share its slots.
        shares = vetting.shares_for(stock, pod, container, resource)
        for _, share in shares:
            if reason := self.barred(share.device):
                raise Refusal(f"no container may start on the device {share.device} now: {reason.rstrip('.')}.")
        started = self._started.keys() | {uid for uid, _ in self._served()}
        if uid not in started:  # One that has started keeps its place, whatever has come since.
            vetting.check_room(stock, pod, (pods[other] for other in started if other in pods))
        if uid not in self._pods.by_uid:
            self._unseen[uid] = pod
        if any(share.partition for _, share in shares) and vetting.waits_for_init(pod, container):
            return None
        held = []
        for position, share in shares:
            item = stock.items[share.device]
            instance = item.instance
            try:
                if share.partition:
                    instance = await self.partitions.provide((uid, container), position, item.found.id, share.partition)
            except DriverError as error:
                raise Refusal(f"its partition of the device {share.device} cannot be made: {error}.") from None
            held.append(
                Held(share=share, listing=item.listing, found=item.found, sharing=item.sharing, instance=instance)
            )
        tenant = _tenant(pod, container)
        outfit = stock.platform.outfit(stock.survey, tenant, held)
        self._started.setdefault(uid, {})[container] = held
        everything = [each for part in self._started[uid].values() for each in part]
        annotations = stock.platform.pod_annotations(stock.survey, tenant, everything)
        if not annotations.items() <= pod.metadata.annotations.items():
            self._annotations[Ref(tenant.namespace, tenant.pod, uid)] = annotations
        return outfit


def _tenant(pod: objects.Pod, container: str) -> Tenant:
    metadata = pod.metadata
    try:
        plain, wired = read_env(next(each for each, _ in containers(pod.spec) if each.name == container))
    except InvalidInput as error:
        raise Refusal(str(error)) from None
    return Tenant(
        namespace=metadata.namespace,
        pod=metadata.name,
        uid=metadata.uid,
        container=container,
        host_ip=pod.status.host_ip,
        annotations=metadata.annotations,
        env=plain,
        wired=wired,
    )
