"""What one member does about orders, exits, probes and signals. No I/O and no clock.

    idle --run--> starting --> ready <--> unready        any --wait--> stopping --nothing left--> idle
                      \\__________|__________/            any --TERM or INT--> leaving
                        failed or succeeded

The caller keeps the world in step with three fields: it stops whatever runs while `live` is empty, starts `pending`
once nothing is left, and ends with `ending` once nothing is left.
"""

from __future__ import annotations

import signal
from dataclasses import dataclass

from moorage.launch.protocol import Action, Activity, Order, Start

_SIGNALLED = 128  # A shell's status for a death by signal n is this plus n.
_AT_WORK = (Activity.STARTING, Activity.READY, Activity.UNREADY)


@dataclass(frozen=True)
class Ending:
    status: int
    reason: str


class Member:
    def __init__(self, tolerated_misses: int) -> None:
        self.activity = Activity.IDLE
        self.run = ""
        self.detail = ""
        self.pending: Start | None = None
        self.live: set[int] = set()  # The processes that should be running. Only their exits count.
        self.ending: Ending | None = None
        self._tolerated_misses = tolerated_misses
        self._runs: set[str] = set()
        self._never_ready: set[int] = set()
        self._misses: dict[int, int] = {}
        self._last_failure = 0
        self._failed_in_leaving = False

    def obey(self, order: Order) -> None:
        if self.ending:
            return
        if order.action is Action.WAIT:
            if self.activity is not Activity.IDLE:
                self._drop_run(Activity.STOPPING)
        elif order.action is Action.EXIT:
            outcome = "the instance succeeded" if order.success else "the instance failed"
            self.ending = Ending(0 if order.success else self._last_failure or 1, order.message or outcome)
            if self.activity in _AT_WORK:
                self._drop_run(Activity.STOPPING)
        elif order.start and order.start.run not in self._runs:
            self._drop_run(Activity.STARTING)
            self._runs.add(order.start.run)
            self.run, self.pending = order.start.run, order.start

    def started(self, start: Start) -> None:
        self.pending = None
        self.live = set(range(len(start.processes)))
        self._never_ready = {index for index in self.live if start.processes[index].probe_port}
        self._misses = {}
        self._judge_health()

    def failed(self, status: int, detail: str) -> None:
        """It stays alive whatever the cause, since it cannot tell its own fault from a peer's."""
        self._last_failure = status
        self._drop_run(Activity.FAILED, detail)

    def exited(self, index: int, code: int) -> None:
        """A negative `code` is the signal that ended the process."""
        if index not in self.live:
            return
        self.live.remove(index)
        status = code if code >= 0 else _SIGNALLED - code
        how = f"exited with status {code}" if code >= 0 else f"was killed by {_signal_name(-code)}"
        if self.ending:
            if status and not self._failed_in_leaving:
                self._failed_in_leaving = True
                self.ending = Ending(status, f"{self.ending.reason}, and process {index} {how}")
        elif status:
            self.failed(status, f"process {index} {how}")
        elif not self.live:
            self._drop_run(Activity.SUCCEEDED)

    def probed(self, run: str, index: int, passed: bool) -> None:
        if run != self.run or self.pending or self.activity not in _AT_WORK:
            return
        if passed:
            self._never_ready.discard(index)
        self._misses[index] = 0 if passed else self._misses.get(index, 0) + 1
        self._judge_health()

    def told_to_leave(self, number: int) -> None:
        """Live processes are left to end in their own time, which the pod's grace period bounds."""
        if self.ending:
            return
        # Never 0, even from an engine that leaves cleanly: a Job would take that for finished work, and not replace it.
        status = self._last_failure if self.activity is Activity.FAILED else _SIGNALLED + number
        self.ending = Ending(status, f"got {_signal_name(number)}")
        self.activity, self.detail, self.pending = Activity.LEAVING, self.ending.reason, None

    def nothing_left(self) -> None:
        if self.activity is Activity.STOPPING:
            self.activity = Activity.IDLE

    def _drop_run(self, activity: Activity, detail: str = "") -> None:
        self.activity, self.detail, self.pending, self.live = activity, detail, None, set()

    def _judge_health(self) -> None:
        if self._never_ready:
            return
        ailing = [index for index, misses in self._misses.items() if misses > self._tolerated_misses]
        self.activity = Activity.UNREADY if ailing else Activity.READY
        self.detail = f"process {min(ailing)} fails its probes" if ailing else ""


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
