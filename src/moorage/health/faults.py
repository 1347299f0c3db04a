"""One device's faults: how they come, escalate and go."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from moorage.health.codes import HANG, MEANINGS
from moorage.health.hangs import HangWatch
from moorage.health.policy import RANK, Duration, Frequency, Policy
from moorage.health.state import DeviceState, Entry, Escalation
from moorage.model.health import UNLISTED, Change, Checkup, Fault, Level, Scope, Signal

Tell = Callable[[str, str, str, bool], None]  # Device, kind, text, warning.

_SERIALS = 256  # For each code, so that a storm of one pushes out no other. A driver replays far fewer.
_CROSSING = 2.0  # A checkup may have been read this long before an event that overtook it.
_STOPS_PODS = (Level.RESTART_WORKLOAD, Level.RESET, Level.ISOLATE, Level.QUARANTINE)
_RESTARTS = (Level.RESTART_REQUEST, Level.RESTART_WORKLOAD)
_RESETS = (Level.RESET_WHEN_IDLE, Level.RESET)


class Rated(NamedTuple):
    fault: Fault
    usable: bool
    schedulable: bool
    resettable: bool
    networked: bool


def describe(code: str, meaning: str) -> str:
    return f"the fault {code} ({meaning})" if meaning else f"the fault {code}"


def _meaning(entry: Entry) -> str:
    return MEANINGS.get(entry.code, entry.detail)


class Faults:
    def __init__(self, device: str, state: DeviceState, policy: Policy, tell: Tell) -> None:
        self.state = state
        self.policy = policy
        self.doubtful = False  # A checkup and an event disagree, and the next checkup settles it.
        self._device = device
        self._tell = tell
        self._hang = HangWatch()
        self._evented: dict[str, float] = {}

    def signal(self, signal: Signal, now: float) -> None:
        if not self._is_new(signal) or signal.echo:
            return
        key = f"{signal.scope}/{signal.code}"
        self._evented = {other: at for other, at in self._evented.items() if now - at < _CROSSING}
        if signal.change is Change.ONCE:
            self._enter(signal, now).once_at = now
            self._count(signal.code, signal.scope, now)
        elif signal.change is Change.RAISED:
            self._evented[key] = now
            self.raise_(signal, now)
        elif key in self.state.entries:
            self._evented[key] = now
            self._recover(self.state.entries[key])

    def note_past(self, signals: Iterable[Signal]) -> None:
        """They may have been cured long ago. Their serials are kept, so that no replay acts on them either."""
        for code in sorted({signal.code for signal in signals if self._is_new(signal)}):
            text = f"had {describe(code, MEANINGS.get(code, ''))} before it was watched"
            self._tell(self._device, "DeviceEarlierFault", text, False)

    def checkup(self, checkup: Checkup, now: float) -> None:
        self.doubtful = False
        self.state.examined |= checkup != Checkup(device=checkup.device)
        for signal in checkup.missed:
            self.signal(signal, now)
        for scope, signals in checkup.standing.items():
            listed = {signal.code for signal in signals}
            for signal in signals:
                if scope in checkup.partial and self._explained(signal):
                    continue
                key = f"{signal.scope}/{signal.code}"
                self.raise_(signal, now, counts=self._is_new(signal) and not self._crossed(key, now))
            if scope in checkup.partial:
                continue
            for key, entry in list(self.state.entries.items()):
                if entry.scope is scope and entry.raised_at is not None and entry.code not in (*listed, HANG):
                    if self._crossed(key, now):
                        self.doubtful = True
                    else:
                        self._recover(entry)
        hangs = self._hang.sample(checkup, self.policy.hang, now) if self.policy.hang.enabled else False
        if hangs:
            self.raise_(Signal(device=self._device, code=HANG), now)
        elif hangs is False:
            self._end_hang()

    def raise_(self, signal: Signal, now: float, counts: bool = True) -> None:
        entry = self._enter(signal, now)
        if entry.raised_at is None:
            entry.raised_at = now
            # Under a duration rule only the episodes that last are counted.
            if counts and signal.code not in self.policy.duration:
                self._count(signal.code, signal.scope, now)

    def start_afresh(self, until: float) -> None:
        """A reset or a reboot at `until` has ended whatever will never be reported as recovered."""
        self._evented.clear()
        self._end_hang()
        for entry in list(self.state.entries.values()):
            if entry.once_at is not None and entry.once_at <= until:
                entry.once_at = None
                self._drop_if_over(entry)
        for table in (self.state.frequent, self.state.lasting):
            for code in [code for code, one in table.items() if one.level in _RESTARTS + _RESETS]:
                del table[code]

    def clear(self, now: float) -> None:
        """What the driver still holds raised stays, as the next checkup would only bring it back."""
        self.start_afresh(now)
        for table in (self.state.frequent, self.state.lasting, self.state.quarantines, self.state.counts):
            table.clear()
        self.state.resets = 0

    def settle(self, now: float) -> None:
        """Applies the policy and the passing of time."""
        state = self.state
        for entry in list(state.entries.values()):
            if self._level(entry) is Level.QUARANTINE:
                self._escalate(state.quarantines, entry.code, entry.scope, Level.QUARANTINE, "", now)
            if (due := self._expiry(entry)) is not None and due <= now:
                entry.once_at = None
                self._drop_if_over(entry)
            if (due := self._escalates_at(entry)) is not None and due <= now:
                rule = self.policy.duration[entry.code]
                cause = f"lasted {rule.after_seconds:g} s"
                self._escalate(state.lasting, entry.code, entry.scope, rule.level, cause, now)
                self._count(entry.code, entry.scope, now)
        raised = {entry.code for entry in state.entries.values() if entry.raised_at is not None}
        for table, one, by in list(self._escalations()):
            if one.code in raised:
                one.away_since = None
            elif one.away_since is None:
                one.away_since = now
            if by is None or ((due := self._release(one, by)) is not None and due <= now):
                del table[one.code]
                self._tell(self._device, "DeviceRecovered", f"is no longer held for the fault {one.code}", False)
            elif by.level is not Level.QUARANTINE:
                one.level = by.level

    def deadlines(self) -> Iterator[float | None]:
        for entry in self.state.entries.values():
            yield self._expiry(entry)
            yield self._escalates_at(entry)
            if entry.raised_at is not None and self._level(entry) in _RESTARTS:
                yield entry.raised_at + self.policy.reset.idle_seconds
        for _, one, rule in self._escalations():
            yield self._release(one, rule) if rule else None

    def rated(self, now: float) -> Iterator[Rated]:
        for entry in self.state.entries.values():
            fault = Fault(
                code=entry.code, scope=entry.scope, level=self._level(entry), since=entry.since, meaning=_meaning(entry)
            )
            yield self._rate(fault, entry.raised_at, now)
        for table in (self.state.lasting, self.state.frequent, self.state.quarantines):
            for one in table.values():
                meaning = "; ".join(filter(None, (MEANINGS.get(one.code), one.cause)))
                fault = Fault(code=one.code, scope=one.scope, level=one.level, since=one.since, meaning=meaning)
                yield self._rate(fault, float("-inf"), now)

    def _rate(self, fault: Fault, raised_at: float | None, now: float) -> Rated:
        level = fault.level
        if fault.scope is Scope.NETWORK:
            return Rated(fault, True, True, False, level is Level.RECORD)
        # A request that failed once says nothing against the next.
        harmless = RANK[level] <= RANK[Level.DEGRADED] or (level is Level.RESTART_REQUEST and raised_at is None)
        persists = raised_at is not None and raised_at + self.policy.reset.idle_seconds <= now
        resettable = fault.scope is Scope.CHIP and (level in _RESETS or (level in _RESTARTS and persists))
        return Rated(fault, level not in _STOPS_PODS, harmless, resettable, True)

    def _level(self, entry: Entry) -> Level:
        return self.policy.level(entry.code, entry.scope, entry.severity)

    def _is_new(self, signal: Signal) -> bool:
        if not signal.serial:
            return True
        serial = f"{signal.code}/{signal.change}/{signal.serial}"
        if serial in self.state.serials:
            return False
        self.state.serials.append(serial)
        alike = [other for other in self.state.serials if other.startswith(f"{signal.code}/")]
        if len(alike) > _SERIALS:
            self.state.serials.remove(alike[0])
        return True

    def _explained(self, signal: Signal) -> bool:
        """Bad health without a code is no news while a fault that may be that grave is raised."""
        if signal.code != UNLISTED or signal.severity is None:
            return False
        raised = (one for one in self.state.entries.values() if one.raised_at is not None and one.code != UNLISTED)
        return any(
            one.scope is signal.scope and (one.severity is None or one.severity >= signal.severity) for one in raised
        )

    def _crossed(self, key: str, now: float) -> bool:
        return key in self._evented and 0 <= now - self._evented[key] < _CROSSING

    def _enter(self, signal: Signal, now: float) -> Entry:
        key = f"{signal.scope}/{signal.code}"
        entry = self.state.entries.get(key)
        if entry is None:
            entry = self.state.entries[key] = Entry(
                code=signal.code, scope=signal.scope, since=now, severity=signal.severity, detail=signal.detail[:200]
            )
            level = self._level(entry)
            text = f"has {describe(entry.code, _meaning(entry))}, at level {level}"
            self._tell(self._device, "DeviceFault", text, level is not Level.RECORD)
        elif signal.severity is not None:
            entry.severity = max(signal.severity, entry.severity or 0)
        return entry

    def _recover(self, entry: Entry) -> None:
        entry.raised_at = None
        self._drop_if_over(entry)

    def _end_hang(self) -> None:
        if entry := self.state.entries.get(f"{Scope.CHIP}/{HANG}"):
            self._hang = HangWatch()
            self._recover(entry)

    def _drop_if_over(self, entry: Entry) -> None:
        if entry.raised_at is None and entry.once_at is None:
            del self.state.entries[f"{entry.scope}/{entry.code}"]
            self._tell(self._device, "DeviceRecovered", f"no longer reports the fault {entry.code}", False)

    def _count(self, code: str, scope: Scope, now: float) -> None:
        if code in self.state.frequent:
            self.state.frequent[code].away_since = None
        if (rule := self.policy.frequency.get(code)) is None:
            return
        times = [at for at in self.state.counts.pop(code, ()) if now - at <= rule.window_seconds] + [now]
        if len(times) < rule.times:
            self.state.counts[code] = times
        else:
            table = self.state.quarantines if rule.level is Level.QUARANTINE else self.state.frequent
            self._escalate(table, code, scope, rule.level, f"{rule.times} times in {rule.window_seconds:g} s", now)

    def _escalate(
        self, table: dict[str, Escalation], code: str, scope: Scope, level: Level, cause: str, now: float
    ) -> None:
        if code not in table:
            table[code] = Escalation(code=code, scope=scope, level=level, since=now, cause=cause)
            self._tell(self._device, "DeviceFaultEscalated", f"is held at {level} for {describe(code, cause)}", True)

    def _escalations(self) -> Iterator[tuple[dict[str, Escalation], Escalation, Frequency | Duration | None]]:
        """Those that follow a rule. A quarantine follows none: no change of policy lifts it."""
        for one in self.state.frequent.values():
            yield self.state.frequent, one, self.policy.frequency.get(one.code)
        for one in self.state.lasting.values():
            yield self.state.lasting, one, self.policy.duration.get(one.code)

    def _expiry(self, entry: Entry) -> float | None:
        if entry.once_at is None or RANK[self._level(entry)] > RANK[Level.RESTART_WORKLOAD]:
            return None
        return entry.once_at + self.policy.one_off_seconds

    def _escalates_at(self, entry: Entry) -> float | None:
        rule = self.policy.duration.get(entry.code)
        if rule is None or entry.raised_at is None or entry.code in self.state.lasting:
            return None
        return entry.raised_at + rule.after_seconds

    @staticmethod
    def _release(one: Escalation, rule: Frequency | Duration) -> float | None:
        if one.away_since is None or rule.release_seconds is None:
            return None
        return one.away_since + rule.release_seconds
