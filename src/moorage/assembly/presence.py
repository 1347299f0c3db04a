"""What an instance's launchers last said, and which of them have fallen silent. Check-ins rebuild all of it."""

import math
from dataclasses import dataclass

from msgspec import Struct

from moorage.model.orders import Report


class Timing(Struct, frozen=True, kw_only=True):
    heartbeat_seconds: float = 5  # The longest that an answer is held back.
    silence_seconds: float = 20  # A launcher that is not heard for this long is dead. Keep it above two heartbeats.
    assembly_seconds: float = 600  # For all to check in.
    startup_seconds: float = 1800  # For all to be ready.
    unready_seconds: float = 60  # For all to be ready again.


@dataclass(slots=True)
class _Heard:
    report: Report
    changed_at: float
    expires: float  # Fixed when it is heard, so that a shorter setting does not kill those whose answer is held.
    predecessor: str


class Presence:
    """Silence counts only while others are heard. If nobody is, the fault is as likely the assembler's."""

    def __init__(self, now: float) -> None:
        self._heard: dict[str, _Heard] = {}
        self.last_contact = now
        self._contact_began = self._contact_ends = self._grace_ends = -math.inf

    def hear(self, uid: str, report: Report, now: float, timing: Timing) -> bool:
        """Whether it is news."""
        old = self._heard.get(uid)
        if old and _is_late(report, old, now):
            return False
        resumed = now > self._contact_ends
        if resumed:
            self._contact_began, self._grace_ends = now, now + timing.silence_seconds
        self.last_contact = now
        self._contact_ends = max(self._contact_ends, now + 2 * timing.heartbeat_seconds)
        heard = self._heard[uid] = _Heard(report, now, now + timing.silence_seconds, "")
        if old is None:
            return True
        heard.predecessor = old.predecessor if old.report.launcher == report.launcher else old.report.launcher
        if _gist(old.report) != _gist(report):
            return True
        heard.changed_at = old.changed_at
        return resumed or now >= old.expires

    def forget(self, uid: str) -> None:
        self._heard.pop(uid, None)

    def latest(self, uid: str) -> Report | None:
        return heard.report if (heard := self._heard.get(uid)) else None

    def fresh(self, uid: str, now: float) -> Report | None:
        return heard.report if (heard := self._heard.get(uid)) and now < heard.expires else None

    def changed_at(self, uid: str) -> float:
        return self._heard[uid].changed_at

    def is_dead(self, uid: str) -> bool:
        expires = heard.expires if (heard := self._heard.get(uid)) else -math.inf
        return self.last_contact >= max(expires, self._grace_ends) > -math.inf

    def missed(self, deadline: float, now: float) -> bool:
        """One that passed while nobody was heard counts only when all have had time to report."""
        return deadline <= now <= self._contact_ends and (deadline > self._contact_began or now >= self._grace_ends)

    def next_expiry(self) -> float:
        return min((heard.expires for heard in self._heard.values()), default=math.inf)

    def __len__(self) -> int:
        return len(self._heard)


def _is_late(report: Report, old: _Heard, now: float) -> bool:
    if report.launcher == old.report.launcher:
        return report.sequence < old.report.sequence
    return report.launcher == old.predecessor and now < old.expires


def _gist(report: Report) -> tuple[object, ...]:
    return report.launcher, report.activity, report.run, report.claims_master, report.known
