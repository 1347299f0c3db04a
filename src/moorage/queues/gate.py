"""What those who place work ask of the queues."""

from collections.abc import Iterable

from moorage.model.queues import NO_QUEUE
from moorage.model.quotas import Account
from moorage.model.requests import Booking, Request
from moorage.placement.holds import Heir
from moorage.placement.quotas import Build, Excess
from moorage.queues.demand import Demand, Wish
from moorage.queues.turns import Rank


class Gate:
    """This base has no queues."""

    def __init__(self) -> None:
        self.demand = Demand()  # Those who place work keep it up to date, while any queue exists.

    def __bool__(self) -> bool:
        """Whether any queue exists."""
        return False

    def queue_of(self, account: Account) -> str:
        return NO_QUEUE

    def rank(self, queue: str, request: Request) -> Rank:
        """Of queues that compete for room, the least goes first."""
        return ()

    def refusal(self, account: Account) -> str:
        """Why nothing of this account may start, if so."""
        return ""

    def barred(self, heir: Heir, wish: Wish) -> frozenset[Build] | Excess:
        """The builds that limits keep it from, or why it would pass a limit on any."""
        return frozenset()

    def has_a_model(self, wish: Wish) -> bool:
        """Whether the cluster has some model for each of its parts."""
        return True

    def excess(self, heir: Heir, places: Iterable[tuple[Account, Booking]]) -> Excess | None:
        """A limit that these would pass together."""
        return None

    def hinders_an_owner(self, heir: Heir) -> bool:
        """Whether it would borrow what another queue waits for within its guarantee. It may then keep no room."""
        return False
