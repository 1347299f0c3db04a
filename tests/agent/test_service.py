import asyncio
import math

import pytest

from moorage.dialects.native import AGENT_NOTICE
from moorage.kube.resources import NODES, PODS
from tests.support.agent import SMALL, WHOLE, cards, share, simulated_node, surveys, writes
from tests.support.kubelet import NotStarted
from tests.support.manifests import GPU, INVENTORY, exited
from tests.support.tables import cases


@pytest.fixture
async def node():
    async with simulated_node() as node:
        yield node


@pytest.fixture
async def running(node):
    node.start()
    await node.ready()
    return node


async def test_each_container_gets_its_own_card_and_limit(running):
    await running.bind("small", {"main": [share(0, 2000, 10)]})
    await running.bind("large", {"main": [share(1, 20000)], "pair": [share(2), share(3)]})
    large, small, pair = [
        await running.kubelet.start_container(*each)
        for each in (("large", "main"), ("small", "main"), ("large", "pair"))
    ]
    assert (cards(small), small.env["CUDA_DEVICE_MEMORY_LIMIT_0"]) == (["/dev/nvidia0"], "2000m")
    assert (cards(large), large.env["CUDA_DEVICE_MEMORY_LIMIT_0"]) == (["/dev/nvidia1"], "20000m")
    assert cards(pair) == ["/dev/nvidia2", "/dev/nvidia3"]


@cases(
    "shares, granted, saying",
    {
        "no grant": ([], False, "has no grant of devices"),
        "a grant for no container": ([], True, "gives container 'main' no nvidia.com/gpu"),
        "another node's device": (
            [share(0) | {"id": "GPU-other-0"}],
            True,
            "'GPU-other-0', which this node does not offer",
        ),
        "a garbled grant": ([share(0, -5)], True, "moorage.dev/grant is garbled"),
        "too much memory": (
            [share(0, 11000)],
            True,
            "over-commit the device GPU-n-0, of which other pods have 30,000 of",
        ),
        "too many cores": ([share(0, 1, 60)], True, "over-commit the device GPU-n-0"),
        "more than the card has": ([share(1, 50000)], True, "over-commit the device GPU-n-1"),
    },
)
async def test_a_bad_grant_is_refused_with_a_message_and_harms_no_other_pod(running, shares, granted, saying):
    await running.run("first", share(0, 30000, 50))
    with pytest.raises(NotStarted, match=saying):
        await running.run("second", *shares, granted=granted)
    assert cards(await running.kubelet.start_container("first", "main")) == ["/dev/nvidia0"]


async def test_of_two_pods_promised_one_card_the_first_keeps_it_across_a_restart_and_the_other_follows(running):
    await running.bind("late", {"main": [share(0)]})
    await running.run("first", share(0))
    await running.stop()
    running.start()
    await running.ready()
    with pytest.raises(NotStarted, match="over-commit"):
        await running.kubelet.start_container("late", "main")
    await running.kubelet.start_container("first", "main")
    running.wire.hold(PODS)
    running.api.remove(PODS, "first")
    assert cards(await running.kubelet.start_container("late", "main")) == ["/dev/nvidia0"]


async def test_a_pod_that_the_watch_has_not_shown_yet_starts_and_keeps_its_files(running):
    running.wire.hold(PODS)
    await running.run("p", share(0))
    await running.run("q", share(1))
    await surveys(running, 10)
    assert cards(await running.kubelet.start_container("p", "main", pre_start=False)) == ["/dev/nvidia0"]
    running.wire.release()
    running.api.remove(PODS, "p")
    await running.until(lambda: len(list(running.kubelet.spec_dir.glob("*.json"))) == 1)


async def test_a_driver_that_comes_late_and_a_kubelet_that_restarts_need_no_help(node):
    """The agent starts before the driver sees the cards, and later the kubelet restarts under a running pod."""
    node.describe(machine="a100", missing=True)
    node.start()
    await node.until(lambda: "driver is missing" in node.annotation(AGENT_NOTICE))
    assert (node.annotation(INVENTORY), node.kubelet.slots) == ("", {})
    node.describe(machine="a100")
    await node.ready()
    await node.kubelet.offered(GPU, 40)
    assert (len(node.devices()), node.annotation(AGENT_NOTICE)) == (4, "")

    await node.run("p", share(2))
    slots, before = node.kubelet.slots[GPU], len(writes(node))
    await node.kubelet.restart()
    await node.kubelet.offered(GPU, 40)
    assert cards(await node.kubelet.start_container("p", "main")) == ["/dev/nvidia2"]
    assert (node.kubelet.slots[GPU], len(writes(node))) == (slots, before)


async def test_a_card_that_drops_off_is_shown_as_lost_and_the_others_keep_their_identities(running):
    """One of four cards falls off the bus, and the other three go on taking pods."""
    before = running.devices()
    running.describe(machine="a100", lost=[1])
    await running.until(lambda: "is lost" in running.devices()["GPU-n-1"].get("closed", ""))
    await running.stop()
    running.start()
    await running.until(lambda: "closed" not in running.devices()["GPU-n-0"])
    marks = {"closed": "is lost: its driver no longer finds it", "healthy": False, "evict": True}
    await running.until(lambda: running.devices() == before | {"GPU-n-1": before["GPU-n-1"] | marks})
    await running.kubelet.offered(GPU, 40)
    assert cards(await running.run("good", share(3))) == ["/dev/nvidia3"]
    with pytest.raises(NotStarted, match="GPU-n-1 is lost"):
        await running.run("bad", share(1))
    running.describe(machine="a100")
    await running.ready()


@cases(
    "fault, saying",
    {
        "it hangs": ({"hangs": ["survey"]}, "did not answer survey in 3 seconds"),
        "it crashes": ({"crashes": ["survey"]}, "crashed in survey"),
        "the product is unknown": ({"machine": "z9"}, "'z9' is unknown"),
    },
)
async def test_a_driver_in_trouble_closes_the_node_until_it_recovers_and_containers_still_restart(node, fault, saying):
    node.start(deadline_seconds=3)
    await node.ready()
    await node.run("p", share(0))
    node.describe(**{"machine": "a100"} | fault)
    await node.until(lambda: all(saying in device.get("closed", "") for device in node.devices().values()))
    assert cards(await node.kubelet.start_container("p", "main")) == ["/dev/nvidia0"]
    node.describe(machine="a100")
    await node.ready()


async def test_after_a_restart_it_serves_the_kubelet_before_the_driver_or_the_api_server_answers(running):
    await running.stop()
    assert {device["closed"] for device in running.devices().values()} == {"has no agent running"}
    await running.until(lambda: not running.kubelet.slots)
    running.describe(machine="a100", hangs=["init"])
    running.start()
    running.wire.partition()
    await running.kubelet.offered(GPU, 40)


async def test_the_node_is_closed_until_the_kubelet_takes_up_the_plugin(node):
    node.kubelet.refused.add(GPU)
    node.start()
    await node.until(lambda: node.devices())
    assert "waits for the kubelet" in node.devices()["GPU-n-0"]["closed"]
    node.kubelet.refused.clear()
    await node.ready()


async def test_a_first_agent_offers_no_slot_until_its_inventory_is_stored(node):
    node.start()
    node.wire.answer(403, method="PATCH", times=math.inf)
    await node.until(lambda: len(writes(node)) >= 3)
    assert node.kubelet.registrations == []
    node.wire.heal()
    await node.kubelet.offered(GPU, 40)
    assert len(node.devices()) == 4


async def test_it_writes_only_on_change_and_mends_what_others_undo(running):
    before = len(writes(running))
    await surveys(running, 5)
    assert len(writes(running)) == before
    running.api.put(NODES, {"metadata": {"name": "n", "labels": {"own": "kept"}}})
    await running.ready()
    labels = running.api.get(NODES, "n")["metadata"]["labels"]
    assert (labels["own"], labels["nvidia.com/gpu.count"], len(writes(running))) == ("kept", "4", before + 1)


async def test_settings_apply_by_node_and_device_as_it_runs_and_bad_ones_change_nothing(running):
    devices = [{"match": [0], "excluded": True}, {"match": ["GPU-n-1"], "dedicated": True}]
    nodes = [{"labels": {"pool": "a"}, "memoryScaling": 2, "coreScaling": 1.5}, {"names": ["other"], "slots": 1}]
    running.configure(slots=4, devices=devices, nodes=nodes, resources={GPU: "example.com/gpu"})
    await running.kubelet.offered("example.com/gpu", 9)
    await running.until(lambda: len(running.devices()) == 3 and GPU not in running.kubelet.slots)
    shared = running.devices()["GPU-n-2"]
    assert (shared["slots"], shared["memoryMiB"], shared["cores"], running.devices()["GPU-n-1"]["dedicated"]) == (
        4,
        81920,
        150,
        True,
    )
    with pytest.raises(NotStarted, match="given only whole"):
        await running.run("part", share(1, 100), resource="example.com/gpu")

    stale = running.api.get(NODES, "n") | {"status": {"allocatable": {GPU: "0", "cpu": "0"}, "capacity": {GPU: "0"}}}
    running.api.put(NODES, stale)
    await running.until(lambda: running.api.get(NODES, "n")["status"]["allocatable"] == {"cpu": "0"})
    running.configure(slots="many")
    await running.until(lambda: "$.slots" in running.annotation(AGENT_NOTICE))
    assert len(running.devices()) == 3


@pytest.fixture
async def mig(node):
    (node.root / "dev/nvidia-caps").mkdir()
    for number in range(100, 104):
        (node.root / f"dev/nvidia-caps/nvidia-cap{number}").touch()
    admins = {
        "device": "GPU-n-3",
        "partition": {"profile": "1g.5gb", "span": {"start": 0, "size": 1}},
        "handle": "MIG-admin",
    }
    node.describe(machine="a100-mig", instances=[admins])
    node.start()
    await node.ready()
    return node


async def test_a_partition_is_made_once_and_destroyed_when_no_pod_holds_it_even_after_a_restart(mig):
    container = await mig.run("p", share(0, **SMALL))
    await mig.kubelet.start_container("p", "main")
    assert (mig.made(), "/dev/nvidia-caps/nvidia-cap100" in container.devices) == (["1g.5gb"], True)
    await mig.stop()
    mig.api.remove(PODS, "p")
    mig.start()
    await mig.until(lambda: mig.made() == [])
    await mig.ready()
    with pytest.raises(NotStarted, match="over-commit"):
        await mig.run("over-the-administrators", share(3, **WHOLE))


async def test_a_partition_that_outlives_a_reboot_is_destroyed_and_an_administrators_is_not(mig):
    await mig.run("p", share(0, **SMALL))
    await mig.stop()
    mig.api.remove(PODS, "p")
    mig.start(boot="second")
    await mig.until(lambda: '"content":[]' in (mig.kubelet.state_dir / "partitions.json").read_text())
    survey = await mig.survey()
    assert (mig.made(), [each.handle for each in survey.instances]) == ([], ["MIG-admin"])


async def test_a_container_gets_its_partition_once_the_init_container_has_left_that_place(mig):
    await mig.bind("p", {"main": [share(0, **SMALL)]}, init={"init": [share(0, **WHOLE)]})
    await mig.kubelet.start_container("p", "init")
    assert mig.made() == ["7g.40gb"]
    with pytest.raises(NotStarted):
        await mig.kubelet.start_container("p", "main")
    mig.api.put(PODS, mig.api.get(PODS, "p") | {"status": exited("init")})
    await mig.until(lambda: mig.made() == [])
    await mig.kubelet.start_container("p", "main")
    assert mig.made() == ["1g.5gb"]


async def test_a_partition_that_cannot_be_made_is_a_message_and_is_tried_again(mig):
    mig.describe(machine="a100-mig", fails=["create"])
    with pytest.raises(NotStarted, match="partition of the device GPU-n-0 cannot be made: create fails"):
        await mig.run("p", share(0, **SMALL))
    mig.describe(machine="a100-mig")
    await mig.kubelet.start_container("p", "main")
    assert mig.made() == ["1g.5gb"]


async def test_an_ascend_pod_gets_its_chip_and_the_annotations_that_ascends_tools_read(node):
    node.describe(machine="910b")
    node.start()
    await node.ready()
    chip = list(node.devices().values())[2]
    container = await node.run(
        "p", {"id": chip["id"], "memoryMiB": chip["memoryMiB"], "cores": 0}, resource="huawei.com/Ascend910"
    )
    assert cards(container) == ["/dev/davinci2"]
    await node.until(
        lambda: node.api.get(PODS, "p")["metadata"]["annotations"].get("huawei.com/AscendReal") == "Ascend910-2"
    )


async def test_a_setting_that_only_the_platform_can_refuse_leaves_the_last_good_ones(node):
    node.describe(machine="910b")
    node.start()
    await node.ready()
    node.configure(slots=3, ascend={"customNamesFile": str(node.root / "typo.json")})
    await node.until(lambda: "The last good settings stay" in node.annotation(AGENT_NOTICE))
    await surveys(node, 2)
    assert "typo.json" in node.annotation(AGENT_NOTICE)
    assert not node.agent.why_not_ready()


async def test_a_state_file_that_cannot_be_written_is_reported_until_it_can(node):
    obstacle = node.kubelet.state_dir / "partitions.tmp"
    obstacle.mkdir(parents=True)
    node.start()
    await node.until(lambda: "partitions.tmp" in node.annotation(AGENT_NOTICE))
    obstacle.rmdir()
    await node.ready()


async def test_a_driver_that_hangs_while_a_partition_awaits_clearing_holds_up_no_whole_device(node):
    node.describe(machine="910b")
    node.start()
    await node.ready()
    cut, whole = list(node.devices().values())[:2]
    profile = node.agent.stock.items[cut["id"]].found.partitioning.profiles[0]
    (node.root / "dev/vdavinci100").touch()
    part = {"id": cut["id"], "memoryMiB": profile.memory_mib, "cores": profile.cores, "profile": profile.name}
    await node.run("whole", share(1, whole["memoryMiB"], id=whole["id"]), resource="huawei.com/Ascend910")
    await node.run("part", part, resource="huawei.com/Ascend910")
    node.describe(machine="910b", hangs=["survey"])
    node.api.remove(PODS, "part")
    await node.until(lambda: not any(uid == "part" for uid, _ in node.agent._served()))  # The sweep has begun.
    async with asyncio.timeout(5):
        assert cards(await node.kubelet.start_container("whole", "main")) == ["/dev/davinci1"]
