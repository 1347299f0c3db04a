"""The loops around a node's fault model: signals, checkups, deadlines and resets."""

import asyncio
import logging
import math
from collections import Counter
from collections.abc import Callable

from moorage.agent.health.keeper import Keeper
from moorage.drivers.isolated import IsolatedDriver
from moorage.drivers.protocol import DriverError
from moorage.kube.clock import Clock, wait_for

log = logging.getLogger(__name__)

CHECKUP_SECONDS = 5
_SOON_SECONDS = 1
_RESUBSCRIBE_SECONDS, _LONGEST_PAUSE_SECONDS = 1, 300


class HealthService:
    def __init__(
        self,
        keeper: Keeper,
        driver: IsolatedDriver,
        clock: Clock,
        turn: asyncio.Lock,
        after_reset: Callable[[], None],
        checkup_seconds: float = CHECKUP_SECONDS,
    ) -> None:
        """No container starts while `turn` is held."""
        self.resets: Counter[str] = Counter()  # By device, since the agent started.
        self.resetting = False
        self._keeper = keeper
        self._driver = driver
        self._clock = clock
        self._turn = turn
        self._after_reset = after_reset
        self._checkup_seconds = checkup_seconds
        self._present: frozenset[str] = frozenset()
        self._hurried = False
        self._checkup_due, self._subscription_due, self._reset_due = asyncio.Event(), asyncio.Event(), asyncio.Event()

    def see_present(self, devices: frozenset[str]) -> None:
        """A subscription covers only the devices that were there when it was made."""
        if devices != self._present:
            self._present = devices
            self.subscribe_again()

    def subscribe_again(self) -> None:
        """With a checkup, for what was missed."""
        self._subscription_due.set()
        self._checkup_due.set()

    async def run(self) -> None:
        keeper = self._keeper
        async with asyncio.TaskGroup() as tasks:
            for work in (keeper.events.run, keeper.overrides.run, self._listen, self._check, self._reset):
                tasks.create_task(work())
            while True:
                keeper.stirred.clear()
                if keeper.has_permit():
                    self._reset_due.set()
                hurried, self._hurried = self._hurried, keeper.model.wants_checkups
                if self._hurried and not hurried:
                    self._checkup_due.set()
                due = keeper.model.next_deadline()
                await wait_for(keeper.stirred, self._clock, None if due == math.inf else due - keeper.now())
                keeper.stirred.clear()
                if keeper.now() >= due:
                    keeper.step()

    async def _listen(self) -> None:
        await self._subscription_due.wait()
        while True:
            self._subscription_due.clear()
            async with asyncio.TaskGroup() as tasks:
                subscribed = tasks.create_task(self._subscribe())
                await self._subscription_due.wait()
                subscribed.cancel()

    async def _subscribe(self) -> None:
        """Ends for a reset, after which it is called again."""
        pause: float = _RESUBSCRIBE_SECONDS
        while self._present and not self.resetting:
            began = self._clock.monotonic()
            try:
                async for signal in self._driver.signals():
                    self._keeper.see_signal(signal)
            except DriverError as error:
                if not self.resetting:
                    log.warning("faults are found by polling until the driver's events are back: %s", error)
            if self._clock.monotonic() - began > _LONGEST_PAUSE_SECONDS:
                pause = _RESUBSCRIBE_SECONDS
            await self._clock.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    async def _check(self) -> None:
        problem = ""
        while True:
            if self._keeper.groups and not self.resetting:
                resets = self.resets.total()
                try:
                    checkups, problem = await self._driver.checkups(), ""
                except DriverError as error:
                    if str(error) != problem:
                        log.warning("the devices' health is unknown: %s", error)
                    checkups, problem = None, str(error)
                if self.resets.total() == resets:  # One from before a reset says nothing of its outcome.
                    self._keeper.see_checkups(checkups)
            soon = _SOON_SECONDS if self._keeper.model.wants_checkups else math.inf
            await wait_for(self._checkup_due, self._clock, min(self._checkup_seconds, soon))
            self._checkup_due.clear()

    async def _reset(self) -> None:
        while True:
            await self._reset_due.wait()
            self._reset_due.clear()
            async with self._turn:
                reset = self._keeper.begin_reset()
            if reset is None:
                await self._clock.sleep(_SOON_SECONDS)
                continue
            self.resets.update(reset.devices)
            self.resetting, error = True, ""
            try:
                await self._driver.reset(reset.devices, reset.faulty[0])
            except DriverError as failure:
                error = str(failure)
            self.resetting = False
            self._keeper.end_reset(error)
            self._after_reset()
            self.subscribe_again()
