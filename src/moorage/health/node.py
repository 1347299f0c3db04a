"""The one owner of a node's fault state: verdicts, operators' orders, and the steps of a reset."""

import math
from collections import deque
from collections.abc import Container, Iterable, Mapping

import msgspec
from msgspec import Struct

from moorage.health.codes import NEVER_RESET, UNCHECKED
from moorage.health.faults import Faults, Rated, describe
from moorage.health.idleness import Idleness
from moorage.health.policy import RANK, Policy
from moorage.health.state import Attempt, DeviceState, HealthState
from moorage.model.health import (
    Action,
    Checkup,
    DeviceReport,
    Happening,
    Level,
    Order,
    Orders,
    Phase,
    Report,
    Scope,
    Signal,
    Verdict,
)

__all__ = ["HealthState", "NodeHealth", "Reset"]

HISTORY = 50
CHECK_SECONDS = 180.0  # How long a group has to become readable after its reset.
_UNTAKEN = 1000


class Reset(Struct, frozen=True):
    devices: tuple[str, ...]  # The whole group.
    faulty: tuple[str, ...]  # Those for whose sake it is reset.


class NodeHealth:
    def __init__(self, state: HealthState | None, policy: Policy, boot_id: str, now: float) -> None:
        self._state = _copy(state) if state else HealthState(boot_id=boot_id, first_boot=True)
        self._policy = policy
        self._now = now
        self._happenings: deque[Happening] = deque(maxlen=_UNTAKEN)
        self._faults = {name: Faults(name, one, policy, self._tell) for name, one in self._state.devices.items()}
        self._lost: set[str] = set()
        self._orders: tuple[Order, ...] = ()
        self._withdrawn: dict[tuple[str, ...], Idleness] = {}
        self._checked: set[str] = set()
        self._blind: set[str] = set()  # Their process lists have been awaited in vain.
        self._given_up: set[str] | None = None
        attempt = self._state.attempt
        if self._state.boot_id != boot_id:
            self._state.boot_id, self._state.first_boot, self._state.attempt = boot_id, False, None
            for faults in self._faults.values():
                faults.start_afresh(math.inf)
                faults.state.serials.clear()
        elif attempt and attempt.phase is Phase.AWAITING_PERMIT:
            self._state.attempt = None
        elif attempt and attempt.phase is Phase.RESETTING:
            self.reset_ended("the agent restarted while it ran", now)
        self._settle(now)

    def set_devices(self, groups: Mapping[str, str], lost: Container[str], now: float) -> None:
        self._state.groups = dict(groups)
        self._lost = {device for device in groups if device in lost}
        self._settle(now)

    def set_policy(self, policy: Policy, now: float) -> None:
        self._policy = policy
        for faults in self._faults.values():
            faults.policy = policy
        self._settle(now)

    def set_orders(self, orders: Orders, now: float) -> None:
        self._now = now
        state = self._state
        for device in sorted({*state.cordoned, *state.drained, *orders.cordoned, *orders.drained}):
            before, after = _hold(state.cordoned, state.drained, device), _hold(orders.cordoned, orders.drained, device)
            if before != after:
                kind = "DeviceDrained" if device in orders.drained else "DeviceCordoned"
                self._tell(device, kind if after else "DeviceUncordoned", after or "is no longer cordoned", False)
        state.cordoned, state.drained = dict(orders.cordoned), dict(orders.drained)
        self._orders = tuple(sorted(orders.once, key=lambda order: order.number))
        self._settle(now)

    def signal(self, signal: Signal, now: float) -> None:
        self._settle(now)
        self._of(signal.device).signal(signal, now)
        self._settle(now)

    def checkup(self, checkups: Iterable[Checkup], now: float) -> None:
        self._settle(now)
        attempt = self._state.attempt
        for checkup in checkups:
            faults = self._of(checkup.device)
            if self._state.first_boot and not faults.state.examined:
                faults.note_past(checkup.missed)
            faults.checkup(checkup, now)
            if checkup.processes is not None:
                self._blind.discard(checkup.device)
            for group, idleness in self._withdrawn.items():
                if checkup.device in group:
                    idleness.see_processes(checkup.device, checkup.processes, now)
                    if idleness.is_blind_to(checkup.device, now):
                        self._blind.add(checkup.device)
            if attempt and attempt.phase is Phase.CHECKING and Scope.CHIP in checkup.standing.keys() - checkup.partial:
                self._checked.add(checkup.device)
        self._settle(now)

    def advance(self, now: float, busy: Container[str], permit: str) -> Reset | None:
        """The caller stores `state()` before it carries out the reset that this returns."""
        self._settle(now)
        for idleness in self._withdrawn.values():
            idleness.see_pods(busy, now)
        self._drop_stale_request()
        seconds = self._policy.reset.idle_seconds
        ready = [group for group, idleness in self._withdrawn.items() if idleness.has_lasted(seconds, now)]
        state, attempt = self._state, self._state.attempt
        if attempt is None and ready:
            state.requests += 1
            # The time keeps it unique even if the stored state is lost.
            request = f"{int(now * 1000)}-{state.requests}"
            state.attempt = Attempt(request=request, devices=ready[0], faulty=(), phase=Phase.AWAITING_PERMIT)
        elif attempt and attempt.phase is Phase.AWAITING_PERMIT and attempt.devices in ready:
            return self._begin(attempt) if permit == attempt.request else None
        return None

    def reset_ended(self, error: str, now: float) -> None:
        attempt = self._state.attempt
        if attempt and attempt.phase is Phase.RESETTING:
            attempt.phase, attempt.ended_at, attempt.error = Phase.CHECKING, now, error
            self._checked.clear()
        self._settle(now)

    def verdict(self, device: str) -> Verdict:
        rated = self._rated(device)
        hold = _hold(self._state.cordoned, self._state.drained, device)
        lost = "is lost" if device in self._lost else ""
        drained = hold if device in self._state.drained else ""
        unusable = _why(one for one in rated if not one.usable) or lost or drained
        unschedulable = unusable or _why(one for one in rated if not one.schedulable) or hold or self._away(device)
        cut_off = _why(one for one in rated if not one.networked)
        return Verdict(
            usable=not unusable,
            schedulable=not unschedulable,
            resettable=self._resettable(device),
            networked=not cut_off,
            reason=unschedulable or cut_off,
        )

    def bars_starts(self, device: str, resident: bool = False) -> str:
        """Why no new container may start on it. A cordon is no bar: the pods that it has may go on.

        A `resident` pod has run there. A reset waits for it to finish, so until then its containers may start.
        """
        if not (verdict := self.verdict(device)).usable:
            return verdict.reason
        return "" if resident and self._reset_phase(device) is Phase.AWAITING_IDLE else self._away(device)

    @property
    def wants_checkups(self) -> bool:
        attempt = self._state.attempt
        if attempt and attempt.phase is not Phase.AWAITING_PERMIT:
            return attempt.phase is Phase.CHECKING
        doubtful = any(faults.doubtful for faults in self._faults.values())
        return doubtful or any(not idleness.has_pods for idleness in self._withdrawn.values())

    def next_deadline(self) -> float:
        """When time alone next changes something. Infinite if it never will."""
        rules, attempt = self._policy.reset, self._state.attempt
        times = [due for faults in self._faults.values() for due in faults.deadlines()]
        times += [one.first_reset_at + rules.refill_seconds for one in self._state.devices.values() if one.resets]
        times += [one.since + rules.idle_seconds for one in self._withdrawn.values() if one.since is not None]
        if attempt and attempt.phase is Phase.CHECKING:
            times.append(attempt.ended_at + CHECK_SECONDS)
        return min((due for due in times if due is not None and due > self._now), default=math.inf)

    def report(self) -> Report:
        state = self._state
        devices = {device: self._report(device) for device in sorted(state.groups)}
        return Report(
            devices={device: one for device, one in devices.items() if one != DeviceReport()},
            history=tuple(state.history),
            reset_request=state.attempt.request if state.attempt else "",
            last_order=state.last_order,
        )

    def take_happenings(self) -> list[Happening]:
        taken = list(self._happenings)
        self._happenings.clear()
        return taken

    def state(self) -> HealthState:
        return _copy(self._state)

    def _tell(self, device: str, kind: str, text: str, warning: bool) -> None:
        text = f"{device or 'a switch'} {text}"
        happening = Happening(at=self._now, device=device, kind=kind, text=text, warning=warning)
        self._happenings.append(happening)
        self._state.history.append(happening)
        del self._state.history[:-HISTORY]

    def _of(self, device: str) -> Faults:
        if device not in self._faults:
            stored = self._state.devices[device] = DeviceState()
            self._faults[device] = Faults(device, stored, self._policy, self._tell)
        return self._faults[device]

    def _rated(self, device: str) -> list[Rated]:
        """Its own faults and the switches', gravest first."""
        rated = [one for name in {device, ""} & self._faults.keys() for one in self._faults[name].rated(self._now)]
        return sorted(rated, key=lambda one: (-RANK[one.fault.level], one.fault.code, one.fault.meaning))

    def _group(self, device: str) -> tuple[str, ...]:
        groups = self._state.groups
        name = groups.get(device)
        return tuple(sorted(other for other in groups if groups[other] == name)) if name else (device,)

    def _beyond_reset(self, device: str) -> bool:
        return device in self._lost or any(one.fault.code in NEVER_RESET for one in self._rated(device))

    def _resettable(self, device: str) -> bool:
        rated = self._rated(device)
        # A quarantine outlasts a reset, so withdrawing the siblings for one would gain nothing.
        quarantined = any(one.fault.level is Level.QUARANTINE and not one.usable for one in rated)
        return any(one.resettable for one in rated) and not quarantined and not self._beyond_reset(device)

    def _obstacle(self, device: str) -> str:
        """Why its group cannot be reset at all."""
        if not (self._policy.reset.enabled or self._policy.reset.by_order):
            return "the agent's setting health.reset is off"
        beyond = next((member for member in self._group(device) if self._beyond_reset(member)), None)
        if beyond:
            return f"{beyond} is lost or has a fault that rules a reset out"
        blind = next((member for member in self._group(device) if member in self._blind), None)
        return f"the processes on {blind} cannot be listed" if blind else ""

    def _resets_left(self, device: str) -> int:
        stored = self._state.devices.get(device)
        return max(0, self._policy.reset.attempts - (stored.resets if stored else 0))

    def _wants_reset(self, device: str) -> bool:
        if device not in self._faults:
            return False
        due = self._policy.reset.enabled and self._resets_left(device) > 0 and self._resettable(device)
        return (due or self._faults[device].state.reset_ordered) and not self._obstacle(device)

    def _needs_person(self, device: str) -> str:
        if self._reset_phase(device):
            return ""
        if self._policy.reset.enabled and self._resettable(device):
            return self._obstacle(device) or "its resets are used up"
        isolating = (one for one in self._rated(device) if RANK[one.fault.level] >= RANK[Level.ISOLATE_WHEN_IDLE])
        why = _why(one for one in isolating if not one.schedulable) or ("is lost" if device in self._lost else "")
        return why and f"it {why}"

    def _reset_phase(self, device: str) -> Phase | None:
        attempt = self._state.attempt
        if attempt and device in attempt.devices:
            return attempt.phase
        return Phase.AWAITING_IDLE if any(device in group for group in self._withdrawn) else None

    def _away(self, device: str) -> str:
        return "is withdrawn for a reset" if self._reset_phase(device) else ""

    def _report(self, device: str) -> DeviceReport:
        verdict, left = self.verdict(device), self._resets_left(device)
        resting = Phase.IN_SERVICE if verdict.schedulable else Phase.OUT
        return DeviceReport(
            phase=self._reset_phase(device) or (Phase.NEEDS_PERSON if self._needs_person(device) else resting),
            verdict=verdict,
            faults=tuple(one.fault for one in self._rated(device)),
            resets_left=left if left < self._policy.reset.attempts else None,
        )

    def _settle(self, now: float) -> None:
        self._now = now
        state = self._state
        # Orders wait until the devices are known.
        for order in self._orders if state.groups else ():
            if order.number > state.last_order:
                state.last_order = order.number
                self._carry_out(order)
        attempt = state.attempt
        checked = self._checked - self._lost
        if attempt and attempt.phase is Phase.CHECKING:
            unread = [device for device in attempt.devices if device not in checked or self._of(device).doubtful]
            if not unread or attempt.ended_at + CHECK_SECONDS <= now:
                self._finish(attempt, unread)
        for device, faults in self._faults.items():
            faults.settle(now)
            if faults.state.resets and faults.state.first_reset_at + self._policy.reset.refill_seconds <= now:
                faults.state.resets, faults.state.first_reset_at = 0, 0
            if faults.state.reset_ordered and (obstacle := self._obstacle(device)):
                faults.state.reset_ordered = False
                self._tell(device, "DeviceOrderRefused", f"is not reset: {obstacle}", True)
        wanted = sorted({self._group(device) for device in state.groups if self._wants_reset(device)})
        if state.attempt and state.attempt.phase is not Phase.AWAITING_PERMIT:
            wanted = [group for group in wanted if group != state.attempt.devices]
        self._withdrawn = {group: self._withdrawn.get(group) or Idleness(group) for group in wanted}
        self._drop_stale_request()
        given_up = {device: why for device in state.groups if (why := self._needs_person(device))}
        for device in sorted(given_up.keys() - self._given_up) if self._given_up is not None else ():
            self._tell(device, "DeviceNeedsPerson", f"needs a person: {given_up[device]}", True)
        self._given_up = set(given_up)

    def _drop_stale_request(self) -> None:
        attempt = self._state.attempt
        if attempt and attempt.phase is Phase.AWAITING_PERMIT:
            idleness = self._withdrawn.get(attempt.devices)
            if idleness is None or idleness.since is None:
                self._state.attempt = None

    def _carry_out(self, order: Order) -> None:
        device, reason = order.device, f": {order.reason}" if order.reason else ""
        if device not in self._state.groups:
            self._tell(
                device, "DeviceOrderRefused", f"is not on this node, so there is nothing to {order.action}", True
            )
        elif order.action is Action.RESET:
            self._of(device).state.reset_ordered = True
            self._tell(device, "DeviceResetOrdered", f"is to be reset on an operator's order{reason}", False)
        else:
            self._tell(device, "DeviceCleared", f"is cleared by an operator{reason}", False)
            self._of(device).state.reset_ordered = False
            # The switches' faults show on every device, and have no other name to be cleared by.
            for name in (device, ""):
                self._of(name).clear(self._now)

    def _begin(self, attempt: Attempt) -> Reset:
        attempt.faulty = tuple(device for device in attempt.devices if self._wants_reset(device))
        attempt.phase = Phase.RESETTING
        del self._withdrawn[attempt.devices]
        for device in attempt.faulty:
            stored = self._of(device).state
            if not stored.resets:
                stored.first_reset_at = self._now
            stored.resets += 1
            stored.reset_ordered = False
            siblings = ", ".join(other for other in attempt.devices if other != device)
            self._tell(device, "DeviceResetStarted", "is being reset" + (siblings and f", with {siblings}"), False)
        return Reset(attempt.devices, attempt.faulty)

    def _finish(self, attempt: Attempt, unread: list[str]) -> None:
        self._state.attempt = None
        for device in attempt.devices:
            if device in unread:
                self._of(device).raise_(Signal(device=device, code=UNCHECKED), self._now)
            elif not attempt.error:
                self._of(device).start_afresh(attempt.ended_at)
        for device in attempt.faulty:
            left = _why(one for one in self._rated(device) if one.fault.scope is Scope.CHIP and not one.schedulable)
            if problem := attempt.error or (left and f"it still {left}"):
                self._tell(device, "DeviceResetFailed", f"was not cured by its reset: {problem}", True)
            else:
                self._tell(device, "DeviceResetSucceeded", "was reset and has passed its check", False)


def _copy(state: HealthState) -> HealthState:
    """Each step stores one, and `deepcopy` would take longer than all the rest."""
    return msgspec.convert(msgspec.to_builtins(state), HealthState)


def _why(rated: Iterable[Rated]) -> str:
    return next((f"has {describe(one.fault.code, one.fault.meaning)}" for one in rated), "")


def _hold(cordoned: Mapping[str, str], drained: Mapping[str, str], device: str) -> str:
    for word, reasons in (("drained", drained), ("cordoned", cordoned)):
        if device in reasons:
            return f"is {word} ({reasons[device]})" if reasons[device] else f"is {word}"
    return ""
