import pytest
from msgspec.structs import replace

from moorage.model.devices import Device, Grant, Kind, Role, Share
from moorage.model.nodes import Node
from moorage.model.partitions import Partition, Partitioning, Profile
from moorage.model.queues import NO_QUEUE, WHOLE, Queue
from moorage.model.quotas import Account
from moorage.model.requests import Booking
from moorage.placement.ledger import Ledger
from moorage.queues.tree import Tree
from moorage.queues.usage import Usage

GPU = Kind("gpu", "GPU")
PLAIN = Device(id="d", index=0, kind=GPU, model="m", memory_mib=8000, slots=10)
MIG = replace(PLAIN, partitioning=Partitioning(profiles=(Profile(name="1g", memory_mib=1000, cores=15),)))
VNPU = replace(
    PLAIN, partitioning=Partitioning(profiles=(Profile(name="v", memory_mib=1000, units=(5,)),), units=(20,))
)


def holding(*shares):
    return Booking(node="n", grants=tuple(Grant(f"c{n}", role, (share,)) for n, (role, share) in enumerate(shares)))


def app(*args, **fields):
    return Role.APP, Share("d", *args, **fields)


def watched(device):
    ledger = Ledger()
    ledger.observers.append(usage := Usage(ledger, Tree({})))
    ledger.set_node(Node(name="n", allocatable={}, devices=(device,)))
    return ledger, usage


CASES = {
    "memory is the larger": (PLAIN, holding(app(4000, 10)), 0.5),
    "cores are the larger": (PLAIN, holding(app(800, 30)), 0.3),
    "a device taken alone is whole": (PLAIN, holding(app(800, 0, sole=True)), 1),
    "an init container counts at its peak": (PLAIN, holding((Role.INIT, Share("d", 6000, 0)), app(2000, 0)), 0.75),
    "a sidecar adds": (PLAIN, holding((Role.SIDECAR, Share("d", 2000, 0)), app(2000, 0)), 0.5),
    "seven MIG slices are no more than a device": (MIG, holding(app(1000, 15, partition=Partition("1g"))), 0.14),
    "a vNPU counts by its AI cores": (VNPU, holding(app(1000, 0, partition=Partition("v"))), 0.25),
    "an anonymous device is whole": (replace(PLAIN, anonymous=True), Booking(node="n", unnamed=((GPU, 1),)), 1),
    "a claim is no use": (PLAIN, replace(holding(app(4000, 0)), claim=True, holder="gang"), 0),
}


@pytest.mark.parametrize(("device", "booking", "devices"), CASES.values(), ids=list(CASES))
def test_what_a_booking_counts_as(device, booking, devices):
    ledger, usage = watched(device)
    ledger.book("p", booking)
    assert usage.used[NO_QUEUE, "m"] == round(devices * WHOLE)
    ledger.release("p")
    assert not any(usage.used.values())


def test_use_and_capacity_follow_a_node_that_changes_and_goes():
    ledger, usage = watched(PLAIN)
    ledger.book("p", holding(app(4000, 0)))
    ledger.set_node(Node(name="n", allocatable={}, devices=(replace(PLAIN, model="x", memory_mib=16000),)))
    assert (+usage.used, +usage.fleet.capacity) == ({(NO_QUEUE, "x"): WHOLE // 4}, {"x": WHOLE})
    ledger.remove_node("n")
    ledger.release("p")
    assert not any([*usage.used.values(), *usage.fleet.capacity.values(), *usage.fleet.models])


@pytest.mark.parametrize(("device", "booking", "devices"), CASES.values(), ids=list(CASES))
def test_a_booking_counts_the_same_while_its_node_is_away_or_lists_nothing(device, booking, devices):
    ledger, usage = watched(device)
    ledger.book("p", booking)
    whole, expected = ledger.nodes["n"].node, +usage.used
    for step in (None, replace(whole, devices=()), None, whole, None):
        ledger.set_node(step) if step else ledger.remove_node("n")
        ledger.book("p", booking)
        assert +usage.used == +Usage(ledger, Tree({})).used == expected
        assert usage.lost == Usage(ledger, Tree({})).lost == ({} if step is whole else expected)
    ledger.release("p")
    assert not any(usage.used.values())
    assert not usage.lost


def test_only_nodes_with_bookings_are_remembered_for_long():
    ledger, usage = watched(PLAIN)
    ledger.book("p", holding(app(4000, 0)))
    ledger.remove_node("n")
    for number in range(500):
        ledger.set_node(Node(name=str(number), allocatable={}, devices=(PLAIN,)))
        ledger.remove_node(str(number))
    assert len(ledger.lost_devices.books) < 100
    ledger.release("p")
    assert not any(usage.used.values())


def test_use_follows_a_new_tree_as_if_it_were_counted_afresh():
    ledger, usage = watched(PLAIN)
    for key, namespace in enumerate("aab"):
        ledger.book(str(key), replace(holding(app(2000, 0)), account=Account(namespace)))
    ledger.release("0")
    usage.follow(tree := Tree({"q": Queue(name="q", namespaces=frozenset("a"), default=True)}))
    assert usage.used == Usage(ledger, tree).used == {("q", "m"): WHOLE // 4, (NO_QUEUE, "m"): WHOLE // 4}
