"""Works out why parked pods wait, and decides when that is worth writing down again.

A condition is rewritten when its cause changes, not its counts: at once if no node has that cause any more, and
otherwise only after another cause has been the nearest miss for a while. So a node that comes and goes rewrites
nothing.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from moorage.dialects import writes
from moorage.dialects.writes import Waiting
from moorage.gangs.gang import Gang, Key
from moorage.kube.clock import Clock
from moorage.placement.reasons import Explanation, explain
from moorage.scheduler.deciding.lines import Line, Lines
from moorage.scheduler.pacing import run_in_spare_time
from moorage.scheduler.reporting import held_room
from moorage.scheduler.reporting.reporter import Reporter
from moorage.scheduler.state.cluster import Cluster
from moorage.scheduler.state.pending import PendingPod

SETTLE_SECONDS = 30
_REVIEW_SECONDS = 2
_REST_PER_REVIEW_SECOND = 9  # Reviewing takes at most a tenth of the time.


@dataclass(slots=True)
class _Finding:
    explanation: Explanation
    ledger_clock: int
    headline_since: float


class Explainer:
    def __init__(
        self, cluster: Cluster, lines: Lines, reporter: Reporter, clock: Clock, tell_gang: Callable[[Gang], None]
    ) -> None:
        self._ledger, self._holds, self._keeper = cluster.ledger, cluster.holds, cluster.keeper
        self._tell_gang = tell_gang
        self._gang_heirs: set[tuple[Key, Waiting | None]] = set()
        self._lines = lines
        self._reporter = reporter
        self._clock = clock
        self._findings: WeakKeyDictionary[Line, _Finding] = WeakKeyDictionary()
        self._untold: dict[Line, list[PendingPod] | None] = {}  # None stands for all of the line.
        self._has_work = asyncio.Event()

    def line_parked(self, line: Line) -> None:
        self._untold[line] = None
        self._has_work.set()

    def pod_joined(self, line: Line, pod: PendingPod) -> None:
        if (pods := self._untold.setdefault(line, [])) is not None:
            pods.append(pod)
        self._has_work.set()

    async def tell_newcomers(self) -> None:
        """Give a reason to each parked pod that has none of this kind yet."""
        while True:
            await self._has_work.wait()
            self._has_work.clear()
            await self._reporter.give_way_to_binds()
            for line in list(self._untold):
                pods = self._untold.pop(line)
                pods = [pod for pod in (line.pods.values() if pods is None else pods) if not self._headline_of(pod)]
                if pods:
                    await self._tell(line, pods)

    async def review(self) -> None:
        """Keep the reasons true as the cluster changes."""
        while True:
            await self._clock.sleep(_REVIEW_SECONDS)
            self._review_gang_heirs()
            for line in list(self._lines.parked.values()):
                await self._reporter.give_way_to_binds()
                started = self._clock.monotonic()
                await self._tell(line, list(line.pods.values()))
                await self._clock.sleep(_REST_PER_REVIEW_SECOND * (self._clock.monotonic() - started))

    def _review_gang_heirs(self) -> None:
        """A gang's verdict does not change when room is held for it, or when that ends."""
        keys = (heir for heir in self._holds.by_heir if isinstance(heir, tuple))
        before, self._gang_heirs = (
            self._gang_heirs,
            {(key, held_room.waiting_for_room(self._holds, key)) for key in keys},
        )
        for key, _ in before ^ self._gang_heirs:
            if gang := self._keeper.gangs.get(key):
                self._tell_gang(gang)

    async def _tell(self, line: Line, pods: list[PendingPod]) -> None:
        if not self._lines.is_parked(line):
            return
        finding = await self._find(line)
        explanation = finding.explanation
        if explanation.fitting or not self._lines.is_parked(line):
            return  # Room has appeared, so the line is about to get its turn.
        waiting = Waiting(writes.UNSCHEDULABLE, writes.clipped(explanation.short_form()))
        settled = self._clock.monotonic() - finding.headline_since >= SETTLE_SECONDS
        causes = {reason.reason for reason in explanation.reasons}
        for pod in pods:
            headline = self._headline_of(pod)
            outdated = headline in ("", held_room.HEADLINE) or settled or (causes and headline not in causes)
            if pod.order not in line.pods:
                continue
            if held := held_room.waiting_for_room(self._holds, pod.ref.uid):
                self._reporter.report(pod, held)
            elif outdated and headline != explanation.headline:
                self._reporter.report(pod, waiting)

    async def _find(self, line: Line) -> _Finding:
        old, ledger_clock = self._findings.get(line), self._ledger.table.clock
        if old and old.ledger_clock == ledger_clock:
            return old
        explanation = await run_in_spare_time(explain(self._ledger, line.request), self._clock)
        since = old.headline_since if old and old.explanation.headline == explanation.headline else None
        finding = _Finding(explanation, ledger_clock, self._clock.monotonic() if since is None else since)
        self._findings[line] = finding
        return finding

    def _headline_of(self, pod: PendingPod) -> str:
        latest = self._reporter.latest(pod)
        return latest.message.partition(": ")[0] if latest and latest.reason == writes.UNSCHEDULABLE else ""
