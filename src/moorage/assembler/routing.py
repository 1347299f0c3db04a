"""Makes each pod's routing labels and readiness what its instance's state calls for."""

from collections.abc import Callable
from dataclasses import dataclass

from moorage.assembler.chores import Chores
from moorage.assembler.metrics import Metrics
from moorage.dialects import objects
from moorage.dialects.instances import keys
from moorage.dialects.instances.routes import UNMARKED, Marks, is_ready, metadata_changes, readiness
from moorage.kube.client import Client
from moorage.kube.decoding import read_answer
from moorage.kube.errors import KubeError, NotFound
from moorage.kube.informer import Informer
from moorage.kube.resources import PODS, Ref

WORKERS = 16
_MOST_PATCHES = 5  # At one go. An offer and its withdrawal take two each.


@dataclass(slots=True)
class _Known:
    ref: Ref
    pod: objects.Pod
    watched: bool = True  # It has the instance label, so its changes arrive by themselves.
    unsure: bool = False  # It must be read again before it is trusted.


class Router:
    def __init__(self, client: Client, metrics: Metrics, wanted: Callable[[str], Marks | None]) -> None:
        """`wanted` takes a pod's uid. None leaves the pod as it is."""
        self._client = client
        self._metrics = metrics
        self._wanted = wanted
        self._pods: dict[str, _Known] = {}
        self._chores = Chores(client.clock, self._put_right, "update the routing of pod", workers=WORKERS)
        # Pods that lost the instance label while no assembler was there to see it.
        self._strays = Informer(
            client,
            PODS,
            objects.Pod,
            on_change=self._see_stray,
            on_delete=lambda _ref: None,
            on_unreadable=lambda _ref, _raw, _error: None,
            label_selector=f"{keys.SERVING},!{keys.INSTANCE}",
        )

    async def run(self) -> None:
        await self._chores.run()

    async def sweep(self) -> None:
        await self._strays.run()

    def see(self, pod: objects.Pod) -> None:
        self._learn(pod).watched = True
        self.review(pod.metadata.uid)

    def lose(self, uid: str) -> None:
        """It was deleted, or it has lost the instance label. A watch does not say which."""
        if known := self._pods.get(uid):
            known.watched = False
            self._chores.add(known.ref, urgent=True)

    def review(self, uid: str) -> None:
        """What is wanted of this pod may have changed."""
        if (known := self._pods.get(uid)) and (marks := self._wanted(uid)) is not None:
            self._chores.add(known.ref, urgent=marks == UNMARKED)

    def _see_stray(self, pod: objects.Pod) -> None:
        stranger = pod.metadata.uid not in self._pods
        known = self._learn(pod)
        if stranger:
            known.watched = False
        self.review(pod.metadata.uid)

    def _learn(self, pod: objects.Pod) -> _Known:
        metadata = pod.metadata
        known = self._pods.setdefault(metadata.uid, _Known(Ref(metadata.namespace, metadata.name, metadata.uid), pod))
        # The watch can lag behind the answer to a patch.
        if int(metadata.resource_version) > int(known.pod.metadata.resource_version):
            known.pod = pod
        return known

    async def _put_right(self, ref: Ref) -> None:
        if (known := self._pods.get(ref.uid)) is None:
            return
        try:
            if known.unsure:
                pod = await self._client.get(PODS, ref.name, type=objects.Pod, namespace=ref.namespace)
                if pod.metadata.uid != ref.uid:
                    del self._pods[ref.uid]
                    return
                self._learn(pod).unsure = False
            for _ in range(_MOST_PATCHES):
                if (answer := await self._patch(known)) is None:
                    break
                self._metrics.patches.inc()
                self._learn(read_answer(answer, objects.Pod))
            else:
                raise KubeError("its changes do not last. Check whether an admission webhook undoes them.")
        except NotFound:
            known.watched = False
        except KubeError:
            known.unsure = True
            raise
        if not known.watched:
            del self._pods[ref.uid]

    async def _patch(self, known: _Known) -> bytes | None:
        """Make the next change, if any is needed, and return the pod."""
        ref, pod = known.ref, known.pod
        if (marks := self._wanted(ref.uid)) is None:
            return None
        # A withdrawal suits any version of the pod. An offer must not land late, on one that has changed since.
        guard = {"uid": ref.uid} | ({} if marks == UNMARKED else {"resourceVersion": pod.metadata.resource_version})
        if changes := metadata_changes(pod.metadata, marks):
            return await self._client.patch(PODS, ref.name, {"metadata": guard | changes}, namespace=ref.namespace)
        if is_ready(pod) == marks.ready:
            return None
        body = {"metadata": guard, "status": readiness(marks.ready, self._client.clock.now())}
        return await self._client.patch(
            PODS, ref.name, body, namespace=ref.namespace, subresource="status", strategy="strategic"
        )
