"""Devices whose use or number cannot be known are not given out."""

from msgspec.structs import replace

from moorage.dialects.pods import read_booking
from moorage.kube.client import Client
from moorage.kube.resources import NODES, PODS
from moorage.scheduler.settings import Settings
from moorage.scheduler.views.diagnosis import diagnose
from moorage.scheduler.views.overview import overview
from moorage.scheduler.views.snapshot import take_snapshot
from tests.support.engines import engine_with, place, why
from tests.support.manifests import GRANT, INVENTORY, as_pod, grant, node, pod
from tests.support.tables import cases
from tests.support.wired import ASCEND_910, npu_pod, wired_node
from tests.support.world import simulated

COUNT, REPLICAS = "nvidia.com/gpu.count", "nvidia.com/gpu.replicas"


def stray(device="n-gpu2"):
    return pod("stray", 1, 100, nodeName="n", annotations=grant(main=[(device, 100, 0)]))


def client_of(world):
    return Client(world.api.transport("user"), world.clock)


@cases(
    "cure",
    {
        "the pod goes": lambda world: world.api.remove(PODS, "stray"),
        "the device returns": lambda world: world.add(node("n", 3)),
    },
)
@simulated
async def test_a_grant_of_an_unlisted_device_closes_the_gpus_until(world, cure):
    world.add(node("n", 2), stray(), pod("p", 1), pod("cpu-only", cpu=1))
    faults = (await world.start()).term.cluster.faults
    await world.waiting("p", "holds the device 'n-gpu2', which its inventory does not list")
    assert await world.bound("cpu-only") == "n"
    [fault] = overview(await take_snapshot(client_of(world), Settings())).faults
    assert "pod default/stray holds 'n-gpu2'" in fault
    assert list(faults.values()) == [fault]
    cure(world)
    assert await world.bound("p") == "n"
    assert faults == {}


@simulated
async def test_a_device_that_leaves_the_inventory_under_its_pod_is_a_fault(world):
    world.add(node("n", 3), stray())
    faults = (await world.start()).term.cluster.faults
    assert faults == {}
    world.add(node("n", 2))
    await world.until(lambda: faults)
    world.api.remove(NODES, "n")
    await world.until(lambda: not faults)


def test_an_unlisted_device_closes_only_its_own_kind():
    npus = wired_node(2, vendor="ascend", model="Ascend910B", resource=ASCEND_910)
    assert place(engine_with(npus, stray()), npu_pod("p", 1))


def test_a_reservation_closes_nothing_until_a_pod_takes_it_over():
    engine, booking = engine_with(node("n", 2)), read_booking(as_pod(stray()))
    engine.book("seat", replace(booking, holder="gang g"))
    assert place(engine, pod("p", 1))
    engine.ledger.hand_over("seat", "stray", booking)
    assert place(engine, pod("q", 1)) is None


@cases(
    ("labels", "is_open"),
    {
        "fewer GPUs than allocatable": ({COUNT: "4"}, False),
        "which are not replicated": ({COUNT: "4", REPLICAS: "1"}, False),
        "or not enough": ({COUNT: "4", REPLICAS: "2"}, False),
        "time-slicing explains it": ({COUNT: "4", REPLICAS: "10"}, True),
        "as many as allocatable": ({COUNT: "40"}, True),
        "a label that is no number tells nothing": ({COUNT: "many"}, True),
    },
)
def test_labels_show_that_a_count_is_of_slots(labels, is_open):
    reasons = why(engine_with(node("n", 40, stock=True, labels=labels)), pod("p", 1)).reasons
    assert [f"Restore the annotation {INVENTORY}" in reason.example for reason in reasons] == [True] * (not is_open)


@cases(
    "cure",
    {
        "it is restored": lambda world: world.add(node("n", 4)),
        "whole devices are counted": lambda world: world.add(node("n", 4, stock=True)),
        "the node is replaced": lambda world: (world.api.remove(NODES, "n"), world.add(node("n", 40, stock=True))),
    },
)
@simulated
async def test_a_node_seen_to_lose_its_inventory_offers_no_gpus_until(world, cure):
    world.add(node("n", 4))
    faults = (await world.start()).term.cluster.faults
    world.edit(NODES, "n", "metadata", annotations={})
    world.edit(NODES, "n", "metadata", labels={"another": "change"})
    await world.until(lambda: faults)
    world.add(pod("p", 1))
    await world.waiting("p", f"as it was when that counted slots. Restore the annotation {INVENTORY}")
    cure(world)
    assert await world.bound("p") == "n"
    assert faults == {}


def test_a_count_that_was_of_whole_devices_survives_the_inventory():
    assert place(engine_with(node("n", 4, slots=1), node("n", 4, stock=True)), pod("p", 4))


@simulated
async def test_why_says_that_a_bound_pods_grant_is_garbled(world):
    world.add(node("n"), pod("p", 1, nodeName="n", annotations={GRANT: "{"}))
    diagnosis = await diagnose(client_of(world), "default", "p", Settings())
    assert diagnosis.state == "bound"
    assert "gives out no more devices" in diagnosis.summary
    assert f"{GRANT} is garbled" in diagnosis.summary
