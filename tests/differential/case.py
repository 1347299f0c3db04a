"""A few nodes, what is on them, and one pod to be judged: the probe.

Cases share an API server. Each has its own namespaces, label keys, classes and drivers, and its pending pods select
only its own nodes.
"""

import itertools
import random
from functools import cached_property

import yaml

SCHEDULER = "moorage"
HOSTNAME = "kubernetes.io/hostname"
PRIORITIES = {"low": 10, "middle": 20, "high": 30}
# Only the target offers this. A selector would aim the probe too, but would change which nodes a spread counts.
_AIM = "example.com/aim"


def container(name, requests=None, **fields):
    resources = {"requests": dict(requests), "limits": dict(requests)} if requests else {}
    return {"name": name, "image": "none", "resources": resources, **fields}


def expression(key, operator, *values):
    return {"key": key, "operator": operator} | ({"values": list(values)} if values else {})


def name_of(manifest):
    return manifest["metadata"]["name"]


def append(mapping, path, *items):
    """Add to the list at a dotted path, making what is missing on the way."""
    *parents, last = path.split(".")
    for key in parents:
        mapping = mapping.setdefault(key, {})
    mapping.setdefault(last, []).extend(items)


def terminate(manifest):
    manifest["metadata"]["deletionTimestamp"] = "2100-01-01T00:00:00Z"
    return manifest


class Case:
    """Its name is its seed. As it starts, the probe fits the target, which is the only node."""

    def __init__(self, name):
        self.name = name
        self.random = random.Random(name)
        self.manifests = []  # In the order of creation. A uid of None stands for that of an earlier one of that name.
        self._numbers = itertools.count(1)
        self.add("Namespace", name)["metadata"]["labels"][self.key("team")] = "ours"
        self.target = self._node()
        self.probe = self.pending("probe", "middle")

    def __str__(self):
        return yaml.safe_dump_all(self.manifests, sort_keys=False)

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *options):
        return self.random.choice(options)

    def times(self, least, most):
        return range(self.random.randint(least, most))

    def some(self, **fields):
        """About half of the fields."""
        return {key: value for key, value in fields.items() if self.chance(0.5)}

    def key(self, word):
        """A label key that no other case uses."""
        return f"{self.name}.test/{word}"

    def fresh(self, word):
        """A name that nothing else has."""
        return f"{self.name}-{word}{next(self._numbers)}"

    def add(self, kind, name=None, namespace=None, **fields):
        metadata = {"name": name or self.fresh(kind.lower()), "labels": {}}
        if namespace:
            metadata["namespace"] = namespace
        self.manifests.append({"kind": kind, "metadata": metadata, **fields})
        return self.manifests[-1]

    def all(self, kind):
        return [manifest for manifest in self.manifests if manifest["kind"] == kind]

    @cached_property
    def neighbours(self):
        """More nodes, which count for the rules but which the probe cannot take."""
        self.offer(_AIM, 1)
        self.probe["spec"]["containers"].append(container("aim", {_AIM: "1"}))
        return [self._node() for _ in self.times(2, 3)]

    @cached_property
    def other_namespace(self):
        namespace = self.add("Namespace")
        namespace["metadata"]["labels"][self.key("team")] = "theirs"
        return name_of(namespace)

    def offer(self, resource, amount, node=None):
        for field in ("capacity", "allocatable"):
            (node or self.target)["status"][field][resource] = str(amount)

    def pending(self, name, priority):
        return self._pod(
            name, self.name, priorityClassName=priority, schedulerName=SCHEDULER, nodeSelector={"case": self.name}
        )

    def resident(self, node=None, namespace=None):
        """A pod that is bound, by default to the target."""
        node_name, scheduler = name_of(node or self.target), self.pick(SCHEDULER, "another")
        return self._pod(self.fresh("pod"), namespace or self.name, nodeName=node_name, schedulerName=scheduler)

    def age(self, pod):
        """Now and then a resident is on its way out, or has finished."""
        if self.chance(0.15):
            terminate(pod)
        elif self.chance(0.12):
            pod["status"] = {"phase": self.pick("Succeeded", "Failed")}

    def _pod(self, name, namespace, **spec):
        return self.add("Pod", name, namespace, spec={**spec, "containers": [container("main")]})

    def _node(self):
        room = {"cpu": "64", "memory": "256Gi", "ephemeral-storage": "1Ti", "pods": "110"}
        status = {"capacity": dict(room), "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}
        node = self.add("Node", spec={}, status=status)
        labels = node["metadata"]["labels"]
        labels |= {"case": self.name, HOSTNAME: name_of(node)}
        for level, domains in (("zone", "ab"), ("rack", "xyz")):
            if self.chance(0.9):
                labels[self.key(level)] = self.pick(*domains)
        return node
