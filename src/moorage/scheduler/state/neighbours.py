"""Follows namespaces' labels, and tells gangs and holds when the pods that their rules speak of have changed.

Room comes free on one node, but such a change can open or close any node. The finder does the same for parked lines.
"""

from collections.abc import Callable, Iterable

from moorage.dialects import objects
from moorage.gangs.gang import Gang
from moorage.gangs.keeper import Keeper
from moorage.kube.feeds import Feed
from moorage.kube.resources import NAMESPACES, Ref
from moorage.model.presence import Labels
from moorage.model.requests import Request
from moorage.placement.ledger import Ledger


class Neighbours:
    def __init__(self, ledger: Ledger, keeper: Keeper, node_gained: Callable[[str], None]) -> None:
        self._ledger = ledger
        self._census = ledger.census
        self._keeper = keeper
        self._node_gained = node_gained
        self._woken_at = 0

    def feed(self) -> Feed:
        return Feed(
            NAMESPACES,
            objects.Namespace,
            lambda namespace: self._set_namespace(namespace.metadata.name, namespace.metadata.labels),
            self._forget_namespace,
            lambda ref, _raw, _error: self._forget_namespace(ref),
            on_listed=self._set_listed,
        )

    def wake_gangs(self) -> None:
        since, self._woken_at = self._woken_at, self._census.version
        if since == self._woken_at:
            return
        for gang in self._keeper.gangs.values():
            if gang.problems and self._has_news(_wanted_by(gang), since):
                self._keeper.retry(gang.key)
            if gang.group_uid and self._has_news((m.request for m in gang.members.values() if not m.node), since):
                self._keeper.touch(gang)

    def review_promises(self, *, departure: bool = False) -> None:
        """After a change that was not our decision: seats may have become wrong, and holds may have come true."""
        if self._census.promises:
            self._keeper.holds.neighbours_changed()
        if self._census.sociable_seats or not departure:
            for node in list(self._census.seats):
                self._keeper.usage_changed(node)

    def rejudge(self) -> None:
        """No one node has changed, so any will do to outdate what was concluded and to wake those who wait."""
        if node := next(iter(self._ledger.nodes), None):
            self._ledger.touch(node)
            self.review_promises()
            self._node_gained(node)

    def _has_news(self, requests: Iterable[Request | None], since: int) -> bool:
        return any(each and each.minds_others and self._census.has_news_for(each, since) for each in set(requests))

    def _forget_namespace(self, ref: Ref) -> None:
        self._set_namespace(ref.name, None)

    def _set_namespace(self, name: str, labels: Labels | None) -> None:
        if self._census.namespaces.get(name) != labels:
            self._census.set_namespaces({name: labels})
            self.rejudge()

    def _set_listed(self, listed: bool) -> None:
        if listed != self._census.namespaces_listed:
            self._census.namespaces_listed = listed
            self._census.set_namespaces({} if listed else dict.fromkeys(self._census.namespaces))
            self.rejudge()


def _wanted_by(gang: Gang) -> Iterable[Request]:
    return (request for problem in gang.problems for request in problem.wanted.values())
