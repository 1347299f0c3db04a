"""Ways to make room for work that fits nowhere."""

import math

from moorage.gangs.gang import Gang
from moorage.kube.feeds import Feed
from moorage.scheduler.deciding.lines import Line
from moorage.scheduler.state.pending import PendingPod


class Remedy:
    """Hears of changes, which must cost it almost nothing, and works in the background. This base does nothing.

    Decisions and events go on between its slices, so it leaves no trial in the ledger when `work` returns, and it
    checks a plan afresh in the slice that acts on it.
    """

    def feeds(self) -> list[Feed]:
        return []

    def line_stuck(self, line: Line) -> None:
        """It was parked for lack of room, or a pod has joined it since."""

    def gang_stuck(self, gang: Gang) -> None:
        """An attempt to plan it found no room."""

    def pod_pending(self, pod: PendingPod) -> None:
        """A pod outside any gang is about to be admitted to a line, or held back."""

    def pod_left(self, pod: PendingPod) -> None:
        """It has been placed or deleted, or has joined a gang."""

    def node_gained(self, name: str) -> None: ...

    def due_at(self) -> float:
        """When `work` should next be called, by the cluster's clock."""
        return math.inf

    def work(self) -> None:
        """One slice of a few milliseconds."""
