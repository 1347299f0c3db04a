"""From a register and a manifest, through the engine, to the text that a plugin reads, and back to the booking."""

import json

import pytest

from moorage.dialects.catalog import DEFAULT_CATALOG
from moorage.dialects.pods import read_request
from moorage.dialects.xpu.config import with_xpu_templates
from moorage.model.requests import Policy
from moorage.placement.engine import Engine
from tests.dialects.foreign import (
    MIG,
    MIG_PROFILES,
    RECORD,
    REGISTER,
    adopted,
    ascend_node,
    cards,
    handed,
    pod_of,
    served,
)
from tests.support.manifests import container
from tests.support.tables import cases
from tests.support.xpu import HARD_CARD, MODE, SOFT_CARD, TEMPLATES, node_with, vnpu
from tests.support.xpu import RECORD as XPU_RECORD


class OneNode:
    def __init__(self, node):
        self.node, self.engine, self.pods = node, Engine(Policy.BINPACK), 0
        self.engine.ledger.set_node(node)

    def adopt(self, annotations, main):
        self.pods += 1
        booking = adopted(annotations, main)
        self.engine.book(f"pod-{self.pods}", booking)
        return booking

    def place(self, main, annotations=None):
        """What is written on the pod, or None if it does not fit."""
        waiting = pod_of(main, annotations=annotations)
        request = read_request(waiting)
        self.engine.observe(request)
        if (booking := self.engine.choose(request)) is None:
            return None
        written = handed(waiting, self.node, *booking.grants).annotations
        assert self.adopt((annotations or {}) | written, main).grants == booking.grants
        return written


def npu(word, memory=None, cores=None):
    name = f"huawei.com/{word}"
    return container(limits={name: 1, f"{name}-memory": memory, f"{name}-core": cores})


@cases(
    ("main", "record"),
    {
        "a count alone": (container(gpus=1), "A,NVIDIA,15001,0:;"),
        "with the webhook's cores": (container(gpus=1, cores=100), "A,NVIDIA,15001,100:;"),
        "memory alone": (container(gpus=1, mib=3000), "A,NVIDIA,3000,0:;"),
        "a percentage": (container(gpus=1, percent=33), "A,NVIDIA,4950,0:;"),
        "too many cores": (container(gpus=1, mib=1000, cores=150), "A,NVIDIA,1000,100:;"),
    },
)
def test_plain_cards(main, record):
    assert OneNode(served({REGISTER: cards("A", devmem=15001)})).place(main)[RECORD] == record


def test_mig_instances_take_their_profiles_size_and_place():
    fleet = OneNode(served({REGISTER: cards("A", mode="mig", devmem=40960, count=7, migProfiles=MIG_PROFILES)}))
    placed = [fleet.place(container(gpus=1, mib=mib)) for mib in (4000, 6000)]
    assert [(written[RECORD], json.loads(written[MIG])[0]["placement"]["start"]) for written in placed] == [
        ("A,NVIDIA,4864,15:;", 6),
        ("A,NVIDIA,9984,29:;", 0),
    ]


def test_templates_and_soft_shares_never_meet():
    chip = cards("N-0", devmem=65536, devcore=20)
    fleet = OneNode(ascend_node("Ascend910B3", chip, **{"hami-vnpu-core": "true"}))
    written = fleet.place(npu("Ascend910B3", 20000))
    assert written["huawei.com/Ascend910B3"] == '[{"UUID":"N-0","temp":"vir10_3c_32g","memory":32768}]'
    assert fleet.place(npu("Ascend910B3", 100, 10), {MODE: "hami-core"}) is None
    assert fleet.place(npu("Ascend910B3", 100)) is not None


def test_memory_above_the_largest_template_takes_the_chip():
    written = OneNode(ascend_node("Ascend310P", cards("N-0", devmem=21527))).place(npu("Ascend310P", 13000))
    assert written["huawei.com/Ascend310P"] == '[{"UUID":"N-0","memory":21527}]'


@pytest.mark.parametrize(("count", "dies"), [(1, ["1"]), (2, ["2", "3"])])
def test_a_super_pod_gives_as_many_dies_as_the_kubelet_will_ask_for(count, dies):
    fleet = OneNode(ascend_node("Ascend910C", cards("0", "1", "2", "3", devmem=65536)))
    fleet.adopt({"hami.io/Ascend910C-devices-allocated": "0,Ascend910C,65536,0:;"}, npu("Ascend910C"))
    written = json.loads(fleet.place(container(limits={"huawei.com/Ascend910C": count}))["huawei.com/Ascend910C"])
    assert sorted(die["UUID"] for die in written) == dies


def test_amd_cores_are_written_as_compute_units():
    fleet = OneNode(served({"hami.io/node-amd-register": cards("M", devcore=304)}, {"amd.com/gpu": 10}))
    half = container(limits={"amd.com/gpu": 1, "amd.com/gpumem": 100, "amd.com/gpucores": 50})
    assert [fleet.place(half)["hami.io/amd-devices-allocated"] for _ in range(2)] == ["M,AMD,100,152:;"] * 2
    assert fleet.place(half) is None


def test_biren_cards_fill_by_slots_alone():
    fleet = OneNode(served({"hami.io/node-biren-register": cards("B", count=2, devmem=0)}, {"birentech.com/gpu": 9}))
    assert [bool(fleet.place(container(limits={"birentech.com/gpu": 1}))) for _ in range(3)] == [True, True, False]


def test_a_soft_vnpu_takes_the_lowest_free_number_beside_its_own_policy():
    fleet = OneNode(node_with(SOFT_CARD))
    for number in (0, 2):
        fleet.adopt({XPU_RECORD: f"0,die-a,NPU,1024,10,{number},:"}, vnpu(1, 10, 1))
    assert fleet.place(vnpu(1, 30, 4), {"huawei.com/vnpu-soft-scheduler-policy": "elastic"}) is None
    assert fleet.place(vnpu(1, 30, 4))[XPU_RECORD] == "0,die-a,NPU,4096,30,1,:"


@pytest.mark.parametrize(
    ("cores", "level", "template"), [(30, "low", "t10a"), (30, "high", "t10b"), (60, "low", "full")]
)
def test_a_hard_vnpu_takes_the_smallest_template(cores, level, template):
    fleet = OneNode(node_with(HARD_CARD, with_xpu_templates(DEFAULT_CATALOG, TEMPLATES)))
    written = fleet.place(vnpu(1, cores), {MODE: "hard", "huawei.com/vnpu-hard-aicpu-level": level})
    assert written[XPU_RECORD] == f"0,die-a,NPU,0,0,0,{template}:"
