"""The queues that exist, what each holds, and who may take from whom. It does no I/O."""

from collections.abc import Callable

from moorage.kube.feeds import Feed
from moorage.model.occupants import Claimant, Permit
from moorage.placement.holds import Holds
from moorage.placement.ledger import Ledger
from moorage.scheduler.preemption.occupants import Occupants


class Register:
    def __init__(
        self, ledger: Ledger, holds: Holds, occupants: Occupants, now: Callable[[], float], eased: Callable[[], None]
    ) -> None:
        self.version = 0  # Rises when a Queue changes.

    def feeds(self) -> list[Feed]:
        return []

    def __bool__(self) -> bool:
        """Whether any queue exists."""
        return False

    def permit(self, claimant: Claimant) -> Permit:
        """Whom it may evict, as the cluster stands now. Ask before taking anything out of the ledger for a trial."""
        return lambda _places, pods: all(pod.priority < claimant.priority for pod in pods)

    def may_reclaim(self, claimant: Claimant) -> bool:
        """False if it can evict nothing but pods of a lower priority. Quick."""
        return False
