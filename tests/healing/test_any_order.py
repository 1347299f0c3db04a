"""Faults, binds, restarts and resets in any order, between the real scheduler and real agents."""

import asyncio
import contextlib
import json
import random
from collections import Counter

import pytest

from moorage.dialects import health
from moorage.kube.resources import CONFIG_MAPS, NODES, PODS
from moorage.kube.transport import HttpStream
from moorage.model.health import Action, Level, Order, Orders
from moorage.scheduler.healing.limits import Limits
from tests.healing.machines import Machine
from tests.support.manifests import GRANT, INVENTORY, pod, shares_of
from tests.support.world import simulated

STEPS = 250
# A second Xid-48 on a device quarantines it.
CODES = ("Xid-48", "Xid-48", "Xid-119", "row-remap-pending", "Xid-31")
POLICY = "reset: {idleSeconds: 1, attempts: 5}"
BRAKE = Limits(window_seconds=10)  # So that it soon lets more happen.


class Witness:
    """Reads the schedulers' traffic, so that what they have seen does not rest on their own books."""

    def __init__(self, clock, tally):
        self.violations = []
        self._clock, self._tally = clock, tally
        self._quarantined = {}  # Since when, and the node's last order then, by node and device.

    def tap(self, wire):
        send, stream = wire.send, wire.stream
        sent = set()

        async def tapped_send(request):
            # A bind in doubt is repeated, since the first may land anyway. That is no new grant.
            if "/binding" in request.path and request.body not in sent:
                sent.add(request.body)
                self._see_binding(json.loads(request.body))
            response = await send(request)
            if request.method == "GET" and request.path.partition("?")[0] == NODES.path():
                for node in json.loads(response.body).get("items", ()):
                    self._see_node(node)
            return response

        @contextlib.asynccontextmanager
        async def tapped_stream(request):
            async with stream(request) as opened:

                async def read():
                    lines = await opened.read()
                    for event in map(json.loads, lines.splitlines()):
                        if event["type"] in ("ADDED", "MODIFIED"):
                            self._see_node(event["object"])
                    return lines

                yield HttpStream(opened.response, read) if request.path.startswith(NODES.path()) else opened

        wire.send, wire.stream = tapped_send, tapped_stream

    def _see_node(self, node):
        """Only an operator's order ends a quarantine here, whatever a restarted agent may publish."""
        name, report = node["metadata"]["name"], health.read_report(annotations(node).get(health.REPORT, ""))
        now = {id for id, told in report.devices.items() if any(one.level is Level.QUARANTINE for one in told.faults)}
        orders = health.read_orders(annotations(node).get(health.ORDERS, "")).once
        known = self._quarantined.setdefault(name, {})
        for order in orders:
            ended = order.action is Action.CLEAR and order.device in known and order.device not in now
            if ended and known[order.device][1] < order.number <= report.last_order:
                del known[order.device]
        for device in now - known.keys():
            known[device] = (self._clock.monotonic(), report.last_order)
            self._tally["quarantines"] += 1

    def _see_binding(self, binding):
        now, known = self._clock.monotonic(), self._quarantined.get(binding["target"]["name"], {})
        self._tally["binds beside a quarantine"] += bool(known)
        for device, *_ in shares_of(binding)["main"]:
            if device in known and known[device][0] < now:
                self.violations.append(f"at {now}: {binding['metadata']['name']} is granted the quarantined {device}")


def annotations(manifest):
    return manifest["metadata"].setdefault("annotations", {})


class Story:
    def __init__(self, world, seed, root):
        self.world, self.rng, self.tally = world, random.Random(seed), Counter()
        metadata = {"name": "moorage-fault-policy", "namespace": "kube-system"}
        world.api.put(CONFIG_MAPS, {"metadata": metadata, "data": {"policy.yaml": POLICY}})
        self.machines = {name: Machine(world, self.rng, self.tally, name, root / name) for name in ("m", "n")}
        self.witness = Witness(world.clock, self.tally)
        self._start_scheduler()

    def _start_scheduler(self):
        self.tally["schedulers"] += 1
        self.replica = self.world.standby(f"scheduler-{self.tally['schedulers']}", brake=BRAKE)
        self.witness.tap(self.replica.wire)

    def violations(self):
        return [*self.witness.violations, *(each for one in self.machines.values() for each in one.violations)]

    async def step(self):
        acts = {
            self.add_pod: 30,
            self.end_pod: 14,
            self.fail_device: 8,
            self.give_order: 3,
            self.delay_bind: 5,
            self.disturb_wire: 6,
            self.mend_wires: 10,
            self.restart_agent: 2,
            self.restart_scheduler: 1,
        }
        [act] = self.rng.choices(list(acts), list(acts.values()))
        await act(self.rng.choice(list(self.machines.values())))
        await self.world.clock.sleep(self.rng.choice([0.01, 0.3, 1, 2]))
        for machine in self.machines.values():
            if machine.resetting and self.rng.random() < 0.3:
                self.land_old_bind(machine)
        await self.play_kubelets()

    def land_old_bind(self, machine):
        """As from a deposed leader, at the worst moment: chance alone seldom delays a bind into a reset."""
        self.tally["binds during a reset"] += 1
        name = f"late-{self.tally['binds during a reset']}"
        share = {"id": self.rng.choice(sorted(machine.resetting)), "memoryMiB": 1000, "cores": 0}
        grant = json.dumps({"version": 1, "containers": {"main": [share]}})
        self.world.add(pod(name, 1, 1000, nodeName=machine.name, annotations={GRANT: grant}))

    async def play_kubelets(self):
        for each in self.world.api.all(PODS):
            if (machine := self.machines.get(each["spec"].get("nodeName"))) and self.rng.random() < 0.5:
                if "deletionTimestamp" not in each["metadata"]:
                    await machine.start_container(each)
                elif self.rng.random() < 0.3:
                    self.tally["evictions"] += 1
                    self._remove(each)

    def _remove(self, manifest):
        uid, machine = manifest["metadata"]["uid"], self.machines.get(manifest["spec"].get("nodeName"))
        self.world.api.remove(PODS, manifest["metadata"]["name"])
        if machine and uid in machine.computing and self.rng.random() < 0.3:  # By force, so its process lingers.
            asyncio.get_running_loop().call_later(self.rng.uniform(1, 15), machine.containers.pop, uid, None)
        elif machine:
            machine.containers.pop(uid, None)

    async def add_pod(self, _machine):
        if len(pods := self.world.api.all(PODS)) >= 8:
            self._remove(pods[0])
        self.tally["pods"] += 1
        manifest = pod(name := f"pod-{self.tally['pods']}", *self.rng.choice([(1,), (2,), (1, 8000), (1, 8000)]))
        manifest["metadata"]["uid"] = name
        self.world.add(manifest)
        if self.rng.random() < 0.5:
            for machine in self.machines.values():
                machine.computing.add(name)

    async def end_pod(self, _machine):
        if pods := self.world.api.all(PODS):
            self._remove(self.rng.choice(pods))

    async def fail_device(self, machine):
        machine.fail(self.rng.choice(machine.devices), self.rng.choice(CODES))

    async def give_order(self, machine):
        manifest = self.world.api.get(NODES, machine.name)
        given = health.read_orders(annotations(manifest).get(health.ORDERS, "")).once
        order = Order(number=len(given) + 1, device=self.rng.choice(machine.devices), action=self.rng.choice([*Action]))
        annotations(manifest)[health.ORDERS] = health.write(Orders(once=(*given, order)))
        self.world.api.put(NODES, manifest)

    async def delay_bind(self, machine):
        self.replica.wire.apply_late(self.rng.uniform(1, 20), method="POST", path="/binding")
        await self.add_pod(machine)

    async def disturb_wire(self, machine):
        wire = self.rng.choice([machine.wire, self.replica.wire])
        wire.hold(self.rng.choice([NODES, PODS]))
        if self.rng.random() < 0.2:
            wire.break_watches()

    async def mend_wires(self, machine):
        for wire in (machine.wire, self.replica.wire):
            wire.release()

    async def restart_agent(self, machine):
        self.tally["agent restarts"] += 1
        await machine.restart(reboot=self.rng.random() < 0.2)

    async def restart_scheduler(self, _machine):
        await self.rng.choice([self.replica.kill, self.replica.stop])()
        self._start_scheduler()


@pytest.mark.parametrize("seed", range(3))
@simulated
async def test_no_device_in_use_is_reset_and_none_that_was_seen_quarantined_is_granted(world, seed, tmp_path):
    story = Story(world, seed, tmp_path)
    # Until it has an inventory, a node passes for one with the vendor's own plugin, and its pods get no grant.
    await world.until(lambda: all(INVENTORY in annotations(node) for node in world.api.all(NODES)))
    for _ in range(STEPS):
        await story.step()
        assert story.violations() == []
    for needed in ("starts", "evictions", "binds during a reset", "agent restarts", "binds beside a quarantine"):
        assert story.tally[needed], f"the story had no {needed}"
