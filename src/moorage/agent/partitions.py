"""Makes the partitions that grants name, and destroys those that no pod holds. It touches no others."""

import asyncio
import logging
from collections.abc import Callable, Container
from pathlib import Path

from msgspec import Struct

from moorage.agent.reruns import Reruns
from moorage.agent.state import StateFile
from moorage.drivers.isolated import IsolatedDriver
from moorage.drivers.protocol import DriverError, Instance, Survey
from moorage.model.partitions import Partition

log = logging.getLogger(__name__)

Holder = tuple[str, str]  # A pod's uid, and a container's name.


class Made(Struct, kw_only=True):
    holder: Holder
    position: int  # Among the container's shares.
    device: str
    partition: Partition
    boot: str  # In which it was last seen.
    # It is recorded before it is made, with the handles then on the device, so a crash in between cannot orphan it.
    instance: Instance | None = None
    earlier: tuple[str, ...] = ()


class Partitions:
    def __init__(self, driver: IsolatedDriver, file: Path, boot: str, holders: Callable[[], Container[Holder]]) -> None:
        self.reruns = Reruns(file.with_name("reruns.json"), boot)
        # Takes back a container's ticket. Handles are used again, so it would soon name another's partition.
        self.revoke: Callable[[Holder], None] = lambda _holder: None
        self._driver = driver
        self._answers = True  # Whether the driver did, when it was last asked.
        self._file = StateFile(file, list[Made])
        self._made = self._file.load() or []
        self._boot = boot
        self._holders = holders
        self._turn = asyncio.Lock()

    def own(self) -> list[Instance]:
        return [made.instance for made in self._made if made.instance]

    def holders(self) -> set[Holder]:
        return {made.holder for made in self._made}

    def find(self, holder: Holder, position: int, device: str, partition: Partition) -> Instance | None:
        """From the records of this boot, without asking the driver."""
        wanted = (holder, position, device, partition, self._boot)
        records = (m for m in self._made if (m.holder, m.position, m.device, m.partition, m.boot) == wanted)
        return next((made.instance for made in records if made.instance), None)

    async def survey(self) -> tuple[Survey, list[Instance]]:
        """With the partitions in it that are Moorage's, at the same moment."""
        async with self._turn:
            return await self._look(), self.own()

    async def provide(self, holder: Holder, position: int, device: str, partition: Partition) -> Instance:
        """One that exists is given even while the driver fails, so that its container can restart."""
        if not self._answers and (instance := self.find(holder, position, device, partition)):
            return instance
        async with self._turn:
            try:
                await self._look()
            except DriverError:
                if not self.find(holder, position, device, partition):
                    raise
            if instance := self.find(holder, position, device, partition):
                return instance
            await self._destroy(self._unheld())
            earlier = tuple(instance.handle for instance in (await self._look()).instances)
            made = Made(
                holder=holder, position=position, device=device, partition=partition, boot=self._boot, earlier=earlier
            )
            self._keep([*self._made, made])
            made.instance, made.earlier = await self._driver.create(device, partition), ()
            self._keep(self._made)
            log.info("made the partition %s of device %s", partition.profile, device)
            return made.instance

    async def sweep(self) -> None:
        async with self._turn:
            if self._unheld():
                await self._look()
                await self._destroy(self._unheld())

    async def release(self, holders: set[Holder]) -> None:
        """Destroy the partitions of containers that are not running, though they will again."""
        async with self._turn:
            if holders & self.holders():
                await self._look()
                await self._destroy(holders)

    def _unheld(self) -> set[Holder]:
        held = self._holders()
        return {holder for holder in self.holders() if holder not in held}

    async def _look(self) -> Survey:
        """Settle the records that a crash left open, and drop those whose partition has gone."""
        try:
            survey, self._answers = await self._driver.survey(), True
        except DriverError:
            self._answers = False
            raise
        present, kept = {found.id for found in survey.devices}, []
        for made in self._made:
            if made.device in present:
                # With no handle recorded, a partition that turns up after a reboot may be anyone's.
                candidates = survey.instances if made.instance or made.boot == self._boot else ()
                instance = next((instance for instance in candidates if _is(made, instance)), None)
                if made.instance and not instance:
                    self.revoke(made.holder)
                made.instance, made.boot = instance, self._boot
            if made.instance or made.device not in present:
                kept.append(made)
        self._keep(kept)
        return survey

    async def _destroy(self, holders: set[Holder]) -> None:
        for made in [made for made in self._made if made.holder in holders]:
            self.revoke(made.holder)
            try:
                # Handles are used again after a reboot, so one that this boot has not seen may be someone else's.
                if made.instance and made.boot == self._boot:
                    await self._driver.destroy(made.instance)
                    log.info("destroyed the partition %s of device %s", made.partition.profile, made.device)
            except DriverError as error:
                log.warning(
                    "cannot destroy the partition %s of device %s yet: %s", made.partition.profile, made.device, error
                )
            else:
                self._keep([other for other in self._made if other is not made])

    def _keep(self, records: list[Made]) -> None:
        self._file.save(records)
        self._made = records


def _is(made: Made, instance: Instance) -> bool:
    if (instance.device, instance.partition) != (made.device, made.partition):
        return False
    return instance.handle == made.instance.handle if made.instance else instance.handle not in made.earlier
