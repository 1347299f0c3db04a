import asyncio
import base64
import itertools
import random
import shutil

import pytest
from msgspec import structs

from moorage.agent.handoff.route import Promise
from moorage.agent.kubelet import service, wire
from moorage.agent.kubelet.checkpoint import ticket_variable
from moorage.agent.kubelet.plugins import Offer
from moorage.agent.outfits import DeviceNode, File, Outfit, Refusal
from tests.agent.kubelet.rig import GPU, LIMIT, NPU, STANDING
from tests.support.kubelet import NotStarted, eventually


@pytest.fixture(params=[True, False], ids=["cdi", "directory"])
def cdi(request):
    return request.param


async def test_each_container_gets_its_own_card_in_any_order_while_a_third_restarts(rig, kubelet):
    """Two pods come together, and the kubelet does not say which of them it is asking for."""
    grants = {"small": (0, 2000), "large": (1, 20000), "third": (2, 500)}
    await rig.admit("third", *grants["third"])
    await rig.sees("third")
    for admitted, started in itertools.product(
        itertools.permutations(["small", "large"]), itertools.permutations(grants)
    ):
        for pod in admitted:
            await rig.admit(pod, *grants[pod])
        assert await asyncio.gather(*map(rig.sees, started)) == [grants[pod] for pod in started]
        for pod in admitted:
            kubelet.forget(pod)


async def test_a_stale_entry_on_the_same_slot_is_an_error_and_no_guess(rig, kubelet):
    """When the agent cannot tell whose allocation it is, the start fails."""
    await rig.admit("finished", 0, 2000)
    stale = kubelet.entries.pop()
    await rig.admit("new", 1, 20000)
    kubelet.entries.append(stale)
    kubelet.save()
    with pytest.raises(NotStarted, match=r"cannot tell which container.*several pods \(finished, new\)"):
        await rig.sees("new")
    assert rig.route.tickets() == set()
    kubelet.forget("finished")
    assert await rig.sees("new") == (1, 20000)


async def test_bursts_on_reused_slots_never_get_an_earlier_grant(rig, kubelet):
    chance = random.Random(1)
    for burst in range(4):
        grants = {f"pod-{burst}-{n}": (chance.randrange(4), chance.randrange(10**6)) for n in range(8)}
        await asyncio.gather(*(rig.admit(pod, *grant) for pod, grant in grants.items()))
        assert await asyncio.gather(*map(rig.sees, grants)) == list(grants.values())
        for pod in grants:
            kubelet.forget(pod)
    assert len(rig.route.tickets()) == 32


async def test_a_container_that_shares_an_init_containers_slot_cannot_start_before_its_turn(rig, kubelet):
    rig.grant("pod", "init", 0, 100)
    rig.outfits[GPU, "pod", "main"] = None
    await kubelet.admit("pod", {"main": {GPU: 1}}, init={"init": {GPU: 1}})
    assert kubelet.entries[0]["DeviceIDs"] == kubelet.entries[1]["DeviceIDs"]
    assert await rig.sees("pod", "init") == (0, 100)
    with pytest.raises(NotStarted, match=r"unresolvable|no such file"):
        await rig.sees("pod")
    assert rig.plugins.served() == {("pod", "init")}
    rig.grant("pod", "main", 1, 200)
    assert await rig.sees("pod") == (1, 200)


async def test_a_start_waits_for_the_news_that_the_init_container_has_ended(rig, kubelet):
    rig.grant("pod", "init", 0, 100)
    rig.outfits[GPU, "pod", "main"] = None
    await kubelet.admit("pod", {"main": {GPU: 1}}, init={"init": {GPU: 1}})
    assert await rig.sees("pod", "init") == (0, 100)
    rig.asked.clear()
    starting = asyncio.create_task(rig.sees("pod"))
    await eventually(lambda: (GPU, "pod", "main") in rig.asked)
    rig.outfits[GPU, "pod", "init"] = None
    rig.grant("pod", "main", 1, 200)
    assert await starting == (1, 200)


@pytest.mark.parametrize(
    ("answer", "text"),
    [
        (None, "not yet the turn of container main"),
        (Refusal("card 0 is 100 % full — wait"), "container main cannot start: card 0 is 100 % full — wait"),
        (Refusal("long " * 9000), "long long"),
        (KeyError("bug"), "agent failed.*KeyError"),
    ],
    ids=["waiting", "refusal", "long", "bug"],
)
async def test_the_owner_is_told_why_and_other_pods_start(rig, answer, text):
    await rig.admit("pod")
    await rig.admit("other", 1, 5)
    rig.outfits[GPU, "pod", "main"] = answer
    with pytest.raises(NotStarted, match=text):
        await rig.sees("pod")
    assert await rig.sees("other") == (1, 5)
    assert rig.plugins.served() == {("other", "main")}


async def test_a_slow_answer_fails_before_the_kubelet_gives_up(rig, monkeypatch):
    monkeypatch.setattr(service, "PRE_START_SECONDS", 0.05)
    await rig.admit("pod")
    rig.outfits[GPU, "pod", "main"] = asyncio.Future()
    with pytest.raises(NotStarted, match="not ready within"):
        await rig.sees("pod")


async def test_a_refusal_takes_back_what_the_ticket_had(rig):
    await rig.admit("pod")
    await rig.sees("pod")
    rig.outfits.clear()
    with pytest.raises(NotStarted, match="no grant"):
        await rig.sees("pod")
    assert rig.plugins.served() == set()
    with pytest.raises(NotStarted, match=r"unresolvable|no such file"):
        await rig.sees("pod", pre_start=False)


@pytest.mark.parametrize(
    ("content", "text"),
    [(None, "cannot be read"), ('{"Data":{}}', "unknown shape"), ('{"Data":{"PodDeviceEntries":null}}', "to none")],
)
async def test_a_checkpoint_that_does_not_name_the_container_is_an_error(rig, kubelet, content, text):
    await rig.admit("pod")
    kubelet.checkpoint.unlink()
    if content:
        kubelet.checkpoint.write_text(content)
    with pytest.raises(NotStarted, match=text):
        await rig.sees("pod")


@pytest.mark.parametrize("env", [{}, {ticket_variable(GPU): "../../escape"}])
async def test_an_entry_without_a_valid_ticket_is_refused_alone(rig, kubelet, env):
    await rig.admit("pod")
    kubelet.entries[0]["AllocResp"] = base64.b64encode(wire.serialize(wire.allocation_of(Promise(env=env)))).decode()
    await rig.admit("other", 1, 5)
    with pytest.raises(NotStarted, match="no valid ticket"):
        await rig.sees("pod")
    assert not kubelet.state_dir.exists()
    assert await rig.sees("other") == (1, 5)


async def test_a_ticket_that_two_containers_have_is_refused(rig, kubelet):
    await rig.admit("one")
    await rig.admit("two")
    kubelet.entries[1]["AllocResp"] = kubelet.entries[0]["AllocResp"]
    kubelet.save()
    with pytest.raises(NotStarted, match="to another too"):
        await rig.sees("two")


@pytest.mark.parametrize("cdi", [True])
async def test_a_runtime_that_ignores_cdi_leaves_the_container_blind(rig, kubelet):
    await rig.admit("pod", 3)
    image = {"NVIDIA_VISIBLE_DEVICES": "all"}
    assert (await kubelet.start_container("pod", "main", env=image)).env["NVIDIA_VISIBLE_DEVICES"] == "3"
    kubelet.cdi = False
    blind = await kubelet.start_container("pod", "main", env=image)
    assert (blind.env["NVIDIA_VISIBLE_DEVICES"], blind.devices) == ("void", {})


async def test_files_outlive_the_agent_and_are_rebuilt_if_lost(rig, kubelet):
    await rig.admit("pod", 2, 7)
    await rig.sees("pod")
    await rig.stop()
    await eventually(lambda: not kubelet.slots)
    assert await rig.sees("pod", pre_start=False) == (2, 7)
    rig.start()
    assert rig.plugins.served() == {("pod", "main")}
    for directory in kubelet.spec_dir, kubelet.state_dir:
        shutil.rmtree(directory, ignore_errors=True)
    await kubelet.offered(GPU)
    assert await rig.sees("pod") == (2, 7)


async def test_a_pod_admitted_on_the_other_route_is_told_so(rig, kubelet):
    await rig.admit("pod")
    await rig.stop()
    await eventually(lambda: not kubelet.slots)
    kubelet.cdi = not kubelet.cdi
    rig.start()
    await kubelet.offered(GPU)
    with pytest.raises(NotStarted, match="other handoff settings"):
        await rig.sees("pod")


async def test_two_resources_in_one_container_add_up_or_are_refused(rig, kubelet):
    rig.plugins.offer({GPU: Offer(8, STANDING), NPU: Offer(8, STANDING)})
    await kubelet.offered(NPU)
    npu = Outfit(nodes=(DeviceNode("/dev/davinci0", "/dev/null"),))
    for pod, limits in {"one": {GPU: 1, NPU: 1}, "two": {NPU: 1, GPU: 1}}.items():
        rig.grant(pod, "main", 0, 9)
        rig.outfits[NPU, pod, "main"] = npu
        await kubelet.admit(pod, {"main": limits})
        container = await kubelet.start_container(pod, "main")
        assert set(container.devices) == {"/dev/card0", "/dev/davinci0"}
        assert container.mounts[LIMIT].read_text() == "9"
    rig.outfits[NPU, "one", "main"] = structs.replace(npu, files=(File(LIMIT, "8"),))
    with pytest.raises(NotStarted, match=f"different things at {LIMIT}"):
        await kubelet.start_container("one", "main")


async def test_sweeping_keeps_only_live_pods_in_the_checkpoint_and_nothing_goes_in_doubt(rig, kubelet):
    for pod in "live", "dead", "forgotten":
        await rig.admit(pod)
        await rig.sees(pod)
    kubelet.checkpoint.write_text("{")
    rig.plugins.sweep(set())
    assert len(rig.route.tickets()) == len(rig.plugins.served()) == 3
    kubelet.forget("forgotten")
    rig.plugins.sweep({"live", "forgotten"})
    assert rig.plugins.served() == {("live", "main")}
    assert len(rig.route.tickets()) == 1
    assert await rig.sees("live", pre_start=False) == (0, 1000)
