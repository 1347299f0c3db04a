"""Every pod's standing, and the disruption budgets that protect it. It does no I/O."""

from collections.abc import Callable, Collection, Sequence

from moorage.dialects import objects
from moorage.kube.feeds import Feed
from moorage.model.occupants import Occupant


class Occupants:
    def __init__(self, now: Callable[[], float], scheduler_names: Collection[str]) -> None:
        self.by_uid: dict[str, Occupant] = {}

    def feeds(self) -> list[Feed]:
        return []

    def see(self, pod: objects.Pod) -> None:
        """Called for every version of every pod, before the ledger hears of it, so it must be quick."""

    def forget(self, uid: str) -> None:
        self.by_uid.pop(uid, None)

    def budgets_allow(self, pods: Sequence[Occupant]) -> bool:
        """Whether all of these may be evicted together."""
        return True

    def doom(self, pod: Occupant) -> None:
        """It is about to be evicted, so it counts as leaving, and against its budgets."""
        pod.leaving = True

    def spare(self, pod: Occupant) -> None:
        """Its eviction was refused."""
        pod.leaving = False
