"""libdcmi's calls as methods, alike for both of its APIs. A failure is a CallFailed, and nothing is interpreted."""

from collections.abc import Callable
from ctypes import Structure, byref, c_int, c_uint32, create_string_buffer, sizeof
from enum import IntEnum
from typing import TypeVar

from msgspec import Struct

from moorage.drivers.dcmi import layouts
from moorage.drivers.dcmi.library import CallFailed, Library, callback
from moorage.drivers.protocol import DriverError

_T = TypeVar("_T")
_Layout = TypeVar("_Layout", bound=Structure)

UNSET = 0xFFFFFFFF
_MAX_CARDS = 64
_MAX_CHIPS = 256
_MAX_CHIPS_IN_A_CARD = 4
_MAX_PROCESSES = 1024  # The call takes no capacity, so this is far above the most that is documented.
_MAX_CODES = 128
_EVERY_CHIP = -1
_ROCE_PORT = 1
_AI_CORE_RATE = 2
# The commands of get_device_info.
_SUPER_POD = (12, 1)
_ONE_VNPU = (52, 0)
_TOTAL_RESOURCE = (52, 1)

_RENAMED_IN_V2 = {
    "get_device_chip_info_v2": "get_device_chip_info",
    "get_device_pcie_info_v2": "get_device_pcie_info",
    "get_device_resource_info": "get_device_proc_mem_info",
    "get_device_die_v2": "get_device_die_id",
    "get_affinity_cpu_info_by_device_id": "get_affinity_cpu_info_by_dev_id",
    "get_device_phyid_from_logicid": "get_chip_phy_id_by_dev_id",
    "get_device_logicid_from_phyid": "get_dev_id_by_chip_phy_id",
    "get_device_errorcode_v2": "get_device_error_code_list",
    "set_device_reset": "reset_device",
}


class Unit(IntEnum):
    NPU = 0
    MCU = 1
    CPU = 2


class Die(IntEnum):
    VDIE = 1
    DDIE = 2


class Channel(IntEnum):
    OUT_OF_BAND = 0
    IN_BAND = 1


class Address(Struct, frozen=True):
    """How calls name a chip: by card and device, or in the second API by its logic id alone."""

    card: int | None
    device: int

    def __str__(self) -> str:
        return f"logic id {self.device}" if self.card is None else f"card {self.card}, chip {self.device}"


def optional(call: Callable[[], _T]) -> _T | None:
    """For what a chip can do without."""
    try:
        return call()
    except CallFailed:
        return None


def text_of(raw: bytes) -> str:
    return raw.decode(errors="replace").strip()


class Api:
    def __init__(self, library: Library) -> None:
        self._library = library
        self.v2 = False
        try:
            self._call("init")
        except CallFailed as first:
            self.v2 = True
            try:
                self._call("init")
            except CallFailed as second:
                raise DriverError(f"Ascend's driver does not start: {first}, and {second}") from None

    def _call(self, name: str, *arguments: object) -> None:
        self._library.call(f"dcmiv2_{_RENAMED_IN_V2.get(name, name)}" if self.v2 else f"dcmi_{name}", *arguments)

    def _ask(self, name: str, chip: Address, *arguments: object) -> None:
        self._call(name, *((chip.device,) if chip.card is None else (chip.card, chip.device)), *arguments)

    def _filled(self, name: str, chip: Address, answer: _Layout, *arguments: int) -> _Layout:
        self._ask(name, chip, *arguments, byref(answer))
        return answer

    def _number(self, name: str, chip: Address, *arguments: int) -> int:
        """Signed, so that an unset value is -1."""
        answer = c_int()
        self._ask(name, chip, *arguments, byref(answer))
        return answer.value

    def _info(self, chip: Address, command: tuple[int, int], answer: _Layout) -> _Layout:
        self._ask("get_device_info", chip, *command, byref(answer), byref(c_uint32(sizeof(answer))))
        return answer

    def version(self) -> str:
        text = create_string_buffer(33)
        self._call("get_dcmi_version", text, len(text))
        return text_of(text.value)

    def cards(self) -> list[int]:
        """The second API has no cards, and lists its chips here."""
        ids, count = (c_int * (_MAX_CHIPS if self.v2 else _MAX_CARDS))(), c_int()
        if self.v2:
            self._call("get_device_list", ids, byref(count), len(ids))
        else:
            self._call("get_card_list", byref(count), ids, len(ids))
        listed: list[int] = ids[: _checked(count.value, len(ids), "cards")]
        if any(card < 0 for card in listed):
            raise CallFailed(f"Ascend's driver lists the cards {listed}, so it has not finished starting")
        return listed

    def chips_in(self, card: int) -> list[Address]:
        if self.v2:
            return [Address(None, card)]
        count = c_int()
        self._call("get_device_num_in_card", card, byref(count))
        if not count.value:
            raise CallFailed("the driver counts no chips in it")
        return [Address(card, device) for device in range(_checked(count.value, _MAX_CHIPS_IN_A_CARD, "chips"))]

    def unit(self, chip: Address) -> int:
        return self._number("get_device_type", chip)

    def logic_id(self, chip: Address) -> int:
        if chip.card is None:
            return chip.device
        answer = c_int()
        self._call("get_device_logic_id", byref(answer), chip.card, chip.device)
        return answer.value

    def physical_id(self, logic_id: int) -> int:
        answer = c_uint32()
        self._call("get_device_phyid_from_logicid", logic_id, byref(answer))
        return answer.value

    def chip_info(self, chip: Address) -> layouts.ChipInfo:
        try:
            return self._filled("get_device_chip_info_v2", chip, layouts.ChipInfoV2())
        except CallFailed:
            if self.v2:
                raise
            return self._filled("get_device_chip_info", chip, layouts.ChipInfo())

    def board(self, chip: Address) -> layouts.BoardInfo:
        return self._filled("get_device_board_info", chip, layouts.BoardInfo())

    def mainboard_id(self, chip: Address) -> int:
        return self._number("get_mainboard_id", chip)

    def product(self, chip: Address) -> str:
        text = create_string_buffer(65)
        self._ask("get_product_type", chip, text, len(text))
        return text_of(text.value)

    def hbm(self, chip: Address) -> layouts.HbmInfo:
        return self._filled("get_device_hbm_info", chip, layouts.HbmInfo())

    def ddr(self, chip: Address) -> layouts.MemoryInfo:
        return self._filled("get_device_memory_info_v3", chip, layouts.MemoryInfo())

    def pcie(self, chip: Address) -> layouts.PcieInfo:
        return self._filled("get_device_pcie_info_v2", chip, layouts.PcieInfo())

    def near_cpus(self, chip: Address) -> str:
        text = create_string_buffer(8192)
        self._ask("get_affinity_cpu_info_by_device_id", chip, text, byref(c_int(len(text))))
        return text_of(text.value)

    def die(self, chip: Address, die: Die) -> layouts.DieId:
        return self._filled("get_device_die_v2", chip, layouts.DieId(), die)

    def ip(self, chip: Address, *, v6: bool) -> layouts.IpAddress:
        address, mask = layouts.IpAddress(type=v6), layouts.IpAddress(type=v6)
        self._ask("get_device_ip", chip, _ROCE_PORT, 0, byref(address), byref(mask))
        return address

    def super_pod(self, chip: Address) -> layouts.SuperPodInfo:
        return self._info(chip, _SUPER_POD, layouts.SuperPodInfo())

    def total_resource(self, chip: Address) -> layouts.TotalResource:
        return self._info(chip, _TOTAL_RESOURCE, layouts.TotalResource())

    def vnpu(self, chip: Address, vnpu_id: int) -> layouts.VnpuInfo:
        info: layouts.VnpuInfo = self._info(chip, _ONE_VNPU, layouts.VnpuQuery(vnpu_id=vnpu_id)).info
        return info

    def create_vnpu(self, chip: Address, template: str) -> int:
        request, created = layouts.VnpuRequest(UNSET, UNSET, template.encode()), layouts.VnpuCreated()
        self._ask("create_vdevice", chip, byref(request), byref(created))
        return int(created.vnpu_id)

    def destroy_vnpu(self, chip: Address, vnpu_id: int) -> None:
        self._ask("set_destroy_vdevice", chip, vnpu_id)

    def dies_are_separate(self) -> bool:
        policy = c_int()
        self._call("get_multi_die_policy", byref(policy))
        return policy.value == 1

    def separate_dies(self, separate: bool) -> None:
        self._call("set_multi_die_policy", int(separate))

    def processes(self, chip: Address) -> list[layouts.ProcessMemory]:
        found, count = (layouts.ProcessMemory * _MAX_PROCESSES)(), c_int()
        self._ask("get_device_resource_info", chip, found, byref(count))
        return list(found[: _checked(count.value, len(found), "processes")])

    def utilisations(self, chip: Address) -> layouts.Utilisations:
        return self._filled("get_device_multi_utilization_rate", chip, layouts.Utilisations())

    def ai_core_utilisation(self, chip: Address) -> int:
        return self._number("get_device_utilization_rate", chip, _AI_CORE_RATE)

    def celsius(self, chip: Address) -> int:
        return self._number("get_device_temperature", chip)

    def deciwatts(self, chip: Address) -> int:
        return self._number("get_device_power_info", chip)

    def logic_id_of(self, physical_id: int) -> int:
        answer = c_int()
        self._call("get_device_logicid_from_phyid", physical_id, byref(answer))
        return answer.value

    def address_of(self, physical_id: int) -> Address:
        """It asks nothing of the chip itself."""
        logic_id, card, device = self.logic_id_of(physical_id), c_int(), c_int()
        if self.v2:
            return Address(None, logic_id)
        self._call("get_card_id_device_id_from_logicid", byref(card), byref(device), logic_id)
        return Address(card.value, device.value)

    def health(self, chip: Address) -> int:
        return self._number("get_device_health", chip)

    def fault_codes(self, chip: Address) -> list[int]:
        codes, count = (c_uint32 * _MAX_CODES)(), c_int()
        self._ask("get_device_errorcode_v2", chip, byref(count), codes, len(codes))
        return list(codes[: _checked(count.value, len(codes), "fault codes")])

    def subscribe(self, receive: Callable[[layouts.Event], None]) -> None:
        everyone = Address(None if self.v2 else _EVERY_CHIP, _EVERY_CHIP)
        self._ask("subscribe_fault_event", everyone, layouts.EventFilter(), callback(layouts.Event, receive))

    def brother_card(self, chip: Address) -> int:
        if (card := self._number("get_netdev_brother_device", chip)) < 0:
            raise CallFailed("the driver names no brother card")
        return card

    def reset(self, chip: Address, channel: Channel) -> None:
        self._ask("set_device_reset", chip, channel)

    def boot_status(self, chip: Address) -> int:
        return self._number("get_device_boot_status", chip)

    def has_out_of_band_channel(self, chip: Address) -> bool:
        return self._number("get_device_outband_channel_state", chip) == 1

    def detach(self, chip: Address) -> None:
        self._ask("pre_reset_soc", chip)

    def rescan(self, chip: Address) -> None:
        self._ask("rescan_soc", chip)


def _checked(count: int, most: int, things: str) -> int:
    if not 0 <= count <= most:
        raise CallFailed(f"Ascend's driver counts {count} {things}, and the most is {most}")
    return count
