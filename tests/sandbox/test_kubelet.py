"""The simulated kubelet against a real API server."""

import asyncio
from contextlib import suppress

import msgspec
import pytest

from moorage.kube.client import connect
from moorage.kube.errors import NotFound
from moorage.kube.resources import NODES, PODS
from moorage.sandbox.control_plane import ControlPlane
from moorage.sandbox.fleet import SIMULATED, create_nodes, racked_fleet
from moorage.sandbox.kubelet import Node, SimulatedKubelet
from moorage.sandbox.lifecycle import RUN_SECONDS, Pod

MAIN = {"name": "main", "image": "none"}


class Explained(msgspec.Struct):
    status: dict


@pytest.fixture(scope="module")
def plane(binaries):
    """Not the shared one, where the kubelet would run other tests' pods."""
    with ControlPlane(binaries, controllers=False) as plane:
        asyncio.run(add_fleet(plane))
        yield plane


async def add_fleet(plane):
    async with connect(plane.kubeconfig) as client:
        await create_nodes(client, racked_fleet(1))


@pytest.fixture
async def client(plane):
    async with connect(plane.kubeconfig) as client:
        kubelet = asyncio.create_task(SimulatedKubelet(client).run())
        yield client
        kubelet.cancel()
        with suppress(asyncio.CancelledError):
            await kubelet


async def add_pod(client, name, *, node="node-01", metadata=None, **spec):
    spec |= {"nodeName": node, "containers": [MAIN]}
    await client.create(PODS, {"metadata": {"name": name, **(metadata or {})}, "spec": spec})


async def until(client, name, condition, resource=PODS, type=Pod):
    """Return the object once `condition` holds for it. A missing object is None."""
    async with asyncio.timeout(60):
        while True:
            found = None
            with suppress(NotFound):
                found = await client.get(resource, name, type=type)
            if condition(found):
                return found
            await asyncio.sleep(0.02)


async def in_phase(client, name, phase):
    return await until(client, name, lambda pod: pod.status.phase == phase)


def true_conditions(found):
    return {condition.type for condition in found.status.conditions if condition.status == "True"}


async def test_a_burst_of_pods_becomes_ready_each_with_its_own_address(client):
    names = [f"burst-{n}" for n in range(40)]
    await asyncio.gather(*(add_pod(client, name) for name in names))
    pods = [await in_phase(client, name, "Running") for name in names]
    assert all("Ready" in true_conditions(pod) for pod in pods)
    assert len({pod.status.pod_ip for pod in pods}) == len(names)


async def test_the_server_accepts_a_whole_life_with_init_containers_and_a_sidecar(client):
    inits = [MAIN | {"name": "proxy", "restartPolicy": "Always"}, MAIN | {"name": "fetch"}]
    await add_pod(client, "life", initContainers=inits, restartPolicy="Never", metadata=lasting("3600"))
    running = await in_phase(client, "life", "Running")
    await client.patch(PODS, "life", {"metadata": lasting("0")})
    finished = await in_phase(client, "life", "Succeeded")
    assert finished.status.pod_ip == running.status.pod_ip
    assert true_conditions(finished) == {"PodScheduled", "Initialized"}


def lasting(seconds):
    return {"annotations": {RUN_SECONDS: seconds}}


async def test_a_deleted_pod_goes_without_waiting_out_its_grace_and_its_name_can_be_used_again(client):
    uids = set()
    for _ in range(2):
        await add_pod(client, "reborn", terminationGracePeriodSeconds=3600)
        uids.add((await in_phase(client, "reborn", "Running")).metadata.uid)
        await client.delete(PODS, "reborn")
        await until(client, "reborn", lambda pod: pod is None)
    assert len(uids) == 2


async def test_a_bad_run_time_fails_its_pod_alone(client):
    await add_pod(client, "garbled", restartPolicy="Never", metadata=lasting("soon"))
    await add_pod(client, "sound", restartPolicy="Never", metadata=lasting("0"))
    await in_phase(client, "garbled", "Failed")
    await in_phase(client, "sound", "Succeeded")
    assert "'soon'" in (await client.get(PODS, "garbled", type=Explained)).status["message"]


async def test_a_users_node_is_left_alone_until_it_is_marked(client):
    await client.create(NODES, {"metadata": {"name": "mine"}})
    await add_pod(client, "early", node="mine")
    await add_pod(client, "later")
    await in_phase(client, "later", "Running")
    assert (await client.get(PODS, "early", type=Pod)).status.phase == "Pending"

    await client.patch(NODES, "mine", {"metadata": {"labels": {SIMULATED: "true"}}})
    await in_phase(client, "early", "Running")
    await until(client, "mine", lambda node: "Ready" in true_conditions(node), NODES, Node)
