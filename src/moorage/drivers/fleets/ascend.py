"""Simulated Ascend servers, wired by the same product table as real ones."""

import hashlib
from collections.abc import Callable
from ipaddress import IPv4Address

from msgspec import Struct, structs

from moorage.drivers.dcmi.products import ASCEND_A3, ASCEND_A5, DUO, Chip, Family, family_of, survey_of
from moorage.drivers.protocol import Survey

_DRIVER_VERSION = "25.2.0"
_RACKS_IN_A_SUPER_POD = 4
_SERVER_INDEXES = 1024  # A super device id has ten bits for the server.
_SHARED_ADDRESS_SPACE = IPv4Address("100.64.0.0")  # A /10, which no public host has.
_TWO_DIMENSIONAL_POD = 2


class _Machine(Struct, frozen=True, kw_only=True):
    chip: str
    chips: int
    memory_mib: int
    ai_cores: int
    board_id: int
    mainboard_id: int | None = None
    chips_in_a_card: int = 1
    products: tuple[str, ...] = ("",)  # The cards take these in turn.

    def __call__(self, node: str, rack: int) -> Survey:
        family = family_of(self.chip, self.board_id)
        chips = (self._chip(family, node, number) for number in range(self.chips))
        survey = survey_of(family, self.board_id, chips)
        survey = structs.replace(survey, driver_version=_DRIVER_VERSION, mainboard_id=self.mainboard_id)
        if not family.super_pods:
            return survey
        return structs.replace(
            survey,
            super_pod=rack // _RACKS_IN_A_SUPER_POD,
            super_pod_type=_TWO_DIMENSIONAL_POD if family == ASCEND_A5 else 0,
            rack=rack,
            server_index=_server_index(node),
        )

    def _chip(self, family: Family, node: str, number: int) -> Chip:
        card, die = divmod(number, self.chips_in_a_card)
        subnet = int.from_bytes(_digest(node)[:4]) % 2**17
        return Chip(
            physical_id=number,
            logic_id=number,
            card=None if family == ASCEND_A5 else card,
            brother_card=card ^ 1 if family == ASCEND_A3 else None,
            name=self.chip,
            memory_mib=self.memory_mib,
            ai_cores=self.ai_cores,
            numa=2 * number // self.chips,
            product=self.products[card % len(self.products)],
            ip=str(_SHARED_ADDRESS_SPACE + 32 * subnet + 1 + number) if family.hbm and family != ASCEND_A5 else "",
            die_id=_digest(f"{node}/{number}").hex("-", 4).upper(),
            super_device_id=_server_index(node) << 22 | card << 18 | die << 16 | number if family.super_pods else None,
        )


def _digest(text: str) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=20).digest()


def _server_index(node: str) -> int:
    """The number that ends the name, so that a fleet's are distinct."""
    digits = node[len(node.rstrip("0123456789")) :]
    return (int(digits) if digits else int.from_bytes(_digest(node)[:4])) % _SERVER_INDEXES


_310P = _Machine(chip="310P3", chips=4, memory_mib=21527, ai_cores=8, board_id=0x64, products=("Atlas 300I Pro",))

# Each takes the node's name and its rack's number.
MACHINES: dict[str, Callable[[str, int], Survey]] = {
    "910a": _Machine(chip="910A", chips=8, memory_mib=32768, ai_cores=30, board_id=0x02),
    "910b": _Machine(chip="910B3", chips=8, memory_mib=65536, ai_cores=20, board_id=0x30),
    "910b-box16": _Machine(chip="910B2", chips=16, memory_mib=65536, ai_cores=24, board_id=0x51),
    "a3": _Machine(
        chip="Ascend910", chips=16, memory_mib=65536, ai_cores=20, board_id=0xB0, mainboard_id=0x18, chips_in_a_card=2
    ),
    "a5": _Machine(chip="Ascend950PR", chips=8, memory_mib=131072, ai_cores=32, board_id=0x01),
    "310": _Machine(chip="310", chips=8, memory_mib=8192, ai_cores=2, board_id=0x01, chips_in_a_card=4),
    "310p": _310P,
    "310p-duo": structs.replace(_310P, chips=8, memory_mib=44280, chips_in_a_card=2, products=(DUO,)),
    "310p-mixed": structs.replace(_310P, chips=6, products=("Atlas 300I Pro", "Atlas 300V", "Atlas 300V Pro")),
}
