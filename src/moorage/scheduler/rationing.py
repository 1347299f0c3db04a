"""Holds back the pods that their namespace's quota does not allow, and lets them through as it eases."""

from collections.abc import Callable

from msgspec.structs import replace

from moorage.dialects import writes
from moorage.dialects.writes import Waiting
from moorage.model.quotas import Account
from moorage.model.requests import Booking, Request
from moorage.placement.ledger import Ledger
from moorage.placement.quotas import Excess, barring, costliest_build, usage_of
from moorage.scheduler.cluster import PendingPod
from moorage.scheduler.lines import Line

_Key = tuple[Account, Request]
Choose = Callable[[Request], Booking | None]


def within_quota(
    ledger: Ledger, account: Account, request: Request, booking: Booking, choose: Choose
) -> Booking | Excess:
    """The booking, charged to the account. A percentage that is too much of one device may be right of a smaller."""
    if account.namespace not in ledger.quotas.by_namespace:
        return replace(booking, account=account)
    while excess := ledger.quotas.excess(account.namespace, [(account, usage_of(booking.grants))]):
        build = costliest_build([(ledger.nodes[booking.node].node, booking)])
        if build is None or (smaller := choose(request := barring(request, build))) is None:
            return excess
        booking = smaller
    return replace(booking, account=account)


def over_quota(excess: Excess) -> Waiting:
    return Waiting(writes.QUOTA_EXCEEDED, writes.clipped(f"{excess.text}."))


class Rationing:
    """Equal pods stand in one line, and only its first is let through at a time."""

    def __init__(self, ledger: Ledger, let_through: Callable[[PendingPod], None]) -> None:
        self._quotas = ledger.quotas
        self._let_through = let_through
        self._lines: dict[str, dict[_Key, Line]] = {}  # By namespace.
        self._key_of: dict[str, _Key] = {}
        self._by_size: set[str] = set()  # Namespaces where a smaller device might let a pod through.
        self._due: set[str] = set()
        self._scouts: dict[str, str] = {}  # The namespaces of pods that were let through, and have had no turn yet.

    def __len__(self) -> int:
        return len(self._key_of)

    def hold(self, pod: PendingPod, request: Request, *, by_size: bool) -> None:
        self._scouts.pop(pod.ref.uid, None)
        self.remove(pod)
        key = self._key_of[pod.ref.uid] = (pod.account, request)
        self._lines.setdefault(pod.ref.namespace, {}).setdefault(key, Line(request)).add(pod)
        if by_size:
            self._by_size.add(pod.ref.namespace)

    def remove(self, pod: PendingPod) -> None:
        namespace = pod.ref.namespace
        if key := self._key_of.pop(pod.ref.uid, None):
            lines = self._lines[namespace]
            del lines[key].pods[pod.order]
            if not lines[key].pods:
                del lines[key]
            if not lines:
                del self._lines[namespace]
                self._by_size.discard(namespace)

    def settled(self, pod: PendingPod) -> None:
        """A pod has been placed, parked or deleted. If it was let through, the next may follow."""
        if namespace := self._scouts.pop(pod.ref.uid, None):
            self._due.add(namespace)

    def node_gained(self) -> None:
        self._due |= self._by_size

    def review(self, eased: set[str]) -> None:
        due, self._due = self._due | eased, set()
        for namespace in due:
            for (account, request), line in list(self._lines.get(namespace, {}).items()):
                if not self._quotas.least_excess(account, request):
                    self.remove(pod := line.first())
                    self._scouts[pod.ref.uid] = namespace
                    self._let_through(pod)
