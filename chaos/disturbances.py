"""What is done to the cluster, and how long it takes to get over it."""

import asyncio
import itertools
import logging
import random
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from chaos.stage import Service, Stage, insist
from moorage.kube.resources import NODES
from moorage.sandbox.faults import Injection, inject
from moorage.sandbox.fleet import RACK, NodeSpec, node_manifest
from moorage.sandbox.fleet_names import FaultKind
from moorage.sandbox.tasks import run_together

log = logging.getLogger(__name__)

# Against a renew deadline of 10 s and a lease of 15 s. A brief pause may outlast the first, or not.
_BRIEF_PAUSE_SECONDS, _LONG_PAUSE_SECONDS = (2, 13), (16, 24)
_LONGEST_REST_SECONDS = 45
_DOWN_SECONDS = (0, 6)
_RACK_AWAY_SECONDS = (0, 20)
_FAULT_SECONDS = (2, 8)
_AILING_NODES = 2  # Each gets a health service and a driver's process.

Resumed = Callable[[Service], Awaitable[None]]
_Strike = Callable[[random.Random, Callable[[], None]], Awaitable[None]]  # It calls back as soon as the harm is done.


class Episode(Struct, frozen=True):
    kind: str
    began: float
    resumed: float  # When the service that it hurts had served a request made after it began.
    ended: float  # When it was also undone.


class Disturber:
    """Three lanes run side by side, so that disturbances overlap. Each deals its kinds from a shuffled deck."""

    def __init__(self, stage: Stage, fleet: Sequence[NodeSpec], resumed: Resumed) -> None:
        self.episodes: list[Episode] = []
        self.under_way: set[str] = set()
        self._stage = stage
        self._fleet = fleet
        self._resumed = resumed
        cluster: dict[str, _Strike] = {
            "restart the API server": partial(self._restart, "kube-apiserver"),
            "restart etcd": partial(self._restart, "etcd"),
            "compact etcd": self._compact,
            "delete a rack": self._delete_rack,
            "break a device": self._break_device,
        }
        self._lanes = [(service, self._against_leader(service)) for service in Service] + [(Service.SCHEDULER, cluster)]

    async def run(self, seed: int, seconds: float) -> None:
        """It takes longer than `seconds` if every kind has not had a turn by then."""
        longest_rest = min(_LONGEST_REST_SECONDS, seconds / 8)
        deadline = time.monotonic() + seconds

        async def run_lane(number: int, service: Service, strikes: dict[str, _Strike]) -> None:
            draw = random.Random(f"lane {number} of {seed}")
            decks = (draw.sample(list(strikes), len(strikes)) for _ in itertools.count())
            for turn, kind in enumerate(itertools.chain.from_iterable(decks)):
                rest = draw.uniform(0, longest_rest)
                if turn >= len(strikes) and time.monotonic() + rest >= deadline:
                    return
                await asyncio.sleep(rest)
                await self._play(kind, service, partial(strikes[kind], draw))

        await run_together(run_lane(number, *lane) for number, lane in enumerate(self._lanes))

    async def _play(self, kind: str, service: Service, strike: Callable[[Callable[[], None]], Awaitable[None]]) -> None:
        struck = asyncio.Event()

        async def time_recovery() -> tuple[float, float]:
            await struck.wait()
            log.info("%s", kind)
            began = time.monotonic()
            await self._resumed(service)
            return began, time.monotonic()

        self.under_way.add(kind)
        recovery = asyncio.ensure_future(time_recovery())
        try:
            await strike(struck.set)
            log.debug("undone: %s", kind)
            self.episodes.append(Episode(kind, *await recovery, ended=time.monotonic()))
        finally:
            recovery.cancel()
        self.under_way.remove(kind)

    def _against_leader(self, service: Service) -> dict[str, _Strike]:
        return {
            f"kill the leading {service}": partial(self._kill, service),
            f"pause the {service} within its lease": partial(self._pause, service, _BRIEF_PAUSE_SECONDS),
            f"pause the {service} beyond its lease": partial(self._pause, service, _LONG_PAUSE_SECONDS),
        }

    async def _kill(self, service: Service, draw: random.Random, struck: Callable[[], None]) -> None:
        await self._crash((await self._stage.leader(service)).name, draw, struck)

    async def _pause(
        self, service: Service, seconds: tuple[int, int], draw: random.Random, struck: Callable[[], None]
    ) -> None:
        with self._stage.plane.processes[(await self._stage.leader(service)).name].paused():
            struck()
            await asyncio.sleep(draw.uniform(*seconds))

    async def _restart(self, name: str, draw: random.Random, struck: Callable[[], None]) -> None:
        await self._crash(name, draw, struck)
        await self._stage.until_api_is_ready()

    async def _crash(self, name: str, draw: random.Random, struck: Callable[[], None]) -> None:
        self._stage.plane.processes[name].kill()
        struck()
        await asyncio.sleep(draw.uniform(*_DOWN_SECONDS))
        self._stage.plane.start_again(name)

    async def _compact(self, _draw: random.Random, struck: Callable[[], None]) -> None:
        await self._stage.compact()
        struck()

    async def _delete_rack(self, draw: random.Random, struck: Callable[[], None]) -> None:
        client, rack = self._stage.client, draw.choice(self._fleet).labels[RACK]
        nodes = [node for node in self._fleet if node.labels[RACK] == rack]
        await run_together(insist(partial(client.delete, NODES, node.name)) for node in nodes)
        struck()
        await asyncio.sleep(draw.uniform(*_RACK_AWAY_SECONDS))
        await run_together(insist(partial(client.create, NODES, node_manifest(node))) for node in nodes)

    async def _break_device(self, draw: random.Random, struck: Callable[[], None]) -> None:
        node = draw.choice(self._fleet[:_AILING_NODES])
        fault = Injection(kind=FaultKind.DEVICE, target=node.name, device=draw.choice(node.device_ids()))
        await insist(partial(inject, self._stage.client, fault))
        struck()
        await asyncio.sleep(draw.uniform(*_FAULT_SECONDS))
        await insist(partial(inject, self._stage.client, replace(fault, lift=True)))
