"""Faults that strike a whole service, or the API server's history."""

from functools import partial

from tests.simulation.part import Part


class Mishaps(Part):
    def actions(self):
        return {partial(self._strike, kind): 2 * weight for kind, weight in self.run.weather.mishaps.items()}

    def _strike(self, kind):
        rng = self.run.random("mishaps")
        if kind == "expired history":
            self.run.count(f"fault: {kind}")
            self.api.expire_history()
            return
        # First a sort of service, so that many agents do not shield the schedulers.
        sort = rng.choice(sorted({service.name.partition("-")[0] for service in self.run.services}))
        service = rng.choice([each for each in self.run.services if each.name.partition("-")[0] == sort])
        seconds = rng.choice([1, 8, 25]) * rng.uniform(0.5, 1.5)  # Either side of the lease's times.
        self.run.count(f"fault: {kind}", f"{service.name} for {seconds:.1f} s")
        if kind == "partition":
            service.partition(seconds, hang=rng.random() < 0.5)
        else:
            getattr(service, kind)(seconds)
