"""Nodes that have no agent, with their kubelets and HAMi's device plugin, and the collector of orphaned pods."""

import math
from typing import NamedTuple

from moorage.kube.resources import NODES, PODS
from tests.simulation.accounts import has_ended, is_leaving, node_of
from tests.simulation.part import Part, Problem
from tests.simulation.parts.schedulers import Schedulers
from tests.simulation.services import Process
from tests.simulation.weather import LONGEST_REQUEST_DELAY_SECONDS
from tests.support.gangs import RACK
from tests.support.hami import LOCK, hami_node
from tests.support.manifests import exited, node

PLAIN = {"simulation/fleet": "plain"}
MODELS = {"NVIDIA Z1": 16000, "NVIDIA Z2": 32000}


class _Lock(NamedTuple):
    text: str
    taker: Process
    term: object
    taken_at: float

    def may_be_stranded(self, node):
        """Its taker's term has ended, or a request to set or clear it met a fault. The next pod takes it over."""
        faulted_at = self.taker.wire.faulted_at.get(f"/api/v1/nodes/{node}", -math.inf)
        deposed = self.taker.killed or self.taker.program.current_term() is not self.term
        return deposed or faulted_at >= self.taken_at - LONGEST_REQUEST_DELAY_SECONDS


class Fleet(Part):
    """It plays kubelet only on its own nodes, whose names start with "rack"."""

    def __init__(self, run):
        super().__init__(run)
        self._nodes = {}  # As each is when it joins.
        self._locks_owed = {}  # By node: those that the scheduler must follow with a bind, or clear.

    def set_up(self):
        rng = self._rng = self.run.random("fleet")
        self._locking, self._mixed = self.run.trait("node_locks", rng.random() < 0.25), rng.random() < 0.4
        self._slowest_seconds = self.run.trait("kubelet_seconds", rng.choice([0.1, 3, 12]))
        sizes = self.run.trait("racks", [rng.randint(1 + (not index), 3) for index in range(rng.randint(1, 2))])
        racks = {f"rack{index}": size for index, size in enumerate(sizes)}
        self._nodes = {f"{rack}-n{n}": self._draw(rack, n) for rack, size in racks.items() for n in range(size)}
        for manifest in self._nodes.values():
            if rng.random() < 0.9:
                self.api.put(NODES, manifest)

    def actions(self):
        unrest = self._rng.choice([0, 0.4, 1])
        return {self._leave_or_join: unrest, self._cordon_or_uncordon: unrest}

    def open_nodes(self):
        """The names of those that take pods, by rack."""
        racks = {}
        for name in self._nodes:
            if (stored := self._stored(name)) and not stored["spec"].get("unschedulable"):
                racks.setdefault(rack_of(name), []).append(name)
        return racks

    def check(self, change):
        old, new = change.old, change.new
        if change.plural == "nodes" and _lock_on(old) != _lock_on(new):
            self._see_lock((new or old)["metadata"]["name"], _lock_on(new), change.writer)
        if change.plural == "nodes" and not new:
            for pod in self.api.stored(PODS).values():
                if node_of(pod) == old["metadata"]["name"] in self._nodes:
                    self._soon(self._collect, pod)
        elif change.plural == "pods" and old and new and node_of(new) in self._nodes:
            if not node_of(old):
                self.run.totals["binds"] += 1
                if (lock := self._locks_owed.get(node_of(new))) and lock.text.endswith(_as_holder(new)):
                    del self._locks_owed[node_of(new)]
                self._soon(self._start, new)
            elif is_leaving(new) and not is_leaving(old):
                self.run.totals["evictions"] += bool(change.writer)
                self._soon(self._stop, new)

    def unsettled(self):
        for pod in self.api.stored(PODS).values():
            if node_of(pod) in self._nodes and (is_leaving(pod) or not pod["status"].get("phase")):
                yield Problem("never-quiet", f"pod {pod['metadata']['name']} is starting or stopping")

    def leftovers(self):
        for name, lock in self._locks_owed.items():
            if not lock.may_be_stranded(name):
                yield Problem("lock-leaked", f"node {name} is locked for a pod that never came: {lock.text}")

    def _see_lock(self, name, text, writer):
        self._locks_owed.pop(name, None)
        self.run.totals["node locks"] += bool(text)
        for process in (replica.process for replica in self.run.part(Schedulers).replicas):
            if text and process and process.name == writer and (term := process.program.current_term()):
                self._locks_owed[name] = _Lock(text, process, term, self.run.clock.monotonic())

    def _draw(self, rack, index):
        rng, name = self._rng, f"{rack}-n{index}"
        slots, cpus = rng.choice([3, 10]), self.run.trait("cpus", rng.choice([8, 32, 32]))
        fields = {"slots": slots, "cpu": cpus, "labels": PLAIN | {RACK: rack}}
        if self._locking and rng.random() < 0.7:
            return hami_node(name, rng.choice([1, 2, 4]), **fields)
        model = rng.choice(list(MODELS)[: 1 + self._mixed])
        return node(name, rng.choice([1, 2, 4, 4]), MODELS[model], model=model, **fields)

    def _stored(self, name):
        return self.api.stored(NODES).get(("", name))

    def _leave_or_join(self):
        absent = [name for name in self._nodes if not self._stored(name)]
        if self._stored(name := self._rng.choice([*self._nodes, *absent, *absent])):
            self.api.remove(NODES, name)
        else:
            self.api.put(NODES, self._nodes[name])

    def _cordon_or_uncordon(self):
        if stored := self._stored(name := self._rng.choice(list(self._nodes))):
            self.api.patch(NODES, name, {"spec": {"unschedulable": not stored["spec"].get("unschedulable")}})

    def _soon(self, step, pod):
        metadata = pod["metadata"]

        def if_it_exists():
            current = self.api.stored(PODS).get((metadata["namespace"], metadata["name"]))
            if current and current["metadata"]["uid"] == metadata["uid"]:
                step(current)

        self.run.later(self._slowest_seconds * self._rng.random() ** 2, if_it_exists)

    def _start(self, pod):
        if (stored := self._stored(node_of(pod))) is None:
            self._collect(pod)
            return
        if _lock_on(stored).endswith(_as_holder(pod)):
            self.api.patch(NODES, node_of(pod), {"metadata": {"annotations": {LOCK: None}}})
        if not has_ended(pod):
            inits = [init["name"] for init in pod["spec"].get("initContainers", ())]
            self._set_status(pod, {"phase": "Running"} | (exited(*inits) if inits else {}))

    def _stop(self, pod):
        if not has_ended(pod) and self._rng.random() < 0.5:
            self._set_status(pod, {"phase": self._rng.choice(["Succeeded", "Failed"])})
        self._remove(pod)

    def _collect(self, pod):
        if not self._stored(node_of(pod)):
            self._remove(pod)

    def _set_status(self, pod, status):
        self.api.patch(PODS, pod["metadata"]["name"], {"status": status}, pod["metadata"]["namespace"])

    def _remove(self, pod):
        self.api.remove(PODS, pod["metadata"]["name"], pod["metadata"]["namespace"])


def _lock_on(node):
    return node["metadata"].get("annotations", {}).get(LOCK, "") if node else ""


def _as_holder(pod):
    return ",{namespace},{name}".format(**pod["metadata"])


def rack_of(node_name):
    return node_name.partition("-")[0]
