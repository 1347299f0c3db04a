"""Keeps the node's labels and annotations as the agent wants them, and writes only what differs."""

import asyncio
import logging
from collections.abc import Callable, Mapping

from msgspec import Struct

from moorage.dialects import objects
from moorage.kube.client import Client
from moorage.kube.clock import wait_for
from moorage.kube.errors import KubeError
from moorage.kube.informer import Informer
from moorage.kube.resources import NODES

log = logging.getLogger(__name__)

_PAUSE_SECONDS, _NEWS_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.2, 0.5, 60
_REMOVAL_SECONDS = 600  # The kubelet reports a withdrawn resource for five minutes more.


class Publication(Struct, frozen=True, kw_only=True):
    """None removes a key."""

    labels: Mapping[str, str | None] = {}
    annotations: Mapping[str, str | None] = {}
    withdrawn: frozenset[str] = frozenset()  # Resources to take out of the node's status once they are at 0.


class Publisher:
    def __init__(
        self, client: Client, name: str, on_labels: Callable[[], None], on_node: Callable[[objects.Node], None]
    ) -> None:
        self.node: objects.Node | None = None
        self._client = client
        self._name = name
        self._on_labels = on_labels
        self._on_node = on_node
        self._wanted = Publication()
        self._removed_at = -float("inf")
        self._has_work, self._has_news = asyncio.Event(), asyncio.Event()
        self.informer = Informer(
            client,
            NODES,
            type=objects.Node,
            on_change=self._see,
            on_delete=lambda _ref: self._see(None),
            on_unreadable=lambda ref, _raw, error: log.warning("node %s cannot be read: %s", ref, error),
            field_selector=f"metadata.name={name}",
        )

    def want(self, publication: Publication) -> None:
        if publication != self._wanted:
            self._has_news.set()
        self._wanted = publication
        self._has_work.set()

    async def run(self) -> None:
        """The pause grows while writes go on being needed, as when the server refuses or someone undoes them.

        News cuts it short, since it may be of a fault.
        """
        clock, pause, last_write = self._client.clock, _PAUSE_SECONDS, -float("inf")
        while True:
            await self._has_work.wait()
            self._has_work.clear()
            self._has_news.clear()
            try:
                if not await self.write():
                    continue
            except KubeError as error:
                log.warning("cannot update node %s: %s", self._name, error)
                self._has_work.set()
            in_a_run = clock.monotonic() - last_write < 2 * pause + 1
            pause, last_write = (
                min(2 * pause, _LONGEST_PAUSE_SECONDS) if in_a_run else _PAUSE_SECONDS,
                clock.monotonic(),
            )
            await clock.sleep(least := min(pause, _NEWS_PAUSE_SECONDS))
            await wait_for(self._has_news, clock, pause - least)
            self._has_news.clear()

    async def write(self) -> bool:
        """Returns whether there was anything to write."""
        if (node := self.node) is None:
            return False
        wanted, metadata = self._wanted, node.metadata
        changes = {
            "labels": _differences(wanted.labels, metadata.labels),
            "annotations": _differences(wanted.annotations, metadata.annotations),
        }
        if changed := any(changes.values()):
            await self._client.patch(NODES, self._name, {"metadata": changes})
        stale = dict.fromkeys(name for name in wanted.withdrawn if str(node.status.allocatable.get(name)) == "0")
        if stale and (now := self._client.clock.monotonic()) - self._removed_at >= _REMOVAL_SECONDS:
            await self._client.patch(
                NODES, self._name, {"status": {"capacity": stale, "allocatable": stale}}, subresource="status"
            )
            self._removed_at = now
        return changed

    def _see(self, node: objects.Node | None) -> None:
        before, self.node = self.node, node
        if node and (before is None or before.metadata.labels != node.metadata.labels):
            self._on_labels()
        if node:
            self._on_node(node)
        self._has_work.set()


def _differences(wanted: Mapping[str, str | None], actual: Mapping[str, str]) -> dict[str, str | None]:
    return {key: value for key, value in wanted.items() if actual.get(key) != value}
