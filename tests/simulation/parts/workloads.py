"""The teams' pods, gangs and placement groups, and what befalls them."""

import itertools
from functools import partial

from moorage.kube.resources import BUDGETS, GANGS, PODS
from tests.simulation.accounts import node_of
from tests.simulation.owners import Owner, Shape
from tests.simulation.part import Part, Problem
from tests.simulation.parts.fleet import PLAIN
from tests.simulation.parts.teams import TEAMS
from tests.support.gangs import HOST, RACK, group, member, tenant
from tests.support.manifests import container, pod
from tests.support.moves import MOVABLE

_ASKS = [
    (1, None),
    (1, None),
    (2, None),
    (1, 4000),
    (1, 6000),
    (1, 10000),
    (2, 8000),
    (3, None),
]  # Devices, and MiB of each.
_MOST_STUCK = 2  # Users give up on older work that waits. A long backlog costs much and shows little.
_NAMES = 3  # Of each sort in a namespace, so that names are used again.


class Workloads(Part):
    def __init__(self, run):
        super().__init__(run)
        self.owners = {}  # By uid. One stays until its last pod has gone.
        self.groups = {}  # Their shapes, by namespace and name.
        rng = self._rng = run.random("workloads")
        self._serial = itertools.count()
        self._priorities = run.trait("priorities", rng.choice([[0], [0, 0, 5], [0, 5, 9], [0, 5, 9]]))
        self._slowest_seconds = rng.choice([0.01, 1, 6])

    def actions(self):
        rng = self._rng
        weights = {"pods": rng.choice([1, 3]), "gangs": rng.choice([0, 2, 2]), "groups": rng.choice([0, 0, 1.5])}
        if (only := self.run.trait("arrivals", None)) is not None:
            weights = dict.fromkeys(only, 1)
        if not weights:
            return {}
        adders = {"pods": self._add_pods, "gangs": self._add_gang, "groups": self._add_group}
        arrivals = {adders[sort]: 6 * weight / sum(weights.values()) for sort, weight in weights.items()}
        return arrivals | {self._lose_pod: 2.5, self._end_owner: 0.8, self._finish_owner: 0.7}

    def check(self, change):
        if change.plural != "pods" or (metadata := (change.new or change.old)["metadata"])["namespace"] not in TEAMS:
            return
        owner = self.owners[metadata["ownerReferences"][0]["uid"]]
        if change.new:
            owner.pods[metadata["name"]] = change.new
            owner.was_whole |= sum(bool(node_of(each)) for each in owner.active()) >= owner.size
        else:
            del owner.pods[metadata["name"]]
        for other in self.owners.values():
            if (other.namespace, other.name) == (owner.namespace, owner.name) and other.lacks_pods():
                self._soon(other.reconcile)

    def unsettled(self):
        for owner in self.owners.values():
            if owner.lacks_pods():
                yield Problem("never-quiet", f"{owner.name} is replacing a pod")

    def clear(self):
        for owner in self.owners.values():
            owner.end()
        for namespace, name in self.groups:
            self.api.remove(GANGS, name, namespace)
        self.groups.clear()

    def _add_pods(self):
        rng, (namespace, name) = self._rng, self._free_name("web")
        fields = self._draw_fields() | {"labels": {"app": name}, "annotations": MOVABLE if rng.random() < 0.7 else {}}
        if rng.random() < self.run.trait("share_with_init", 0.15):
            fields["initContainers"] = [container("init", *rng.choice(_ASKS))]
        elif rng.random() < 0.1:
            fields |= {"gpus": None, "mib": None, "cores": None, "cpu": 6}
        if rng.random() < 0.15:
            spec, status = {"selector": {"matchLabels": {"app": name}}}, {"disruptionsAllowed": rng.randint(0, 2)}
            self.api.put(BUDGETS, {"metadata": {"name": name, "namespace": namespace}, "spec": spec, "status": status})
        self._own(namespace, name, rng.choice([1, 1, 2, 3]), partial(pod, **fields))

    def _add_gang(self):
        rng, (namespace, name) = self._rng, self._free_name("gang")
        size, shape = rng.choice([2, 2, 3, 4]), self._draw_shape()
        topology = ",".join(f"{key}={strategy}" for key, strategy in _levels(shape).items())
        repair = {"moorage.dev/repair-seconds": rng.choice(["5", "20"])}
        build = partial(member, name, size=size, topology=topology, annotations=repair, **self._draw_fields())
        self._own(namespace, name, size, build).shape = shape

    def _add_group(self):
        rng, (namespace, name) = self._rng, self._free_name("group")
        if self.groups.pop((namespace, name), None):
            self.api.remove(GANGS, name, namespace)
        selector = {"labelSelector": PLAIN}
        amounts = [{"GPU": rng.choice([0.5, 0.5, 1, 2]), "CPU": 2} for _ in range(rng.randint(1, 3))]
        shape = self.groups[namespace, name] = self._draw_shape()
        repair = {"repairSeconds": 15} if rng.random() < 0.5 else {}
        manifest = group(name, *({"resources": each} | selector for each in amounts), topology=_levels(shape), **repair)
        manifest["metadata"]["namespace"] = namespace
        self.api.put(GANGS, manifest)
        build = partial(tenant, name, gpus=1, mib=rng.choice([4000, 8000]), cpu=1, nodeSelector=PLAIN)
        self._own(namespace, name, rng.randint(0, 3), build)

    def _lose_pod(self):
        if pods := [each for owner in self.owners.values() for each in owner.active()]:
            lost = self._rng.choice([each for each in pods if node_of(each)] * 3 + pods)
            name, namespace = lost["metadata"]["name"], lost["metadata"]["namespace"]
            if node_of(lost) and self._rng.random() < 0.3:
                self.api.patch(PODS, name, {"status": {"phase": "Failed"}}, namespace)
            else:
                self._rng.choice([self.api.delete, self.api.delete, self.api.remove])(PODS, name, namespace)

    def _end_owner(self):
        if not (owner := self._any_owner()):
            return
        if self.groups.pop((owner.namespace, owner.name), None):
            owner.replaces = False  # The scheduler deletes those of its pods that run.
            self.api.remove(GANGS, owner.name, owner.namespace)
        else:
            owner.end()

    def _finish_owner(self):
        """Like a Job: its pods succeed one by one, and stay."""
        if owner := self._any_owner():
            owner.replaces = False
            for name in owner.pods:
                self._soon(partial(self._finish, owner, name))

    def _finish(self, owner, name):
        if name in owner.pods and node_of(owner.pods[name]):
            self.api.patch(PODS, name, {"status": {"phase": "Succeeded"}}, owner.namespace)
        elif name in owner.pods:
            self.api.remove(PODS, name, owner.namespace)

    def _any_owner(self):
        return self._rng.choice([owner for owner in self.owners.values() if owner.replaces] or [None])

    def _free_name(self, sort):
        namespace, name = self._rng.choice(TEAMS), f"{sort}{self._rng.randrange(_NAMES)}"
        stuck = [owner for owner in self.owners.values() if owner.replaces and not any(map(node_of, owner.active()))]
        for owner in self.owners.values():
            if (owner.namespace, owner.name) == (namespace, name) or owner in stuck[:-_MOST_STUCK]:
                owner.end()
        return namespace, name

    def _own(self, namespace, name, size, build):
        uid = f"o{next(self._serial)}"
        owner = self.owners[uid] = Owner(self.api, uid, namespace, name, size, build, keeps_names=self._coin())
        self._soon(owner.reconcile)
        return owner

    def _draw_fields(self):
        rng = self._rng
        gpus, mib = rng.choice(_ASKS)
        amounts = {"gpus": gpus, "mib": mib, "cores": rng.choice([None, None, 30, 60, 100]), "cpu": rng.choice([1, 3])}
        return amounts | {"priority": rng.choice(self._priorities), "nodeSelector": PLAIN}

    def _draw_shape(self):
        return Shape(in_one_rack=self.run.trait("in_one_rack", self._coin()), apart=self._rng.random() < 0.2)

    def _coin(self):
        return self._rng.random() < 0.5

    def _soon(self, function):
        self.run.later(self._slowest_seconds * self._rng.random() ** 2, function)


def _levels(shape):
    return ({RACK: "STRICT_PACK"} if shape.in_one_rack else {}) | ({HOST: "STRICT_SPREAD"} if shape.apart else {})
