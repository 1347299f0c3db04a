"""Follows the node's pods, and works out what each container is given when the kubelet is about to start it."""

import asyncio
import logging
from collections.abc import Callable, Container, Iterator, Mapping, Sequence

from moorage.agent import vetting
from moorage.agent.outfits import Outfit, Refusal
from moorage.agent.partitions import Holder, Partitions
from moorage.agent.platform import Held, Tenant
from moorage.agent.stock import Item, Stock
from moorage.dialects import objects
from moorage.dialects.limits import read_env
from moorage.dialects.resources import containers
from moorage.drivers.protocol import DriverError, Instance
from moorage.kube.client import Client
from moorage.kube.errors import KubeError
from moorage.kube.informer import Informer
from moorage.kube.resources import PODS, Ref
from moorage.model.devices import Grant, Share
from moorage.model.errors import InvalidInput

log = logging.getLogger(__name__)


class NodePods:
    def __init__(self, client: Client, node: str, on_change: Callable[[], None]) -> None:
        self.by_uid: dict[str, objects.Pod] = {}
        self.unreadable: set[str] = set()
        self.on_version: Callable[[objects.Pod], None] = lambda _pod: None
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

    async def list_afresh(self) -> dict[str, objects.Pod]:
        listing = self._client.list_each(
            PODS, type=objects.Pod, on_unreadable=lambda *_: None, field_selector=self._selector
        )
        return {pod.metadata.uid: pod async for pod in listing}

    def _apply(self, pod: objects.Pod) -> None:
        self.by_uid[pod.metadata.uid] = pod
        self.unreadable.discard(pod.metadata.uid)
        self.on_version(pod)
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
        # Why no container may start on a device now, given whether its pod has run before.
        self.barred: Callable[[str, bool], str] = lambda _device, _resident: ""
        self.with_excluded = stock  # The stock as if no device were excluded.
        self._client = client
        self._pods = pods
        pods.on_version = lambda pod: self.partitions.reruns.note(pod)
        self._stock = stock
        self._served = served
        # Containers that this process has outfitted. Their pod may not have come through the watch yet.
        self._started: dict[str, dict[str, list[Held]]] = {}
        self._unseen: dict[str, objects.Pod] = {}
        # Pods that have never run, and were refused for a device's health. They wait for its reset, so it cannot wait
        # for them.
        self._turned_away: set[str] = set()
        self._annotations: dict[Ref, dict[str, str]] = {}
        self.turn = asyncio.Lock()  # Held while a container is vetted and outfitted.

    def live(self) -> set[str]:
        return self._pods.live() | self._unseen.keys()

    def holders(self) -> set[Holder]:
        """The containers whose partitions must stay."""
        return set(filter(self._may_run, self.partitions.holders()))

    def busy_devices(self) -> frozenset[str] | None:
        """Those that a live pod has been started on, or is granted and may start on. None while that is not known."""
        if not self._pods.informer.synced.is_set() or self._pods.unreadable:
            return None
        busy: set[str] = set()
        for uid, pod in (self._unseen | self._pods.by_uid).items():
            if pod.finished or uid in self._turned_away:
                continue
            try:
                busy.update(share.device for grant in vetting.grants_of(pod) for share in grant.shares)
            except Refusal:
                if self._may_use_devices(pod):  # And nothing names them.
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
        self._turned_away &= live
        self.partitions.reruns.keep(live.__contains__)
        self.partitions.reruns.note_all(self._pods.by_uid.values())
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

    def _may_use_devices(self, pod: objects.Pod) -> bool:
        offered = stock.slots().keys() if (stock := self._stock()) else ()
        return vetting.asks_for(pod, offered) or any(uid == pod.metadata.uid for uid, _ in self._served())

    def _may_run(self, holder: Holder) -> bool:
        """In doubt it may. The grant is not asked, since anyone who can edit the pod can change that."""
        uid, container = holder
        if not self._pods.informer.synced.is_set() or uid in self._pods.unreadable:
            return True
        if (pod := self._pods.by_uid.get(uid) or self._unseen.get(uid)) is None or pod.finished:
            return False
        return not vetting.has_succeeded(self.partitions.reruns.corrected(pod), container)

    async def _outfit(
        self, stock: Stock, pods: dict[str, objects.Pod], resource: str, uid: str, container: str
    ) -> Outfit | None:
        if (reported := pods.get(uid)) is None or reported.finished:
            raise Refusal("the pod is not running on this node any more.")
        reruns = self.partitions.reruns
        reruns.note_all(pods.values())
        if vetting.has_succeeded(pod := reruns.corrected(reported), container):
            return None  # It is not the one that starts, and a refusal would stop the containers that share its slots.
        again = vetting.has_succeeded(reported, container)
        started = self._started.keys() | {uid for uid, _ in self._served()}
        grants = vetting.grants_of(pod)
        if uid in started and any(share.device not in stock.items for grant in grants for share in grant.shares):
            stock = self.with_excluded() or stock
        shares = vetting.shares_for(stock, pod, container, resource)
        self._check_health(pod, [share.device for _, share in shares], resident=uid in started)
        # One that has started keeps its place, whatever has come since. But an init container gave its own up.
        if again or uid not in started:
            vetting.check_room(stock, pod, self._ahead_of(pod, stock, pods, started))
        if uid not in self._pods.by_uid:
            self._unseen[uid] = reported
        if any(share.partition for _, share in shares):
            if vetting.waits_for_init(pod, container):
                return None
            if again:  # The later containers went with the old sandbox, and their partitions may be in the way.
                names = [grant.container for grant in grants]
                await self.partitions.release({(uid, name) for name in names[names.index(container) + 1 :]})
        held = []
        for position, share in shares:
            item = stock.items[share.device]
            instance = item.instance
            try:
                if share.partition:
                    instance = await self.partitions.provide((uid, container), position, item.found.id, share.partition)
            except DriverError as error:
                raise Refusal(f"its partition of the device {share.device} cannot be made: {error}.") from None
            held.append(_held(share, item, instance))
        tenant = _tenant(pod, container)
        outfit = stock.platform.outfit(stock.survey, tenant, held)
        self._started.setdefault(uid, {})[container] = held
        annotations = stock.platform.pod_annotations(stock.survey, tenant, list(self._all_held(stock, uid, grants)))
        if not annotations.items() <= pod.metadata.annotations.items():
            self._annotations[Ref(tenant.namespace, tenant.pod, uid)] = annotations
        return outfit

    def _ahead_of(
        self, pod: objects.Pod, stock: Stock, pods: Mapping[str, objects.Pod], started: Container[str]
    ) -> Iterator[objects.Pod]:
        """A reboot takes the tickets away, but pods that ran before it still go ahead of one that never has."""
        is_new, offered = pod.status.phase != "Running", stock.slots()
        for uid, other in pods.items():
            if is_new and other.status.phase == "Running" and vetting.asks_for(other, offered):
                yield self.partitions.reruns.corrected(other)
            elif uid in started and uid != pod.metadata.uid:
                yield other

    def _check_health(self, pod: objects.Pod, devices: Sequence[str], *, resident: bool) -> None:
        uid, phase = pod.metadata.uid, pod.status.phase
        self._turned_away.discard(uid)
        for device in devices:
            if reason := self.barred(device, resident or phase == "Running"):  # A reboot takes the tickets away.
                if phase == "Pending" and not resident:
                    self._turned_away.add(uid)
                raise Refusal(f"no container may start on the device {device} now: {reason.rstrip('.')}.")

    def _all_held(self, stock: Stock, uid: str, grants: Sequence[Grant]) -> Iterator[Held]:
        """Every share of a pod, but for the partitions that do not exist now."""
        for grant in grants:
            for position, share in enumerate(grant.shares):
                if not (item := stock.items.get(share.device)):
                    continue
                if not share.partition:
                    yield _held(share, item, item.instance)
                elif made := self.partitions.find((uid, grant.container), position, item.found.id, share.partition):
                    yield _held(share, item, made)


def _held(share: Share, item: Item, instance: Instance | None) -> Held:
    return Held(share=share, listing=item.listing, found=item.found, sharing=item.sharing, instance=instance)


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
