"""Runs the agent's health service for simulated nodes, each from its first fault or order on."""

import asyncio
import logging
from collections.abc import Iterable
from pathlib import Path

import msgspec
from msgspec.structs import replace

from moorage.agent import vetting
from moorage.agent.health.keeper import Keeper
from moorage.agent.health.service import HealthService
from moorage.agent.outfits import Refusal
from moorage.agent.publisher import Publication, Publisher
from moorage.agent.settings import HealthSettings
from moorage.agent.tenants import NodePods
from moorage.dialects import health, native, objects
from moorage.drivers.host import SIMULATED as SIMULATED_DRIVER
from moorage.drivers.isolated import IsolatedDriver
from moorage.drivers.protocol import DriverError, Survey
from moorage.drivers.simulated import Description
from moorage.drivers.simulated_faults import signal_of
from moorage.kube.client import Client
from moorage.kube.informer import Informer
from moorage.kube.resources import CONFIG_MAPS, NODES
from moorage.model.errors import InvalidInput
from moorage.sandbox.faults import FAULTS, read_faults
from moorage.sandbox.fleet import SIMULATED, NodeSpec, stock_of
from moorage.sandbox.kubelet import Node
from moorage.sandbox.tasks import run_together

_SETTINGS = HealthSettings(reset=True)
_POLICY = "reset:\n  idleSeconds: 2\n"  # Nobody wants to watch a sandbox wait for a minute.
_RESET_SECONDS = 1

# What happens to devices is in the Events and the report, and would only clutter the sandbox's terminal.
logging.getLogger("moorage.agent.health").addHandler(logging.NullHandler())


async def install_fault_policy(client: Client) -> None:
    namespace, _, name = _SETTINGS.policy_config_map.partition("/")
    body = {"metadata": {"name": name}, "data": {"policy.yaml": _POLICY}}
    await client.create(CONFIG_MAPS, body, namespace=namespace)


async def run_agents(client: Client, fleet: Iterable[NodeSpec], directory: Path) -> None:
    """Runs until cancelled. Each agent has a process for its driver, which is why they do not all start at once."""
    dormant = {spec.name: spec for spec in fleet}
    async with asyncio.TaskGroup() as tasks:

        def see(node: Node) -> None:
            if node.metadata.annotations.keys().isdisjoint((FAULTS, health.ORDERS)):
                return
            if (spec := dormant.pop(node.metadata.name, None)) and spec.survey:
                tasks.create_task(_NodeAgent(client, spec, spec.survey, directory / spec.name).run())

        await Informer(
            client,
            NODES,
            Node,
            on_change=see,
            on_delete=lambda _ref: None,
            on_unreadable=lambda *_: None,  # The simulated kubelet says so.
            label_selector=f"{SIMULATED}=true",
        ).run()


class _NodeAgent:
    def __init__(self, client: Client, spec: NodeSpec, survey: Survey, directory: Path) -> None:
        directory.mkdir(parents=True)
        self._file = directory / "driver.json"
        self._survey = survey
        self._description = Description(survey=survey, reset_seconds=_RESET_SECONDS)
        self._describe()
        self._problem = ""
        self._stock = stock_of(survey, spec.slots)
        self._news = asyncio.Event()
        self._driver = IsolatedDriver(SIMULATED_DRIVER, str(self._file), spec.name, str(directory / "memory"))
        self._keeper = Keeper(client, spec.name, "simulated", directory, _SETTINGS, self._busy, self._news.set)
        self._pods = NodePods(client, spec.name, self._keeper.step)
        self._publisher = Publisher(client, spec.name, lambda: None, self._see_node)
        self._service = HealthService(self._keeper, self._driver, client.clock, asyncio.Lock(), lambda: None)

    async def run(self) -> None:
        self._keeper.see_settings(_SETTINGS)
        self._keeper.see_stock(self._stock, frozenset())
        self._service.see_present(frozenset(found.id for found in self._survey.devices))
        parts = (self._pods.informer, self._publisher.informer, self._publisher, self._service)
        try:
            await run_together([*(part.run() for part in parts), self._step_once_synced(), self._publish()])
        finally:
            await self._driver.close()
            await self._driver.await_reset()  # Its files are about to be removed.

    async def _step_once_synced(self) -> None:
        await self._pods.informer.synced.wait()
        self._keeper.step()

    def _busy(self) -> set[str] | None:
        """None is unknown."""
        if not self._pods.informer.synced.is_set() or self._pods.unreadable:
            return None
        pods = self._pods.by_uid.values()
        live = (pod for pod in pods if not pod.finished and native.GRANT in pod.metadata.annotations)
        try:
            return {share.device for pod in live for grant in vetting.grants_of(pod) for share in grant.shares}
        except Refusal:
            return None

    def _see_node(self, node: objects.Node) -> None:
        try:
            faults, self._problem = read_faults(node.metadata.annotations.get(FAULTS, "")), ""
            for fault in faults:
                signal_of(fault, self._survey)
        except (InvalidInput, DriverError) as error:
            faults, self._problem = self._description.faults, f"{error}. The last good faults stay"
        if faults != self._description.faults:
            self._description = replace(self._description, faults=faults)
            self._describe()
        self._keeper.see_node(node)
        self._news.set()

    def _describe(self) -> None:
        draft = self._file.with_suffix(".tmp")
        draft.write_bytes(msgspec.json.encode(self._description))
        draft.replace(self._file)

    async def _publish(self) -> None:
        keeper = self._keeper
        while True:
            await self._news.wait()
            self._news.clear()
            annotations = {
                native.INVENTORY: self._stock.inventory(judge=keeper.verdict),
                native.AGENT_NOTICE: "; ".join(filter(None, (self._problem, *keeper.problems())))[:1024] or None,
                health.REPORT: health.write(keeper.published()),
            }
            self._publisher.want(Publication(annotations=annotations))
