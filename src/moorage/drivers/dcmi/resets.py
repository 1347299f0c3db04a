"""Resets one group of chips. The faulty one may not answer, so it is found by its physical id alone."""

import re
from collections.abc import Callable, Mapping, Sequence

from moorage.drivers.dcmi.api import Address, Api, Channel, optional
from moorage.drivers.dcmi.census import Identity
from moorage.drivers.dcmi.library import CallFailed
from moorage.drivers.dcmi.products import ASCEND_310P, ASCEND_A3, Chip, reset_group
from moorage.drivers.protocol import DriverError

_READY = 16  # A chip that says 3 has booted, and cannot yet be used.
_POLL_SECONDS = 1
_BOOT_SECONDS = 180
_RESCAN_DELAY_SECONDS = 3
_OUT_OF_BAND_BOOT_SECONDS = 150
LONGEST_WAIT_SECONDS = _BOOT_SECONDS + _RESCAN_DELAY_SECONDS + _OUT_OF_BAND_BOOT_SECONDS


class Reset:
    def __init__(
        self,
        api: Api,
        known: Mapping[str, Identity],
        devices: Sequence[str],
        clock: Callable[[], float],
        sleep: Callable[[float], None],
    ) -> None:
        self._api, self._known, self._clock, self._sleep = api, known, clock, sleep
        self._is_a3 = any(chip.family == ASCEND_A3 for chip in known.values())
        self._physical_ids = {device: _physical_id(device) for device in devices}
        # The chips that answer come first in `known`, and own an address that has changed hands.
        owners = {chip.address: device for device, chip in reversed([*known.items()])}
        self._addresses = {device: address for address, device in owners.items() if device in devices}

    def run(self, faulty: str) -> None:
        if faulty not in self._physical_ids:
            raise DriverError(f"{faulty} is not among the devices to reset")
        if (address := self._address(faulty)) is None:
            raise DriverError(f"{faulty} is not reset, since Ascend's driver has no address for it")
        self._check_group(faulty, address)
        # A Duo card takes the call only on its first chip. With no chip left to ask, the id tells the family.
        if faulty.startswith(f"{ASCEND_310P.prefix}-") and address.card is not None:
            address = Address(address.card, 0)
        try:
            self._api.reset(address, Channel.IN_BAND)
            self._await_boot(_BOOT_SECONDS)
        except DriverError as first:
            if not self._is_a3:
                raise
            try:
                self._out_of_band(address)
            except DriverError as second:
                raise DriverError(f"in band, {first}; out of band, {second}") from None

    def _check_group(self, faulty: str, address: Address) -> None:
        """The call hits the whole group, whether or not the caller has emptied it or knows a silent chip's place."""
        if (model := next(iter(self._known.values()), None)) is None:
            return
        chips = {id: self._placed(each.physical_id, each.logic_id, each.address) for id, each in self._known.items()}
        if faulty not in chips:
            physical_id = self._physical_ids[faulty]
            chips[faulty] = self._placed(physical_id, self._api.logic_id_of(physical_id), address)
        groups = {id: reset_group(model.family, model.board_id, chip, [*chips.values()]) for id, chip in chips.items()}
        hit = [id for id, group in groups.items() if group and group == groups[faulty]]
        if others := [id for id in hit if id not in self._physical_ids]:
            raise DriverError(f"{faulty} is not reset, since that would also reset {', '.join(others)}")

    def _placed(self, physical_id: int, logic_id: int, address: Address) -> Chip:
        """Only what decides its group."""
        brother = optional(lambda: self._api.brother_card(address)) if self._is_a3 else None
        return Chip(
            physical_id=physical_id, logic_id=logic_id, card=address.card, brother_card=brother, name="", memory_mib=0
        )

    def _out_of_band(self, address: Address) -> None:
        if not self._api.has_out_of_band_channel(address):
            raise DriverError("the channel is not usable")
        self._api.detach(address)
        try:
            self._api.reset(address, Channel.OUT_OF_BAND)
        except CallFailed:
            optional(lambda: self._api.rescan(address))  # Or the chips would stay off the bus.
            raise
        self._sleep(_RESCAN_DELAY_SECONDS)
        self._api.rescan(address)
        self._await_boot(_OUT_OF_BAND_BOOT_SECONDS)

    def _await_boot(self, seconds: float) -> None:
        deadline = self._clock() + seconds
        while True:
            self._sleep(_POLL_SECONDS)
            late = [f"{device} ({why})" for device in self._physical_ids if (why := self._why_not_ready(device))]
            if not late:
                return
            if self._clock() >= deadline:
                raise DriverError(f"not ready {seconds} s after the reset: {', '.join(late)}")

    def _why_not_ready(self, device: str) -> str:
        if (address := self._address(device)) is None:
            return "it has no address"
        try:
            status = self._api.boot_status(address)
        except CallFailed as error:  # As is usual while it boots.
            return str(error)
        return "" if status == _READY else f"boot status {status}"

    def _address(self, device: str) -> Address | None:
        if address := optional(lambda: self._api.address_of(self._physical_ids[device])):
            self._addresses[device] = address
        return self._addresses.get(device)


def _physical_id(device: str) -> int:
    if not (match := re.fullmatch(r"(?:Ascend\w+|npu)-([0-9]{1,3})", device)):
        raise DriverError(f"{device!r} is not the id of an Ascend chip")
    return int(match[1])
