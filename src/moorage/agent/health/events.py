"""Tells what happens to devices as Events on their node. The report's history is the full account."""

import asyncio
import logging
from collections import deque
from datetime import UTC, datetime

from moorage.dialects import writes
from moorage.kube.client import Client
from moorage.kube.errors import KubeError
from moorage.kube.resources import EVENTS
from moorage.model.health import Happening

log = logging.getLogger(__name__)

BURST, REFILL_SECONDS, REPEAT_SECONDS = 20, 10, 60
_WAITING = 50
_NAMESPACE = "default"  # Where the Events of objects with no namespace go.


class NodeEvents:
    def __init__(self, client: Client, node: str) -> None:
        self._client = client
        self._node = node
        self._waiting: deque[Happening] = deque(maxlen=_WAITING)
        self._told: dict[tuple[str, str], float] = {}
        self._has_work = asyncio.Event()

    def tell(self, happening: Happening) -> None:
        self._told = {key: at for key, at in self._told.items() if happening.at - at < REPEAT_SECONDS}
        if (key := (happening.kind, happening.text)) not in self._told:
            self._told[key] = happening.at
            log.log(logging.WARNING if happening.warning else logging.INFO, "%s", happening.text)
            self._waiting.append(happening)
            self._has_work.set()

    async def run(self) -> None:
        clock, paid_until = self._client.clock, -float("inf")
        while True:
            await self._has_work.wait()
            self._has_work.clear()
            while self._waiting:
                paid_until = max(paid_until, clock.monotonic()) + REFILL_SECONDS
                await clock.sleep(max(0, paid_until - clock.monotonic() - BURST * REFILL_SECONDS))
                try:
                    await self._client.create(EVENTS, self._event(self._waiting.popleft()), namespace=_NAMESPACE)
                except KubeError as error:
                    log.info("cannot record an event for node %s: %s", self._node, error)

    def _event(self, happening: Happening) -> dict[str, object]:
        node, at = self._node, datetime.fromtimestamp(happening.at, UTC)
        return writes.warning_event("", node, "", happening.kind, happening.text[:1024], "moorage-agent", at) | {
            # `kubectl describe node` finds Events that have the node's name for its uid, as the kubelet's do.
            "involvedObject": {"apiVersion": "v1", "kind": "Node", "name": node, "uid": node},
            "type": "Warning" if happening.warning else "Normal",
        }
