"""Stands in for Kubernetes' disruption controller."""

from collections.abc import Iterable
from dataclasses import replace

from moorage.dialects.disruption import PodDisruptionBudget, read_budget
from moorage.kube.decoding import Unreadable, reader_for
from moorage.model.occupants import Budget, Occupant
from moorage.replay.timed.scenario import Life
from moorage.scheduler.state.budgets import Budgets


class Disruptions:
    """A budget allows what it did at the start, less its evicted pods that have yet to run again."""

    def __init__(self, stored: Iterable[bytes | Unreadable], budgets: Budgets) -> None:
        decoded = (reader_for(PodDisruptionBudget).item(item) for item in stored if isinstance(item, bytes))
        self._budgets = budgets
        self._missing: list[tuple[Budget, dict[Life, str]]] = [
            (read_budget(budget), {}) for budget in decoded if not isinstance(budget, Unreadable)
        ]

    def evicted(self, life: Life, pod: Occupant) -> None:
        for budget, missing in self._missing:
            if budget.namespace == pod.namespace and budget.covers(pod):
                missing[life] = pod.name
                self._publish(budget, missing)

    def runs_again(self, life: Life) -> None:
        for budget, missing in self._missing:
            if missing.pop(life, None):
                self._publish(budget, missing)

    def _publish(self, budget: Budget, missing: dict[Life, str]) -> None:
        allowed = max(0, budget.allowed - len(missing))
        self._budgets.set(replace(budget, allowed=allowed, counted=frozenset(missing.values())))
