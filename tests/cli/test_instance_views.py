import json
import time

import pytest

from moorage.kube.client import Client
from moorage.kube.resources import INSTANCES, LEASES
from moorage.model.instances import Phase, Seat
from moorage.scheduler.settings import Settings
from moorage.scheduler.views.diagnosis import diagnose, diagnose_instance
from tests.support.gangs import rack
from tests.support.instance_gangs import instance, ranked, saved
from tests.support.world import simulated


def client_of(world):
    return Client(world.api.transport("user"), world.clock)


async def findings(world):
    return (await diagnose_instance(client_of(world), "default", "i", Settings())).findings


def renew_lease(world, holder="a"):
    spec = {"holderIdentity": holder, "leaseDurationSeconds": 15, "renewTime": world.clock.now().isoformat()}
    world.api.put(LEASES, {"metadata": {"name": "moorage-assembler", "namespace": "kube-system"}, "spec": spec})


CASES = {
    "It has 1 pod, and spec.pods is 2": [ranked("p-0")],
    "Not scheduled: p-0, p-1: gang default/instance-i-": [ranked("p-0"), ranked("p-1")],
    "pod p-1 has 2 devices, but spec.parallel": [ranked("p-0"), ranked("p-1", gpus=2)],
    "p-1: left to the scheduler 'other'": [ranked("p-0"), ranked("p-1", schedulerName="other")],
    "p-1: held back by the scheduling gates g": [ranked("p-0"), ranked("p-1", schedulingGates=[{"name": "g"}])],
}


@pytest.mark.parametrize(("saying", "pods"), CASES.items(), ids=list(CASES))
@simulated
async def test_why_names_what_is_wrong_with_an_instances_pods(world, saying, pods):
    world.api.put(INSTANCES, instance())
    world.add(*rack("a", 1, 4), *pods)
    assert saying in "\n".join(await findings(world))


@simulated
async def test_why_notices_that_no_assembler_is_at_work(world):
    world.api.put(INSTANCES, instance(pods=1))
    world.add(*rack("a", 1, 4), ranked("p", nodeName="a-n0"))
    [absent] = await findings(world)
    assert absent.startswith("No assembler holds the Lease kube-system/moorage-assembler")
    renew_lease(world)
    assert await findings(world) == []
    await world.pass_time(60)
    assert await findings(world) == [absent]
    renew_lease(world, holder="")
    assert await findings(world) == [absent]


@simulated
async def test_why_says_that_a_bound_members_instance_is_missing(world):
    world.add(*rack("a", 1, 4), ranked("p", nodeName="a-n0"))
    assert "the Instance i does not exist" in (await diagnose(client_of(world), "default", "p", Settings())).summary


def test_status_and_why_show_an_instance_with_its_users_text_as_written(live, request):
    live.install_crds()
    request.addfinalizer(lambda: live.remove(INSTANCES))
    live.add(*rack("a", 2, 4), ranked("p-0", nodeName="a-n0"), ranked("p-1", nodeName="a-n1"))
    stored = live.call("POST", INSTANCES.path("default"), instance(model="[red]m[/red]"))
    uid = live.call("GET", "/api/v1/namespaces/default/pods/p-0")["metadata"]["uid"]
    status = saved(
        phase=Phase.ASSEMBLING,
        generation=2,
        restarts=1,
        message="waits for pod p-1 to check in",
        last_failure="in pod p-1, [/bold]\x1b[0m",
        not_before=time.time() + 1000,
        seats=(Seat("p-0", uid, "x"), Seat("p-1", "earlier", "x")),
    )
    live.call("PUT", INSTANCES.path("default", "i", "status"), stored | {"status": status})

    row = next(line for line in live.moorage("status").stdout.splitlines() if line.startswith("default/i "))
    assert row.split()[:7] == ["default/i", "training", "[red]m[/red]", "Assembling", "2", "2/2", "1"]
    text = live.moorage("why", "instance/i").stdout
    assert text.startswith("instance default/i is Assembling, in generation 2 after 1 restart: waits for pod p-1 to")
    assert "It backs off for" in text
    assert r"Last failure: in pod p-1, [/bold]\x1b[0m." in text
    assert [line.split() for line in text.splitlines()[-2:]] == [["0", "p-0", "a-n0"], ["1", "p-1", "(gone)"]]
    answer = json.loads(live.moorage("why", "p-0", "-o", "json").stdout)
    assert (answer["state"], answer["instance"]["instance"]["phase"]) == ("bound", "Assembling")
