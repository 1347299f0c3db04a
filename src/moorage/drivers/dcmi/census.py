"""Which chips a node has, and the ids of each. No two kinds of id are assumed to agree."""

from collections import Counter

from msgspec import Struct

from moorage.drivers.dcmi.api import UNSET, Address, Api, Unit, optional, text_of
from moorage.drivers.dcmi.library import CallFailed
from moorage.drivers.dcmi.products import Family, device_id, family_of
from moorage.drivers.protocol import DriverError

_MAX_ID = 255


class Identity(Struct, frozen=True, kw_only=True):
    address: Address
    logic_id: int
    physical_id: int
    family: Family
    name: str
    board_id: int | None
    ai_cores: int

    @property
    def id(self) -> str:
        return device_id(self.family, self.physical_id)


class Census(Struct, frozen=True):
    chips: tuple[Identity, ...]  # All of one family, by physical id.
    problems: tuple[str, ...]

    def chip(self, device: str) -> Identity:
        if chip := next((chip for chip in self.chips if chip.id == device), None):
            return chip
        raise DriverError(f"no Ascend chip {device!r} answers on this node")


def take_census(api: Api) -> Census:
    chips: list[Identity] = []
    problems: list[str] = []
    unknown: DriverError | None = None
    for card in api.cards():
        try:
            addresses = api.chips_in(card)
        except CallFailed as error:
            problems.append(f"card {card}: {error}")
            continue
        for address in addresses:
            try:
                if chip := _identify(api, address):
                    chips.append(chip)
            except DriverError as error:
                problems.append(f"{address}: {error}")
                unknown = unknown if isinstance(error, CallFailed) else error
    if unknown and not chips:
        raise unknown
    return _consistent(chips, problems)


def _identify(api: Api, address: Address) -> Identity | None:
    if optional(lambda: api.unit(address)) in (Unit.MCU, Unit.CPU):
        return None
    logic_id = _checked(api.logic_id(address), "logic")
    physical_id = _checked(api.physical_id(logic_id), "physical")
    info = api.chip_info(address)
    name, board_id = text_of(info.chip_name), _board_id(api, address)
    return Identity(
        address=address,
        logic_id=logic_id,
        physical_id=physical_id,
        family=family_of(name, board_id),
        name=name,
        board_id=board_id,
        ai_cores=info.ai_cores,
    )


def _checked(number: int, kind: str) -> int:
    if not 0 <= number <= _MAX_ID:
        raise CallFailed(f"the driver gives it the {kind} id {number}, and the most is {_MAX_ID}")
    return number


def _board_id(api: Api, address: Address) -> int | None:
    try:
        board_id: int = api.board(address).board_id
    except CallFailed as error:
        if error.unsupported:
            return None
        raise  # Only its board tells an A3 from other chips.
    return None if board_id == UNSET else board_id


def _consistent(chips: list[Identity], problems: list[str]) -> Census:
    families, physical_ids = Counter(chip.family for chip in chips), Counter(chip.physical_id for chip in chips)
    kept = []
    for chip in sorted(chips, key=lambda chip: chip.physical_id):
        if chip.family != (usual := families.most_common(1)[0][0]):
            problems.append(f"{chip.address}: it is an {chip.family.name}, and this node offers {usual.name}")
        elif physical_ids[chip.physical_id] > 1:
            problems.append(f"{chip.address}: another chip also has the physical id {chip.physical_id}")
        else:
            kept.append(chip)
    return Census(tuple(kept), tuple(problems))
