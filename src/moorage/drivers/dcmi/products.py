"""What follows from a chip's name and board: its family, wiring and partitions. Pure, and shared with simulation."""

import re
from collections.abc import Iterable, Sequence

from msgspec import Struct, structs

from moorage.drivers.dcmi import templates
from moorage.drivers.protocol import DriverError, Found, Survey
from moorage.model.partitions import Partitioning

VENDOR = "ascend"
DUO = "Atlas 300I Duo"


class Family(Struct, frozen=True):
    name: str
    prefix: str  # Of its devices' names, as Ascend's own tools spell them.
    hbm: bool = False  # Otherwise its memory is DDR.
    vnpus: bool = False  # Some of its chips can be split.
    super_pods: bool = False


ASCEND_310 = Family("Ascend310", "Ascend310")
ASCEND_310B = Family("Ascend310B", "Ascend310")
ASCEND_310P = Family("Ascend310P", "Ascend310P", vnpus=True)
ASCEND_910A = Family("Ascend910", "Ascend910", hbm=True, vnpus=True)
ASCEND_910B = Family("Ascend910B", "Ascend910", hbm=True, vnpus=True)
ASCEND_A3 = Family("Ascend910A3", "Ascend910", hbm=True, vnpus=True, super_pods=True)
ASCEND_A5 = Family("Ascend910A5", "npu", hbm=True, super_pods=True)

_A3_BOARDS = frozenset({0xB0, 0xB1, 0xB2, 0xB3, 0xB4, 0x81, 0x83, 0xD1, 0xD3})
_910B_BOARDS_WITHOUT_HCCS = frozenset({0x28, 0x29, 0x33, 0x3C})
# The first match wins: "910B" with no digit after it is a grade of the 910A.
_BY_NAME = (
    ("^Ascend950", ASCEND_A5),
    ("^(310P|I2)", ASCEND_310P),
    ("310B", ASCEND_310B),
    ("310", ASCEND_310),
    (r"^(910B|A2G)\d", ASCEND_910B),
    ("^910", ASCEND_910A),
)


class Chip(Struct, frozen=True, kw_only=True):
    """What the driver says of one chip."""

    physical_id: int
    logic_id: int
    card: int | None
    name: str
    memory_mib: int
    ai_cores: int = 0
    ai_cpus: int = 0
    numa: int = 0
    product: str = ""
    ip: str = ""
    die_id: str = ""
    super_device_id: int | None = None
    brother_card: int | None = None  # On A3, the card that is reset together with its own.
    splits: bool = True  # False where this driver or machine has no vNPUs.


def family_of(chip_name: str, board_id: int | None) -> Family:
    if board_id in _A3_BOARDS:
        return ASCEND_A3
    for pattern, family in _BY_NAME:
        if re.search(pattern, chip_name):
            return family
    board = "an unknown board" if board_id is None else f"board {board_id:#x}"
    raise DriverError(f"the Ascend chip {chip_name!r} on {board} is a product that Moorage does not know")


def device_id(family: Family, physical_id: int) -> str:
    return f"{family.prefix}-{physical_id}"


def survey_of(family: Family, board_id: int | None, chips: Iterable[Chip], silent: int = 0) -> Survey:
    """The devices and their wiring. `silent` chips exist too, but do not answer."""
    ordered = sorted(chips, key=lambda chip: chip.physical_id)
    # A large server that has lost chips must keep its rules.
    size = max([len(ordered) + silent, *(chip.physical_id + 1 for chip in ordered)])
    devices = tuple(
        _wired(_found(family, chip, reset_group(family, board_id, chip, ordered)), family, board_id, size)
        for chip in ordered
    )
    return Survey(
        vendor=VENDOR,
        family=family.name,
        board_id=board_id,
        devices=devices,
        links=() if family.hbm else _card_links(devices),
        counts=_counts(family, devices),
    )


def reset_group(family: Family, board_id: int | None, chip: Chip, chips: Sequence[Chip]) -> str:
    if family == ASCEND_310P and (chip.product == DUO or sum(other.card == chip.card for other in chips) > 1):
        return f"card-{chip.card}"
    if family == ASCEND_910A:
        return f"ring-{chip.logic_id // 4}"
    if family == ASCEND_910B and board_id not in _910B_BOARDS_WITHOUT_HCCS:
        return "server"
    if family != ASCEND_A3:
        return ""
    for other in chips:
        if other.card is not None and other.brother_card is not None and chip.card in (other.card, other.brother_card):
            return f"cards-{min(other.card, other.brother_card)}-{max(other.card, other.brother_card)}"
    return "cards-unpaired"  # Its brother can only be another card that nobody names.


def _found(family: Family, chip: Chip, group: str) -> Found:
    return Found(
        id=device_id(family, chip.physical_id),
        index=chip.physical_id,
        model=chip.name,
        memory_mib=chip.memory_mib,
        numa=chip.numa,
        partitioning=partitioning_of(family, chip),
        ip=chip.ip,
        reset_group=group,
        logic_id=chip.logic_id,
        product=chip.product,
        die_id=chip.die_id,
        super_device_id=chip.super_device_id,
        ai_cores=chip.ai_cores,
        card=chip.card,
    )


def _wired(found: Found, family: Family, board_id: int | None, size: int) -> Found:
    if family == ASCEND_910A:
        return structs.replace(found, ring=found.index // 4)
    if family == ASCEND_910B and size > 8 and board_id not in _910B_BOARDS_WITHOUT_HCCS:
        return structs.replace(found, ring=found.index // 8)
    if family == ASCEND_A3:
        return structs.replace(found, module=found.index // 2)
    return found


def _counts(family: Family, devices: Sequence[Found]) -> tuple[int, ...]:
    if not devices:
        return ()
    if family == ASCEND_910A:
        return (1, 2, 4, 8)
    # Where every module has lost a die, those that are left would pass for whole modules of one.
    if family == ASCEND_A3 and len({found.module for found in devices}) == len(devices):
        return (1,)
    return ()


def _card_links(devices: Sequence[Found]) -> tuple[tuple[int, ...], ...]:
    """Chips of one inference card are preferred together, and never required to be."""
    links = tuple(tuple(int(a is not b and a.card == b.card) for b in devices) for a in devices)
    return links if any(map(any, links)) else ()


def partitioning_of(family: Family, chip: Chip) -> Partitioning | None:
    if not chip.splits:
        return None
    cores, memory = chip.ai_cores, chip.memory_mib
    if family == ASCEND_310P and cores == 8 and chip.product != DUO:
        known, usual_cpus = templates.for_310p(memory), 7
    elif family == ASCEND_910A:
        known, usual_cpus = templates.for_910a(cores, memory), 0
    elif family in (ASCEND_910B, ASCEND_A3):
        known = templates.for_a3(cores) if family == ASCEND_A3 else templates.for_910b(cores, memory)
        usual_cpus = 6 if cores == 24 else 7
    else:
        return None
    return templates.partitioning_of(known, cores, chip.ai_cpus or usual_cpus)
