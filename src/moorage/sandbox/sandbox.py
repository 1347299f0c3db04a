"""A whole cluster on one machine: a real control plane, a simulated fleet and Moorage's services."""

import asyncio
import sys
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AsyncExitStack
from http import HTTPStatus
from pathlib import Path
from typing import Self

import aiohttp

from moorage.kube.client import Client, connect
from moorage.sandbox.agents import install_fault_policy, run_agents
from moorage.sandbox.binaries import Binaries
from moorage.sandbox.control_plane import POLL_SECONDS, START_SECONDS, ControlPlane
from moorage.sandbox.crds import install_crds
from moorage.sandbox.fleet import NodeSpec, create_nodes
from moorage.sandbox.host import Host
from moorage.sandbox.kubelet import SimulatedKubelet
from moorage.sandbox.processes import LOOPBACK, Process, free_port


class Sandbox:
    """A context that is entered once the scheduler leads and knows the whole fleet.

    `controllers` adds the controller manager and kube-scheduler. `simulate_pods` adds the simulated kubelet,
    the nodes' health services and the assembler; without it, bound pods stay Pending.
    """

    kubeconfig: Path
    client: Client
    scheduler: Process
    scheduler_url: str  # Serves /metrics.

    def __init__(
        self,
        binaries: Binaries,
        fleet: Iterable[NodeSpec],
        *,
        controllers: bool = True,
        simulate_pods: bool = True,
        scheduler_args: Sequence[str] = (),
    ) -> None:
        self.control_plane = ControlPlane(binaries, controllers=controllers)
        self._fleet = list(fleet)
        self._controllers = controllers
        self._simulate_pods = simulate_pods
        self._scheduler_args = scheduler_args
        self._simulators: list[asyncio.Task[None]] = []

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(self.control_plane)
            self.kubeconfig = self.control_plane.kubeconfig
            self.client = await stack.enter_async_context(connect(self.kubeconfig))
            # These come first, so that the scheduler's first lists hold them all.
            await install_crds(self.client)
            await create_nodes(self.client, self._fleet)
            self.scheduler, self.scheduler_url = self._start_service("scheduler", *self._scheduler_args)
            if self._controllers:
                self.control_plane.start_kube_scheduler()
            if not await self.wait_for(lambda: scheduler_leads(self.scheduler_url), seconds=START_SECONDS):
                raise self.scheduler.failure(f"was not leading after {START_SECONDS} seconds")
            if self._simulate_pods:
                await self._simulate(stack)
            self._cleanup = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._cleanup.aclose()

    def check(self) -> None:
        """Raise if any part of the sandbox has died."""
        self.control_plane.processes.check()
        for task in self._simulators:
            if task.done():
                task.result()

    async def wait_for(self, condition: Callable[[], Awaitable[bool]], *, seconds: float) -> bool:
        """Poll `condition`, and say whether it came true in time. Raises as soon as `check` does."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            self.check()
            if await condition():
                return True
            await asyncio.sleep(POLL_SECONDS)
        return False

    async def serve_forever(self) -> None:
        """Wait until cancelled, or until a part of the sandbox dies."""
        while True:
            self.check()
            await asyncio.sleep(1)

    async def _simulate(self, stack: AsyncExitStack) -> None:
        directory = self.control_plane.directory
        await install_fault_policy(self.client)
        # Nothing waits for it, since launchers try again until it answers.
        _, assembler_url = self._start_service("assembler")
        kubelet = SimulatedKubelet(self.client, Host(directory / "pods", assembler_url))
        for work in (kubelet.run(), run_agents(self.client, self._fleet, directory / "nodes")):
            self._simulators.append(task := asyncio.create_task(work))
            stack.push_async_callback(_cancel, task)

    def _start_service(self, name: str, *arguments: str) -> tuple[Process, str]:
        """Its process and its URL."""
        address = f"{LOOPBACK}:{free_port()}"
        argv = [sys.executable, "-m", "moorage", name, "--kubeconfig", str(self.kubeconfig), "--listen", address]
        return self.control_plane.processes.start(f"moorage-{name}", [*argv, *arguments]), f"http://{address}"


async def scheduler_leads(url: str) -> bool:
    try:
        async with aiohttp.request("GET", f"{url}/leader", timeout=aiohttp.ClientTimeout(5)) as reply:
            return reply.status == HTTPStatus.OK
    except (aiohttp.ClientError, TimeoutError):
        return False


async def _cancel(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task])
