"""Disruption budgets, less the evictions that they do not show yet. It does no I/O."""

import math
from collections import Counter
from collections.abc import Callable, Iterable

from moorage.dialects.disruption import PodDisruptionBudget, read_budget
from moorage.kube.feeds import Feed
from moorage.kube.resources import BUDGETS, Ref
from moorage.model.occupants import Budget, Occupant

_LAG_SECONDS = 10  # How far the watch of budgets may trail that of pods.


class Budgets:
    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self._by_namespace: dict[str, dict[str, Budget]] = {}
        self._unshown: dict[tuple[str, str], dict[Occupant, float]] = {}  # By budget: until when each pod counts.

    def feed(self) -> Feed:
        return Feed(BUDGETS, PodDisruptionBudget, self.apply, self.remove, self.unreadable)

    def apply(self, budget: PodDisruptionBudget) -> None:
        self.set(read_budget(budget))

    def unreadable(self, ref: Ref, _raw: bytes, _error: str) -> None:
        self.set(Budget(namespace=ref.namespace, name=ref.name))

    def set(self, budget: Budget) -> None:
        self._by_namespace.setdefault(budget.namespace, {})[budget.name] = budget
        key, now = (budget.namespace, budget.name), self._now()
        unshown = self._unshown.get(key, {}).items()
        self._unshown[key] = {pod: until for pod, until in unshown if until > now and pod.name not in budget.counted}

    def remove(self, ref: Ref) -> None:
        if self._by_namespace.get(ref.namespace, {}).pop(ref.name, None):
            del self._unshown[ref.namespace, ref.name]
            if not self._by_namespace[ref.namespace]:
                del self._by_namespace[ref.namespace]

    def objection(self, pods: Iterable[Occupant]) -> Budget | None:
        """One that does not let all of these go together. Those that are leaving already need no consent."""
        if not self._by_namespace:
            return None
        taken: Counter[tuple[str, str]] = Counter()
        for pod in pods:
            covering = [] if pod.leaving else self.covering(pod)
            for budget in covering:
                taken[key := (budget.namespace, budget.name)] += 1
                # The API server evicts no pod that has two budgets.
                if len(covering) > 1 or taken[key] > self._left(budget):
                    return budget
        return None

    def charge(self, pod: Occupant) -> None:
        for budget in self.covering(pod):
            self._unshown[budget.namespace, budget.name][pod] = math.inf

    def refund(self, pod: Occupant) -> None:
        for name in self._by_namespace.get(pod.namespace, ()):
            self._unshown[pod.namespace, name].pop(pod, None)

    def settle(self, pod: Occupant) -> None:
        """It is being deleted. A budget never shows a pod that was not ready, so the charge must lapse."""
        for name in self._by_namespace.get(pod.namespace, ()):
            if (unshown := self._unshown[pod.namespace, name]).get(pod) == math.inf:
                unshown[pod] = self._now() + _LAG_SECONDS

    def covering(self, pod: Occupant) -> list[Budget]:
        return [budget for budget in self._by_namespace.get(pod.namespace, {}).values() if budget.covers(pod)]

    def _left(self, budget: Budget) -> int:
        now = self._now()
        return budget.allowed - sum(until > now for until in self._unshown[budget.namespace, budget.name].values())
