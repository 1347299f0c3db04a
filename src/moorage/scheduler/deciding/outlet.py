"""What decisions ask of the outside world."""

from collections.abc import Collection

from moorage.dialects.writes import Waiting
from moorage.gangs.gang import Gang, Member
from moorage.model.requests import Booking
from moorage.scheduler.deciding.lines import Line
from moorage.scheduler.state.pending import PendingPod


class Outlet:
    """This base does nothing."""

    def stirred(self) -> None:
        """The decider may have something new."""

    def decided(self) -> None:
        """A place was sought for a pod."""

    def bind(self, pod: PendingPod, booking: Booking, tenancy: str) -> None:
        """The pod is assumed already."""

    def tell(self, pod: PendingPod, waiting: Waiting) -> None: ...

    def untell(self, pod: PendingPod) -> None:
        """What it was last told no longer holds."""

    def line_parked(self, line: Line) -> None: ...

    def pod_parked(self, line: Line, pod: PendingPod) -> None:
        """It has joined a line that is parked."""

    def pod_gone(self, pod: PendingPod) -> None:
        """It is no longer pending."""

    def node_gained(self, name: str) -> None: ...

    def gang_changed(self, gang: Gang) -> None:
        """Call Keeper.saved once its revision is stored."""

    def gang_ended(self, gang: Gang) -> None: ...

    def delete_member(self, gang: Gang, member: Member, why: str) -> None: ...

    def is_stuck(self, node: str) -> bool:
        """Whether a bind there would have to wait."""
        return False

    def stuck_nodes(self) -> Collection[str]:
        return ()
