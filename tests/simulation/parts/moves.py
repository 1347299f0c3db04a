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

    def actions(self):
        return {self._submit: self._rng.choice([0, 2])}

    def check(self, change):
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

    def _submit(self):
        owners = self.run.part(Workloads).owners.values()
        pods = [pod for owner in owners if owner.name.startswith("web") for pod in owner.active()]
        movable = [pod for pod in pods if node_of(pod) and MOVABLE.items() <= pod["metadata"]["annotations"].items()]
        pairs = list(itertools.product(filter(is_waiting, pods), movable))
        plans = (self._plan(*pair) for pair in self._rng.sample(pairs, min(len(pairs), 8)))
        if spec := next(filter(None, plans), None):
            self.api.put(DEFRAGS, {"metadata": {"name": f"plan{next(self._serial)}"}, "spec": spec})

    def _plan(self, newcomer, moved):
        """It knows of no reservation, so the scheduler refuses some."""
        meters = self.run.part(Meters)
        room = Room(meters, meters.used).without(holding_of(moved))
        if (place := room.place(want_of(newcomer), node_of(moved))) is None:
            return None
        room.add(place)
        nodes = itertools.chain(*self.run.part(Fleet).open_nodes().values())
        if (home := next(filter(None, (room.place(want_of(moved), node) for node in nodes)), None)) is None:
            return None
        devices = [int(id.rpartition("gpu")[2]) for stage in home.stages for id, _, _ in stage]
        move = _identity(moved) | {"from": node_of(moved), "to": home.node, "devices": devices}
        return {"newcomer": {"kind": "Pod"} | _identity(newcomer), "moves": [move]}


def _identity(pod):
    return {field: pod["metadata"][field] for field in ("namespace", "name", "uid")}


def _phase(plan):
    return plan and plan.get("status", {}).get("phase")
