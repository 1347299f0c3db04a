"""Acts on changes in the queues' rights, which no event on a node announces."""

import math
from collections.abc import Hashable, Sequence

from moorage.model.gangs import Obstacle
from moorage.model.occupants import Claimant
from moorage.scheduler.cluster import Cluster
from moorage.scheduler.lines import Lines
from moorage.scheduler.queues.admission import Admission
from moorage.scheduler.remedy import Remedy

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
        self._rights: object = None
        self._owed: object = None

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
        rights, owed = (balance.shares, balance.staying), balance.owed
        if rights != self._rights or owed != self._owed or queues.ripens_at <= now:
            queues.version += 1
            queues.ripens_at = math.inf
            self._remind(everyone=owed != self._owed)
        self._rights, self._owed = rights, owed

    def _clear_the_way(self) -> None:
        """Borrowers give up room that they merely keep, once an owner waits."""
        holds, keeper = self._cluster.holds, self._cluster.keeper
        for heir in [heir for heir, hold in holds.by_heir.items() if hold.tentative]:
            if self._queues.hinders_an_owner(heir):
                holds.drop(heir)
        keeper.review_claim()

    def _remind(self, *, everyone: bool) -> None:
        """Remedies look again at the work that they could not help."""
        may_reclaim = self._queues.may_reclaim
        for line in list(self._lines.parked.values()):
            if everyone or may_reclaim(Claimant(line.first().priority, line.first().account)):
                for remedy in self._remedies:
                    remedy.line_stuck(line)
        for gang in self._cluster.keeper.waiting_for(Obstacle.NO_ROOM):
            wish = self._queues.demand.of(gang.key)
            if everyone or (wish and may_reclaim(Claimant(gang.priority, wish.account))):
                for remedy in self._remedies:
                    remedy.gang_stuck(gang)
