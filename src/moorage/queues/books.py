"""The accounts of one tree of queues. What is derived is worked out when it is asked for, and kept while it is true."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping

from moorage.model.requests import Booking
from moorage.placement.holds import Heir, Holds
from moorage.placement.ledger import Ledger
from moorage.queues.balance import Balance, Guarantees
from moorage.queues.demand import Demand, Wish
from moorage.queues.limits import Limits
from moorage.queues.shares import guarantees
from moorage.queues.tree import Tree
from moorage.queues.turns import Turns
from moorage.queues.usage import Tally, Usage, add


class Books:
    def __init__(self, tree: Tree, usage: Usage, ledger: Ledger, holds: Holds, demand: Demand) -> None:
        """`usage` follows this tree and the ledger."""
        self.tree = tree
        self.usage = usage
        self.fleet = self.usage.fleet
        self._ledger = ledger
        self._holds = holds
        self._demand = demand
        self._guaranteed: tuple[Hashable, Guarantees] = (None, {})
        self._balance: tuple[Hashable, Balance] | None = None

    @property
    def version(self) -> Hashable:
        return self.tree, self.usage.version, self._demand.version

    def guaranteed(self) -> Guarantees:
        """Of every model that the cluster has, or that is still held."""
        fleet, held = self.fleet, {model for _, model in self.usage.lost}
        if self._guaranteed[0] != (version := (fleet.version, frozenset(held))):
            models = sorted(fleet.models | held)
            by_model = {model: guarantees(self.tree, model, fleet.capacity[model]) for model in models}
            self._guaranteed = version, by_model
        return self._guaranteed[1]

    def turns(self) -> Turns:
        return Turns(self.tree, self.guaranteed(), self.usage.used, self.usage.lost)

    def committed(self, but: Heir = "") -> Tally:
        """With the room that pods were evicted for, so that nothing uses up the limit before its heir starts."""
        held = self._held(heir for heir in self._holds.by_heir if heir != but)
        return self.usage.used + held if held else self.usage.used

    def limits(self, heir: Heir) -> Limits:
        return Limits(self.tree, self.fleet, self.committed(heir))

    def balance(self, leaving: Collection[str]) -> Balance:
        """`leaving` are the uids of pods that are on their way out."""
        version = self.version, frozenset(leaving)
        if self._balance is None or self._balance[0] != version:
            going = list(filter(None, map(self._ledger.bookings.get, leaving)))
            lost = self.usage.lost - self._tally(going, self.usage.lost_size_of)
            staying = self.usage.used - self._tally(going, self.usage.size_of) - lost
            wishes = [
                (self.tree.path_of(wish.account), self.sizes(wish), count)
                for wish, count in self._demand.wishes.items()
                if not self.tree.refusal(wish.account)
            ]
            held = self._held(self._holds.by_heir)
            self._balance = version, Balance(self.tree, self.guaranteed(), staying, lost, held, wishes)
        return self._balance[1]

    def sizes(self, wish: Wish) -> Counter[str]:
        return wish.sizes(self.fleet)

    def total(self, bookings: Iterable[Booking]) -> Counter[str]:
        sizes: Counter[str] = Counter()
        for booking in bookings:
            sizes.update(self.usage.size_of(booking))
        return sizes

    def _tally(self, bookings: Iterable[Booking], size_of: Callable[[Booking], Mapping[str, int]]) -> Tally:
        tally: Tally = Counter()
        for booking in bookings:
            add(tally, self.tree.path_of(booking.account), size_of(booking))
        return tally

    def _held(self, heirs: Iterable[Heir]) -> Tally:
        held: Tally = Counter()
        for hold in map(self._holds.by_heir.__getitem__, heirs):
            if not hold.tentative:
                add(held, self.tree.path_of(hold.account), self.total(hold.bookings.values()))
        return held
