"""Two replicas of the real assembler, and Instances whose members die and are replaced."""

import itertools

from moorage.assembler.service import Assembler
from moorage.assembler.settings import Settings
from moorage.dialects.instances import keys
from moorage.kube.resources import INSTANCES, NODES, PODS
from tests.simulation.accounts import has_ended, is_leaving
from tests.simulation.live import FLEET, NAMESPACE
from tests.simulation.live.kubelet import Kubelet, address_of
from tests.simulation.live.launcher import Launcher
from tests.simulation.part import Part, Problem
from tests.simulation.parts.agents import Agents
from tests.support.instances import instance
from tests.support.manifests import node, pod

_INDEX = "batch.kubernetes.io/job-completion-index"
_RESTART = {"budget": 1000, "maxBackoffSeconds": 4}


class Instances(Part):
    """It is the pods' owner too. They go to the agents' nodes as well as to its own, so a device fault can end one."""

    def __init__(self, run):
        super().__init__(run)
        self.replicas = []
        self._rng = run.random("instances")
        self._serial = itertools.count(1)
        self._hosts, self._kubelets = [], {}
        self._sizes = {}  # By instance, for as long as its pods are replaced.
        self._pods = {}  # The latest name, by instance and index.
        self._launchers = {}  # All that ever ran, by name.
        self._stored = {}  # The seats of each run that was stored as started.
        self._ranks = {}  # The launcher that was given it, by run and rank.

    def set_up(self):
        if not self.run.trait("instances", self.run.seed % 4 >= 2):  # So a quarter of the runs have agents too.
            return
        self.run.count("runs with instances")
        self.replicas = [self.run.start(f"assembler-{letter}", _assembler) for letter in "ab"]
        for name in ("host0", "host1"):
            self._hosts.append(Kubelet(self.run, name))
            self.api.put(NODES, node(name, 4, model="Z9", labels=FLEET))
        self._kubelets = {each.node: each for each in (*self._hosts, *self.run.part(Agents).machines.values())}
        for kubelet in self._kubelets.values():
            kubelet.programs = self._launch
        self._sizes = dict(zip(("llm", "twin"), self._rng.choice([(2,), (2,), (3,), (2, 1)]), strict=False))
        for name, size in self._sizes.items():
            self._put_instance(name)
            for index in range(size):
                self._put_pod(name, index)

    def actions(self):
        weights = {
            self._delete_member: 0.6,
            self._crash_container: 0.8,
            self._fail_engine: 1,
            self._fail_probes: 0.5,
            self._cut_off: 0.5,
            self._delete_instance: 0.3,
            self._kill_leader: 0.8,
        }
        return weights if self.replicas else {}

    def check(self, change):
        for host in self._hosts:
            host.see(change)
        stored = change.new or change.old
        if stored["metadata"].get("namespace") != NAMESPACE:
            return
        if change.plural == "instances" and change.old and change.new:
            self._see_status(change.new, change.old.get("status", {}), change.new.get("status", {}))
        elif change.plural == "pods" and (not change.new or is_leaving(stored) or has_ended(stored)):
            self.run.later(self._rng.uniform(0.1, 3), self._replace, stored)

    def ordered(self, launcher, start):
        """At the moment when an assembler answers with it."""
        self.run.count("instances: start order", f"{start.run} rank {start.node_rank} for {launcher.name}")
        variables, run, rank = start.processes[0].environment, start.run, start.node_rank
        world = int(variables["MOORAGE_NODE_COUNT"]), variables["MOORAGE_MASTER_ADDR"]
        if (holder := self._ranks.setdefault((run, rank), launcher)) is not launcher:
            self.run.fail("shared-rank", f"{holder.name} and {launcher.name} both have rank {rank} of {run}")
        elif not (seats := self._stored.get(run)) or seats[rank : rank + 1] != [launcher]:
            self.run.fail("start-not-stored", f"{launcher.name} has rank {rank} of {run}, which no status said")
        elif world != (len(seats), address_of(seats[0].pod)):
            self.run.fail("members-disagree", f"{launcher.name} has {world} for the size and master of {run}")

    def unsettled(self):
        for name, size in self._sizes.items():
            pods = [self.api.stored(PODS).get((NAMESPACE, self._pods[name, index])) for index in range(size)]
            launchers = [each and self._launcher_in(each) for each in pods]
            stored = self.api.stored(INSTANCES).get((NAMESPACE, name))
            routed = self._routed(name)
            if not (stored and all(launchers)):  # An agent may keep one from starting. The agents' checks judge that.
                if stored and not all(each and each["spec"].get("nodeName") for each in pods):
                    yield Problem("instance-not-running", f"{name} has a pod that is not placed")
                leaders = []
            else:
                status, run = stored.get("status", {}), _run_of(stored)
                if status.get("phase") != "Running" or any(not e.engine or e.engine.run != run for e in launchers):
                    yield Problem("instance-not-running", f"{name} is complete, and has the status {status}")
                    continue
                leaders = [each.pod["metadata"]["name"] for each in launchers if each.engine.node_rank == 0]
            # Silence counts only while another member is heard.
            if routed != (leaders, leaders) and (any(launchers) or not stored):
                yield Problem("wrong-routes", f"{name} has the labelled and ready pods {routed}, not {leaders}")

    def clear(self):
        sizes, self._sizes = self._sizes, {}
        for name in sizes:
            if (NAMESPACE, name) in self.api.stored(INSTANCES):
                self.api.remove(INSTANCES, name, NAMESPACE)
        if sizes:
            self._dismiss(list(sizes))

    def leftovers(self):
        for name, launcher in self._launchers.items():
            if launcher.engine:
                yield Problem("engine-outlives-instance", f"{name} still runs {launcher.engine.run}")

    def _dismiss(self, names):
        """The pods go only once their engines have."""
        if any(self.leftovers()):
            self.run.later(2, self._dismiss, names)
        else:
            for member in [member for name in names for member in self._members(name)]:
                self.api.delete(PODS, member["metadata"]["name"], NAMESPACE)

    def _see_status(self, stored, old, new):
        run, phase = _run_of(stored), new.get("phase")
        if phase == old.get("phase") and new.get("generation") == old.get("generation"):
            return
        self.run.count(f"instances: {phase}", run)
        if phase in ("Starting", "Running") and self.run.stormy and self._rng.random() < 0.4:
            self.run.later(2 * self._rng.random() ** 2, self._meddle)
        if phase == "Starting":
            seats = self._stored[run] = [self._launchers[seat.rpartition("/")[2]] for seat in new["seats"]]
            for launcher in (each for each in seats if each.engine):
                self.run.fail("old-run-reaches-new", f"{run} starts while {launcher.name} runs {launcher.engine.run}")
        elif phase == "Running":
            for launcher in (each for each in self._stored[run] if run not in each.was_ready_in):
                self.run.fail("old-run-reaches-new", f"{run} counts {launcher.name} as ready, which it never was")

    def _members(self, name):
        pods = (each for (namespace, _), each in self.api.stored(PODS).items() if namespace == NAMESPACE)
        return [each for each in pods if each["metadata"]["labels"].get(keys.INSTANCE) == name]

    def _routed(self, name):
        members = self._members(name)
        labelled = [each["metadata"]["name"] for each in members if keys.SERVING in each["metadata"]["labels"]]
        conditions = ((each, one) for each in members for one in each["status"].get("conditions", ()))
        ready = [
            e["metadata"]["name"] for e, one in conditions if (one["type"], one["status"]) == (keys.SERVING, "True")
        ]
        return labelled, ready

    def _launcher_in(self, member):
        kubelet = self._kubelets.get(member["spec"].get("nodeName"))
        return kubelet and (container := kubelet.containers.get(member["metadata"]["uid"])) and container.program

    def _launch(self, member):
        metadata = member["metadata"]
        if keys.INSTANCE not in metadata["labels"]:
            return None
        token = self.api.token(metadata["name"], audience=keys.TOKEN_AUDIENCE, namespace=NAMESPACE)
        name = f"{metadata['name']}.{next(self._serial)}"
        self._launchers[name] = Launcher(self.run, self, member, name, token)
        return self._launchers[name]

    def _put_instance(self, name):
        if (size := self._sizes.get(name)) and (NAMESPACE, name) not in self.api.stored(INSTANCES):
            manifest = instance(name, pods=size, parallel={"tensor": size}, restart=_RESTART)
            manifest["metadata"] |= {"namespace": NAMESPACE, "uid": f"i{next(self._serial)}"}
            self.api.put(INSTANCES, manifest)

    def _put_pod(self, name, index):
        serial = next(self._serial)
        self._pods[name, index] = own = f"{name}-{index}-{serial}"
        labels = {keys.INSTANCE: name, _INDEX: str(index)}
        manifest = pod(own, 1, labels=labels, status={"phase": "Pending"}, nodeSelector=FLEET)
        manifest["metadata"] |= {"namespace": NAMESPACE, "uid": own}
        self.api.put(PODS, manifest)

    def _replace(self, old):
        """As a Job does, without waiting for the old pod to go."""
        metadata = old["metadata"]
        name, index = metadata["labels"].get(keys.INSTANCE), int(metadata["labels"].get(_INDEX, 0))
        if name in self._sizes and self._pods[name, index] == metadata["name"]:
            self._put_pod(name, index)
            if has_ended(old) and (NAMESPACE, metadata["name"]) in self.api.stored(PODS):
                self.api.remove(PODS, metadata["name"], NAMESPACE)

    def _launcher(self):
        alive = [launcher for launcher in self._launchers.values() if launcher.alive]
        return self._rng.choice(alive) if alive else None

    def _meddle(self):
        """Chance alone seldom strikes while orders are on their way."""
        if self.run.stormy:
            self._rng.choice([self._crash_container, *self.actions()])()

    def _delete_member(self):
        if members := self._members(self._rng.choice(list(self._sizes))):
            self.run.count("instances: member deleted", name := self._rng.choice(members)["metadata"]["name"])
            (self.api.remove if self._rng.random() < 0.3 else self.api.delete)(PODS, name, NAMESPACE)

    def _crash_container(self):
        if launcher := self._launcher():
            self.run.count("instances: container crashed", launcher.name)
            self._kubelets[launcher.pod["spec"]["nodeName"]].crash(launcher.pod["metadata"]["uid"])

    def _fail_engine(self):
        if (launcher := self._launcher()) and launcher.engine:
            self.run.count("instances: engine failed", launcher.name)
            launcher.lose_engine()

    def _fail_probes(self):
        if (launcher := self._launcher()) and (start := launcher.engine):
            self.run.count("instances: probes failed", launcher.name)
            launcher.probe(start, False)
            self.run.later(self._rng.uniform(1, 10), launcher.probe, start, True)

    def _cut_off(self):
        if launcher := self._launcher():
            self.run.count("instances: member cut off", launcher.name)
            launcher.cut_off(self._rng.uniform(5, 40))

    def _delete_instance(self):
        """Mostly it is made again, over the same pods."""
        if (NAMESPACE, name := self._rng.choice(list(self._sizes))) in self.api.stored(INSTANCES):
            self.run.count("instances: deleted", name)
            self.api.remove(INSTANCES, name, NAMESPACE)
            if self._rng.random() < 0.8:
                self.run.later(8 * self._rng.random() ** 3, self._put_instance, name)

    def _kill_leader(self):
        for replica in self.replicas:
            if replica.program and replica.program.current_term():
                self.run.count("fault: crash", replica.name)
                replica.crash(self._rng.uniform(1, 20))


def _assembler(client, identity):
    return Assembler(client, Settings(), identity)


def _run_of(stored):
    metadata = stored["metadata"]
    return f"{metadata['name']}-{metadata['uid']}-{stored.get('status', {}).get('generation')}"
