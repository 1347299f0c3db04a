"""The agent: surveys the node, offers it to the kubelet and the scheduler, and clears up after its pods."""

import asyncio
import contextlib
import logging
from dataclasses import dataclass
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from moorage.agent.handoff.cdi import CdiRoute
from moorage.agent.handoff.directory import DirectoryRoute
from moorage.agent.health.ascend import DeviceInfo
from moorage.agent.health.keeper import LOST_SECONDS, Keeper
from moorage.agent.health.service import CHECKUP_SECONDS, HealthService
from moorage.agent.kubelet.plugins import DevicePlugins, Offer
from moorage.agent.node_record import ascend_survey, node_record
from moorage.agent.outfits import Outfit
from moorage.agent.partitions import Partitions
from moorage.agent.platform import Host
from moorage.agent.publisher import Publication, Publisher
from moorage.agent.settings import load_settings
from moorage.agent.state import StateFile
from moorage.agent.stock import Known, Stock, remember, take_stock
from moorage.agent.tenants import NodePods, Tenants
from moorage.dialects import native, objects
from moorage.drivers.isolated import IsolatedDriver
from moorage.drivers.protocol import DriverError, Instance
from moorage.kube.client import Client
from moorage.kube.clock import wait_for
from moorage.kube.errors import KubeError
from moorage.model.errors import MoorageError

log = logging.getLogger(__name__)

_SURVEY_SECONDS, _RETRY_SECONDS, _SWEEP_SECONDS = 15, 5, 60
_KUBELET_AWAY_SECONDS = 5  # A restart of the kubelet is over sooner, and is not worth two writes.
_FAREWELL_SECONDS = 3
_NO_PLUGIN, _NO_AGENT = "waits for the kubelet to take up its plugin", "has no agent running"


@dataclass(frozen=True, slots=True, kw_only=True)
class Setup:
    node: str
    boot: str
    settings_file: Path | None
    host: Host
    plugin_dir: Path
    cdi_dir: Path
    survey_seconds: float = _SURVEY_SECONDS
    checkup_seconds: float = CHECKUP_SECONDS  # Or as often as the surveys, if that is more often.
    lost_seconds: float = LOST_SECONDS


class Memory(Struct, frozen=True, kw_only=True):
    """Enough to serve the kubelet at once after a restart, before the driver or the API server answers."""

    known: Known | None = None
    labels: dict[str, str] = {}  # The node's, which choose its settings.
    resources: frozenset[str] = frozenset()  # All that it has ever offered.


class Agent:
    def __init__(self, client: Client, driver: IsolatedDriver, setup: Setup) -> None:
        self.stock: Stock | None = None
        self.problem = ""  # With the driver.
        self._client = client
        self._driver = driver
        self._setup = setup
        self._file = StateFile(setup.host.state / "devices.json", Memory)
        self._memory = self._file.load() or Memory()
        self._settings = load_settings(setup.settings_file, setup.node, self._memory.labels)
        self._settings_problem = ""
        self._surveyed = False
        # On a node with no inventory the scheduler takes slots for another plugin's whole devices, and grants nothing.
        self._may_offer = bool(self._memory.resources)
        self._dies_separate: bool | None = None
        self._served_at = -float("inf")  # When the kubelet last watched every resource.
        self._survey_due, self._sweep_due, self._news = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self.pods = NodePods(client, setup.node, self._pods_changed)
        self._plugins: DevicePlugins | None = None
        self._host = setup.host
        self._tenants = Tenants(client, self.pods, lambda: self.stock, self._served)
        self._partitions = Partitions(driver, setup.host.state / "partitions.json", setup.boot, self._tenants.holders)
        self._tenants.partitions = self._partitions
        self._tenants.with_excluded = lambda: (
            take_stock(known, self._settings.without_exclusions(), self._host, self._own)
            if (known := self._memory.known)
            else None
        )
        self._own: list[Instance] = self._partitions.own()
        self.health = Keeper(
            client,
            setup.node,
            setup.boot,
            setup.host.state,
            self._settings.health,
            self._tenants.busy_devices,
            self._news.set,
            setup.lost_seconds,
        )
        self._tenants.barred = self.health.barred
        seconds = min(setup.checkup_seconds, setup.survey_seconds)
        self.care = HealthService(self.health, driver, client.clock, self._tenants.turn, self._after_reset, seconds)
        self._device_info = DeviceInfo(client, setup.node)
        self._publisher = Publisher(client, setup.node, self._news.set, self._see_node)

    def why_not_ready(self) -> str:
        if self.problem or not (self.stock and self._surveyed):
            return self.problem or "starting"
        return "" if self._is_served() else f"it {_NO_PLUGIN}"

    def look_again(self) -> None:
        """Read the settings, survey the devices and register with the kubelet, all afresh."""
        self._survey_due.set()
        if self._plugins:
            self._plugins.register_again()

    async def run(self) -> None:
        """Run until cancelled."""
        try:
            async with asyncio.TaskGroup() as tasks:
                for work in (self._publisher.informer.run, self.pods.informer.run, self._publisher.run):
                    tasks.create_task(work())
                while not (self._memory.labels or self._publisher.node):
                    await self._wait(self._news, _RETRY_SECONDS)  # On a first start, its labels may choose the handoff.
                self._read_settings()
                self._plugins = self._open_plugins()
                self._partitions.revoke = self._plugins.revoke
                self._refresh()
                for work in (
                    self._plugins.run,
                    self._survey_forever,
                    self._sweep_forever,
                    self.care.run,
                    self._device_info.run,
                ):
                    tasks.create_task(work())
                while True:
                    await self._wait(self._news, None if self._is_served() else _KUBELET_AWAY_SECONDS)
                    self._refresh()
        finally:
            await self._say_farewell()

    def _open_plugins(self) -> DevicePlugins:
        setup, by_cdi = self._setup, self._settings.handoff == "cdi"
        self._host = replace(setup.host, cdi=by_cdi)
        route = CdiRoute(setup.cdi_dir, setup.host.state) if by_cdi else DirectoryRoute(setup.host.state)
        return DevicePlugins(setup.plugin_dir, route, self._resolve, self._plugins_changed)

    async def _resolve(self, resource: str, uid: str, container: str) -> Outfit | None:
        try:
            return await self._tenants.resolve(resource, uid, container)
        finally:
            self._pods_changed()

    def _see_node(self, node: objects.Node) -> None:
        self.health.see_node(node)
        if not self._may_offer and native.INVENTORY in node.metadata.annotations:
            self._may_offer = True
            self._news.set()

    def _pods_changed(self) -> None:
        self._sweep_due.set()
        if self.pods.informer.synced.is_set():
            self.health.step()

    def _after_reset(self) -> None:
        self._dies_separate = None
        self._survey_due.set()

    def _served(self) -> set[tuple[str, str]]:
        return self._plugins.served() if self._plugins else set()

    def _is_served(self) -> bool:
        return bool(self._plugins and self.stock and self._plugins.registered >= self.stock.slots().keys())

    def _plugins_changed(self) -> None:
        if self._served_at == float("inf") and not self._is_served():
            self._served_at = self._client.clock.monotonic()
        self._news.set()

    async def _survey_forever(self) -> None:
        while True:
            resets = self.care.resets.total()
            try:
                if self.care.resetting:  # Its devices would seem lost.
                    await self._wait(self._survey_due, None)
                    continue
                await self._survey()
                problem = ""
            except (MoorageError, OSError) as error:
                if self.care.resets.total() != resets:  # A reset ends the driver's other calls.
                    continue
                problem = str(error)
            if problem != self.problem:
                log.log(logging.WARNING if problem else logging.INFO, "%s", problem or "the driver answers again")
            self.problem = problem
            self._news.set()
            seconds = self._setup.survey_seconds
            await self._wait(self._survey_due, min(seconds, _RETRY_SECONDS) if problem else seconds)

    async def _survey(self) -> None:
        survey, self._own = await self._partitions.survey()
        self._memory = replace(self._memory, known=(known := remember(self._memory.known, survey)))
        stock = take_stock(known, self._settings, self._host, self._own)
        if not known.survey.devices or known.lost or survey.problems:
            await self._driver.reload()  # A library sees only the devices that were there when it was loaded.
            self.care.subscribe_again()
        if not known.survey.devices:
            raise DriverError("; ".join(survey.problems) or "the driver finds no devices")
        separate = stock.platform.separates_dies(survey, [item.sharing for item in stock.items.values()])
        if separate != self._dies_separate:
            await self._driver.separate_dies(separate)
            self._dies_separate = separate
        self._surveyed = True

    async def _sweep_forever(self) -> None:
        await self.pods.informer.synced.wait()
        while self._plugins:
            try:
                async with self._tenants.turn:
                    await self._tenants.tidy()
                    self._plugins.sweep(self._tenants.live())
                # Outside the turn, as the driver may hang. It reads the holders under its own lock, and a container
                # counts among them before its partition is made.
                await self._partitions.sweep()
            except (MoorageError, OSError) as error:
                log.warning("cannot clear up after the node's pods: %s", error)
            await self._client.clock.sleep(0.5)
            await self._wait(self._sweep_due, _SWEEP_SECONDS)

    def _read_settings(self) -> None:
        if node := self._publisher.node:
            self._memory = replace(self._memory, labels=node.metadata.labels)
        try:
            file, node_name = self._setup.settings_file, self._setup.node
            settings, problem = load_settings(file, node_name, self._memory.labels, self._settings), ""
            if settings != self._settings and (known := self._memory.known):
                take_stock(known, settings, self._host, self._own)  # Some mistakes show only to the vendor's platform.
        except (MoorageError, OSError) as error:
            settings, problem = self._settings, f"{error}. The last good settings stay"
        if self._plugins and (settings.handoff == "cdi") != self._host.cdi:
            problem = "a change of handoff takes effect when the agent is restarted. Drain the node first"
        if problem and problem != self._settings_problem:
            log.warning("%s", problem)
        self._settings, self._settings_problem = settings, problem

    def _refresh(self) -> None:
        """Bring the kubelet's offer and the node's record in line with all that is known."""
        self._read_settings()
        self.health.see_settings(self._settings.health)
        try:
            if known := self._memory.known:
                self.stock = stock = take_stock(known, self._settings, self._host, self._own)
                self.health.see_stock(stock, known.lost)
                self.care.see_present(frozenset(found.id for found in stock.survey.devices) - known.lost)
                if self._may_offer:
                    self._offer(stock)
            self._file.save(self._memory)
        except (MoorageError, OSError) as error:
            if str(error) != self.problem:
                log.warning("%s", error)
            self.problem = str(error)
        if self._is_served():
            self._served_at = float("inf")
        away = self._client.clock.monotonic() - self._served_at >= _KUBELET_AWAY_SECONDS
        if (self._surveyed or self.problem) and self._publisher.node:  # The node may tell of a quarantine.
            self._publisher.want(
                self._publication(f"is out of reach: {self.problem}" if self.problem else _NO_PLUGIN * away)
            )
            survey = ascend_survey(self.stock, self._settings.health)
            self._device_info.want((survey, self.health.report, self.health.busy) if survey else None)

    def _offer(self, stock: Stock) -> None:
        standing = stock.platform.standing(stock.survey)
        assert self._plugins
        self._plugins.offer({name: Offer(slots, standing) for name, slots in stock.slots().items()})
        self._memory = replace(self._memory, resources=self._memory.resources.union(stock.slots()))

    def _publication(self, closed: str) -> Publication:
        stock = self.stock
        problems = [
            self.problem,
            self._settings_problem,
            *self.health.problems(),
            *(stock.survey.problems if stock and not self.problem else ()),
        ]
        return node_record(
            stock, self.health, self._settings.health, problems=problems, closed=closed, offered=self._memory.resources
        )

    async def _say_farewell(self) -> None:
        """A pod that is bound while the plugin is away fails for good, and the kubelet is slow to report that."""
        if self.stock and self._publisher.node:
            self._publisher.want(self._publication(_NO_AGENT))
            with contextlib.suppress(KubeError, TimeoutError):
                async with self._client.clock.timeout(_FAREWELL_SECONDS):
                    await self._publisher.write()

    async def _wait(self, event: asyncio.Event, seconds: float | None) -> None:
        await wait_for(event, self._client.clock, seconds)
        event.clear()
