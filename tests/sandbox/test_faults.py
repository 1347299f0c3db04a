"""Injected faults, healed by the agent's health service and a real scheduler on a real API server."""

import asyncio
import sys
from subprocess import PIPE

import pytest

from moorage.cli.device_orders import give_order, survey
from moorage.dialects import native
from moorage.kube.resources import NODES, PODS
from moorage.model.errors import InvalidInput
from moorage.model.health import Phase
from moorage.sandbox import audit, workload
from moorage.sandbox.faults import FAULTS, Injection, inject
from moorage.sandbox.fleet import RACK, racked_fleet
from moorage.sandbox.fleet_names import FaultKind, Fleet
from moorage.sandbox.kubelet import Node
from moorage.sandbox.lifecycle import Pod
from moorage.sandbox.sandbox import Sandbox


async def fault(box, *arguments):
    argv = (sys.executable, "-m", "moorage", "sandbox", "fault", *arguments, "--kubeconfig", box.kubeconfig)
    child = await asyncio.create_subprocess_exec(*argv, stdout=PIPE)
    output, _ = await child.communicate()
    assert child.returncode == 0
    return output.decode()


async def annotations(box, node):
    return (await box.client.get(NODES, node, type=Node)).metadata.annotations


async def until_devices(box, node, condition):
    async def holds():
        devices, _ = native.read_inventory((await annotations(box, node))[native.INVENTORY])
        return condition(list(devices))

    assert await box.wait_for(holds, seconds=60), await annotations(box, node)


async def until_told(box, node, condition):
    async def holds():
        return condition(await survey(box.client, node, everything=False))

    assert await box.wait_for(holds, seconds=60), await annotations(box, node)


async def test_a_gang_is_repaired_in_its_rack_and_the_device_is_reset(binaries):
    fleet = racked_fleet(4)
    racks = {node.name: node.labels[RACK] for node in fleet}
    items = [
        workload.Item(name="gang", cpus=1, gpus=1, replicas=3, gang=True),
        workload.Item(name="neighbour", cpus=1, gpus=1),
        workload.Item(name="plain", cpus=1),
    ]
    async with Sandbox(binaries, fleet) as box:
        for item in items:
            await workload.submit(box.client, item)
        before = await audit.settled_pods(box, items)
        member = next(pod for pod in before if pod.metadata.labels[workload.ITEM] == "gang")
        node, device = member.spec.node_name, audit.device_of(member)

        assert f"{device} on {node} now has the fault ecc-uncorrected" in await fault(box, "device", node, device)

        successor = await audit.await_healing(box, before, member)
        assert racks[successor.spec.node_name] == racks[node]
        assert audit.device_of(successor) != device
        assert audit.violations(items, fleet, await box.client.list(PODS, type=Pod)) == []
        await until_devices(box, node, lambda devices: all(one.healthy and not one.closed for one in devices))


async def test_each_kind_of_fault_shows_and_lifts_and_orders_are_obeyed(binaries):
    async with Sandbox(binaries, racked_fleet(4, Fleet.MIXED), controllers=False) as box:
        await fault(box, "network", "node-03", "1")
        await until_devices(box, "node-03", lambda all_: [one.index for one in all_ if not one.networked] == [1])
        await until_devices(box, "node-03", lambda all_: not any(one.closed or one.evict for one in all_))
        assert "no longer has the fault link-down" in await fault(box, "network", "node-03", "--lift")
        await until_devices(box, "node-03", lambda devices: all(one.networked for one in devices))

        await inject(box.client, Injection(kind=FaultKind.RACK, target="rack-2"))
        for node in ("node-03", "node-04"):
            await until_devices(box, node, lambda devices: all(one.evict and not one.healthy for one in devices))
        await inject(box.client, Injection(kind=FaultKind.NODE, target="node-04", lift=True))
        await until_devices(box, "node-04", lambda devices: all(one.healthy and not one.closed for one in devices))

        await give_order(box.client, "node-02", "5", "cordon", "")
        await until_devices(box, "node-02", lambda devices: [one.index for one in devices if one.closed] == [5])
        await give_order(box.client, "node-04", "0", "reset", "")
        await inject(box.client, Injection(kind=FaultKind.DEVICE, target="node-01", device="0", incurable=True))
        await until_told(box, "node-04", lambda told: any(each.kind == "DeviceResetSucceeded" for each in told.history))
        await until_told(box, "node-01", lambda told: [row.phase for row in told.devices] == [Phase.NEEDS_PERSON])

        await box.client.patch(NODES, "node-03", {"metadata": {"annotations": {FAULTS: "["}}})

        async def complains():
            return "last good faults stay" in (await annotations(box, "node-03")).get(native.AGENT_NOTICE, "")

        assert await box.wait_for(complains, seconds=60)
        await box.client.create(NODES, {"metadata": {"name": "real"}})
        for kind, target, rest, message in (
            (FaultKind.NODE, "node-03", {}, "is garbled"),
            (FaultKind.NODE, "real", {}, "not of a sandbox's fleet"),
            (FaultKind.NODE, "absent", {}, "there is no node 'absent'"),
            (FaultKind.NODE, "node-01", {"device": "0"}, "takes none"),
            (FaultKind.NODE, "node-01", {"code": ""}, "--code must be"),
            (FaultKind.RACK, "rack-9", {}, "no simulated node is in the rack"),
            (FaultKind.DEVICE, "node-01", {}, "needs the device's id"),
            (FaultKind.DEVICE, "node-01", {"device": "8"}, "no device with the id or index '8'"),
        ):
            with pytest.raises(InvalidInput, match=message):
                await inject(box.client, Injection(kind=kind, target=target, **rest))
