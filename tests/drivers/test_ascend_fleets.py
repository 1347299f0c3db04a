"""The simulated Ascend servers, and the product table behind them."""

import msgspec
import pytest

from moorage.dialects.catalog import ASCEND_ROWS
from moorage.drivers.dcmi.products import Chip, family_of, partitioning_of
from moorage.drivers.fleets.ascend import MACHINES
from moorage.drivers.protocol import Survey


@pytest.mark.parametrize("name", MACHINES)
def test_a_machine_is_the_same_each_time_and_survives_a_file(name):
    survey = MACHINES[name]("npu-3", 1)
    assert msgspec.json.decode(msgspec.json.encode(survey), type=Survey) == MACHINES[name]("npu-3", 1)
    assert len({found.id for found in survey.devices}) == len(survey.devices) >= 4


@pytest.mark.parametrize(
    ("name", "family", "rings", "modules", "counts"),
    [
        ("910a", "Ascend910", [0] * 4 + [1] * 4, [None] * 8, (1, 2, 4, 8)),
        ("910b", "Ascend910B", [None] * 8, [None] * 8, ()),
        ("910b-box16", "Ascend910B", [0] * 8 + [1] * 8, [None] * 16, ()),
        ("a3", "Ascend910A3", [None] * 16, [module for module in range(8) for _ in "ab"], ()),
        ("a5", "Ascend910A5", [None] * 8, [None] * 8, ()),
        ("310p-duo", "Ascend310P", [None] * 8, [None] * 8, ()),
    ],
)
def test_wiring(name, family, rings, modules, counts):
    survey = MACHINES[name]("npu-0", 0)
    assert (survey.family, survey.counts) == (family, counts)
    assert ([found.ring for found in survey.devices], [found.module for found in survey.devices]) == (rings, modules)


def test_the_chips_of_a_duo_card_are_linked_and_not_split():
    survey = MACHINES["310p-duo"]("npu-0", 0)
    assert survey.links[2] == (0, 0, 0, 1, 0, 0, 0, 0)
    assert {found.partitioning for found in survey.devices} == {None}
    assert MACHINES["310p"]("npu-0", 0).links == ()


def test_a_fleets_addresses_and_ids_are_distinct():
    surveys = [MACHINES["a3"](f"npu-{number}", number // 4) for number in range(20)]
    for field in ("ip", "die_id", "super_device_id"):
        assert len({getattr(found, field) for survey in surveys for found in survey.devices}) == 20 * 16
    assert (surveys[19].super_pod, surveys[19].rack, surveys[19].server_index) == (1, 4, 19)


@pytest.mark.parametrize("row", ASCEND_ROWS, ids=lambda row: row.family)
def test_memory_that_the_webhook_has_rounded_gets_the_template_that_it_meant(row):
    known = row.chip
    family = family_of(known.name, 0xB0 if known.super_pod else None)
    chip = Chip(
        physical_id=0, logic_id=0, card=0, name=known.name, memory_mib=known.allocatable_mib, ai_cores=known.ai_cores
    )
    profiles = partitioning_of(family, chip).profiles
    for template in known.templates:
        chosen = next(profile for profile in profiles if profile.memory_mib >= template.memory_mib)
        assert (chosen.name, chosen.memory_mib) == (template.name, template.memory_mib)
        assert chosen.units == (template.ai_cores, template.ai_cpus)
