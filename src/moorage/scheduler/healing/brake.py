"""Bounds evictions and resets across the cluster. What is spent is stored before the act, so every leader knows."""

from collections.abc import Collection, Sequence
from enum import StrEnum
from typing import Literal

import msgspec
from msgspec import Struct

from moorage.dialects import objects
from moorage.kube.client import Client
from moorage.kube.errors import NotFound
from moorage.kube.resources import CONFIG_MAPS
from moorage.model.errors import InvalidInput
from moorage.scheduler.healing.limits import Limits

_KEY = "spent.json"


class Act(StrEnum):
    EVICT = "evict"
    RESET = "reset"


class Spent(Struct, frozen=True):
    """When each was allowed, in seconds since 1970."""

    version: Literal[1]
    emptied: dict[str, float] = {}  # By "node/device".
    resets: dict[str, float] = {}  # By "node/request".


class Demand(Struct, frozen=True, kw_only=True):
    to_empty: Sequence[str]  # Devices, longest waiting first.
    to_reset: Sequence[str]  # Requests, likewise.
    open_requests: Collection[str]  # All that have not ended, allowed or not.
    marked: int  # Devices that call for eviction, with or without pods.
    devices: int
    nodes: int


def ration(spent: Spent, demand: Demand, limits: Limits, now: float) -> tuple[Spent, dict[Act, str]]:
    """What is spent once all that may be allowed is, and why anything is held back."""
    window = limits.window_seconds
    emptied = {key: at for key, at in spent.emptied.items() if now - at < window}
    resets = {key: at for key, at in spent.resets.items() if now - at < window}
    held: dict[Act, str] = {}
    for key in demand.to_empty:
        if key in emptied:
            continue
        if demand.marked > (most := limits.most_marked(demand.devices)):
            held[Act.EVICT] = f"more than {most:,} devices call for eviction together (--evict-stop-fraction)"
        elif len(emptied) >= (most := limits.most_emptied(demand.devices)):
            held[Act.EVICT] = f"{most:,} devices may be emptied in {window:,} s (--evict-fraction, --evict-floor)"
        else:
            emptied[key] = now
    under_way = sum(key in demand.open_requests for key in resets)
    for key in demand.to_reset:
        if key in resets:
            continue
        if len(resets) >= (most := limits.most_resets(demand.nodes)):
            held[Act.RESET] = f"{most:,} resets may start in {window:,} s (--reset-fraction, --reset-floor)"
        elif under_way >= limits.resets_at_once:
            held[Act.RESET] = f"{limits.resets_at_once:,} resets may run at once (--resets-at-once)"
        else:
            resets[key] = now
            under_way += 1
    return Spent(1, emptied, resets), held


class Brake:
    def __init__(self, client: Client, namespace: str, name: str, limits: Limits) -> None:
        self._client = client
        self._namespace = namespace
        self._name = name
        self._limits = limits

    async def spend(self, demand: Demand) -> tuple[Spent, dict[Act, str]]:
        """Whatever the result lists is stored, and may be done. Raises Conflict if another wrote meanwhile."""
        version, before = await self._read()
        spent, held = ration(before, demand, self._limits, self._client.clock.now().timestamp())
        if spent.emptied.items() - before.emptied.items() or spent.resets.items() - before.resets.items():
            metadata = {"name": self._name} | ({"resourceVersion": version} if version else {})
            body = {"metadata": metadata, "data": {_KEY: msgspec.json.encode(spent).decode()}}
            if version:
                await self._client.replace(CONFIG_MAPS, self._name, body, namespace=self._namespace)
            else:
                await self._client.create(CONFIG_MAPS, body, namespace=self._namespace)
        return spent, held

    async def _read(self) -> tuple[str, Spent]:
        try:
            stored = await self._client.get(CONFIG_MAPS, self._name, type=objects.ConfigMap, namespace=self._namespace)
        except NotFound:
            return "", Spent(1)
        try:
            return stored.metadata.resource_version, msgspec.json.decode(stored.data.get(_KEY, ""), type=Spent)
        except (msgspec.DecodeError, RecursionError) as error:
            title = f"ConfigMap {self._namespace}/{self._name}"
            raise InvalidInput(f"{title} cannot be read ({error}). Delete it to start the count afresh") from None
