import json

import pytest

from moorage.dialects.hami.config import read_device_config
from moorage.dialects.nodes import NodeReader
from moorage.dialects.vendors import ASCEND_910, NVIDIA
from moorage.model.devices import Device
from tests.dialects.foreign import MIG_PROFILES, REGISTER, ascend_node, cards, node_object, served
from tests.support.manifests import GPU, INVENTORY, node
from tests.support.tables import cases

SCORES, CORDON = "hami.io/node-nvidia-score", "hami.io/device-cordon"
HYGON = {"hami.io/node-dcu-register": "D-0,4,32000,100,DCU-K9,0,true,0,hami-core:"}
BOTH = {GPU: 10, "hygon.com/dcunum": 4}
CARD = Device(
    id="A", index=0, kind=NVIDIA, model="NVIDIA Z1", memory_mib=16000, slots=10, mode="hami-core", plugin="NVIDIA"
)


def ids(read):
    return [device.id for device in read.devices]


@pytest.mark.parametrize(
    "text", [cards("A"), "A,10,16000,100,NVIDIA Z1,0,true:", "A,10,16000,100,NVIDIA Z1,0,true,0,hami-core:\n"]
)
def test_both_forms(text):
    assert served({REGISTER: text}).devices == (CARD,)


def test_no_word_on_health_means_unhealthy():
    assert not served({REGISTER: cards("A", health=False)}).devices[0].healthy


def test_the_order_of_the_list_does_not_matter():
    backwards = json.dumps(json.loads(cards("B", "A"))[::-1])
    assert ids(served({REGISTER: backwards})) == ["B", "A"]
    unnumbered = served({REGISTER: "B,1,1,100,Z,0,true:A,1,1,100,Z,0,true:"})
    assert [(device.id, device.index) for device in unnumbered.devices] == [("A", 0), ("B", 1)]


def test_an_old_handshake_is_healthy_until_nothing_is_allocatable():
    annotations = {REGISTER: cards("A"), "hami.io/node-handshake": "Requesting_2020-01-01 00:00:00"} | HYGON
    assert ids(served(annotations, BOTH)) == ["A", "D-0"]
    dropped = served(annotations, BOTH | {GPU: 0})
    assert (ids(dropped), dropped.device_fault) == (["D-0"], "")


@cases(
    "annotations",
    {
        "cut short": {REGISTER: cards("A")[:30]},
        "blank": {REGISTER: ""},
        "cut before any comma": {REGISTER: "GPU-a"},
        "nested without end": {REGISTER: '[{"id":"A","custominfo":{"a":' + "[" * 100_000},
        "negative memory": {REGISTER: cards("A", devmem=-1)},
        "one card twice": {REGISTER: cards("A", "A")},
        "eight fields": {REGISTER: "A,10,16000,100,Z1,0,true,0:"},
        "a word for a number": {REGISTER: "A,ten,16000,100,Z1,0,true:"},
        "an empty placement": {REGISTER: cards("A", mode="mig", migProfiles=[MIG_PROFILES[0] | {"placements": [{}]}])},
        "scores": {REGISTER: cards("A"), SCORES: "[{"},
    },
)
def test_a_garbled_record_takes_away_only_its_own_vendor(annotations):
    read = served(annotations | HYGON, BOTH)
    assert ids(read) == ["D-0"]
    assert read.device_fault.startswith(f"annotation {[*annotations][-1]} ")


def test_a_native_inventory_wins_for_the_kinds_that_it_lists():
    inventory = node("n")["metadata"]["annotations"]
    read = served(inventory | {REGISTER: cards("A")} | HYGON, BOTH)
    assert [(device.id, device.plugin) for device in read.devices] == [("n-gpu0", ""), ("D-0", "DCU")]
    assert served({INVENTORY: "{", REGISTER: cards("A")}).devices == ()


def test_a_plain_count_stands_beside_another_vendors_register():
    assert [device.anonymous for device in served(HYGON, BOTH | {GPU: 2}).devices] == [True, True, False]


def test_a_lost_register_is_not_read_as_a_count_of_whole_devices():
    reader = NodeReader()
    reader.read(node_object({REGISTER: cards("A")}))
    for annotations in ({}, {CORDON: "A"}):
        read = reader.read(node_object(annotations))
        assert read.devices == ()
        assert REGISTER in read.device_fault


def test_a_lock_leaves_the_devices_unread_and_a_cordon_does_not():
    reader, annotations = NodeReader(), {REGISTER: cards("A", "B", "C")}
    first = reader.read(node_object(annotations))
    assert reader.read(node_object(annotations | {"hami.io/mutex.lock": "now,ns,p"})).devices is first.devices
    cordoned = reader.read(node_object(annotations | {CORDON: "A, C"}))
    assert [device.closed for device in cordoned.devices] == ["is cordoned", "", "is cordoned"]
    assert reader.read(node_object(annotations | {CORDON: "A, C"}, {GPU: 0})).devices == ()


def test_link_scores_order_the_pairs():
    pairs = {"A": {"B": 420, "C": 20}, "B": {"A": 420, "C": 10}, "C": {"A": 20, "B": 10, "gone": 1}}
    scores = json.dumps([{"uuid": uuid, "score": score} for uuid, score in pairs.items()])
    (wiring,) = served({REGISTER: cards("A", "B", "C"), SCORES: scores} | HYGON, BOTH).wirings
    assert wiring.closeness[0][1] > wiring.closeness[0][2] > wiring.closeness[1][2]
    assert (wiring.members, len(wiring.closeness)) == ((0, 1, 2), 4)


def test_mig_profiles_are_smallest_first_with_their_preferred_places():
    first, second = served({REGISTER: cards("A", "B", mode="mig", migProfiles=MIG_PROFILES)}).devices
    assert first.partitioning is second.partitioning
    assert [(p.name, p.memory_mib, p.cores, [s.start for s in p.spans]) for p in first.partitioning.profiles] == [
        ("1g.5gb", 4864, 15, [6, 5, 4, 3, 2, 1, 0]),
        ("2g.10gb", 9984, 29, [0, 2, 4]),
    ]


def test_a_card_that_can_give_nothing_says_why():
    assert "no profiles" in served({REGISTER: cards("A", mode="mig")}).devices[0].closed
    assert "no memory" in served({REGISTER: cards("A", devmem=0)}).devices[0].closed


def test_templates_count_ai_cores_and_cpus():
    (chip,) = ascend_node("Ascend910B3", cards("N-0", devmem=65536, devcore=20, mode="")).devices
    assert (chip.kind, chip.model, chip.cores, chip.partitioning.units) == (ASCEND_910, "Ascend910B3", 100, (20, 7))
    assert [(p.name, p.units) for p in chip.partitioning.profiles] == [
        ("vir05_1c_16g", (5, 1)),
        ("vir10_3c_32g", (10, 3)),
    ]


@pytest.mark.parametrize(
    ("configured", "said", "mode"),
    [(False, None, "template"), (True, None, "hami-core"), (False, "true", "hami-core"), (True, "false", "template")],
)
def test_a_node_overrides_the_configured_soft_mode(configured, said, mode):
    annotations = {"hami.io/node-register-Ascend310P": cards("N-0")} | ({"hami-vnpu-core": said} if said else {})
    catalog = read_device_config(f"vnpus: {{hamiVnpuCore: {configured}}}")
    assert served(annotations, {"huawei.com/Ascend310P": 7}, catalog=catalog).devices[0].mode == mode


def test_networks_are_a_preference_and_not_a_rule():
    listed = [card | {"custominfo": {"NetworkID": n // 2}} for n, card in enumerate(json.loads(cards(*"abcd")))]
    (wiring,) = ascend_node("Ascend910B3", json.dumps(listed)).wirings
    assert wiring.closeness[0][1] > wiring.closeness[1][2]
    assert (wiring.rings, wiring.counts) == ((), (1, 2, 3, 4))


def test_modules_go_by_index_wherever_the_chips_stand_on_the_node():
    dies = json.loads(cards(*"wxyz"))
    annotations = {REGISTER: cards("A"), "hami.io/node-register-Ascend910C": json.dumps(dies[1:])}
    (wiring,) = served(annotations, {GPU: 10, "huawei.com/Ascend910C": 12}).wirings
    assert (wiring.modules, wiring.counts) == (((1,), (2, 3)), (1, 2))
    assert ascend_node("Ascend910C", json.dumps(dies[1:3])).wirings[0].counts == (1,)


def test_a_device_with_no_size_still_has_room_for_each_slot():
    (card,) = served({"hami.io/node-biren-register": cards("B", devmem=0, count=4)}, {"birentech.com/gpu": 4}).devices
    assert (card.memory_mib, card.slots, card.closed) == (4, 4, "")
