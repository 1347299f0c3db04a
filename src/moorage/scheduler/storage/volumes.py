"""What pods' volumes mean for their placement. It does no I/O."""

from collections.abc import Callable

from moorage.dialects import objects
from moorage.dialects.writes import Waiting
from moorage.kube.feeds import Feed
from moorage.model.requests import Request
from moorage.model.volumes import Volume
from moorage.placement.ledger import Ledger


class Storage:
    def __init__(
        self,
        ledger: Ledger,
        reread: Callable[[objects.Pod], None],
        rebook: Callable[[str, tuple[Volume, ...]], None],
        node_gained: Callable[[str], None],
    ) -> None:
        """`reread` hears of a pending pod whose need may have changed, and `rebook` of a bound pod's volumes."""

    def feeds(self) -> list[Feed]:
        return []

    def need_of(self, pod: objects.Pod, need: Request | Waiting) -> Request | Waiting:
        """A pending pod's need, with its volumes."""
        return need

    def held_by(self, pod: objects.Pod) -> tuple[Volume, ...]:
        """A bound pod's."""
        return ()

    def assume(self, uid: str, node: str) -> None:
        """The pod has been given this node."""

    def unassume(self, uid: str) -> None:
        """Its bind failed."""

    def forget(self, uid: str) -> None: ...
