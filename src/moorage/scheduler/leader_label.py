"""Keeps HAMi's role label on this replica's pod, so that a Service which selects on it reaches the leader."""

import logging
from collections.abc import Callable

from msgspec import Struct

from moorage.dialects import objects
from moorage.kube.client import Client
from moorage.kube.errors import KubeError
from moorage.kube.resources import PODS

log = logging.getLogger(__name__)

ROLE = "hami.io/scheduler-role"
_LEADERS = f"app.kubernetes.io/component=hami-scheduler,{ROLE}=leader"
_POLL_SECONDS, _CHECK_SECONDS = 0.5, 30


class _PodHead(Struct):
    metadata: objects.Metadata


async def keep_label(client: Client, namespace: str, name: str, leads: Callable[[], bool]) -> None:
    """A leader also takes the label from the others, since one that hangs or has died cannot."""
    written, check_at = None, 0.0
    while True:
        role, now = "leader" if leads() else "follower", client.clock.monotonic()
        if role != written or now >= check_at:
            try:
                own = await client.get(PODS, name, type=_PodHead, namespace=namespace)
                if own.metadata.labels.get(ROLE) != role:
                    await _label(client, namespace, name, role)
                rivals = (
                    await client.list(PODS, type=_PodHead, namespace=namespace, label_selector=_LEADERS)
                    if leads()
                    else []
                )
                for rival in {pod.metadata.name for pod in rivals} - {name}:
                    await _label(client, namespace, rival, "follower")
                written, check_at = role, now + _CHECK_SECONDS
            except KubeError as error:
                log.warning("cannot set the label %s of pod %s/%s: %s", ROLE, namespace, name, error)
                written, check_at = role, now + 5
        await client.clock.sleep(_POLL_SECONDS)


async def _label(client: Client, namespace: str, name: str, role: str) -> None:
    await client.patch(PODS, name, {"metadata": {"labels": {ROLE: role}}}, namespace=namespace)
