"""Holds the fault model between all that feeds it and all that reads it. Nothing here waits."""

import asyncio
import logging
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path

from msgspec.structs import replace

from moorage.agent.health.events import NodeEvents
from moorage.agent.health.overrides import Overrides
from moorage.agent.settings import HealthSettings
from moorage.agent.state import StateFile
from moorage.agent.stock import Stock
from moorage.dialects import health, objects
from moorage.health.node import HealthState, NodeHealth, Reset
from moorage.health.policy import Policy
from moorage.health.recall import recall
from moorage.kube.client import Client
from moorage.kube.clock import steady_time
from moorage.model.errors import InvalidInput
from moorage.model.health import Checkup, DeviceReport, Happening, Orders, Phase, Report, Signal, Verdict

log = logging.getLogger(__name__)

LOST_SECONDS = 30  # A device that is missing takes no new work at once, and keeps its pods for this long.


class Keeper:
    """The model knows real devices. The inventory may list an administrator's partitions of one in its place."""

    def __init__(
        self,
        client: Client,
        node: str,
        boot: str,
        state: Path,
        settings: HealthSettings,
        busy: Callable[[], Collection[str] | None],
        on_change: Callable[[], None],
        lost_seconds: float = LOST_SECONDS,
    ) -> None:
        self.now = steady_time(client.clock)
        self.events = NodeEvents(client, node)
        self.overrides = Overrides(client, state / "fault-policy.json", self._see_policy)
        self.stirred = asyncio.Event()  # After every step.
        self.busy: frozenset[str] = frozenset()
        self._settings = settings
        self._granted = busy
        self._on_change = on_change
        self._file = StateFile(state / "health.json", HealthState)
        stored = self._file.load()
        self.model = NodeHealth(stored, self._policy(), boot, self.now())
        self.report = self.model.report()
        self.groups: dict[str, str] = stored.groups if stored else {}
        self._parents: dict[str, str] = {}  # By the id in the inventory.
        self._ignored: set[str] = set()
        self._absent: frozenset[str] = frozenset()
        self._missing_since: dict[str, float] = {}
        self._lost_seconds = lost_seconds
        self._boot = boot
        self._lacks_memory = stored is None
        self._last_published: Report | None = None  # By an earlier agent. Read only for lack of memory.
        self._checked: set[str] | None = None
        self._orders: Orders | None = None
        self._permit = self._orders_problem = self._disk_problem = self._policy_problem = ""
        self._shown: object = None

    def problems(self) -> list[str]:
        return [self._policy_problem, self._orders_problem, self._disk_problem]

    def verdict(self, listed: str) -> Verdict:
        """A partition's own verdict holds only its cordon."""
        parent, own = self.model.verdict(self._parents.get(listed, listed)), self.model.verdict(listed)
        if (own.usable, own.schedulable) < (parent.usable, parent.schedulable):
            return replace(own, networked=parent.networked)
        return parent

    def barred(self, listed: str, resident: bool = False) -> str:
        bars = self.model.bars_starts
        why = bars(self._parents.get(listed, listed), resident) or bars(listed, resident)
        return why and f"it {why}"

    def published(self) -> Report:
        """With an entry for each partition, as the scheduler knows only the inventory's ids."""
        if self._lacks_memory and self._last_published:
            return self._last_published
        devices = dict(self.report.devices)
        for listed, parent in self._parents.items():
            told, verdict = self.report.devices.get(parent, DeviceReport()), self.verdict(listed)
            if listed != parent and (told.faults or not verdict.schedulable):
                phase = Phase.OUT if told.phase is Phase.IN_SERVICE and not verdict.schedulable else told.phase
                devices[listed] = replace(told, phase=phase, verdict=verdict)
        return replace(self.report, devices=devices)

    def see_settings(self, settings: HealthSettings) -> None:
        self.overrides.follow(settings.policy_config_map)
        if settings != self._settings:
            self._settings = settings
            self._see_policy()

    def see_stock(self, stock: Stock, absent: frozenset[str]) -> None:
        """An excluded device is left alone, unless it is reset together with one that is offered."""
        self._parents = {listed: item.found.id for listed, item in stock.items.items()}
        offered, shared = set(self._parents.values()), {item.found.reset_group for item in stock.items.values()} - {""}
        found = stock.survey.devices
        self.groups = {one.id: one.reset_group for one in found if one.id in offered or one.reset_group in shared}
        self._ignored, self._absent = {one.id for one in found} - self.groups.keys(), absent
        self._set_devices()
        self._recall()
        self._set_orders()
        self.step()

    def see_node(self, node: objects.Node) -> None:
        annotations = node.metadata.annotations
        self._permit = annotations.get(health.RESET_PERMIT, "")
        try:
            self._orders, self._orders_problem = health.read_orders(annotations.get(health.ORDERS, "")), ""
        except InvalidInput as error:
            self._orders_problem = f"{error}. The last good orders stay"
        if self._lacks_memory and self._last_published is None:
            self._last_published = _report_in(annotations)
            self._recall()
        self._set_orders()
        self.step()

    def see_signal(self, signal: Signal) -> None:
        if signal.device not in self._ignored:
            self.model.signal(signal, self.now())
            self.step()

    def see_checkups(self, checkups: Iterable[Checkup] | None) -> None:
        """None if the driver did not answer. A device that has no checkup is unknown, and so not idle."""
        by_device = {one.device: one for one in checkups or () if one.device not in self._ignored}
        if checkups is not None:
            self._checked = {device for device, one in by_device.items() if one != Checkup(device=device)}
            self._set_devices()
        unknown = {device: Checkup(device=device) for device in self.groups}
        self.model.checkup((unknown | by_device).values(), self.now())
        self.step()

    def step(self) -> None:
        """Given no permit, the model begins no reset: that is left to `begin_reset`."""
        self._advance("")

    def begin_reset(self) -> Reset | None:
        """Call it while no container can start. The reset that it returns has been stored."""
        self.step()
        reset = None if self._disk_problem else self._advance(self._permit)
        if reset and self._disk_problem:
            self.end_reset(self._disk_problem)
            return None
        return reset

    def end_reset(self, error: str) -> None:
        self.model.reset_ended(error, self.now())
        self.step()

    def _advance(self, permit: str) -> Reset | None:
        granted = self._granted()
        self.busy = frozenset(self.groups if granted is None else (self._parents.get(id, id) for id in granted))
        reset = self.model.advance(self.now(), self.busy, permit)
        try:
            self.overrides.save()
            if not self._lacks_memory:  # Or the next start would take it for complete.
                self._file.save(self.model.state())
            self._disk_problem = ""
        except OSError as error:
            # The verdicts are published even so: a broken device must not go on taking work.
            self._disk_problem = f"device health cannot be stored, so nothing is reset: {error}"
        self.report = self.model.report()
        for happening in self.model.take_happenings():
            self.events.tell(happening)
        if (shown := (self.report, self.problems(), self._settings.ascend_records and self.busy)) != self._shown:
            self._shown = shown
            self._on_change()
        self.stirred.set()
        return reset

    def has_permit(self) -> bool:
        awaited = any(told.phase is Phase.AWAITING_PERMIT for told in self.report.devices.values())
        return awaited and self._permit == self.report.reset_request

    def _policy(self) -> Policy:
        policy, on = self.overrides.policy, self._settings.reset
        return replace(policy, reset=replace(policy.reset, enabled=on, by_order=on))

    def _see_policy(self) -> None:
        if (problem := self.overrides.problem) and problem != self._policy_problem:
            self.events.tell(Happening(at=self.now(), device="", kind="FaultPolicyRefused", text=problem, warning=True))
        self._policy_problem = problem
        self.model.set_policy(self._policy(), self.now())
        self.step()

    def _set_devices(self) -> None:
        """One that is missing from the survey and still answers a checkup is judged by that."""
        now, missing = self.now(), frozenset() if self._checked is None else self._absent - self._checked
        if missing >= self.groups.keys() | self._ignored:
            missing = frozenset()  # When none answers, the driver or the agent's access to it is the likelier cause.
        self._missing_since = {device: self._missing_since.get(device, now) for device in missing}
        lost = {device for device, since in self._missing_since.items() if now - since >= self._lost_seconds}
        self.model.set_devices(self.groups, lost, now)

    def _recall(self) -> None:
        if not (self._lacks_memory and self._last_published and self.groups):
            return
        self._lacks_memory = False
        if self._last_published != Report():
            recall(state := self.model.state(), self._last_published)
            self.model = NodeHealth(state, self._policy(), self._boot, self.now())
            self._set_devices()

    def _set_orders(self) -> None:
        if self._orders is not None and self._parents and not self._lacks_memory:
            once = tuple(replace(one, device=self._parents.get(one.device, one.device)) for one in self._orders.once)
            self.model.set_orders(replace(self._orders, once=once), self.now())


def _report_in(annotations: Mapping[str, str]) -> Report:
    try:
        return health.read_report(annotations.get(health.REPORT, ""))
    except InvalidInput as error:
        log.warning("no earlier fault is known: %s", error)
        return Report()
