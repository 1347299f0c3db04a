"""Controllers, which keep a number of pods in being."""

import itertools
from dataclasses import dataclass

from moorage.kube.resources import PODS
from tests.simulation.accounts import has_ended, is_leaving


@dataclass
class Shape:
    """How the members of a gang or the bundles of a group must lie."""

    in_one_rack: bool
    apart: bool


class Owner:
    """With `keeps_names` it is like a StatefulSet, and otherwise like a ReplicaSet."""

    def __init__(self, api, uid, namespace, name, size, build, *, keeps_names):
        self.uid, self.namespace, self.name, self.size = uid, namespace, name, size
        self.shape = None  # If its pods are a gang.
        self.pods = {}  # As stored, by name. Its part keeps this up to date.
        self.was_whole = False  # All of its pods have been bound at once.
        self.replaces = True
        self._api, self._build, self._keeps_names = api, build, keeps_names
        self._serial = itertools.count()

    def active(self):
        return [pod for pod in self.pods.values() if not (is_leaving(pod) or has_ended(pod))]

    def lacks_pods(self):
        return self.replaces and len(self.active()) < self.size

    def reconcile(self):
        """Create one pod, if one is missing and can be."""
        if not self.lacks_pods():
            return
        for name in [name for name, pod in self.pods.items() if has_ended(pod)]:
            self._api.remove(PODS, name, self.namespace)
        suffixes = range(self.size) if self._keeps_names else (f"{self.uid}x{n}" for n in self._serial)
        names = (f"{self.name}-{suffix}" for suffix in suffixes)
        if name := next((name for name in names if (self.namespace, name) not in self._api.stored(PODS)), None):
            manifest = self._build(name)
            reference = {"kind": "ReplicaSet", "name": self.name, "uid": self.uid, "controller": True}
            manifest["metadata"] |= {"namespace": self.namespace, "ownerReferences": [reference]}
            self._api.put(PODS, manifest)

    def end(self):
        self.replaces = False
        for name in list(self.pods):
            self._api.delete(PODS, name, self.namespace)
