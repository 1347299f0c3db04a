"""The queues that exist, what each holds, and who may take from whom. It does no I/O."""

import functools
import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence

from moorage.dialects.queues import QueueObject, read_queue, salvage
from moorage.kube.feeds import Feed
from moorage.kube.resources import QUEUES, Ref
from moorage.model.errors import InvalidInput
from moorage.model.occupants import Claimant, Occupant, Permit
from moorage.model.queues import NO_QUEUE, Queue, QueueStatus
from moorage.model.quotas import Account
from moorage.model.requests import Booking, Request
from moorage.placement.holds import Heir, Holds
from moorage.placement.ledger import Ledger
from moorage.placement.quotas import Build, Excess
from moorage.queues.balance import Balance
from moorage.queues.books import Books
from moorage.queues.demand import Wish
from moorage.queues.gate import Gate
from moorage.queues.reclaim import Reclaim
from moorage.queues.status import status_of
from moorage.queues.tree import Tree
from moorage.queues.turns import Rank
from moorage.queues.usage import Tally, Usage, add
from moorage.scheduler.state.occupants import Occupants


class Register(Gate):
    def __init__(
        self, ledger: Ledger, holds: Holds, occupants: Occupants, now: Callable[[], float], eased: Callable[[], None]
    ) -> None:
        super().__init__()
        self.version = 0  # Rises when a claimant that was refused may now be permitted.
        self.edition = 0  # Rises when a Queue changes.
        self.objects: dict[str, QueueObject] = {}
        self.ripens_at = math.inf  # When a pod that was spared for its minimum run time has had it.
        # A pod's gang, with the number of members below which it ends.
        self.gang_of: Callable[[str], tuple[Hashable, int] | None] = lambda _uid: None
        self._ledger = ledger
        self._holds = holds
        self._occupants = occupants
        self._now = now
        self._eased = eased
        self._queues: dict[str, Queue] = {}
        self._books: Books | None = None
        self._usage: Usage | None = None
        self._copied_for: Balance | None = None
        self._bookings: dict[str, Booking] = {}  # The ledger's, as of that balance.

    def feeds(self) -> list[Feed]:
        return [Feed(QUEUES, QueueObject, self.apply, self.remove, self.unreadable)]

    def apply(self, queue: QueueObject) -> None:
        self._set(queue, read_queue(queue))

    def unreadable(self, ref: Ref, raw: bytes, error: str) -> None:
        self._set(*salvage(ref.name, ref.uid, raw, error))

    def remove(self, ref: Ref) -> None:
        if self._queues.pop(ref.name, None):
            del self.objects[ref.name]
            self._changed()

    def __bool__(self) -> bool:
        return bool(self._queues)

    @property
    def books(self) -> Books:
        """Only while any queue exists. They are opened late, since queues often change many at a time."""
        if self._books is None:
            tree = Tree(self._queues)
            if self._usage:
                self._usage.follow(tree)
            else:
                self._usage = Usage(self._ledger, tree)
                self._ledger.observers.append(self._usage)
            self._books = Books(tree, self._usage, self._ledger, self._holds, self.demand)
        return self._books

    def balance(self) -> Balance:
        return self.books.balance(self._occupants.leaving)

    def statuses(self) -> dict[str, QueueStatus]:
        """Of every queue, and of the work in none."""
        if not self._queues:
            return {}
        books, balance = self.books, self.balance()
        return {name: status_of(name, books, balance) for name in (*books.tree.queues, NO_QUEUE)}

    def queue_of(self, account: Account) -> str:
        return self.books.tree.queue_of(account) if self._queues else NO_QUEUE

    def rank(self, queue: str, request: Request) -> Rank:
        if not self._queues:
            return ()
        books = self.books
        models = {model for option in books.fleet.options(request) for model in option} or books.guaranteed()
        return books.turns().rank(books.tree.paths.get(queue, (NO_QUEUE,)), models)

    def refusal(self, account: Account) -> str:
        return self.books.tree.refusal(account) if self._queues else ""

    def barred(self, heir: Heir, wish: Wish) -> frozenset[Build] | Excess:
        if not any(self._is_limited(account) for account, _, _ in wish.parts):
            return frozenset()
        return self.books.limits(heir).barred(wish)

    def has_a_model(self, wish: Wish) -> bool:
        return not self._queues or all(all(self.books.fleet.options(request)) for _, request, _ in wish.parts)

    def excess(self, heir: Heir, places: Iterable[tuple[Account, Booking]]) -> Excess | None:
        added: Tally = Counter()
        for account, booking in places:
            if self._is_limited(account):
                add(added, self.books.tree.path_of(account), self.books.usage.size_of(booking))
        return self.books.limits(heir).excess(added) if added else None

    def hinders_an_owner(self, heir: Heir) -> bool:
        if not self._queues or (wish := self.demand.of(heir)) is None:
            return False
        return self.balance().hinders_an_owner(self.books.tree.path_of(wish.account), self.books.sizes(wish))

    def permit(self, claimant: Claimant) -> Permit:
        """Whom it may evict, as the cluster stands now. Ask before taking anything out of the ledger for a trial.

        With places and no pods, the answer is whether it may have or keep those places at all.
        """
        if not self._queues:
            return lambda _places, pods: all(pod.priority < claimant.priority for pod in pods)
        if self.refusal(claimant.account):
            return lambda _places, _pods: False
        return functools.partial(self._allows, self.reclaim(claimant))

    def reclaim(self, claimant: Claimant) -> Reclaim:
        balance = self.balance()
        if self._copied_for is not balance:
            self._copied_for, self._bookings = balance, dict(self._ledger.bookings)
        return Reclaim(claimant, self.books, balance, self._bookings, self.gang_of)

    def may_reclaim(self, claimant: Claimant) -> bool:
        """False if it can evict nothing but pods of a lower priority. Quick."""
        return bool(self._queues) and self.books.turns().is_behind_a_borrower(self.books.tree.path_of(claimant.account))

    def _allows(self, reclaim: Reclaim, places: Sequence[Booking], pods: Sequence[Occupant]) -> bool:
        if not reclaim.allows(places, pods):
            return False
        now = self._now()
        if (ripe_at := reclaim.ripe_at(pods, now)) > now:
            self.ripens_at = min(self.ripens_at, ripe_at)
        return ripe_at <= now

    def _is_limited(self, account: Account) -> bool:
        return bool(self._queues) and self.books.tree.queue_of(account) in self.books.tree.limited

    def _set(self, wire: QueueObject, queue: Queue) -> None:
        # The tree keeps such names for itself. An API server stores none, but a file may.
        if not queue.name or "/" in queue.name:
            raise InvalidInput(f"a queue is named {queue.name!r:.100}, but a name must not be empty or have a slash")
        self.objects[queue.name] = wire
        if self._queues.get(queue.name) != queue:
            self._queues[queue.name] = queue
            self._changed()

    def _changed(self) -> None:
        if self._usage and not self._queues:
            self._ledger.observers.remove(self._usage)
            self._usage = None
        self._books, self._copied_for, self._bookings = None, None, {}
        self.version += 1
        self.edition += 1
        self._eased()
