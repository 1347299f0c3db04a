"""Makes the partitions that grants name, and destroys those that no pod holds. It touches no others."""

import asyncio
import logging
from collections.abc import Callable, Container
from pathlib import Path

from msgspec import Struct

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
    boot: str
    # It is recorded before it is made, with the handles then on the device, so a crash in between cannot orphan it.
    instance: Instance | None = None
    earlier: tuple[str, ...] = ()


class Partitions:
    def __init__(self, driver: IsolatedDriver, file: Path, boot: str, holders: Callable[[], Container[Holder]]) -> None:
        self._driver = driver
        self._file = StateFile(file, list[Made])
        self._made = self._file.load() or []
        self._boot = boot
        self._holders = holders
        self._turn = asyncio.Lock()

    def own(self) -> list[Instance]:
        return [made.instance for made in self._made if made.instance]

    async def survey(self) -> tuple[Survey, list[Instance]]:
        """With the partitions in it that are Moorage's, at the same moment."""
        async with self._turn:
            return await self._look(), self.own()

    async def provide(self, holder: Holder, position: int, device: str, partition: Partition) -> Instance:
        async with self._turn:
            await self._look()
            wanted = (holder, position, device, partition)
            for made in self._made:
                if made.instance and (made.holder, made.position, made.device, made.partition) == wanted:
                    return made.instance
            await self._destroy_unheld()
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
        """Call it only once the node's pods are known."""
        async with self._turn:
            holders = self._holders()
            if any(made.holder not in holders for made in self._made):
                await self._look()
                await self._destroy_unheld()

    async def _look(self) -> Survey:
        """Settle the records that a crash left open, and drop those whose partition has gone."""
        survey = await self._driver.survey()
        present, kept = {found.id for found in survey.devices}, []
        for made in self._made:
            if made.device in present:
                made.instance = next((instance for instance in survey.instances if _is(made, instance)), None)
            if made.instance or made.device not in present:
                kept.append(made)
        self._keep(kept)
        return survey

    async def _destroy_unheld(self) -> None:
        holders = self._holders()
        for made in [made for made in self._made if made.holder not in holders]:
            try:
                # Handles are used again after a reboot, so one of an earlier boot may be someone else's by now.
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
