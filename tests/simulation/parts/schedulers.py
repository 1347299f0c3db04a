"""Two replicas of the real scheduler."""

from contextlib import ExitStack
from unittest import mock

from moorage.gangs.attempts import Attempts
from moorage.kube import client as client_module
from moorage.kube import informer
from moorage.model.requests import Policy
from moorage.planning import search
from moorage.scheduler.deciding import decider
from moorage.scheduler.healing.limits import Limits
from moorage.scheduler.service import Scheduler
from moorage.scheduler.settings import Settings
from tests.simulation.part import Part, Problem


class Schedulers(Part):
    def set_up(self):
        self._patches = ExitStack()
        rng = self.run.random("schedulers")
        self.settings = Settings(
            policy=rng.choice(list(Policy)),
            reserve=rng.random() < 0.3,
            auto_defrag=rng.random() < 0.3,
            brake=Limits(window_seconds=20, reset_floor=2, resets_at_once=1),  # It holds, and soon lets go.
        )
        # Half of the runs take over as a large cluster's standby does, with no new list.
        self._patch(informer, "FEW_OBJECTS", rng.choice([0, informer.FEW_OBJECTS]))
        # And in half, lists come in pages, which news overtakes.
        self._patch(client_module, "PAGE_SIZE", rng.choice([4, client_module.PAGE_SIZE]))
        # Planning takes no virtual time, so in half a plan pauses after every try, as a large gang's does now and then.
        if rng.random() < 0.5:
            self._pause_always()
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
        self._patches.close()

    def _patch(self, owner, name, value):
        self._patches.enter_context(mock.patch.object(owner, name, value))

    def _pause_always(self):
        paused = Attempts.paused

        def counted(attempts, gang):
            self.run.count("pauses in plans", gang.title)
            return paused(attempts, gang)

        self._patch(Attempts, "paused", counted)
        self._patch(decider, "_PLANNING_SECONDS", 0)
        self._patch(search, "_TRIES_PER_STEP", 1)

    def _build(self, client, identity):
        return Scheduler(client, self.settings, identity)
