"""One claimant's rights against running pods."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence

from moorage.model.occupants import Claimant, Occupant
from moorage.model.requests import Booking
from moorage.queues.balance import Balance, Loss
from moorage.queues.books import Books
from moorage.queues.limits import Limits
from moorage.queues.tree import Path
from moorage.queues.usage import Tally, add


class Reclaim:
    """It answers for the moment when it was made, so it may be asked in the middle of a trial."""

    def __init__(
        self,
        claimant: Claimant,
        books: Books,
        balance: Balance,
        bookings: Mapping[str, Booking],
        gang_of: Callable[[str], tuple[Hashable, int] | None],
    ) -> None:
        self._claimant = claimant
        self._books = books
        self._balance = balance
        self._bookings = bookings
        self._gang_of = gang_of
        self._path = books.tree.path_of(claimant.account)
        self._limits = Limits(books.tree, books.fleet, balance.staying + balance.lost + balance.held)
        self._losses: dict[str, Loss] = {}

    def allows(self, places: Sequence[Booking], pods: Sequence[Occupant]) -> bool:
        """But for minimum run times. With no places, whether any might do."""
        foreign = []
        for pod in pods:
            if not pod.leaving and self._is_foreign(self.loss(pod)):
                foreign.append(pod)
            elif not pod.leaving and pod.priority >= self._claimant.priority:
                return False
        wanted = self._books.total(places) if places else None
        if foreign and not self._balance.may_take(self._path, wanted, self._in_pieces(foreign)):
            return False
        if not wanted:
            return True
        added = self._added(wanted, pods)
        if self._limits.passed(added):
            return False
        growth = {model: added[self._path[-1], model] for model in wanted}
        return bool(foreign) or not self._balance.hinders_an_owner(self._path, growth)

    def limit_passed(self, places: Sequence[Booking], pods: Sequence[Occupant]) -> tuple[str, str] | None:
        """The branch and model of a limit that would still stop it."""
        return self._limits.passed(self._added(self._books.total(places), pods))

    def ripe_at(self, pods: Iterable[Occupant], now: float) -> float:
        """When the last of those from other queues will have had its minimum run time."""
        ripe_at = now
        for pod in pods:
            if not pod.leaving and self._is_foreign(loss := self.loss(pod)):
                seconds = self._books.tree.minimum_run_seconds(loss.path)
                ripe_at = max(ripe_at, (now if pod.bound_at is None else pod.bound_at) + seconds if seconds else now)
        return ripe_at

    def loss(self, pod: Occupant) -> Loss:
        if (loss := self._losses.get(pod.uid)) is None:
            booking = self._bookings.get(pod.uid)
            path = self._books.tree.path_of(booking.account if booking else None)
            loss = self._losses[pod.uid] = Loss(path, self._books.usage.size_of(booking) if booking else {})
        return loss

    def _added(self, wanted: Mapping[str, int], pods: Sequence[Occupant]) -> Tally:
        added: Tally = Counter()
        add(added, self._path, wanted)
        for loss in (self.loss(pod) for pod in pods if not pod.leaving):
            add(added, loss.path, loss.sizes, -1)
        return added

    def _is_foreign(self, loss: Loss) -> bool:
        """Queues share out only devices, so a pod that has none yields to priority alone."""
        return bool(loss.sizes) and loss.path != self._path

    def _in_pieces(self, pods: Iterable[Occupant]) -> list[Loss]:
        """As many of a gang's members as its minimum are one piece. Any more can leave singly."""
        pieces: list[Loss] = []
        cores: dict[tuple[Hashable, Path], list[Loss]] = {}
        for pod in pods:
            loss, gang = self.loss(pod), self._gang_of(pod.uid)
            if gang and len(core := cores.setdefault((gang[0], loss.path), [])) < gang[1]:
                core.append(loss)
            else:
                pieces.append(loss)
        wholes = (
            Loss(path, sum((Counter(part.sizes) for part in core), Counter())) for (_, path), core in cores.items()
        )
        return [*pieces, *wholes]
