"""Bugs in the assembler and in an instance's state machine."""

from moorage.assembler.steward import Steward
from moorage.assembler.term import Term
from moorage.assembly import assignments, starts
from moorage.assembly.lifecycle import Lifecycle
from tests.simulation.planted.bug import Bug

BUGS = {
    "a-restarted-container-keeps-its-seat": Bug(
        "shared-rank",
        Lifecycle._held_a_seat,
        " and self.status.seats[self._ranks[uid]].launcher == report.launcher",
        "",
    ),
    "orders-go-out-before-the-save": Bug(
        "start-not-stored", Steward._step, "body = ", "self._lifecycle.saved(status); self._wake_launchers(); body = "
    ),
    "each-member-is-its-own-master": Bug(
        "members-disagree", starts._process, "assembly.assignments[0].member.ip", "assignment.member.ip"
    ),
    "a-stopping-engine-counts-as-stopped": Bug(
        "old-run-reaches-new", Lifecycle._has_stopped, "is Activity.IDLE", "in (Activity.IDLE, Activity.STOPPING)"
    ),
    "survivors-never-count-as-warned": Bug(
        "instance-not-running", Lifecycle._has_stopped, "self._tag(Action.WAIT)", "self._tag(Action.RUN)"
    ),
    "followers-are-routed-to": Bug("wrong-routes", assignments.assemble, " and not endpoint.headless", ""),
    "a-deleted-instance-only-refuses": Bug(
        "engine-outlives-instance", Term.check_in, "report.activity is Activity.IDLE or", "True or"
    ),
}
