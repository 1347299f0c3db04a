"""Two replicas of the real scheduler."""

from unittest import mock

from moorage.kube import client as client_module
from moorage.kube import informer
from moorage.model.requests import Policy
from moorage.scheduler.healing.limits import Limits
from moorage.scheduler.service import Scheduler
from moorage.scheduler.settings import Settings
from tests.simulation.part import Part, Problem


class Schedulers(Part):
    def set_up(self):
        rng = self.run.random("schedulers")
        self.settings = Settings(
            policy=rng.choice(list(Policy)),
            reserve=rng.random() < 0.3,
            auto_defrag=rng.random() < 0.3,
            brake=Limits(window_seconds=20, reset_floor=2, resets_at_once=1),  # It holds, and soon lets go.
        )
        # Half of the runs take over as a large cluster's standby does, with no new list.
        self._size = mock.patch.object(informer, "FEW_OBJECTS", rng.choice([0, informer.FEW_OBJECTS]))
        self._size.start()
        # And in half, lists come in pages, which news overtakes.
        self._pages = mock.patch.object(client_module, "PAGE_SIZE", rng.choice([4, client_module.PAGE_SIZE]))
        self._pages.start()
        self.replicas = [self.run.start(f"scheduler-{letter}", self._build) for letter in "ab"]

    def term(self):
        """The leader's, if one has caught up."""
        return next((term for each in self.replicas if each.program and (term := each.program.current_term())), None)

    def is_down(self):
        return not any(each.program.current_term() for each in self.replicas if not each.troubled)

    def unsettled(self):
        if not self.term():
            yield Problem("no-leader", "no scheduler leads")

    def close(self):
        self._size.stop()
        self._pages.stop()

    def _build(self, client, identity):
        return Scheduler(client, self.settings, identity)
