"""Holds back the pods that their quotas or queues do not allow, and lets them through as those ease."""

from collections.abc import Callable

from moorage.dialects import writes
from moorage.dialects.writes import Waiting
from moorage.model.quotas import Account
from moorage.model.requests import Request
from moorage.placement.quotas import Excess
from moorage.scheduler.deciding.lines import Line
from moorage.scheduler.state.pending import PendingPod

_Key = tuple[Account, Request]


def over_quota(excess: Excess) -> Waiting:
    return Waiting(writes.QUOTA_EXCEEDED, writes.clipped(f"{excess.text}."))


class Rationing:
    """Equal pods stand in one line, and only its first is let through at a time."""

    def __init__(
        self, passes: Callable[[PendingPod, Request], bool], let_through: Callable[[PendingPod], None]
    ) -> None:
        self._passes = passes
        self._let_through = let_through
        self._lines: dict[str, dict[_Key, Line]] = {}  # By namespace.
        self._key_of: dict[str, _Key] = {}
        self._by_size: set[str] = set()  # Namespaces where a smaller device might let a pod through.
        self._too_large: set[str] = set()  # The uids of such pods. Another line's turn cannot help them.
        self._due: set[str] = set()  # Namespaces where something has eased.
        self._moving: set[_Key] = set()  # Lines whose pod has had its turn, so that the next may follow.
        self._scouts: dict[str, _Key] = {}  # The lines of pods that were let through, and have had no turn yet.

    def __len__(self) -> int:
        return len(self._key_of)

    def __contains__(self, uid: str) -> bool:
        return uid in self._key_of

    @property
    def is_moving(self) -> bool:
        """Whether another `review` is due, though nothing more has eased."""
        return bool(self._moving)

    def hold(self, pod: PendingPod, request: Request, *, by_size: bool) -> None:
        self.remove(pod)
        key = self._key_of[pod.ref.uid] = (pod.account, request)
        if (scouted := self._scouts.pop(pod.ref.uid, key)) != key:  # It has changed, and says nothing of that line.
            self._moving.add(scouted)
        self._lines.setdefault(pod.ref.namespace, {}).setdefault(key, Line(request)).add(pod)
        if by_size:
            self._by_size.add(pod.ref.namespace)
            self._too_large.add(pod.ref.uid)
            self._moving.discard(key)  # Or else a pod whose room is held would let itself through without end.

    def remove(self, pod: PendingPod) -> None:
        if key := self._key_of.pop(pod.ref.uid, None):
            self._too_large.discard(pod.ref.uid)
            namespace = pod.ref.namespace
            lines = self._lines[namespace]
            lines[key].remove(pod)
            if not lines[key].pods:
                del lines[key]
            if not lines:
                del self._lines[namespace]
                self._by_size.discard(namespace)

    def settled(self, pod: PendingPod) -> None:
        """A pod has been placed, parked or deleted. If it was let through, the next may follow."""
        if key := self._scouts.pop(pod.ref.uid, None):
            self._moving.add(key)

    def node_gained(self) -> None:
        self._due |= self._by_size

    def limits_eased(self) -> None:
        self._due.update(self._lines)

    def lines(self) -> list[Line]:
        return [line for lines in self._lines.values() for line in lines.values()]

    def review(self, eased: set[str]) -> None:
        if not (self._due or self._moving or eased):
            return
        due, self._due = self._due | eased, set()
        moving, self._moving = self._moving, set()
        for namespace in sorted(due | {account.namespace for account, _ in moving}):
            for key, line in list(self._lines.get(namespace, {}).items()):
                pod = line.first()
                has_hope = namespace in due or key in moving or pod.ref.uid not in self._too_large
                if has_hope and self._passes(pod, line.request):
                    self.remove(pod)
                    self._scouts[pod.ref.uid] = key
                    self._let_through(pod)
