"""Which pods their quotas and queues let into the lines, and for which models."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from moorage.dialects import writes
from moorage.dialects.queues import QUEUE_UNAVAILABLE
from moorage.dialects.writes import Waiting
from moorage.gangs.gang import Order
from moorage.model.requests import Booking, Request
from moorage.placement.quotas import Excess, barring, narrowed_for, usage_of
from moorage.queues.turns import Rank
from moorage.scheduler.deciding.lines import Line, Lines
from moorage.scheduler.deciding.outlet import Outlet
from moorage.scheduler.queues.rationing import Rationing, over_quota
from moorage.scheduler.queues.wiring import connect, waiting_pods, wish_for
from moorage.scheduler.state.cluster import Cluster
from moorage.scheduler.state.pending import PendingPod
from moorage.scheduler.state.waiters import Waiter


class Admission:
    def __init__(
        self, cluster: Cluster, lines: Lines, outlet: Outlet, reconsider: Callable[[PendingPod], None]
    ) -> None:
        self.rationing = Rationing(self._passes, reconsider)
        self._cluster = cluster
        self._lines = lines
        self._outlet = outlet
        self._reconsider = reconsider
        self._quotas, self._queues = cluster.ledger.quotas, cluster.queues
        self._edition = 0
        self._reviewed: object = None  # The version of the use that `_committed` shows.
        self._fleet_reviewed = 0
        self._committed: dict[tuple[str, str], int] = {}
        connect(cluster)

    @property
    def has_news(self) -> bool:
        """Whether room that has come free may let something through."""
        return bool(self.rationing or self._quotas.eased)

    @property
    def limits_bind(self) -> bool:
        """False only if no work waits for a queue's limit. Quick."""
        return bool(self._queues.demand.wishes and self._queues.books.tree.limited)

    def limited(self) -> list[Sequence[Waiter]]:
        """The work that a limit keeps from some model, in runs of equals. The queue with most right comes first."""
        names = self._queues.books.tree.limited
        parked = (line for line in self._lines.parked.values() if line.request != line.first().need)
        lines = [line for line in (*self.rationing.lines(), *parked) if self._queue_of(line) in names]
        runs: list[tuple[tuple[Rank, Order], Sequence[Waiter]]] = [
            ((self._queues.rank(self._queue_of(line), line.request), line.first().order), line.in_order())
            for line in lines
        ]
        runs += [(self._cluster.keeper.precedence(gang), [gang]) for gang in self._cluster.keeper.limited()]
        return [run for _, run in sorted(runs, key=lambda pair: pair[0])]

    def admit(self, pod: PendingPod, need: Request) -> Request | None:
        """What it may ask for now. With None it is held back, and has been told why."""
        outcome = self._judge(pod, need)
        if isinstance(outcome, Waiting):
            self._hold_back(pod, need, outcome, by_size=False)
            return None
        return outcome

    def charge(
        self, pod: PendingPod, request: Request, booking: Booking, choose: Callable[[Request], Booking | None]
    ) -> Booking | None:
        """The booking in the pod's account, or as `admit`. A share that is too much of one device may suit another."""
        while excess := self._excess(pod, booking):
            narrower = narrowed_for(excess, request, self._cluster.ledger.nodes[booking.node].node, booking)
            if narrower is None or (smaller := choose(request := narrower)) is None:
                assert isinstance(pod.need, Request)
                self._hold_back(pod, pod.need, over_quota(excess), by_size=True)
                return None
            booking = smaller
        return replace(booking, account=pod.account)

    def forget(self, pod: PendingPod) -> None:
        """It has been placed or deleted, or can no longer be considered."""
        self.rationing.remove(pod)
        self.rationing.settled(pod)
        self._queues.demand.remove(pod.ref.uid)

    def review(self) -> None:
        """Let through what has become possible. Call it before each decision."""
        if self._edition != self._queues.edition:
            self._edition = self._queues.edition
            self._cluster.keeper.queues_changed()
            for pod in waiting_pods(self._cluster):
                self._queues.demand.remove(pod.ref.uid)
                self._reconsider(pod)
        eased, self._quotas.eased = self._quotas.eased, set()
        if eased:
            self._cluster.keeper.quotas_changed(eased)
        if limits_eased := bool(self._queues) and self._limits_have_eased():
            self._cluster.keeper.limits_eased()
            self.rationing.limits_eased()
            self.recheck_parked()
        if eased or limits_eased:
            for heir in list(self._cluster.holds.by_heir):
                if isinstance(heir, str) and heir in self.rationing:
                    self._reconsider(self._cluster.pending[heir])
        self.rationing.review(eased)

    def recheck_parked(self) -> None:
        """Give a turn to the lines that were parked when other limits bound them."""
        limited = self._queues.books.tree.limited
        for line in [line for line in self._lines.parked.values() if line.queue in limited]:
            pod = line.first()
            if isinstance(pod.need, Request) and self._judge(pod, pod.need) != line.request:
                self._lines.unpark(line)
                self._outlet.stirred()

    def _limits_have_eased(self) -> bool:
        books = self._queues.books
        if not books.tree.limited or self._reviewed == books.version:
            return False
        before, self._committed, self._reviewed = self._committed, dict(books.committed()), books.version
        # A node may have brought a model of which a queue has some left.
        if self._fleet_reviewed != (fleet := books.fleet.version):
            self._fleet_reviewed = fleet
            return True
        limited = books.tree.limited
        return any(self._committed.get(key, 0) < amount for key, amount in before.items() if key[0] in limited)

    def _queue_of(self, line: Line) -> str:
        return self._queues.queue_of(line.first().account)

    def _passes(self, pod: PendingPod, need: Request) -> bool:
        return isinstance(self._judge(pod, need), Request)

    def _judge(self, pod: PendingPod, need: Request) -> Request | Waiting:
        """Also notes what the pod's queue waits for. What a quota refuses is no demand."""
        queues, uid = self._queues, pod.ref.uid
        if excess := self._quotas.least_excess(pod.account, need):
            queues.demand.remove(uid)
            return over_quota(excess)
        if not queues:
            return need
        if refusal := queues.refusal(pod.account):
            queues.demand.remove(uid)
            return Waiting(QUEUE_UNAVAILABLE, writes.clipped(f"{refusal}."))
        wish = wish_for(pod, need)
        queues.demand.set(uid, wish)
        barred = queues.barred(uid, wish)
        if isinstance(barred, Excess):
            return over_quota(barred)
        return barring(need, *barred) if barred else need

    def _excess(self, pod: PendingPod, booking: Booking) -> Excess | None:
        namespace, minds = pod.account.namespace, not self._cluster.holds.is_firm(pod.ref.uid)
        if namespace in self._quotas.by_namespace and (
            excess := self._quotas.excess(namespace, [(pod.account, usage_of(booking.grants))], mind_kept=minds)
        ):
            return excess
        return self._queues.excess(pod.ref.uid, [(pod.account, booking)]) if self._queues else None

    def _hold_back(self, pod: PendingPod, need: Request, waiting: Waiting, *, by_size: bool) -> None:
        self._lines.remove(pod)
        # Pods that were evicted for it, or that it replaces, count until they have gone, so its room is kept.
        hold = self._cluster.holds.by_heir.get(uid := pod.ref.uid)
        if hold and (hold.tentative or not (uid in self._queues.demand or hold.keeps_quota)):
            self._cluster.holds.drop(uid)
        self.rationing.hold(pod, need, by_size=by_size)
        self._outlet.tell(pod, waiting)
        if uid in self._queues.demand:  # Evictions may bring it under its limit.
            self._outlet.stirred()
