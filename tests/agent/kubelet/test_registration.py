import socket
import time

from moorage.agent.kubelet.plugins import Offer
from tests.agent.kubelet.rig import GPU, NPU, STANDING, Rig
from tests.support.kubelet import FakeKubelet, eventually


async def test_the_agent_may_come_before_the_kubelet_and_the_devices(caplog):
    """A node boots in any order."""
    kubelet = FakeKubelet()
    rig = Rig(kubelet)
    rig.start(slots=0)
    rig.plugins.offer({GPU: Offer(4, STANDING)})
    await eventually(lambda: "waiting for the kubelet" in caplog.text)
    assert rig.changes == []
    async with kubelet:
        await kubelet.offered(GPU, 4)
        await eventually(lambda: rig.changes == [{GPU}])
        await rig.stop()
        assert rig.changes == [{GPU}, set()]
        await eventually(lambda: [path.name for path in kubelet.directory.glob("*.sock")] == ["kubelet.sock"])


async def test_a_restarted_kubelet_has_the_same_slots_within_a_second(rig, kubelet):
    """The kubelet makes its socket anew under a running pod."""
    await rig.admit("pod", 1, 5)
    slots = kubelet.slots[GPU]
    for _ in range(5):
        await kubelet.stop()
        await eventually(lambda: not rig.plugins.registered)
        with socket.socket(socket.AF_UNIX) as left_behind:
            (kubelet.directory / "kubelet.sock").unlink(missing_ok=True)
            left_behind.bind(str(kubelet.directory / "kubelet.sock"))
        await kubelet.start()
        began = time.monotonic()
        await kubelet.offered(GPU)
        assert time.monotonic() - began < 1
        assert kubelet.slots[GPU] == slots
        assert await rig.sees("pod") == (1, 5)


async def test_a_lost_socket_is_served_again(rig, kubelet):
    (kubelet.directory / kubelet.registrations[0].endpoint).unlink()
    await eventually(lambda: len(kubelet.registrations) > 1 and rig.plugins.registered and kubelet.slots)
    await rig.admit("pod")
    assert await rig.sees("pod") == (0, 1000)


async def test_it_registers_again_when_the_kubelet_hangs_up(rig, kubelet):
    await kubelet.hang_up()
    await kubelet.offered(GPU)
    await eventually(lambda: rig.changes == [{GPU}, set(), {GPU}])


async def test_registering_on_request_leaves_no_gap(rig, kubelet):
    rig.plugins.register_again()
    await eventually(lambda: len(kubelet.registrations) == 2)
    await rig.admit("pod")
    assert await rig.sees("pod") == (0, 1000)
    assert rig.changes == [{GPU}]


async def test_resources_come_grow_and_go(rig, kubelet):
    rig.plugins.offer({GPU: Offer(20, STANDING), NPU: Offer(2, STANDING)})
    await kubelet.offered(GPU, 20)
    await kubelet.offered(NPU, 2)
    assert [request.resource for request in kubelet.registrations] == [GPU, NPU]
    rig.plugins.offer({})
    rig.plugins.offer({NPU: Offer(3, STANDING)})
    await kubelet.offered(NPU, 3)
    await eventually(lambda: set(kubelet.slots) == rig.plugins.registered == {NPU})


async def test_slots_in_use_stay_when_there_are_fewer(rig, kubelet):
    await kubelet.admit("early", {"main": {GPU: 7}})
    await rig.admit("late")
    kubelet.forget("early")
    rig.plugins.offer({GPU: Offer(2, STANDING)})
    await kubelet.offered(GPU, 2)
    assert kubelet.entries[0]["DeviceIDs"]["-1"][0] in kubelet.slots[GPU]


async def test_a_refused_resource_is_reported_and_retried_alone(rig, kubelet, caplog):
    kubelet.refused.add(NPU)
    rig.plugins.offer({GPU: Offer(8, STANDING), NPU: Offer(2, STANDING)})
    await eventually(lambda: f"{NPU} is invalid" in caplog.text)
    assert rig.changes == [{GPU}]
    kubelet.refused.clear()
    await eventually(lambda: rig.plugins.registered == {GPU, NPU})
