"""Bugs in the assembler and in an instance's state machine."""

from functools import partial

from moorage.assembler.steward import Steward
from moorage.assembler.term import Term
from moorage.assembly import assignments, starts
from moorage.assembly.lifecycle import Lifecycle
from tests.simulation.planted.bug import Bug
from tests.simulation.traits import Traits

_instances = partial(Traits, agents=False, instances=True, faults=(), arrivals=(), racks=(1,), queues=False)

BUGS = {
    "a-restarted-container-keeps-its-seat": Bug(
        "shared-rank",
        Lifecycle._held_a_seat,
        " and self.status.seats[self._ranks[uid]].launcher == report.launcher",
        "",
        _instances(often=("crash_container",)),
    ),
    "orders-go-out-before-the-save": Bug(
        "start-not-stored",
        Steward._step,
        "body = ",
        "self._lifecycle.saved(status); self._wake_launchers(); body = ",
        _instances(faults=("delayed request",)),
    ),
    "each-member-is-its-own-master": Bug(
        "members-disagree", starts._process, "assembly.assignments[0].member.ip", "assignment.member.ip", _instances()
    ),
    "a-stopping-engine-counts-as-stopped": Bug(
        "old-run-reaches-new",
        Lifecycle._has_stopped,
        "is Activity.IDLE",
        "in (Activity.IDLE, Activity.STOPPING)",
        _instances(),
    ),
    "survivors-never-count-as-warned": Bug(
        "instance-not-running", Lifecycle._has_stopped, "self._tag(Action.WAIT)", "self._tag(Action.RUN)", _instances()
    ),
    "followers-are-routed-to": Bug(
        "wrong-routes", assignments.assemble, " and not endpoint.headless", "", _instances()
    ),
    "a-deleted-instance-only-refuses": Bug(
        "engine-outlives-instance", Term.check_in, "report.activity is Activity.IDLE or", "True or", _instances()
    ),
}
