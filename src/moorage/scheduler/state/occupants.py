"""Every pod's standing, and the disruption budgets that protect it. It does no I/O."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence

from moorage.dialects import objects
from moorage.dialects.disruption import MOVABLE, bound_at, seconds_of
from moorage.kube.feeds import Feed
from moorage.model.occupants import Occupant
from moorage.scheduler.state.budgets import Budgets

_FIRST_RESPITE_SECONDS, _LONGEST_RESPITE_SECONDS = 10.0, 300.0


class Occupants:
    def __init__(self, now: Callable[[], float], scheduler_names: Collection[str]) -> None:
        self.by_uid: dict[str, Occupant] = {}
        self.budgets = Budgets(now)
        self.leaving: set[str] = set()
        # A booking does not say where else its pod could run, so the few that speak of moving are kept whole.
        self.manifests: dict[str, objects.Pod] = {}
        self.nominated: dict[str, objects.Pod] = {}  # Pods of any scheduler that wait and have a nominee, by uid.
        self.on_nominated: Callable[[str], None] = lambda _uid: None  # Hears when an entry there changes or goes.
        self._now = now
        self._names = scheduler_names
        self._bound_priorities: Counter[int] = Counter()
        self._respites: dict[str, tuple[float, float]] = {}  # By uid: its end and its length.

    def feeds(self) -> list[Feed]:
        return [self.budgets.feed()]

    def see(self, pod: objects.Pod) -> None:
        """Called for every version of every pod, before the ledger hears of it, so it must be quick."""
        metadata, spec = pod.metadata, pod.spec
        known = self.by_uid.get(uid := metadata.uid)
        if known is None:
            known = self.by_uid[uid] = Occupant(
                uid=uid,
                namespace=metadata.namespace,
                name=metadata.name,
                labels=metadata.labels,
                priority=spec.priority,
                ours=spec.scheduler_name in self._names,
                preempts=spec.preemption_policy != "Never",
            )
        known.labels, known.movable = metadata.labels, metadata.annotations.get(MOVABLE) == "true"
        if MOVABLE in metadata.annotations:
            self.manifests[uid] = pod
        owners = metadata.owner_references
        known.owner = next((owner.uid for owner in owners if owner.controller), "") if owners else ""
        if spec.node_name and known.bound_at is None:
            since = bound_at(pod)
            known.bound_at = self._now() if since is None else since
            self._bound_priorities[known.priority] += 1
        if metadata.deletion_timestamp and known.gone_by is None:
            known.leaving, known.gone_by = True, seconds_of(metadata.deletion_timestamp) or self._now()
            self.leaving.add(uid)
            self.budgets.settle(known)
        nominee = "" if spec.node_name or known.leaving else pod.status.nominated_node_name
        if nominee != known.nominee:
            known.nominee = nominee
            if nominee:
                self.nominated[uid] = pod
            else:
                del self.nominated[uid]
            self.on_nominated(uid)

    def forget(self, uid: str) -> None:
        if (pod := self.by_uid.pop(uid, None)) is None:
            return
        self._respites.pop(uid, None)
        self.manifests.pop(uid, None)
        if pod.leaving:
            self.leaving.discard(uid)
            self.budgets.settle(pod)
        if pod.bound_at is not None:
            self._bound_priorities[pod.priority] -= 1
            if not self._bound_priorities[pod.priority]:
                del self._bound_priorities[pod.priority]
        if self.nominated.pop(uid, None):
            self.on_nominated(uid)

    def lowest_priority(self) -> float:
        """Of the pods that have a node."""
        return min(self._bound_priorities, default=math.inf)

    def budgets_allow(self, pods: Sequence[Occupant]) -> bool:
        """Whether all of these may be evicted together. Those that are leaving already do not count."""
        if self._respites and any(not pod.leaving and self.has_respite(pod) for pod in pods):
            return False
        return self.budgets.objection(pods) is None

    def has_respite(self, pod: Occupant) -> bool:
        """Whether the API server has lately refused to evict it."""
        return pod.uid in self._respites and self._respites[pod.uid][0] > self._now()

    def doom(self, pod: Occupant) -> None:
        """It is about to be evicted, so it counts as leaving, and against its budgets."""
        if not pod.leaving and pod.uid in self.by_uid:
            pod.leaving = True
            self.leaving.add(pod.uid)
            self.budgets.charge(pod)

    def spare(self, pod: Occupant) -> None:
        """It is not evicted after all."""
        if pod.gone_by is None and pod.uid in self.by_uid:
            pod.leaving = False
            self.leaving.discard(pod.uid)
            self.budgets.refund(pod)

    def refuse(self, pod: Occupant) -> None:
        """The API server would not evict it. It is spared, and left alone for twice as long as the last time."""
        self.spare(pod)
        if pod.uid in self.by_uid:
            _, last = self._respites.get(pod.uid, (0, _FIRST_RESPITE_SECONDS / 2))
            seconds = min(2 * last, _LONGEST_RESPITE_SECONDS)
            self._respites[pod.uid] = (self._now() + seconds, seconds)
