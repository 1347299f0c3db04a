"""The most that a plan which is not yet made could take of each node. Others may have the rest meanwhile."""

from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np

from moorage.model.requests import Request
from moorage.placement.labels import Mask
from moorage.placement.ledger import Ledger
from moorage.planning.room import REQUESTS_KEPT, Counts, Room


class Wants:
    """Good until a node is added."""

    def __init__(self, ledger: Ledger, room: Room, alternatives: Iterable[Mapping[int, Request]]) -> None:
        self._ledger = ledger
        self._members: Counter[Request] = Counter()
        for wanted in alternatives:
            self._members |= Counter(wanted.values())
        self._is_counted = len(self._members) <= REQUESTS_KEPT
        self._of_use = np.full(len(ledger.table.arrays.nodes), not self._is_counted)
        self._for_devices = self._of_use.copy()
        self._amounts: dict[str, Counts] = {}  # By resource and row.
        for request, count in self._members.items() if self._is_counted else ():
            most = np.minimum(room.of(request), count)
            self._of_use |= most > 0
            if request.asks:
                self._for_devices |= most > 0
            for name, amount in request.resources:
                self._amounts[name] = self._amounts.get(name, 0) + most * amount

    def kept_from(self, request: Request) -> Mask:
        """The rows on which a pod might be in some member's way."""
        if not self._is_counted or self._may_bar_members(request):
            return self._of_use.copy()
        table, kept = self._ledger.table, self._for_devices & bool(request.asks)
        for name, amount in request.resources:
            if name in self._amounts and (column := table.column(name)) is not None:
                kept |= table.arrays.free[:, column] - self._amounts[name] < amount
        return np.asarray(kept & self._of_use)

    def _may_bar_members(self, request: Request) -> bool:
        pod, namespaces = request.presence, self._ledger.census.namespaces
        if request.ports or request.volumes or (pod and pod.rules.anti_affinity):
            return True
        return any(pod and member.presence and member.presence.minds(pod, namespaces) for member in self._members)
