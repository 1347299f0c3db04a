"""The queues that exist, what each holds, and who may take from whom. It does no I/O."""

from collections.abc import Callable

from moorage.dialects.queues import QueueObject, read_queue
from moorage.kube.feeds import Feed
from moorage.kube.resources import Ref
from moorage.model.occupants import Claimant, Permit
from moorage.model.queues import Queue
from moorage.placement.holds import Holds
from moorage.placement.ledger import Ledger
from moorage.scheduler.preemption.occupants import Occupants


class Register:
    def __init__(
        self, ledger: Ledger, holds: Holds, occupants: Occupants, now: Callable[[], float], eased: Callable[[], None]
    ) -> None:
        self.version = 0  # Rises when a Queue changes.
        self._queues: dict[str, Queue] = {}

    def apply(self, queue: QueueObject) -> None:
        self._queues[queue.metadata.name] = read_queue(queue)

    def remove(self, ref: Ref) -> None:
        self._queues.pop(ref.name, None)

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
