"""Nodes with real agents, whose devices fail, vanish and are reset while pods come and go."""

import itertools
import tempfile
from collections import defaultdict
from pathlib import Path

from moorage.dialects import health
from moorage.kube.resources import CONFIG_MAPS, NODES, PODS
from moorage.model.health import Action, Order, Orders
from tests.simulation.accounts import node_of
from tests.simulation.live import FLEET, NAMESPACE, STRAY
from tests.simulation.live.hardware import AILMENTS, POLICY
from tests.simulation.live.machine import Machine
from tests.simulation.live.prognosis import devices_of, inventory_of, leaks, misjudged, stuck_pods
from tests.simulation.part import Part
from tests.simulation.parts.schedulers import Schedulers
from tests.support.manifests import GRANT, grant, pod

_SHAPES = [(1,), (1,), (2,), (1, 16000), (1, 16000), (1, 30000)]
_MOST_PODS = 5
_MEMORY = Path("/dev/shm")  # An agent syncs each file that it writes.


class Agents(Part):
    def __init__(self, run):
        super().__init__(run)
        self.machines = {}
        self._rng = run.random("agents")
        self._serial = itertools.count(1)
        self._pods = []  # The names of those that it made.
        self._repaired = set()  # These fail no more, since an order to clear them may still be on its way.
        self._closures = {}  # By device that is closed: the reasons given since it was last open.
        self._past_closures = defaultdict(set)
        self._known_closed = {}  # By pod.
        self._directory = None

    def set_up(self):
        if not self.run.trait("agents", self.run.seed % 2 == 1):
            return
        self.run.count("runs with agents")
        self._directory = tempfile.TemporaryDirectory(prefix="moorage-", dir=_MEMORY if _MEMORY.is_dir() else None)
        metadata = {"name": "moorage-fault-policy", "namespace": "kube-system"}
        self.api.put(CONFIG_MAPS, {"metadata": metadata, "data": {"policy.yaml": POLICY}})
        for number in range(self._rng.choice([1, 1, 1, 2])):
            name = f"machine{number}"
            self.machines[name] = Machine(self.run, name, Path(self._directory.name, name), self._meddle)
            # Between reading its node and publishing its first inventory.
            if self.run.trait("starts_cut_off", self._rng.random() < 0.3):
                self.run.later(0.5, self.machines[name].agent.partition, 4)
        for _ in range(3):
            self._add_pod()

    def actions(self):
        weights = {
            self._add_pod: 2,
            self._end_pod: 1.5,
            self._land_stray: 1,
            self._crash_container: 1,
            self._fail_device: 3,
            self._lose_device: 0.4,
            self._give_order: 0.6,
            self._kill_agent: 0.4,
            self._reboot: 0.2,
        }
        return weights if self.machines else {}

    def check(self, change):
        for machine in self.machines.values():
            machine.see(change)
        if change.plural == "nodes" and change.new and (machine := self.machines.get(change.new["metadata"]["name"])):
            self._see_node(machine)
        elif (
            change.plural == "pods"
            and self.machines
            and change.new
            and change.new["metadata"]["namespace"] == NAMESPACE
        ):
            self._see_pod(change.old, change.new, change.writer)

    def unsettled(self):
        for machine in self.machines.values():
            yield from stuck_pods(machine, pods := self._pods_on(machine))
            yield from misjudged(machine, pods)

    def clear(self):
        for name in self._live_pods():
            self.api.delete(PODS, name, NAMESPACE)

    def leftovers(self):
        for machine in self.machines.values():
            yield from misjudged(machine, [])
            yield from leaks(machine)

    def close(self):
        if self._directory:
            self._directory.cleanup()

    def _see_node(self, machine):
        if permit := machine.annotations.get(health.RESET_PERMIT):
            machine.permits.add(permit)
        for id, device in inventory_of(machine).items():
            if why := device.get("closed"):
                self._closures.setdefault(id, set()).add(why)
            else:
                self._past_closures[id].update(self._closures.pop(id, ()))

    def _see_pod(self, old, new, writer):
        """A bind in doubt is repeated whatever has happened since, so only what was known before the pod counts."""
        name = new["metadata"]["name"]
        if not old:
            self._known_closed[name] = dict(self._closures_seen())
        elif not node_of(old) and node_of(new) in self.machines:
            if GRANT not in new["metadata"]["annotations"]:
                self.run.fail("bound-without-grant", f"{name} is bound to {node_of(new)}")
                return
            for id in devices_of(new):
                if (closure := self._known_closed[name].get((writer, id))) and closure is self._closures.get(id):
                    self.run.fail("closed-device-granted", f"{name} gets {id}, which {writer} had seen closed")

    def _closures_seen(self):
        """Those that the leader's watch has brought it. A reason that was given before may be old news."""
        for replica in self.run.part(Schedulers).replicas:
            term = replica.program and replica.program.current_term()
            books = filter(None, map(term.engine.ledger.nodes.get, self.machines)) if term else ()
            for device in (device for book in books for device in book.node.devices):
                if device.closed in self._closures.get(device.id, set()) - self._past_closures[device.id]:
                    yield (replica.process.name, device.id), self._closures[device.id]

    def _pods_on(self, machine):
        return [each for each in self.api.stored(PODS).values() if node_of(each) == machine.node]

    def _live_pods(self):
        self._pods = [name for name in self._pods if (NAMESPACE, name) in self.api.stored(PODS)]
        return list(self._pods)

    def _machine(self):
        return self._rng.choice(list(self.machines.values()))

    def _put_pod(self, kind, *shape, **fields):
        name = f"{kind}-{next(self._serial)}"
        manifest = pod(name, *shape, status={"phase": "Pending"}, **fields)
        manifest["metadata"] |= {"namespace": NAMESPACE, "uid": name}
        self._pods.append(name)
        self.api.put(PODS, manifest)

    def _add_pod(self):
        if len(self._live_pods()) >= _MOST_PODS:
            self._end_pod()
        selector = FLEET | {"kubernetes.io/hostname": self._machine().node}
        self._put_pod("tenant", *self._rng.choice(_SHAPES), nodeSelector=selector)

    def _end_pod(self):
        if pods := self._live_pods():
            end = self.api.remove if self._rng.random() < 0.3 else self.api.delete
            end(PODS, self._rng.choice(pods), NAMESPACE)

    def _land_stray(self, machine=None):
        """A bind that outlasted the lease's margin. Nothing in Kubernetes stops it, so the node must."""
        machine = machine or self._machine()
        if (hardware := machine.hardware).watched:
            ailing = [device for device in hardware.devices if hardware.faults[device]]
            device = self._rng.choice(sorted(hardware.resetting) or [*hardware.devices, *ailing])
            self.run.count("pods: stray bind", device)
            shares = grant(main=[(device, 30000, 0)])
            self._put_pod("stray", 1, 30000, nodeName=machine.node, labels={STRAY: "true"}, annotations=shares)

    def _meddle(self, machine):
        """Chance alone seldom strikes in the few seconds that a reset takes."""
        if self.run.stormy and (act := self._rng.choice([self._land_stray, self._land_stray, self._kill_agent, None])):
            self.run.later(self._rng.uniform(0, 1), act, machine)

    def _crash_container(self):
        if (machine := self._machine()).containers:
            machine.crash(self._rng.choice(list(machine.containers)))

    def _crash_users(self, device):
        for machine in self.machines.values():
            for uid in [uid for uid, container in machine.containers.items() if device in container.devices]:
                machine.crash(uid)

    def _victim(self):
        hardware = self._machine().hardware
        device = self._rng.choice(hardware.devices)
        return (hardware, device) if hardware.watched and device not in self._repaired else (None, "")

    def _fail_device(self):
        hardware, device = self._victim()
        codes = self.run.trait("ailments", list(AILMENTS))
        [code] = self._rng.choices(codes, [3 if AILMENTS[each].curable else 1 for each in codes])
        if hardware:
            self.run.count(f"devices: fault {code}", device)
            hardware.fail(device, code)
            if self._rng.random() < 0.5:
                self.run.later(0.1, self._crash_users, device)
            if not AILMENTS[code].once and self._rng.random() < 0.2:
                self.run.later(self._rng.uniform(0, 10), hardware.recover, device, code)

    def _lose_device(self):
        hardware, device = self._victim()
        if hardware and not hardware.lost:  # When none answers, the agent blames the driver.
            self.run.count("devices: lost", device)
            hardware.lost.add(device)
            if self._rng.random() < 0.5:
                self.run.later(self._rng.uniform(1, 60), hardware.lost.discard, device)

    def _give_order(self):
        machine = self._machine()
        device, action = self._rng.choice(machine.hardware.devices), self._rng.choice(list(Action))
        self.run.count(f"devices: order to {action}", device)
        if action is Action.CLEAR:
            self._repaired.add(device)
            machine.hardware.repair(device)
        given = health.read_orders(machine.annotations.get(health.ORDERS, "")).once
        orders = Orders(once=(*given, Order(number=len(given) + 1, device=device, action=action)))
        self.api.patch(NODES, machine.node, {"metadata": {"annotations": {health.ORDERS: health.write(orders)}}})

    def _kill_agent(self, machine=None):
        machine = machine or self._machine()
        self.run.count("fault: crash", machine.agent.name)
        machine.agent.crash(self._rng.uniform(0.2, 5))

    def _reboot(self):
        self.run.count("fault: reboot", (machine := self._machine()).node)
        machine.reboot(self._rng.uniform(2, 15))
