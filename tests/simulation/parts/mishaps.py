"""Faults that strike a whole service, or the API server's history."""

from functools import partial

from tests.simulation.part import Part

_AMBUSHES_PER_WRITE = 0.04  # At a weight of 1.


class Mishaps(Part):
    def __init__(self, run):
        super().__init__(run)
        self._rng = run.random("mishaps")

    def actions(self):
        return {partial(self._strike_any, kind): weight for kind, weight in self.run.weather.mishaps.items()}

    def check(self, change):
        """The worst moment is just after a write that others must follow."""
        if not change.writer or change.plural == "queues":
            return
        chances = {kind: _AMBUSHES_PER_WRITE * weight for kind, weight in self.run.weather.mishaps.items()}
        if kind := self.run.weather.draw(chances):
            name = change.writer.rpartition(".")[0]
            for service in (each for each in self.run.services if each.name == name):
                self.run.later(0, self._strike, kind, service)

    def _strike_any(self, kind):
        # First a sort of service, so that many agents do not shield the schedulers.
        services = self.run.services
        sort = self._rng.choice(sorted({service.name.partition("-")[0] for service in services}))
        self._strike(kind, self._rng.choice([each for each in services if each.name.partition("-")[0] == sort]))

    def _strike(self, kind, service):
        if not self.run.stormy:
            return
        if kind == "expired history":
            self.run.count(f"fault: {kind}")
            self.api.expire_history()
            return
        seconds = self._rng.choice([1, 8, 20]) * self._rng.uniform(0.5, 1.5)  # Either side of the lease's times.
        self.run.count(f"fault: {kind}", f"{service.name} for {seconds:.1f} s")
        if kind == "partition":
            service.partition(seconds, hang=self._rng.random() < 0.5)
        else:
            getattr(service, kind)(seconds)
