"""Makes good a lost state file from the report that was last published."""

from moorage.health.policy import RANK
from moorage.health.state import DeviceState, Entry, Escalation, HealthState
from moorage.model.health import Level, Report, Scope


def recall(state: HealthState, report: Report) -> None:
    """A report does not say which faults the driver will list again, so each grave one is held like a one-off."""
    state.last_order = max(state.last_order, report.last_order)
    state.history[:0] = report.history
    for device in report.devices.keys() & state.groups.keys():
        for fault in report.devices[device].faults:
            code, scope, since = fault.code, fault.scope, fault.since
            stored = state.devices.setdefault("" if scope is Scope.SWITCH else device, DeviceState())
            if fault.level is Level.QUARANTINE:
                held = Escalation(code=code, scope=scope, level=fault.level, since=since, cause="")
                stored.quarantines.setdefault(code, held)
            elif scope is Scope.CHIP and RANK[fault.level] > RANK[Level.RESTART_WORKLOAD]:
                stored.entries.setdefault(f"{scope}/{code}", Entry(code=code, scope=scope, since=since, once_at=since))
