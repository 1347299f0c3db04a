"""Keeps a role label on this replica's pod, so that a Service which selects on it reaches the leader."""

import logging
from collections.abc import Callable

from msgspec import Struct

from moorage.dialects import objects
from moorage.kube.client import Client
from moorage.kube.errors import KubeError
from moorage.kube.resources import PODS, Ref

log = logging.getLogger(__name__)

_POLL_SECONDS, _CHECK_SECONDS = 0.5, 30


class _PodHead(Struct):
    metadata: objects.Metadata


async def keep_label(client: Client, pod: Ref, key: str, leads: Callable[[], bool], *, among: str = "") -> None:
    """A leader also takes the label from the pods that `among` selects, since one that hangs or has died cannot."""
    namespace, leaders = pod.namespace, f"{among},{key}=leader".lstrip(",")

    async def label(name: str, role: str) -> None:
        await client.patch(PODS, name, {"metadata": {"labels": {key: role}}}, namespace=namespace)

    written, check_at = None, 0.0
    while True:
        role, now = "leader" if leads() else "follower", client.clock.monotonic()
        if role != written or now >= check_at:
            try:
                own = await client.get(PODS, pod.name, type=_PodHead, namespace=namespace)
                if own.metadata.labels.get(key) != role:
                    await label(pod.name, role)
                rivals = (
                    await client.list(PODS, type=_PodHead, namespace=namespace, label_selector=leaders)
                    if leads()
                    else []
                )
                for rival in {each.metadata.name for each in rivals} - {pod.name}:
                    await label(rival, "follower")
                written, check_at = role, now + _CHECK_SECONDS
            except KubeError as error:
                log.warning("cannot set the label %s of pod %s: %s", key, pod, error)
                written, check_at = role, now + 5
        await client.clock.sleep(_POLL_SECONDS)
