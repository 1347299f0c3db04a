"""The dashboard's tables and details beside the real scheduler, on virtual time."""

import json
import math

import msgspec

from moorage.dialects import health
from moorage.dialects.instances.keys import INSTANCE
from moorage.kube.client import Client
from moorage.kube.resources import GANGS, INSTANCES, NODES, PODS, QUEUES
from moorage.model.health import DeviceReport, Fault, Happening, Level, Report, Scope
from moorage.scheduler.settings import Settings
from moorage.scheduler.views.overview import overview
from moorage.scheduler.views.snapshot import take_snapshot
from moorage.web.board import percent
from tests.support import gangs, queues
from tests.support.dashboard import RACK, details, following, tables
from tests.support.manifests import GPU, INVENTORY, grant, node, pod
from tests.support.world import simulated


async def assert_agrees_with_status(world, board):
    await world.pass_time(10)
    shown = tables(board)
    status = overview(await take_snapshot(Client(world.api.transport("status"), world.clock), Settings()))
    assert {name: row[2] for name, row in shown["nodes"].items()} == {
        view.name: [percent(device.fullness) for device in view.devices] for view in status.nodes
    }
    for view in status.nodes:
        assert details(board, "node", view.name)["view"] == msgspec.to_builtins(view)
    line = sorted(shown.get("waiting", {}).items(), key=lambda item: (-item[1][0], item[1][1]))
    assert [(name, row[4]) for name, row in line] == [(each.pod, each.message) for each in status.waiting]
    assert {name: (row["state"], row["placed"], row["domains"]) for name, row in shown.get("gangs", {}).items()} == {
        view.name: (view.state, view.placed, view.domains) for view in status.gangs
    }
    assert [view for _, view in sorted(shown.get("queues", {}).values())] == msgspec.to_builtins(status.queues)
    return status


@simulated
async def test_it_agrees_with_status_through_every_kind_of_change_and_writes_nothing(world):
    world.add(*gangs.rack("a", 2, 2), *gangs.rack("b", 2, 2))
    await world.start()
    async with following(world.api.transport("dashboard")) as board:
        world.add(*gangs.gang("train", 2, 2, topology=f"{gangs.RACK}=STRICT_PACK"), pod("wide", 3, priority=5))
        status = await assert_agrees_with_status(world, board)
        assert (status.devices_allocated, len(status.waiting)) == (4, 1)

        world.api.put(GANGS, gangs.group("kept", {GPU: 1}))
        assert (await assert_agrees_with_status(world, board)).devices_allocated == 5

        gangs.remove(world, "train-1")
        status = await assert_agrees_with_status(world, board)
        assert (status.devices_allocated, status.gangs[1].state) == (5, "RESCHEDULING")

        queues.put(world, queues.queue("team", guarantee=1, limit=1))
        for each in queues.pods("team", 3):
            world.add(each)
            await world.pass_time(2)
        assert (await assert_agrees_with_status(world, board)).queues[0].models[0].waiting == 2

        gangs.remove(world, "team-2", "train-0", "wide")
        world.api.remove(GANGS, "kept")
        world.api.remove(NODES, next(each for each in ("a-n0", "b-n0") if each != world.node_of("team-0")))
        status = await assert_agrees_with_status(world, board)
        assert (len(status.nodes), status.devices_allocated, status.queues[0].models[0].waiting) == (3, 1, 1)
    assert {request.method for request in world.api.requests if request.client == "dashboard"} == {"GET"}


@simulated
async def test_one_pod_sends_one_node_and_a_burst_is_not_worked_out_twice(world):
    world.add(*(node(f"n{number}", 2, labels={RACK: "r"}) for number in range(20)))
    async with following(world.api.transport()) as board:
        seen = board.changes(0).version
        world.add(pod("p", 1, nodeName="n7", annotations=grant(main=[("n7-gpu1", 4000, 0)])))
        await world.pass_time(0.1)
        assert tables(board, seen) == {}
        await world.pass_time(1)
        assert json.loads(json.dumps(tables(board, seen))) == {
            "nodes": {"n7": ["r", "Z1", [0, 25], "..", False, False]}
        }


@simulated
async def test_health_comes_from_the_inventory_and_the_report(world):
    sick, garbled = node("sick", 4), node("garbled")
    inventory = json.loads(sick["metadata"]["annotations"][INVENTORY])
    inventory["devices"][1]["healthy"] = False
    inventory["devices"][2]["closed"] = "is cordoned"
    told = DeviceReport(faults=(Fault(code="Xid-63", scope=Scope.CHIP, level=Level.RECORD, since=1),))
    past = Happening(at=1, device="sick-gpu3", kind="DeviceFault", text="<b>")
    report = Report(devices={"sick-gpu3": told}, history=(past,))
    sick["metadata"]["annotations"] = {INVENTORY: json.dumps(inventory), health.REPORT: health.write(report)}
    garbled["metadata"]["annotations"][health.REPORT] = "{"
    world.add(sick, garbled)
    async with following(world.api.transport()) as board:
        assert {name: (row[3], row[5]) for name, row in tables(board)["nodes"].items()} == {
            "sick": (".x-!", False),
            "garbled": (".", True),
        }
        assert [each["text"] for each in details(board, "node", "sick")["history"]] == ["<b>"]
        assert "garbled" in details(board, "node", "garbled")["view"]["notes"][0]


@simulated
async def test_it_says_what_it_may_not_list_until_it_may(world):
    world.add(node("n"), pod("p", 1))
    world.api.missing.add(INSTANCES)
    wire = world.api.transport()
    for resource in (PODS, QUEUES):
        wire.answer(403, path=f"/{resource.plural}?", times=math.inf)
    async with following(wire) as board:
        await world.pass_time(2)
        shown = tables(board)
        assert list(shown["nodes"]) == ["n"]
        assert shown["about"][""]["notices"] == [
            "You may not list pods, so use and the waiting line are unknown: devices that look free may be taken.",
            "You may not list queues.moorage.dev, so queues are not shown.",
            "Not installed: instances.moorage.dev. Run: moorage crds | kubectl apply -f -",
        ]
        wire.heal()
        world.api.missing.clear()
        await world.pass_time(15)
        shown = tables(board)
        assert (shown["about"][""]["notices"], list(shown["waiting"])) == ([], ["default/p"])


@simulated
async def test_it_says_while_the_api_server_is_away(world):
    wire = world.api.transport()
    async with following(wire) as board:
        wire.partition()
        await world.pass_time(10)
        assert "cannot reach the API server" in tables(board)["about"][""]["outage"]
        wire.heal()
        await world.pass_time(10)
        assert tables(board)["about"][""]["outage"] == ""


@simulated
async def test_pods_that_moorage_does_not_try_say_why(world):
    world.add(pod("gated", 1, schedulingGates=[{"name": "budget"}]), pod("foreign", 1, schedulerName="other"))
    async with following(world.api.transport()) as board:
        assert details(board, "pod", "default/gated")["waiting"]["message"].endswith("scheduling gates budget.")
        assert details(board, "pod", "default/foreign")["waiting"]["message"].endswith("the scheduler other.")
        assert [details(board, kind, "default/none") for kind in ("node", "pod", "gang", "instance")] == [None] * 4


@simulated
async def test_an_instance_is_followed_with_its_pods(world):
    members = [pod(f"w-{number}", 1, labels={INSTANCE: "train"}) for number in (10, 2)]
    async with following(world.api.transport()) as board:
        world.api.put(
            INSTANCES,
            {
                "metadata": {"name": "train"},
                "spec": {"model": "m", "role": "training", "pods": 2, "parallel": {"data": 2}},
            },
        )
        world.add(*members)
        await world.pass_time(1)
        assert tables(board)["instances"]["default/train"]["members"] == 2
        assert [each[1] for each in details(board, "instance", "default/train")["members"]] == [
            "default/w-2",
            "default/w-10",
        ]

        gangs.remove(world, "w-2")
        await world.pass_time(1)
        assert "It has 1 pod" in details(board, "instance", "default/train")["diagnosis"]["findings"][0]
        world.api.remove(INSTANCES, "train")
        await world.pass_time(1)
        assert tables(board)["instances"] == {}
