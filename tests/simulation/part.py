"""What a run is made of. A part plays some of the world, or checks some of it, or both."""

from typing import NamedTuple


class Problem(NamedTuple):
    check: str  # A short, fixed name, such as "device-overcommitted".
    detail: str


class Part:
    """A run calls these in this order, on every part. Draw only from `run.random(name)`, and never iterate a set."""

    def __init__(self, run):
        self.run = run
        self.api = run.api

    def set_up(self):
        """Put objects and start services. Every part has been made, so `run.part` finds any."""

    def actions(self):
        """{function: weight}. Each step of the storm calls one, of any part. A part's weights add up to about 10."""
        return {}

    def is_down(self):
        """Whether actions would meet nobody now. The storm then slows, so that most of it is not wasted."""
        return False

    def check(self, change):
        """Called at every commit but those to leases. Report with `run.fail`, and write nothing here."""

    def calm(self):
        """The storm is over: mend what would otherwise stay broken, and cause no more trouble."""

    def unsettled(self):
        """Problems that must go away by themselves now. Asked every few seconds, until none has any."""
        return ()

    def clear(self):
        """Delete every workload that this part made."""

    def leftovers(self):
        """Problems that must go away once all workloads have. Asked as `unsettled` is."""
        return ()

    def close(self):
        """Release files and the like. Called after a failure too."""
