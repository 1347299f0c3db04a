"""The simulated kubelet against a real API server."""

import asyncio
import base64
import json
import sys
from contextlib import suppress
from pathlib import Path

import msgspec
import pytest

from moorage.dialects.instances.keys import TOKEN_AUDIENCE
from moorage.kube.client import connect
from moorage.kube.errors import NotFound
from moorage.kube.resources import NODES, PODS
from moorage.model.errors import InvalidInput
from moorage.sandbox import local_pods
from moorage.sandbox.commands import RUN_LOCALLY
from moorage.sandbox.control_plane import ControlPlane
from moorage.sandbox.fleet import SIMULATED, create_nodes, racked_fleet
from moorage.sandbox.host import DIRECTORY, Host, PodFiles
from moorage.sandbox.kubelet import Node, SimulatedKubelet
from moorage.sandbox.lifecycle import RUN_SECONDS, Pod
from moorage.sandbox.logs import find_log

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
        await client.create(local_pods.SERVICE_ACCOUNTS, {"metadata": {"name": "default"}})


@pytest.fixture
async def client(plane, tmp_path):
    async with connect(plane.kubeconfig) as client:
        kubelet = asyncio.create_task(SimulatedKubelet(client, Host(tmp_path / "pods", "http://127.0.0.1:1")).run())
        yield client
        kubelet.cancel()
        with suppress(asyncio.CancelledError):
            await kubelet


async def add_pod(client, name, *, node="node-01", metadata=None, **spec):
    spec = {"nodeName": node, "containers": [MAIN]} | spec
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


async def add_local(client, name, *command, **spec):
    containers = [MAIN | {"command": command}]
    metadata = {"annotations": {RUN_LOCALLY: "true"}}
    await add_pod(client, name, metadata=metadata, containers=containers, serviceAccountName="default", **spec)


async def first_line(client, name):
    await until(client, name, lambda pod: pod.status.phase != "Pending")
    log = await find_log(client, name)
    await until(client, name, lambda _: "\n" in log.read_text())
    return log.read_text().splitlines()[0]


async def container_of(client, name):
    return (await client.get(PODS, name, type=Explained)).status["containerStatuses"][0]


def is_alive(pid):
    return Path("/proc", pid).exists()


@pytest.mark.parametrize("local", [False, True], ids=["simulated", "local"])
async def test_a_pod_is_ready_only_while_its_gates_are_passed(client, local):
    name, gates = f"gated-{local:d}", [{"conditionType": "example.com/warm"}]
    await (
        add_local(client, name, "sleep", "600", readinessGates=gates)
        if local
        else add_pod(client, name, readinessGates=gates)
    )
    assert true_conditions(await in_phase(client, name, "Running")) & {"Ready", "ContainersReady"} == {
        "ContainersReady"
    }
    for passed in (True, False):
        patch = {"status": {"conditions": [{"type": "example.com/warm", "status": str(passed)}]}}
        await client.patch(PODS, name, patch, subresource="status", strategy="strategic")
        await until(client, name, lambda pod, passed=passed: pod.holds("Ready") == passed)


async def test_a_pod_that_did_not_opt_in_before_it_started_runs_nothing(client, tmp_path):
    containers = [MAIN | {"command": ["touch", str(tmp_path / "ran")]}]
    await add_pod(client, "shy", containers=containers, restartPolicy="Never", metadata=lasting("3600"))
    await in_phase(client, "shy", "Running")
    await client.patch(PODS, "shy", {"metadata": {"annotations": {RUN_LOCALLY: "true", RUN_SECONDS: "0"}}})
    await in_phase(client, "shy", "Succeeded")
    assert not (tmp_path / "ran").exists()
    with pytest.raises(InvalidInput, match="has run nothing here"):
        await find_log(client, "shy")


async def test_a_local_pod_has_our_python_its_own_place_and_none_of_our_variables(client, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", "/private")
    script = "import json, os, sys; print(json.dumps([sys.prefix, os.getcwd(), os.getenv('KUBECONFIG')])); exit(3)"
    await add_local(client, "probe", "python3", "-c", script, restartPolicy="Never")
    pod = await in_phase(client, "probe", "Failed")
    scratch = PodFiles(Path(pod.metadata.annotations[DIRECTORY])).scratch
    assert json.loads(await first_line(client, "probe")) == [sys.prefix, str(scratch), None]
    assert pod.status.pod_ip.startswith("127.")
    assert (await container_of(client, "probe"))["state"]["terminated"]["exitCode"] == 3
    await client.delete(PODS, "probe")
    await until(client, "probe", lambda pod: pod is None and not scratch.exists())


async def test_a_local_pods_token_is_bound_to_it_and_renewed(client, monkeypatch):
    monkeypatch.setattr(local_pods, "TOKEN_RENEWAL_SECONDS", 0.1)
    await add_local(client, "bearer", "sh", "-c", "echo $MOORAGE_TOKEN_FILE; sleep 600")
    token = Path(await first_line(client, "bearer")).read_text
    first = token()
    pod = await until(client, "bearer", lambda _: token() != first)
    claims = json.loads(base64.urlsafe_b64decode(token().split(".")[1] + "=="))
    assert (claims["aud"], claims["kubernetes.io"]["pod"]["uid"]) == ([TOKEN_AUDIENCE], pod.metadata.uid)


async def test_a_failed_container_is_restarted_until_it_succeeds(client):
    await add_local(client, "flaky", "sh", "-c", "test -e tried || { touch tried; exit 7; }", restartPolicy="OnFailure")
    await in_phase(client, "flaky", "Succeeded")
    container = await container_of(client, "flaky")
    assert (container["restartCount"], container["lastState"]["terminated"]["exitCode"]) == (1, 7)


@pytest.mark.parametrize(("on_term", "grace", "code"), [("exit 5", 3600, 5), ("", 1, 137)], ids=["heeds", "ignores"])
async def test_deletion_sends_sigterm_then_kills_all_that_a_local_pod_started(client, on_term, grace, code):
    name = f"deleted-{code}"
    script = f"trap '{on_term}' TERM; setsid sleep 600 & echo $!; wait"
    await add_local(client, name, "sh", "-c", script, terminationGracePeriodSeconds=grace)
    stray = await first_line(client, name)
    await client.patch(PODS, name, {"metadata": {"finalizers": ["example.com/keep"]}})
    assert is_alive(stray)
    await client.delete(PODS, name)
    await in_phase(client, name, "Failed")
    assert (await container_of(client, name))["state"]["terminated"]["exitCode"] == code
    assert not is_alive(stray)
    await client.patch(PODS, name, {"metadata": {"finalizers": None}})
    await until(client, name, lambda pod: pod is None)


async def test_a_local_pod_that_is_removed_by_force_is_killed(client):
    await add_local(client, "forced", "sh", "-c", "trap '' TERM; sleep 600 & echo $!; wait")
    child = await first_line(client, "forced")
    await client.delete(PODS, "forced", grace_seconds=0)
    await until(client, "forced", lambda _: not is_alive(child))


async def test_a_local_pod_that_cannot_run_fails_and_says_why(client):
    await add_local(client, "imaged")
    await add_local(client, "missing", "no-such-program", restartPolicy="Never")
    await in_phase(client, "imaged", "Failed")
    assert "has no command" in (await client.get(PODS, "imaged", type=Explained)).status["message"]
    await in_phase(client, "missing", "Failed")
    assert "cannot start no-such-program" in await first_line(client, "missing")
