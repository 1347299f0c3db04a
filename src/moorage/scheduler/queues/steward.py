"""Acts on changes in the queues' rights, which no event on a node announces."""

import math
from collections.abc import Hashable, Sequence

from moorage.scheduler.deciding.lines import Lines
from moorage.scheduler.deciding.remedy import Remedy
from moorage.scheduler.queues.admission import Admission
from moorage.scheduler.state.cluster import Cluster

_PAUSE_SECONDS = 1.0


class Steward(Remedy):
    def __init__(self, cluster: Cluster, lines: Lines, admission: Admission, remedies: Sequence[Remedy]) -> None:
        self._cluster = cluster
        self._queues = cluster.queues
        self._lines = lines
        self._admission = admission
        self._remedies = remedies
        self._rests_until = -math.inf
        self._version: Hashable = None
        self._shares: object = None
        self._owed: dict[str, set[str]] = {}

    def due_at(self) -> float:
        if not self._queues:
            return math.inf
        changed = self._version != self._queues.books.version
        return max(self._rests_until, -math.inf if changed else self._queues.ripens_at)

    def work(self) -> None:
        queues, now = self._queues, self._cluster.now()
        self._clear_the_way()
        self._admission.recheck_parked()
        balance = queues.balance()
        self._version, self._rests_until = queues.books.version, now + _PAUSE_SECONDS
        if (balance.shares, balance.owed) != (self._shares, self._owed) or queues.ripens_at <= now:
            queues.version += 1
            queues.ripens_at = math.inf
        if any(branches - balance.owed.get(model, set()) for model, branches in self._owed.items()):
            self._let_borrowers_back()
        self._shares, self._owed = balance.shares, balance.owed

    def _clear_the_way(self) -> None:
        """Borrowers give up room that they merely keep, once an owner waits."""
        holds, keeper = self._cluster.holds, self._cluster.keeper
        for heir in [heir for heir, hold in holds.by_heir.items() if hold.tentative]:
            if self._queues.hinders_an_owner(heir):
                holds.drop(heir)
        keeper.review_claim()

    def _let_borrowers_back(self) -> None:
        """An owner has been served, so they may keep room again."""
        self._cluster.keeper.retry_all()
        for line in list(self._lines.parked.values()):
            for remedy in self._remedies:
                remedy.line_stuck(line)
