"""An operator who asks for pods to be moved, so that one that waits can start."""

import itertools

from moorage.kube.resources import DEFRAGS
from tests.simulation.accounts import holding_of, is_waiting, node_of
from tests.simulation.part import Part, Problem
from tests.simulation.parts.fleet import Fleet
from tests.simulation.parts.meters import Meters
from tests.simulation.parts.workloads import Workloads
from tests.simulation.room import Room, want_of
from tests.support.moves import MOVABLE

_OPERATORS_PATIENCE_SECONDS = 40


class Moves(Part):
    def set_up(self):
        self._rng, self._serial = self.run.random("moves"), itertools.count()
        self._eager = self.run.trait("moves", self._rng.random() < 0.5)

    def check(self, change):
        if change.plural == "pods" and self._eager and change.new and is_waiting(change.new) and change.writer:
            self.run.later(self._rng.random(), self._submit, change.new)
        if change.plural != "defrags" or _phase(change.old) == (phase := _phase(change.new)) or not phase:
            return
        self.run.totals[f"plans of moves: {phase}"] += 1
        # The others are left to the scheduler's own time limit, which takes long to simulate.
        if phase == "Moving" and self._rng.random() < 0.8:
            self.run.later(_OPERATORS_PATIENCE_SECONDS, self._withdraw, change.new["metadata"]["name"])

    def unsettled(self):
        for (_, name), plan in self.api.stored(DEFRAGS).items():
            if _phase(plan) not in ("Done", "Failed"):
                yield Problem("plan-never-ends", f"the plan {name} is {plan.get('status')}")

    def clear(self):
        for _, name in list(self.api.stored(DEFRAGS)):
            self._withdraw(name)

    def _withdraw(self, name):
        if ("", name) in self.api.stored(DEFRAGS):
            self.api.remove(DEFRAGS, name)

    def _submit(self, newcomer):
        """When the scheduler has said why a pod waits."""
        owners = self.run.part(Workloads).owners.values()
        pods = [pod for owner in owners if owner.name.startswith("web") for pod in owner.active()]
        if not self.run.stormy or newcomer not in pods:
            return
        movable = [pod for pod in pods if node_of(pod) and MOVABLE.items() <= pod["metadata"]["annotations"].items()]
        if spec := next(filter(None, (self._plan(newcomer, pod) for pod in movable)), None):
            self.api.put(DEFRAGS, {"metadata": {"name": f"plan{next(self._serial)}"}, "spec": spec})

    def _plan(self, newcomer, moved):
        """It knows of no reservation, so the scheduler refuses some."""
        meters = self.run.part(Meters)
        full = Room(meters, meters.used)
        room = full.without(holding_of(moved))
        if (
            full.place(want_of(newcomer), node_of(moved))
            or (place := room.place(want_of(newcomer), node_of(moved))) is None
        ):
            return None
        room.add(place)
        nodes = itertools.chain(*self.run.part(Fleet).open_nodes().values())
        if (home := next(filter(None, (room.place(want_of(moved), n) for n in nodes)), None)) is None:
            return None
        devices = [int(id.rpartition("gpu")[2]) for stage in home.stages for id, _, _ in stage]
        move = _identity(moved) | {"from": node_of(moved), "to": home.node, "devices": devices}
        return {"newcomer": {"kind": "Pod"} | _identity(newcomer), "moves": [move]}


def _identity(pod):
    return {field: pod["metadata"][field] for field in ("namespace", "name", "uid")}


def _phase(plan):
    return plan and plan.get("status", {}).get("phase")
