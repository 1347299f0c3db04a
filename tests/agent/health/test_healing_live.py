"""The whole loop, with a real API server, scheduler and agent. The kubelet and the driver are simulated."""

import sys

import pytest

from moorage.dialects import health
from moorage.kube.resources import CONFIG_MAPS, GANGS, NODES, PODS
from moorage.sandbox.processes import free_port
from tests.support.agent import simulated_node
from tests.support.gangs import IN_ONE_RACK, RACK, member
from tests.support.kubelet import eventually
from tests.support.manifests import GPU, INVENTORY, node, shares_of


@pytest.fixture
async def machine(live, installed_crds):
    async with simulated_node() as machine:
        manifest = node("n", 4, labels={RACK: "near"})
        manifest["metadata"]["annotations"] = {}
        live.add(manifest)
        policy = {"metadata": {"name": "faults"}, "data": {"policy.yaml": "reset: {idleSeconds: 0}"}}
        live.call("POST", CONFIG_MAPS.path("default"), policy)
        machine.configure(health={"reset": True, "policyConfigMap": "default/faults"})
        flags = {
            "--kubeconfig": live.plane.kubeconfig,
            "--node-name": "n",
            "--config": machine.root / "agent.yaml",
            "--simulate": machine.root / "devices.yaml",
            "--dev-dir": machine.root / "dev",
            "--state-dir": machine.kubelet.state_dir,
            "--plugin-dir": machine.kubelet.directory,
            "--cdi-dir": machine.kubelet.spec_dir,
            "--listen": f"127.0.0.1:{free_port()}",
        }
        command = [sys.executable, "-m", "moorage", "agent", *(f"{flag}={value}" for flag, value in flags.items())]
        agent = live.plane.processes.start("agent", command)
        try:
            yield machine
        finally:
            agent.stop()
            live.close(GANGS)
            live.remove(CONFIG_MAPS, "faults")
            live.call("DELETE", CONFIG_MAPS.path("kube-system", "moorage-scheduler-brake"))


async def test_a_fault_moves_one_member_within_its_rack_and_the_device_is_reset_and_reopened(live, machine):
    def annotation(key):
        return live.get(NODES, "n")["metadata"].get("annotations", {}).get(key, "")

    def add(name):
        live.add(member("train", name, 2, 1, topology=IN_ONE_RACK))

    async def run(name):
        await eventually(lambda: live.get(PODS, name)["spec"].get("nodeName"))
        pod = live.get(PODS, name)
        assert pod["spec"]["nodeName"] == "n"
        await machine.kubelet.admit(pod["metadata"]["uid"], {"main": {GPU: 1}}, {})
        await machine.kubelet.start_container(pod["metadata"]["uid"], "main")
        return shares_of(pod)["main"][0][0]

    def all_open():
        return annotation(INVENTORY) and "closed" not in annotation(INVENTORY)

    live.start()
    await eventually(all_open)
    await eventually(lambda: machine.kubelet.slots.get(GPU))  # They are offered only once the inventory is stored.
    add("train-0")
    add("train-1")
    bad, good = await run("train-0"), await run("train-1")
    live.add(node("elsewhere", 1, labels={RACK: "far"}))

    machine.describe(machine="a100", faults=[{"device": bad, "code": "Xid-48", "once": True}])
    await eventually(lambda: "deletionTimestamp" in live.get(PODS, "train-0")["metadata"])
    add("train-2")  # While the evicted pod still stands, so that the device cannot have been cured yet.
    assert await run("train-2") not in (bad, good)
    live.remove(PODS, "train-0")
    await eventually(lambda: "DeviceResetSucceeded" in annotation(health.REPORT) and all_open())
    assert "deletionTimestamp" not in live.get(PODS, "train-1")["metadata"]
    assert health.read_report(annotation(health.REPORT)).devices[bad].resets_left == 2
