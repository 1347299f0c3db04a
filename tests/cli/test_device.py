import asyncio
import json

import pytest
from typer.testing import CliRunner

from moorage.cli.device_orders import give_order
from moorage.cli.main import build_app
from moorage.dialects import health
from moorage.kube.client import Client
from moorage.kube.resources import NODES
from moorage.model.errors import InvalidInput
from moorage.model.health import DeviceReport, Fault, Happening, Level, Orders, Phase, Report, Scope
from tests.support.healing import FAILED, marked, reporting
from tests.support.manifests import node
from tests.support.world import simulated

REPORT = Report(
    devices={
        "n-gpu1": DeviceReport(
            phase=Phase.OUT, faults=(Fault(code="Xid-79", scope=Scope.CHIP, level=Level.ISOLATE, since=0),)
        )
    },
    history=(Happening(at=60, device="n-gpu1", kind="DeviceFault", text="[red]fell\x1b[0m"),),
    last_order=4,
)


@pytest.fixture
def run(live):
    garbled = node("garbled")
    garbled["metadata"]["annotations"][health.REPORT] = "{"
    live.add(reporting(marked(node("n", 3), 1, **FAILED), REPORT), node("stock", stock=True), node("mute"), garbled)

    def run(*words):
        command = ["device", *words, "--kubeconfig", str(live.plane.kubeconfig)]
        return CliRunner().invoke(build_app(["device"]), command, catch_exceptions=False).stdout

    return run


def orders_in(manifest):
    return health.read_orders(manifest["metadata"]["annotations"][health.ORDERS])


def test_list_shows_what_there_is_to_tell(run):
    text = run("list")
    assert ("Xid-79 (Isolate)" in text, "n-gpu0" in text, "DeviceFault" in text) == (True, False, False)
    assert "Warning: node garbled: annotation moorage.dev/health is garbled" in text
    assert "1970-01-01T00:01:00Z  n-gpu1  DeviceFault  [red]fell\\x1b[0m" in run("list", "n")
    rows = json.loads(run("list", "n", "--all", "-o", "json"))["devices"]
    assert [row["phase"] for row in rows] == ["InService", "OutOfService", "InService"]


def test_orders_are_stored_and_shown(run, live):
    assert run("cordon", "n", "0", "--reason", "[bold]fan").startswith("n-gpu0 on n is cordoned.")
    run("drain", "n", "n-gpu2")
    assert orders_in(live.get(NODES, "n")) == Orders(cordoned={"n-gpu0": "[bold]fan"}, drained={"n-gpu2": ""})
    assert "cordoned: [bold]fan" in run("list")
    run("uncordon", "n", "0")
    run("uncordon", "n", "2")
    assert orders_in(live.get(NODES, "n")) == Orders()


def test_bad_orders_name_their_cause(run):
    for words, saying in [
        (("absent", "0"), "there is no node 'absent'"),
        (("stock", "0"), "has no Moorage agent"),
        (("mute", "0"), "has no Moorage agent"),
        (("garbled", "0"), "is garbled"),
        (("n", "7"), "no device with the id or index '7'"),
        (("n", "0", "--reason", "x" * 201), "at most 200"),
    ]:
        with pytest.raises(InvalidInput, match=saying):
            run("reset", *words)


@simulated
async def test_racing_orders_get_rising_numbers_and_those_carried_out_are_pruned(world):
    world.add(reporting(node("n", 3), REPORT))
    wire = world.api.transport()
    wire.latency = 0.1
    client = Client(wire, world.clock)
    await asyncio.gather(*(give_order(client, "n", index, "reset", "") for index in "012"))
    assert [order.number for order in orders_in(world.api.get(NODES, "n")).once] == [5, 6, 7]
    world.api.put(NODES, reporting(world.api.get(NODES, "n"), Report(last_order=6)))
    await give_order(client, "n", "0", "clear", "")
    assert [order.number for order in orders_in(world.api.get(NODES, "n")).once] == [7, 8]
