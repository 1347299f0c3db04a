"""The real agent and a simulated driver. The tests stand in for the scheduler and for operators."""

import json

import pytest
from prometheus_client.parser import text_string_to_metric_families

from moorage.agent.metrics import health_exposition
from moorage.dialects import health
from moorage.dialects.native import AGENT_NOTICE
from moorage.kube.resources import CONFIG_MAPS, EVENTS, NODES, PODS
from moorage.model.health import Action, DeviceReport, Order, Orders, Phase
from tests.support.agent import share, simulated_node, surveys, writes
from tests.support.kubelet import NotStarted

GPU0, GPU1 = "GPU-n-0", "GPU-n-1"
QUICK = "reset: {idleSeconds: 0, attempts: 1}"


@pytest.fixture
async def node():
    async with simulated_node() as node:
        node.describe(machine="l4")
        yield node


async def started(node, **settings):
    node.configure(health=settings)
    node.start()
    await node.ready()


def ail(node, *codes, machine="l4", once=False, curable=True, **description):
    faults = [{"device": 0, "code": code, "once": once, "curable": curable} for code in codes]
    node.describe(machine=machine, faults=faults, **description)


def annotate(node, key, text):
    manifest = node.api.get(NODES, "n")
    manifest["metadata"].setdefault("annotations", {})[key] = text
    node.api.put(NODES, manifest)


def order(node, action):
    annotate(node, health.ORDERS, health.write(Orders(once=(Order(number=1, device=GPU0, action=action),))))


def override(node, text):
    metadata = {"name": "moorage-fault-policy", "namespace": "kube-system"}
    node.api.put(CONFIG_MAPS, {"metadata": metadata, "data": {"policy.yaml": text}})


def report(node):
    return health.read_report(node.annotation(health.REPORT))


def told(node, device=GPU0):
    return report(node).devices.get(device, DeviceReport())


async def reaches(node, phase):
    await node.until(lambda: told(node).phase is phase)


async def permit(node):
    await reaches(node, Phase.AWAITING_PERMIT)
    annotate(node, health.RESET_PERMIT, report(node).reset_request)


async def event(node, reason):
    return await node.until(lambda: next((each for each in node.api.all(EVENTS) if each["reason"] == reason), None))


async def test_a_healthy_node_has_a_report_and_makes_no_writes(node):
    await started(node)
    assert json.loads(node.annotation(health.REPORT)) == {"version": 1}
    before = len(writes(node))
    await surveys(node, 8)
    assert len(writes(node)) == before


@pytest.mark.parametrize("broken", ["watch", "checkups"])
async def test_events_and_polling_each_find_a_fault_and_its_end_without_the_other(node, broken):
    ail(node, fails=[broken])
    await started(node)
    await surveys(node, 2)
    ail(node, "gpu-lost", fails=[broken])
    await node.until(lambda: node.devices()[GPU0].get("evict"))
    first, second = node.devices()[GPU0], node.devices()[GPU1]
    assert "gpu-lost" in first["closed"]
    assert (first["healthy"], second["healthy"], "closed" in second) == (False, True, False)
    with pytest.raises(NotStarted, match="it has the fault gpu-lost"):
        await node.run("late", share(0, 1000))
    await node.run("other", share(1, 1000))
    assert (await event(node, "DeviceFault"))["involvedObject"]["name"] == "n"
    ail(node, fails=[broken])
    await node.ready()


async def test_a_failed_reading_lifts_nothing(node):
    await started(node)
    ail(node, "gpu-lost", fails=["watch"])
    await reaches(node, Phase.NEEDS_PERSON)
    await node.stop()
    ail(node, fails=["watch", "checkups"])
    node.start()
    await surveys(node, 8)
    assert "gpu-lost" in node.agent.health.barred(GPU0)


async def test_a_device_that_drops_out_is_emptied_until_it_is_back(node):
    await started(node)
    ail(node, lost=[0])
    await node.until(lambda: node.devices()[GPU0].get("evict"))
    ail(node)
    await node.ready()
    assert "evict" not in node.devices()[GPU0]


async def test_a_reset_waits_for_the_pod_and_the_permit_and_returns_the_device(node):
    override(node, QUICK)
    await started(node, reset=True)
    await node.run("user", share(0, 1000))
    ail(node, "row-remap-pending", resetSeconds=0.5)
    await reaches(node, Phase.AWAITING_IDLE)
    await surveys(node, 5)
    assert (told(node).phase, "evict" in node.devices()[GPU0]) == (Phase.AWAITING_IDLE, False)
    await node.kubelet.start_container("user", "main")  # It could never finish, if it could not restart.
    node.api.remove(PODS, "user")
    await reaches(node, Phase.AWAITING_PERMIT)
    annotate(node, health.RESET_PERMIT, "an earlier request")
    await surveys(node, 5)
    assert not node.agent.care.resets
    await permit(node)
    await node.until(lambda: node.agent.care.resetting)
    stored = json.loads((node.kubelet.state_dir / "health.json").read_text())
    assert stored["content"]["attempt"]["phase"] == "Resetting"
    await event(node, "DeviceResetSucceeded")
    await node.ready()
    await node.run("next", share(0, 1000))


async def test_a_late_bind_is_refused_and_voids_the_permit(node):
    override(node, QUICK)
    await started(node, reset=True)
    ail(node, "row-remap-pending")
    await reaches(node, Phase.AWAITING_PERMIT)
    request = report(node).reset_request
    with pytest.raises(NotStarted, match="withdrawn for a reset"):
        await node.run("late", share(0, 1000))
    annotate(node, health.RESET_PERMIT, request)
    await reaches(node, Phase.AWAITING_IDLE)
    await surveys(node, 3)
    assert not node.agent.care.resets


async def test_a_pod_that_has_never_run_does_not_hold_up_the_reset_that_keeps_it_from_starting(node):
    override(node, QUICK)
    await started(node, reset=True)
    await node.bind("slow", {"main": [share(0, 1000)]})
    node.api.patch(PODS, "slow", {"status": {"phase": "Pending"}})
    await node.until(lambda: (seen := node.agent.pods.by_uid.get("slow")) and seen.status.phase)
    ail(node, "row-remap-pending")
    await reaches(node, Phase.AWAITING_IDLE)
    with pytest.raises(NotStarted, match="withdrawn for a reset"):
        await node.kubelet.start_container("slow", "main")
    await permit(node)
    await node.ready()
    await node.kubelet.start_container("slow", "main")


async def test_a_device_that_resets_do_not_cure_is_left_to_a_person_and_shows_in_the_metrics(node):
    override(node, QUICK)
    await started(node, reset=True)
    ail(node, "reset-required", curable=False)
    await permit(node)
    await reaches(node, Phase.NEEDS_PERSON)
    agent = node.agent
    text = health_exposition(agent.health.groups, agent.health.report, agent.care.resets).decode()
    samples = [each for family in text_string_to_metric_families(text) for each in family.samples]
    assert [(each.name, each.labels, each.value) for each in samples if each.labels["device"] == GPU0] == [
        ("moorage_device_fault", {"device": GPU0, "code": "reset-required", "level": "Reset"}, 1),
        ("moorage_device_phase", {"device": GPU0, "phase": "NeedsPerson"}, 1),
        ("moorage_device_resets_total", {"device": GPU0}, 1),
    ]


async def test_nothing_is_reset_while_the_state_cannot_be_stored(node):
    override(node, QUICK)
    await started(node, reset=True)
    (obstacle := node.kubelet.state_dir / "health.tmp").mkdir()
    ail(node, "reset-required")
    await permit(node)
    await surveys(node, 5)
    assert "cannot be stored" in node.annotation(AGENT_NOTICE)
    assert not node.agent.care.resets
    obstacle.rmdir()
    await node.ready()


async def test_with_resets_off_neither_a_fault_nor_an_order_brings_one(node):
    override(node, QUICK)
    await started(node)
    ail(node, "reset-required")
    await reaches(node, Phase.OUT)
    order(node, Action.RESET)
    assert "health.reset is off" in (await event(node, "DeviceOrderRefused"))["message"]
    assert told(node).phase is Phase.OUT


async def test_a_quarantine_and_its_policy_outlast_a_reboot_with_no_api_server_until_a_clear(node):
    override(node, "levels: {Xid-31: Quarantine}")
    await started(node)
    ail(node, "Xid-31", once=True)
    await reaches(node, Phase.NEEDS_PERSON)
    await node.stop()
    ail(node)
    node.start(boot="second")
    node.wire.partition()
    await surveys(node, 5)
    assert "Xid-31" in node.agent.health.barred(GPU0)
    node.wire.heal()
    order(node, Action.CLEAR)
    await node.ready()
    assert report(node).last_order == 1


async def test_a_bad_override_leaves_the_last_good_one_across_a_restart_and_deleting_it_restores_the_built_in(node):
    ail(node, "throttled")
    await started(node)
    override(node, "levels: {throttled: Isolate}")
    await node.until(lambda: node.devices()[GPU0].get("evict"))
    override(node, "levels: {throttled: Explode}")
    assert "Explode" in (await event(node, "FaultPolicyRefused"))["message"]
    await node.stop()
    node.start()
    await node.until(lambda: "closed" not in node.devices()[GPU1] and "Explode" in node.annotation(AGENT_NOTICE))
    assert node.devices()[GPU0]["evict"]
    await node.stop()
    node.api.remove(CONFIG_MAPS, "moorage-fault-policy", "kube-system")
    node.start()
    await node.ready()


async def test_a_drain_closes_and_empties_a_device_and_garbled_orders_do_not_undo_it(node):
    await started(node)
    annotate(node, health.ORDERS, health.write(Orders(drained={GPU0: "fan"}, cordoned={GPU1: ""})))
    await node.until(lambda: node.devices()[GPU0].get("evict"))
    annotate(node, health.ORDERS, "{")
    await node.until(lambda: "garbled" in node.annotation(AGENT_NOTICE))
    marks = [(node.devices()[id]["closed"], "evict" in node.devices()[id]) for id in (GPU0, GPU1)]
    assert marks == [("is drained (fan)", True), ("is cordoned", False)]


async def test_a_fault_on_an_excluded_device_is_left_alone(node):
    node.configure(devices=[{"match": [0], "excluded": True}], health={"reset": True})
    node.start()
    await node.ready()
    ail(node, "reset-required")
    await surveys(node, 8)
    assert (report(node).devices, report(node).history) == ({}, ())


async def test_ascend_records_follow_faults_and_are_written_only_then(node):
    def info():
        return (node.api.get(CONFIG_MAPS, "mindx-dl-deviceinfo-n", "kube-system") or {}).get("data", {})

    ail(node, machine="910b")
    await started(node, ascendRecords=True)
    await node.until(info)
    before = len(writes(node))
    await surveys(node, 12)
    assert len(writes(node)) == before
    faults = [{"device": 0, "code": "DEADBEEF"}, {"device": 1, "code": "FEEDF00D", "scope": "network"}]
    node.describe(machine="910b", faults=faults)
    await node.until(lambda: "DEADBEEF" in info()["DeviceInfoCfg"] and node.annotation("ResetInfo"))
    await node.until(lambda: list(node.devices().values())[1].get("networked") is False)
    assert "closed" not in list(node.devices().values())[1]


async def test_an_administrators_partition_shares_its_devices_fate_and_its_pod_holds_up_the_reset(node):
    instance = {"device": "Ascend910-0", "partition": {"profile": "vir06_1c_16g"}, "handle": "100"}
    described, listed = {"machine": "910b", "instances": [instance]}, "Ascend910-0-100"
    override(node, QUICK)
    ail(node, **described)
    node.configure(health={"reset": True})
    node.start()
    await node.until(lambda: listed in node.devices() and node.kubelet.slots)
    resource = node.agent.stock.items[listed].listing.resources[0]
    await node.bind("user", {"main": [share(0, 1000, id=listed)]}, resource=resource)
    ail(node, "reset-required", **described)
    await node.until(lambda: node.devices()[listed].get("evict"))
    await surveys(node, 5)
    assert told(node, listed).phase is Phase.AWAITING_IDLE
    assert "reset-required" in node.agent.health.barred(listed)
    node.api.remove(PODS, "user")
    await node.until(lambda: told(node, listed).phase is Phase.AWAITING_PERMIT)


async def test_a_whole_reset_group_is_withdrawn_and_only_the_faulty_member_is_emptied(node):
    found = [
        {"id": f"GPU-n-{index}", "index": index, "model": "Z", "memoryMib": 8000, "resetGroup": group}
        for index, group in enumerate(("a", "a", ""))
    ]
    survey = {"vendor": "nvidia", "devices": found}
    override(node, QUICK)
    ail(node, survey=survey)
    await started(node, reset=True)
    ail(node, "reset-required", survey=survey)
    await reaches(node, Phase.AWAITING_PERMIT)
    assert told(node, GPU1).phase is Phase.AWAITING_PERMIT
    marks = [("closed" in device, "evict" in device) for device in node.devices().values()]
    assert marks == [(True, True), (True, False), (False, False)]
    await permit(node)
    await node.ready()
    assert node.agent.care.resets == {GPU0: 1, GPU1: 1}


@pytest.mark.parametrize(("level", "damage"), [("Quarantine", "garbled"), ("Quarantine", "gone"), ("Isolate", "gone")])
async def test_a_lost_state_file_lifts_no_hold(node, level, damage):
    override(node, f"levels: {{Xid-31: {level}}}")
    await started(node)
    ail(node, "Xid-31", once=True)
    await reaches(node, Phase.NEEDS_PERSON)
    await node.stop()
    ail(node)
    file = node.kubelet.state_dir / "health.json"
    if damage == "gone":
        file.unlink()
    else:
        file.write_text(file.read_text()[:-9])
    node.start()
    await surveys(node, 8)
    assert "Xid-31" in node.agent.health.barred(GPU0)
    assert told(node).phase is Phase.NEEDS_PERSON
    order(node, Action.CLEAR)
    await node.ready()


async def test_a_lost_state_file_replays_no_order(node):
    override(node, QUICK)
    await started(node, reset=True)
    order(node, Action.RESET)
    await permit(node)
    await node.until(lambda: any(each.kind == "DeviceResetSucceeded" for each in report(node).history))
    await node.stop()
    (node.kubelet.state_dir / "health.json").unlink()
    node.start()
    await surveys(node, 8)
    assert not node.agent.health.barred(GPU0)
    assert report(node).last_order == 1


async def test_one_round_without_a_device_evicts_nothing(node):
    await started(node)
    keeper = node.agent.health
    keeper.see_stock(node.agent.stock, frozenset({GPU0}))
    keeper.see_checkups(())
    assert keeper.verdict(GPU0).usable


async def test_when_no_device_answers_all_are_closed_and_none_is_emptied(node):
    await started(node)
    ail(node, lost=list(range(len(node.devices()))))
    await node.until(lambda: all("closed" in device for device in node.devices().values()))
    await surveys(node, 20)
    assert not any("evict" in device for device in node.devices().values())


@pytest.mark.parametrize("text", [r'levels: {"\ud800": Explode}', r'"\ud800": 1'])
async def test_a_policy_with_a_lone_surrogate_is_refused_and_faults_are_still_published(node, text):
    await started(node)
    override(node, text)
    await event(node, "FaultPolicyRefused")
    ail(node, "gpu-lost")
    await node.until(lambda: node.devices()[GPU0].get("evict"))


@pytest.mark.parametrize("status", [403, 500])
async def test_a_policy_that_cannot_be_fetched_is_not_taken_for_deleted(node, status):
    override(node, "levels: {Xid-13: Isolate}")
    await started(node)
    await node.until(lambda: "Xid-13" in (node.kubelet.state_dir / "fault-policy.json").read_text())
    await node.stop()
    node.start()
    node.wire.answer(status, path="/configmaps", times=10_000)
    await surveys(node, 8)
    ail(node, "Xid-13", once=True)
    await node.until(lambda: node.devices()[GPU0].get("evict"))


async def test_a_checkup_that_hangs_does_not_hold_up_a_stop(node):
    await started(node)
    ail(node, hangs=["checkups"])
    await node.until(lambda: node.agent._driver._turn.locked())
    await node.stop()
    assert "no agent" in node.devices()[GPU0]["closed"]
