"""The node's device plugins, one for each resource."""

import asyncio
from collections.abc import Callable, Container, Mapping
from pathlib import Path

from msgspec import Struct

from moorage.agent.handoff.route import Route
from moorage.agent.kubelet.checkpoint import CHECKPOINT
from moorage.agent.kubelet.desk import Desk, Resolve
from moorage.agent.kubelet.registration import Plugin
from moorage.agent.outfits import Standing

__all__ = ["DevicePlugins", "Offer", "Resolve", "Route"]


class Offer(Struct, frozen=True):
    slots: int
    standing: Standing


class DevicePlugins:
    def __init__(self, directory: Path, route: Route, resolve: Resolve, on_change: Callable[[], None]) -> None:
        self.registered: set[str] = set()  # The resources that the kubelet is watching now.
        self._directory = directory.absolute()
        self._route = route
        self._desk = Desk(self._directory / CHECKPOINT, route, resolve)
        self._on_change = on_change
        self._plugins: dict[str, Plugin] = {}
        self._offered = asyncio.Event()

    def offer(self, offers: Mapping[str, Offer]) -> None:
        """By resource name. Those that are left out are withdrawn."""
        self._plugins = {
            resource: self._plugins.get(resource) or Plugin(resource, self._directory, self._desk, self._recount)
            for resource in offers
        }
        for resource, offer in offers.items():
            self._plugins[resource].service.offer(offer.slots, self._route.promiser(offer.standing))
        self._offered.set()
        self._recount()

    def register_again(self) -> None:
        for plugin in self._plugins.values():
            plugin.register_again()

    async def run(self) -> None:
        """Until cancelled. Specs and directories stay, since containers can restart while no plugin is registered."""
        running: dict[Plugin, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as group:
            while True:
                self._offered.clear()
                # First, since a resource that is offered again gets the same socket.
                if withdrawn := [running.pop(plugin) for plugin in running.keys() - self._plugins.values()]:
                    for task in withdrawn:
                        task.cancel()
                    await asyncio.wait(withdrawn)
                    continue
                for plugin in self._plugins.values():
                    if plugin not in running:
                        running[plugin] = group.create_task(plugin.run())
                await self._offered.wait()

    def served(self) -> set[tuple[str, str]]:
        """The pod uid and name of each container whose ticket is in the checkpoint and has been filled."""
        return self._desk.served()

    def sweep(self, live_pods: Container[str]) -> None:
        """Remove the files of tickets that have left the checkpoint, or whose pod's uid is not among these."""
        self._desk.sweep(live_pods)

    def revoke(self, holder: tuple[str, str]) -> None:
        """Empty the tickets of one pod uid and container name, so that it cannot start until it is outfitted again."""
        self._desk.revoke(holder)

    def _recount(self) -> None:
        registered = {resource for resource, plugin in self._plugins.items() if plugin.service.watched}
        if registered != self.registered:
            self.registered = registered
            self._on_change()
