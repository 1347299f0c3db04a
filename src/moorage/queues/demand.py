"""The work that waits."""

from collections import Counter
from collections.abc import Iterable

from msgspec import Struct

from moorage.model.quotas import Account
from moorage.model.requests import Request
from moorage.placement.holds import Heir
from moorage.queues.fleet import Fleet


class Wish(Struct, frozen=True, cache_hash=True):
    """A pod, or the members of a gang that must start together."""

    parts: tuple[tuple[Account, Request, int], ...]  # Each with how many are alike.

    @property
    def account(self) -> Account:
        return self.parts[0][0]

    def sizes(self, fleet: Fleet) -> Counter[str]:
        """Nobody knows which model it will get, so it counts in full for each that it could."""
        sizes: Counter[str] = Counter()
        for _, request, count in self.parts:
            for option in fleet.options(request):
                for model, size in option.items():
                    sizes[model] += count * size
        return sizes


def wish_of(members: Iterable[tuple[Account, Request]]) -> Wish:
    return Wish(tuple((account, request, count) for (account, request), count in Counter(members).items()))


class Demand:
    def __init__(self) -> None:
        self.wishes: Counter[Wish] = Counter()
        self.version = 0
        self._by_heir: dict[Heir, Wish] = {}

    def __contains__(self, heir: Heir) -> bool:
        return heir in self._by_heir

    def of(self, heir: Heir) -> Wish | None:
        return self._by_heir.get(heir)

    def set(self, heir: Heir, wish: Wish) -> None:
        if self._by_heir.get(heir) != wish:
            self.remove(heir)
            self._by_heir[heir] = wish
            self.wishes[wish] += 1
            self.version += 1

    def remove(self, heir: Heir) -> None:
        if wish := self._by_heir.pop(heir, None):
            self.wishes[wish] -= 1
            self.version += 1
            if not self.wishes[wish]:
                del self.wishes[wish]
