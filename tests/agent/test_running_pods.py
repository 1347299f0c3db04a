"""What pods that have started keep, through restarts, reboots, faults and new settings."""

import pytest

from moorage.dialects.native import AGENT_NOTICE, read_inventory
from moorage.kube.resources import NODES, PODS
from moorage.model.devices import MAX_MEMORY_MIB
from tests.agent import test_service
from tests.support.agent import SMALL, WHOLE, cards, share
from tests.support.kubelet import NotStarted
from tests.support.manifests import GPU, GRANT, INVENTORY, container, pod
from tests.support.tables import cases

node, running, mig = test_service.node, test_service.running, test_service.mig


def init_succeeded(node, at="2026-01-01T00:00:00Z", sandbox="True"):
    status = {
        "initContainerStatuses": [{"name": "init", "state": {"terminated": {"exitCode": 0, "finishedAt": at}}}],
        "conditions": [{"type": "PodReadyToStartContainers", "status": sandbox}],
    }
    node.api.put(PODS, node.api.get(PODS, "p") | {"status": status})


async def past_its_init_container(mig):
    await mig.bind("p", {"main": [share(0, **SMALL)]}, init={"init": [share(0, **WHOLE)]})
    await mig.kubelet.start_container("p", "init")
    init_succeeded(mig)
    await mig.kubelet.start_container("p", "main")


async def reboot(node):
    await node.stop()
    for spec in node.kubelet.spec_dir.glob("*"):
        spec.unlink()
    node.start(boot="second")
    await node.ready()


async def test_a_start_before_the_pods_are_listed_destroys_no_partition(mig):
    await mig.run("first", share(0, **WHOLE))
    await mig.bind("new", {"main": [share(1, **SMALL)]})
    await mig.stop()
    await mig.until(lambda: not mig.kubelet.slots)
    mig.start()
    mig.agent.pods.informer.run = mig.agent.pods.informer.synced.wait  # Its first list never comes.
    await mig.kubelet.offered(GPU)
    await mig.kubelet.start_container("new", "main")
    assert sorted(mig.made()) == ["1g.5gb", "7g.40gb"]


@cases("annotations", {"removed": {}, "garbled": {GRANT: "{"}})
async def test_a_partition_stays_whatever_becomes_of_its_pods_grant(mig, annotations):
    await mig.run("p", share(0, **SMALL))
    await mig.run("later", share(1, **WHOLE))
    manifest = mig.api.get(PODS, "p")
    mig.api.put(PODS, manifest | {"metadata": manifest["metadata"] | {"annotations": annotations}})
    mig.api.remove(PODS, "later")
    await mig.until(lambda: mig.made() == ["1g.5gb"])
    assert "MIG-100" in [each.handle for each in (await mig.survey()).instances]


@cases("fault", {"crashes": "crashes", "fails": "fails"})
async def test_a_container_restarts_on_its_partition_while_the_driver_fails(mig, fault):
    before = await mig.run("p", share(0, **SMALL))
    mig.describe(machine="a100-mig", **{fault: ["survey"]})
    assert (await mig.kubelet.start_container("p", "main")).devices == before.devices


async def test_the_ticket_of_an_init_container_goes_with_its_partition(mig):
    await past_its_init_container(mig)
    await mig.run("other", share(0, **SMALL | {"span": [0, 1]}))
    with pytest.raises(NotStarted, match="unresolvable"):
        await mig.kubelet.start_container("p", "init")


async def test_an_init_container_runs_again_after_a_reboot(running):
    await running.bind("p", {"main": [share(0)]}, init={"init": [share(1)]})
    await running.kubelet.start_container("p", "init")
    init_succeeded(running)
    await running.kubelet.start_container("p", "main")
    await reboot(running)
    assert cards(await running.kubelet.start_container("p", "init")) == ["/dev/nvidia1"]


def is_running(node, name):
    stored = node.api.get(PODS, name)
    node.api.put(PODS, stored | {"status": stored["status"] | {"phase": "Running"}})


async def test_a_reboot_does_not_give_a_pods_card_to_one_that_was_promised_it_too(running):
    await running.run("first", share(0))
    is_running(running, "first")
    await running.bind("late", {"main": [share(0)]})
    await reboot(running)
    with pytest.raises(NotStarted, match="over-commit"):
        await running.kubelet.start_container("late", "main")
    assert cards(await running.kubelet.start_container("first", "main")) == ["/dev/nvidia0"]


async def test_after_a_reboot_a_new_pod_waits_for_an_init_container_that_must_run_again(running):
    await running.bind("p", {"main": [share(0)]}, init={"init": [share(1)]})
    await running.kubelet.start_container("p", "init")
    init_succeeded(running)
    await running.kubelet.start_container("p", "main")
    is_running(running, "p")
    await running.bind("late", {"main": [share(1)]})
    await reboot(running)
    with pytest.raises(NotStarted, match="over-commit"):
        await running.kubelet.start_container("late", "main")
    assert cards(await running.kubelet.start_container("p", "init")) == ["/dev/nvidia1"]


async def test_a_running_pod_that_only_copied_a_grant_is_in_nobodys_way(running):
    await running.bind("p", {"main": [share(0)]})
    copied = running.api.get(PODS, "p")["metadata"]["annotations"]
    running.api.put(PODS, pod("copy", nodeName="n", annotations=copied, status={"phase": "Running"}))
    await running.until(lambda: len(running.agent.pods.by_uid) == 2)
    assert cards(await running.kubelet.start_container("p", "main")) == ["/dev/nvidia0"]


async def test_of_two_pods_that_ran_and_no_longer_fit_together_one_starts_after_a_reboot(running):
    for name in ("one", "other"):
        await running.bind(name, {"main": [share(0)]})
        is_running(running, name)
    await reboot(running)
    await running.kubelet.start_container("other", "main")
    with pytest.raises(NotStarted, match="over-commit"):
        await running.kubelet.start_container("one", "main")


@cases("rebooted", {"after a reboot": True, "in a new sandbox": False})
async def test_an_init_container_that_runs_again_gets_its_partition_and_then_makes_way(mig, rebooted):
    await past_its_init_container(mig)
    if rebooted:
        await reboot(mig)
    else:
        init_succeeded(mig, sandbox="False")
        init_succeeded(mig)
    await mig.kubelet.start_container("p", "init")
    await mig.stop()
    mig.start(boot="second" if rebooted else "first")
    await mig.ready()
    with pytest.raises(NotStarted):
        await mig.kubelet.start_container("p", "main")
    assert mig.made() == ["7g.40gb"]
    init_succeeded(mig, at="2026-01-02T00:00:00Z")
    await mig.kubelet.start_container("p", "main")
    assert mig.made() == ["1g.5gb"]


async def test_an_init_container_may_have_a_card_alone_before_two_containers_share_it(running):
    alone = share(0, 3000, 100, sole=True)
    await running.bind("p", {"a": [share(0, 9000)], "b": [share(0, 9000)]}, init={"init": [alone]})
    assert cards(await running.kubelet.start_container("p", "init")) == ["/dev/nvidia0"]
    with pytest.raises(NotStarted, match="over-commit"):
        await running.run("beside", share(0, 1000))
    await running.bind("at-once", {"a": [share(1, 3000, sole=True)], "b": [share(1, 9000)]})
    with pytest.raises(NotStarted, match="over-commit"):
        await running.kubelet.start_container("at-once", "a")


async def test_ascend_annotations_name_every_containers_chip_after_the_agent_restarts(node):
    node.describe(machine="910b")
    node.start()
    await node.ready()
    chips = [{"id": chip["id"], "memoryMiB": chip["memoryMiB"], "cores": 0} for chip in node.devices().values()]
    await node.bind("p", {"a": chips[:1], "b": chips[1:2]}, resource="huawei.com/Ascend910")
    granted = node.api.get(PODS, "p")
    await node.kubelet.start_container("p", "a")
    await node.stop()
    node.api.put(PODS, granted)
    node.start()
    await node.ready()
    await node.kubelet.start_container("p", "b")
    real = await node.until(lambda: node.api.get(PODS, "p")["metadata"]["annotations"].get("huawei.com/AscendReal"))
    assert real == "Ascend910-0,Ascend910-1"


async def test_slots_in_use_stay_listed_when_cards_become_dedicated(running):
    for number in range(6):
        await running.run(f"p{number}", share(0, 1000))
    running.configure(dedicated=True)
    await running.kubelet.offered(GPU, 4)
    held = {slot for entry in running.kubelet.entries for slot in entry["DeviceIDs"]["-1"]}
    assert {*running.kubelet.slots[GPU], *running.kubelet.unhealthy[GPU]} == held


async def test_an_excluded_card_restarts_its_pod_takes_no_other_and_outlasts_an_empty_file(running):
    await running.run("p", share(0, 1000))
    running.configure(devices=[{"match": [0], "excluded": True}])
    await running.until(lambda: len(running.devices()) == 3)
    assert cards(await running.kubelet.start_container("p", "main")) == ["/dev/nvidia0"]
    (running.root / "agent.yaml").write_text("")
    await running.until(lambda: "it is empty" in running.annotation(AGENT_NOTICE))
    with pytest.raises(NotStarted, match="does not offer"):
        await running.run("new", share(0, 1000))


async def test_a_lost_card_is_counted_once(running):
    running.describe(machine="a100", lost=[1])
    await running.until(lambda: "is lost" in running.devices()["GPU-n-1"].get("closed", ""))
    assert running.api.get(NODES, "n")["metadata"]["labels"]["nvidia.com/gpu.count"] == "4"


async def test_scaled_memory_stays_within_what_an_inventory_can_say(node):
    node.describe(machine="gb200")
    node.configure(memoryScaling=100)
    node.start()
    await node.ready()
    devices, _ = read_inventory(node.annotation(INVENTORY))
    assert {device.memory_mib for device in devices} == {MAX_MEMORY_MIB}


async def test_busy_devices_are_those_granted_and_unknown_beside_a_pod_with_no_grant(running):
    tenants = running.agent._tenants
    await running.run("started", share(0))
    await running.bind("waiting", {"main": [share(1)]})
    await running.until(lambda: tenants.busy_devices() == {"GPU-n-0", "GPU-n-1"})
    tenants.barred = lambda device, _resident: "it is being reset" if device == "GPU-n-1" else ""
    with pytest.raises(NotStarted, match="GPU-n-1 now: it is being reset"):
        await running.kubelet.start_container("waiting", "main")
    running.api.put(PODS, pod("stranger", nodeName="n", containers=[container("main", limits={GPU: 1})]))
    await running.until(lambda: tenants.busy_devices() is None)
