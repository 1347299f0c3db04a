"""What one waiting pod or gang may evict, and what each victim costs."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from moorage.eviction.terms import FREE, Cost, Loss, Terms, share_of, total
from moorage.gangs.gang import Gang, Member
from moorage.gangs.reservations import key_of
from moorage.model.gangs import State
from moorage.model.occupants import Claimant, Occupant
from moorage.model.requests import Booking
from moorage.placement.quotas import usage_of
from moorage.scheduler.state.cluster import Cluster
from moorage.scheduler.state.waiters import Waiter, heir_of

STUCK_SECONDS = 120  # A pod that is still there this long after its grace period is no longer waited for.


@dataclass(frozen=True, slots=True)
class _Standing:
    """A gang as a victim."""

    staying: dict[str, Member]
    spare: int  # Members beyond its minimum.
    spare_by_role: dict[str, int]
    abandoned: bool  # It will not reserve the room of its leaving members again.
    whole: Loss | None  # None if it cannot go whole.


class PreemptionTerms(Terms):
    """Call `refresh` whenever the cluster may have changed."""

    def __init__(self, cluster: Cluster, waiter: Waiter, claimant: Claimant, *, heed_budgets: bool = True) -> None:
        self.waiter = waiter
        self._cluster = cluster
        self._ledger = cluster.ledger
        self._pods = cluster.occupants.by_uid
        self._claimant = claimant
        self._heed_budgets = heed_budgets
        self.refresh()

    def refresh(self) -> None:
        cluster, waiter = self._cluster, self.waiter
        self._now = cluster.now()
        self._permit = cluster.queues.permit(self._claimant)
        self._reclaims = cluster.queues.may_reclaim(self._claimant)
        self._standings: dict[Gang, _Standing] = {}
        self._titles: dict[str, Gang] | None = None
        self._gang_tolls: dict[Gang, Cost | None] = {}
        claim, order = cluster.keeper.claim, (-self._claimant.priority, *waiter.order[1:])
        self._takes_claim = self._reclaims or claim.gang is waiter or claim.yields_to(order)
        if claim.gang and cluster.holds.is_firm(heir := heir_of(waiter)):
            # Its victims have been told to leave, so being ahead of it in line is no longer enough.
            self._takes_claim |= not cluster.holds.yields_to(heir, claim.gang.priority)

    def toll(self, key: str) -> Cost | None:
        booking, pod = self._ledger.bookings.get(key), self._pods.get(key)
        if booking is None or booking.resident:
            return None
        if booking.claim:
            return FREE if self._outranks(key) else None
        if pod is None:
            return self._seat_toll(self._gang_of(key))
        if not (pod.leaving or self._reclaims or pod.priority < self._claimant.priority):
            return None
        if pod.gone_by is not None and self._now > pod.gone_by + STUCK_SECONDS:
            return None
        if found := self._cluster.roster.find(key):
            return self._member_toll(pod, *found)
        if pod.leaving:
            return FREE
        return self._cost(pod) if pod.bound_at is not None and self._may_go([pod]) else None

    def loss(self, keys: Collection[str]) -> Loss | None:
        losses: list[Loss] = []
        members: dict[Gang, list[str]] = {}
        for key in keys:
            if (toll := self.toll(key)) is None:
                return None
            if toll != FREE and (gang := self._gang_of(key)):
                members.setdefault(gang, []).append(key)
            elif toll != FREE:
                losses.append(Loss(frozenset([key]), toll))
        for gang, uids in members.items():
            if (loss := self._gang_loss(gang, uids)) is None:
                return None
            losses.append(loss)
        loss = Loss(frozenset().union(*(each.keys for each in losses)), total(each.cost for each in losses))
        return loss if self._may_go(self.victims(loss)) else None

    def allows(self, places: Sequence[Booking], loss: Loss) -> bool:
        account, quotas = self._claimant.account, self._ledger.quotas
        places = [replace(place, account=account) for place in places]
        if not self._permit(places, self.victims(loss)):
            return False
        if account.namespace not in quotas.by_namespace:
            return True
        # What is held for others of its namespace will count too, though it does not yet.
        additions = [(account, usage_of(place.grants)) for place in places] + [
            (hold.account, usage_of(booking.grants))
            for heir, hold in self._cluster.holds.by_heir.items()
            if hold.account.namespace == account.namespace and not hold.tentative and heir != heir_of(self.waiter)
            for booking in hold.bookings.values()
        ]
        leaving = (uid for uid in self._cluster.occupants.leaving if self._pods[uid].namespace == account.namespace)
        with self._ledger.without(sorted(key for key in loss.keys.union(leaving) if key in self._ledger.bookings)):
            return quotas.excess(account.namespace, additions) is None

    def victims(self, loss: Loss) -> list[Occupant]:
        """The pods that must be told to leave."""
        return [pod for key in sorted(loss.keys) if (pod := self._pods.get(key)) and not pod.leaving]

    def gangs_ended_by(self, loss: Loss) -> list[Gang]:
        gangs = dict.fromkeys(found[0] for key in sorted(loss.keys) if (found := self._cluster.roster.find(key)))
        return [gang for gang in gangs if self._standing(gang).staying.keys() <= loss.keys]

    def _outranks(self, key: str) -> bool:
        if (heir := self._cluster.holds.heir_of.get(key)) is None:
            return self._takes_claim
        return heir == heir_of(self.waiter) or self._cluster.holds.yields_to(heir, self._claimant.priority)

    def _gang_of(self, key: str) -> Gang | None:
        """Of a member or a seat."""
        if found := self._cluster.roster.find(key):
            return found[0]
        if not (holder := self._ledger.bookings[key].holder):
            return None
        if self._titles is None:
            self._titles = {gang.title: gang for gang in self._cluster.keeper.gangs.values()}
        return self._titles.get(holder)

    def _seat_toll(self, gang: Gang | None) -> Cost | None:
        if gang is None or gang.group_uid or gang is self.waiter:
            return None
        if self._standing(gang).staying:
            return self._whole_toll(gang)
        pods = filter(None, map(self._pods.get, gang.members))
        return FREE if any(pod.leaving and pod.gone_by is None for pod in pods) else None  # It has just been chosen.

    def _whole_toll(self, gang: Gang) -> Cost | None:
        if gang not in self._gang_tolls:
            whole = self._standing(gang).whole
            self._gang_tolls[gang] = whole.cost if whole and self._may_go(self.victims(whole)) else None
        return self._gang_tolls[gang]

    def _may_go(self, pods: Sequence[Occupant]) -> bool:
        return not pods or (
            (not self._heed_budgets or self._cluster.occupants.budgets_allow(pods)) and self._permit((), pods)
        )

    def _cost(self, pod: Occupant) -> Cost:
        booking = self._ledger.bookings[pod.uid]
        book = self._ledger.nodes.get(booking.node)
        seconds = 0 if pod.bound_at is None else max(self._now - pod.bound_at, 0)
        return Cost(pod.priority, share_of(book, booking) if book else 0, 1, seconds)

    def _member_toll(self, pod: Occupant, gang: Gang, member: Member) -> Cost | None:
        if gang.group_uid or member.tenancy:  # Its room would go back to its bundle.
            return None
        standing = self._standing(gang)
        if pod.leaving and standing.abandoned:
            return FREE
        if gang is self.waiter:
            return None
        if (loss := self._gang_loss(gang, [pod.uid])) is None:
            return None
        if loss is not standing.whole:
            return loss.cost if self._may_go([pod]) else None
        return self._whole_toll(gang)

    def _gang_loss(self, gang: Gang, uids: Sequence[str]) -> Loss | None:
        """Only these if the gang can do without them, and otherwise all of it."""
        standing = self._standing(gang)
        if len(uids) <= standing.spare and all(uid in standing.staying for uid in uids):
            roles = Counter(standing.staying[uid].declaration.role for uid in uids)
            if all(count <= standing.spare_by_role.get(role, count) for role, count in roles.items()):
                return Loss(frozenset(uids), total(self._cost(self._pods[uid]) for uid in uids))
        return standing.whole

    def _standing(self, gang: Gang) -> _Standing:
        if gang not in self._standings:
            self._standings[gang] = self._judge(gang)
        return self._standings[gang]

    def _judge(self, gang: Gang) -> _Standing:
        bookings, pods, spec = self._ledger.bookings, self._pods, gang.spec
        present = {uid: member for uid, member in gang.members.items() if uid in bookings and uid in pods}
        staying = {uid: member for uid, member in present.items() if not pods[uid].leaving}
        running = [member for member in staying.values() if member.node in self._ledger.nodes]
        spare = len(running) - max(spec.minimum - gang.finished * spec.counts_finished, 1) if spec else -1
        abandoned = (spare >= 0 and not gang.instances) if running else not (gang.held or gang.moving)
        # One that is being bound is left until that is over.
        if not running or gang.binding or gang.state is State.PREPARED or any(bookings[u].resident for u in staying):
            return _Standing(staying, 0, {}, abandoned, None)
        seats = [key_of(gang, seat) for seat in gang.seats.values() if seat.booking]
        keys = frozenset([*(staying if abandoned else present), *seats])
        whole = Loss(keys, total(self._cost(pods[uid]) for uid in staying))
        if spec is None or gang.instances or spec.leader_first:
            return _Standing(staying, 0, {}, abandoned, whole)
        roles = Counter(member.declaration.role for member in running)
        by_role = {role: roles[role] - least for role, least in spec.role_minimums}
        return _Standing(staying, spare, by_role, abandoned, whole)
