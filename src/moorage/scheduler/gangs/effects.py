"""Passes on what the keeper decides."""

from collections import deque
from collections.abc import Sequence

from moorage.gangs.gang import Effects, Gang, Member
from moorage.model.requests import Booking
from moorage.scheduler.deciding.outlet import Outlet
from moorage.scheduler.deciding.remedy import Remedy
from moorage.scheduler.state.cluster import Cluster
from moorage.scheduler.state.pending import PendingPod


class GangEffects(Effects):
    def __init__(
        self,
        cluster: Cluster,
        outlet: Outlet,
        to_bind: deque[tuple[PendingPod, Booking, str]],
        remedies: Sequence[Remedy],
    ) -> None:
        self._cluster = cluster
        self._outlet = outlet
        self._to_bind = to_bind
        self._remedies = remedies

    def stirred(self) -> None:
        self._outlet.stirred()

    def changed(self, gang: Gang) -> None:
        self._outlet.gang_changed(gang)

    def stuck(self, gang: Gang) -> None:
        for remedy in self._remedies:
            remedy.gang_stuck(gang)

    def ended(self, gang: Gang) -> None:
        self._outlet.gang_ended(gang)

    def bind(self, gang: Gang, member: Member, booking: Booking) -> None:
        pod = self._cluster.pending[member.uid]
        self._cluster.assume(pod, booking)
        self._to_bind.append((pod, booking, member.tenancy))

    def evict(self, gang: Gang, member: Member, why: str) -> None:
        self._outlet.delete_member(gang, member, why)

    def room_freed(self, node: str) -> None:
        self._cluster.node_gained(node)
