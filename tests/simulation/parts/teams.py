"""Namespaces, and the administrator who sets their quotas and queues."""

from moorage.kube.resources import QUEUES, QUOTAS
from tests.simulation.part import Part
from tests.simulation.parts.fleet import MODELS
from tests.support.manifests import GPU_CORES, GPU_MEMORY

TEAMS = ("team-a", "team-b")


class Teams(Part):
    def set_up(self):
        rng = self._rng = self.run.random("teams")
        self._with_quota = [team for team in TEAMS if self.run.trait("quotas", rng.random() < 0.3)]
        self._queues = {}  # What never changes of each.
        if self.run.trait("queues", rng.random() < 0.45):
            parent = {"parent": "teams"} if rng.random() < 0.4 else {}
            self._queues = {"teams": {"namespaces": list(TEAMS)}} if parent else {}
            self._queues |= {team: {"namespaces": [team], "default": True} | parent for team in TEAMS}
        self._limited = [name for name in self._queues if rng.random() < 0.6]
        for team in self._with_quota:
            self._put_quota(team)
        for name in self._queues:
            self._put_queue(name)

    def actions(self):
        return {self._change_quota: 0.2 * len(self._with_quota), self._change_queue: 0.1 * len(self._queues)}

    def _change_quota(self):
        self._put_quota(self._rng.choice(self._with_quota))

    def _change_queue(self):
        self._put_queue(self._rng.choice(list(self._queues)))

    def _put_quota(self, team):
        amounts = {GPU_MEMORY: self._rng.choice([20000, 40000, 64000]), GPU_CORES: self._rng.choice([150, 400, 1000])}
        hard = {f"limits.{resource}": str(amount) for resource, amount in amounts.items()}
        self.api.put(QUOTAS, {"metadata": {"name": "devices", "namespace": team}, "spec": {"hard": hard}})

    def _put_queue(self, name):
        rng, limit = self._rng, self._rng.choice([2, 3, 5])
        terms = {"guarantee": rng.randint(0, 2)} | ({"limit": limit} if name in self._limited else {})
        spec = self._queues[name] | {"weight": rng.randint(1, 3), "devices": [{"model": m} | terms for m in MODELS]}
        stored = self.api.get(QUEUES, name) or {"metadata": {"name": name}}
        self.api.put(QUEUES, stored | {"spec": spec})
