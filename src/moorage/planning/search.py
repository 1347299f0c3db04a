"""A depth-first search over members, domains and devices.

Its first descent is the greedy plan that the strategies describe. If that fails it backtracks, and given steps
enough it tries every arrangement that the bounds and symmetry do not rule out.
"""

from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from moorage.model.requests import Booking, Request
from moorage.placement.books import NodeBook
from moorage.placement.fit import every_fit
from moorage.placement.ledger import Ledger
from moorage.placement.preferences import Preference
from moorage.placement.steps import Steps
from moorage.planning.company import Company
from moorage.planning.layout import Layout, Path
from moorage.planning.needs import Needs
from moorage.planning.tree import Ids

Appeal = Sequence[NDArray[np.float64]]  # By level and domain. Among domains not in use, the highest is tried first.

_TRIES_PER_STEP = 64
_FAR = 2.0**40  # More than any room.


class Search:
    def __init__(
        self,
        ledger: Ledger,
        layout: Layout,
        needs: Needs,
        prefer: Callable[[int, Request], Preference],
        appeal: Appeal | None,
        company: Company | None,
    ) -> None:
        self.placements = 0  # Made so far, undone ones included.
        self._ledger = ledger
        self._layout = layout
        self._needs = needs
        self._prefer = prefer
        self._appeal = appeal
        self._company = company
        self._levels = len(layout.rules)
        # The most that each domain could still take, by request and level.
        self._left = {request: [room.copy() for room in b.by_level] for request, b in needs.by_request.items()}
        self._ruled_out: list[tuple[Request, int, int, int]] = []  # Request, level, domain and what was left there.
        self._drafts: dict[int, NodeBook] = {}
        self._plan: dict[int, Booking] = {}
        self._unplaced = needs.counts.copy()
        self._unplaced_weight = sum(needs.weight(request) * count for request, count in needs.counts.items())
        self._unplaced_in_slice = Counter(
            (request, layout.slice_of(level, rank))
            for level, rule in enumerate(layout.rules)
            if rule.unit
            for rank, request in needs.wanted.items()
        )
        self._left_at_home: dict[Request, int] = {}
        self._tries = 0
        self._found = False  # From then on nothing is undone, so the layout describes the plan.

    def run(self, home: Path, ranks: Sequence[int], limit: int) -> Steps[dict[int, Booking] | None]:
        """Place `ranks`, in that order, inside a domain. Gives up once `placements` has reached `limit`."""
        inside = self._layout.tree.domains[len(home) - 1] == home[-1] if home else slice(None)
        self._left_at_home = {request: int(left[-2][inside].sum()) for request, left in self._left.items()}
        stack = [self._options(home, ranks[0])]
        while stack:
            placed = next(stack[-1], None) if self.placements < limit else None
            if placed is None:
                stack.pop().close()
            elif placed and len(stack) == len(ranks):
                self._found = True
                return self._plan
            elif placed:
                stack.append(self._options(home, ranks[len(stack)]))
            self._tries += 1
            if self._tries % _TRIES_PER_STEP == 0:
                yield
        return None

    def _options(self, home: Path, rank: int) -> Generator[bool, None, None]:
        """Put the member in each place in turn, and undo that when resumed or closed. False is a node that failed."""
        request, mark = self._needs.wanted[rank], len(self._ruled_out)
        try:
            for path in self._paths(home, rank, request, self._likes(home, request)):
                if self._left_at_home[request] < self._unplaced[request]:
                    return
                book, fitted = self._draft(path[-1]), False
                peers = self._needs.choosy
                for booking in every_fit(book, request, self._prefer(path[-1], request), peers) if book else ():
                    fitted = True
                    self._account(rank, path, booking, 1)
                    try:
                        yield True
                    finally:
                        if not self._found:
                            self._account(rank, path, booking, -1)
                # Where this member failed, so would its equals. Only slices tell them apart.
                if not (fitted and self._layout.sliced):
                    self._rule_out(request, self._levels - 1, path[-1])
                    if not fitted and not self._layout.members[-1][path[-1]]:
                        self._ruled_out.pop()  # No backtracking will change this.
                yield False
        finally:
            while len(self._ruled_out) > mark:
                self._adjust(*self._ruled_out.pop())

    def _likes(self, home: Path, request: Request) -> Appeal | None:
        """By level and domain: how much the member likes the best node there. Minus infinity if it may use none."""
        if self._company is None:
            return None
        tree, has_room = self._layout.tree, self._left[request][-2] > 0
        inside = tree.domains[len(home) - 1] == home[-1] if home else np.ones(len(has_room), np.bool_)
        likes = [self._company.choices(request, has_room, inside)]
        for level in reversed(range(self._levels - 1)):
            likes.insert(0, np.full(tree.size(level), -np.inf))
            np.maximum.at(likes[0], tree.parents[level + 1], likes[1])
        return likes

    def _paths(self, above: Path, rank: int, request: Request, likes: Appeal | None) -> Iterator[Path]:
        level = len(above)
        if level == self._levels:
            if not likes or likes[-1][above[-1]] > -np.inf:
                yield above
            return
        left, domains = self._left[request], self._layout.allowed(level, above[-1] if above else 0, rank)
        together = self._unplaced_in_slice[request, self._layout.slice_of(level, rank)] or 1
        domains = domains[left[level][domains] >= together]
        if likes:
            domains = domains[likes[level][domains] > -np.inf]
            ordered = domains[np.lexsort((self._costs(level, domains, rank, request), -likes[level][domains]))].tolist()
        for domain in ordered if likes else self._best_first(level, domains, rank, request):
            yield from self._paths((*above, domain), rank, request, likes)
            if level + 1 < self._levels and not left[level + 1][self._layout.tree.children(level + 1, domain)].any():
                self._rule_out(request, level, domain)

    def _best_first(self, level: int, domains: Ids, rank: int, request: Request) -> Iterator[int]:
        if len(domains) < 2:
            yield from domains.tolist()
            return
        costs = self._costs(level, domains, rank, request)
        yield domains.item(costs.argmin())  # Usually the only one that is needed, so the rest are sorted late.
        yield from domains[costs.argsort(kind="stable")[1:]].tolist()

    def _costs(self, level: int, domains: Ids, rank: int, request: Request) -> NDArray[np.float64]:
        layout = self._layout
        members = layout.members[level][domains]
        costs: NDArray[np.float64]
        if self._appeal:
            costs = -self._appeal[level][domains]
        elif layout.rules[level].packs:
            # The tightest that holds all who are left, or else the roomiest.
            room = self._left[self._needs.lead][level][domains]
            costs = np.where(room >= self._unplaced_weight - 1e-6, room, _FAR - room)
        elif layout.rules[level].exclusive:
            # It cannot use spare room, so it leaves that to others.
            costs = layout.tree.totals(level, self._needs.by_request[request].by_row)[domains]
        else:
            costs = -self._left[request][level][domains].astype(np.float64)
        if level + 1 < self._levels:
            costs += 2 * _FAR * ~layout.tree.labelled[level][domains]
        if not layout.rules[level].packs:
            return costs + 4 * _FAR * members
        costs[members > 0] -= 4 * _FAR
        if neighbour := layout.paths.get(rank - 1) or layout.paths.get(rank + 1):
            costs[domains == neighbour[level]] = -8 * _FAR
        return costs

    def _draft(self, row: int) -> NodeBook | None:
        """None for a node that went while the search was paused."""
        if row not in self._drafts and row in self._ledger.rows:
            self._drafts[row] = self._ledger.rows[row].draft()
        return self._drafts.get(row)

    def _account(self, rank: int, path: Path, booking: Booking, sign: int) -> None:
        request, book, layout = self._needs.wanted[rank], self._drafts[path[-1]], self._layout
        if sign > 0:
            self.placements += 1
            book.bookings[f"rank {rank}"] = booking
            self._plan[rank] = booking
            layout.add(rank, path)
        else:
            del book.bookings[f"rank {rank}"]
            layout.remove(rank)
        book.apply(booking, sign)
        if self._company:
            self._company.account(request, booking, path[-1], sign)
        self._unplaced[request] -= sign
        self._unplaced_weight -= sign * self._needs.weight(request)
        for level, domain in enumerate(path):
            self._adjust(request, level, domain, -sign)
            if layout.rules[level].unit:
                self._unplaced_in_slice[request, layout.slice_of(level, rank)] -= sign

    def _rule_out(self, request: Request, level: int, domain: int) -> None:
        left = self._left[request][level].item(domain)
        self._ruled_out.append((request, level, domain, left))
        self._adjust(request, level, domain, -left)

    def _adjust(self, request: Request, level: int, domain: int, change: int) -> None:
        self._left[request][level][domain] += change
        if level + 1 == self._levels:
            self._left_at_home[request] += change
