"""What the pods that are placed in the pause of a long plan must leave alone.

That is whatever its gang could use, and so could any other gang that would have had its turn before them.
"""

import numpy as np

from moorage.gangs.gang import Gang
from moorage.model.quotas import Account
from moorage.placement.labels import Mask
from moorage.planning.wants import Wants
from moorage.scheduler.deciding.lines import Line, Lines
from moorage.scheduler.state.cluster import Cluster

_MOST_REQUESTS_AHEAD = 16  # Of other gangs. Counting room for more would take longer than a pause.


class Interlude:
    def __init__(self, cluster: Cluster, lines: Lines, gang: Gang, wants: Wants) -> None:
        self._cluster = cluster
        self._lines = lines
        self._gang = gang
        self._wants = {gang: wants}
        self._accounts: dict[Gang, set[Account]] = {}

    def kept_from(self, line: Line) -> Mask | None:
        """The rows that its first pod must not have. None if it must wait wherever it would go."""
        ahead, requests = self._gangs_ahead_of(line), self._cluster.keeper.waiting.gangs
        if sum(len(requests[gang]) for gang in ahead) > _MOST_REQUESTS_AHEAD:
            return None
        gangs = (self._gang, *ahead)
        if line.request.asks and any(self._shares_a_limit(gang, line.first().account) for gang in gangs):
            return None
        for gang in ahead:
            if gang not in self._wants:
                self._wants[gang] = self._cluster.attempts.wants(gang)
        return np.asarray(np.any([self._wants[gang].kept_from(line.request) for gang in gangs], axis=0))

    def _gangs_ahead_of(self, line: Line) -> list[Gang]:
        keeper, now, precedence = self._cluster.keeper, self._cluster.now(), self._lines.precedence(line)
        due = (gang for gang in keeper.waiting.due() if gang is not self._gang and gang.rests_until <= now)
        return [gang for gang in due if gang.urgent or keeper.precedence(gang) < precedence]

    def _shares_a_limit(self, gang: Gang, account: Account) -> bool:
        """How much of one a gang takes is known only with its devices."""
        if gang not in self._accounts:
            seats = (seat for wish in gang.wishes for seat in wish if seat.request and seat.request.asks)
            self._accounts[gang] = set(map(gang.account_of, seats))
        limits = self._limits_on(account)
        return any(limits & self._limits_on(own) for own in self._accounts[gang])

    def _limits_on(self, account: Account) -> set[tuple[str, str]]:
        """Quotas by namespace and name, and queues by name alone."""
        quotas, queues = self._cluster.ledger.quotas.by_namespace.get(account.namespace, {}), self._cluster.queues
        limits = {(account.namespace, name) for name, quota in quotas.items() if quota.problem or quota.covers(account)}
        if queues:
            tree = queues.books.tree
            for name in tree.queues.keys() & tree.path_of(account):
                if any(terms.limit is not None for terms in tree.queues[name].allotments.values()):
                    limits.add(("", name))
        return limits
