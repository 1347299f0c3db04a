"""Nodes that have no agent, and their kubelets."""

from moorage.kube.resources import NODES
from tests.simulation.part import Part
from tests.support.gangs import rack


class Fleet(Part):
    """It plays kubelet only on its own nodes, whose names start with "rack"."""

    def set_up(self):
        for manifest in rack("rack0", 2, 2):
            self.api.put(NODES, manifest)

    def actions(self):
        return {self._idle: 10}

    def _idle(self):
        self.run.note("nothing happens")
