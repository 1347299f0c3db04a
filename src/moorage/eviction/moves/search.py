"""Finds few moves that let a waiting pod or gang fit.

It clears the cheapest nodes on paper, then tries those moves by every rule. A pod that turns out to have nowhere to
go is pinned, and the search starts again without it. The result is small, but not proven to be the smallest.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from moorage.eviction.moves.clearing import Clearing, clear
from moorage.eviction.moves.survey import Survey
from moorage.eviction.moves.trial import Failure, Moves, Traveller, Want, try_moves
from moorage.model.gangs import NODE_LEVEL, Strategy
from moorage.model.occupants import Occupant
from moorage.model.requests import Booking, Request
from moorage.placement.books import NodeBook
from moorage.placement.fit import fit
from moorage.placement.ledger import Ledger
from moorage.placement.preferences import tightest
from moorage.placement.steps import Steps
from moorage.planning.planner import Planner

_NODES_PER_STEP = 8
_DESTINATIONS_TRIED = 64

_Domain = tuple[str | None, ...]
_Draft = dict[str, Clearing]  # By a name for each member.


@dataclass(frozen=True, slots=True, kw_only=True)
class Terms:
    """Who may move, and how hard to look."""

    may_move: Callable[[str], Occupant | None]  # By key in the ledger.
    request_of: Callable[[Occupant], Request | None]  # What its replacement will ask for, if that can be placed.
    budgets_allow: Callable[[Sequence[Occupant]], bool]
    max_moves: int
    breadth: int = 64  # Nodes that are compared for each member, domains for a gang, and fresh starts.


class MoveSearch:
    """One search. The ledger may change between its steps: the last checks all that it returns."""

    def __init__(self, ledger: Ledger, survey: Survey, planner: Planner, want: Want, terms: Terms) -> None:
        self._ledger = ledger
        self._survey = survey
        self._planner = planner
        self._want = want
        self._terms = terms
        self._pinned: set[str] = set()
        self._closed: set[str] = set()  # Nodes whose clearing did not help after all.
        self._clearings: dict[tuple[str, Request], Clearing | None] = {}  # Of nodes as they were found.
        self._has_room: dict[Request, bool] = {}
        self._failure = Failure("no node would have room if all the pods that allow it were moved")

    def run(self) -> Steps[Moves | Failure]:
        if not self._want.is_gang and any(self._places_for(*self._want.problem.wanted.values())):
            return Failure("it fits without any move")
        domains = self._domains()
        for _ in range(self._terms.breadth):
            drafts = []
            for nodes in domains:
                if draft := (yield from self._draft(nodes)):
                    drafts.append(draft)
            if not drafts:
                break
            best = min(drafts, key=_cost)
            if (count := _cost(best)[0]) > self._terms.max_moves:
                return Failure(f"it takes {count} moves, and the limit is {self._terms.max_moves}")
            if moves := self._try(best):
                return moves
            yield
        return self._failure

    def _domains(self) -> list[dict[Request, list[str]]]:
        """The most promising domains that could hold all of it. Each lists its nodes for each request, best first."""
        problem, ledger = self._want.problem, self._ledger
        keys = []
        for level in problem.topology.levels:
            if not level.strategy.packs or level.slice_size:
                break
            if level.strategy is Strategy.STRICT_PACK:
                keys.append(level.key)
        homes = {_domain_of(ledger.nodes[node], keys) for node in problem.fixed.values() if node in ledger.nodes}
        domains: dict[_Domain, dict[Request, list[str]]] = {}
        distances: dict[_Domain, float] = {}
        counts = Counter(problem.wanted.values())
        for request, count in counts.items():
            rows, figures = self._survey.nearest(request)
            for row, distance in zip(rows.tolist(), figures.tolist(), strict=True):
                book = ledger.rows[row]
                domain = _domain_of(book, keys) if keys else ()
                if None not in domain and (not homes or domain in homes):
                    nodes = domains.setdefault(domain, {}).setdefault(request, [])
                    nodes.append(book.node.name)
                    if len(nodes) <= count:
                        distances[domain] = distances.get(domain, 0) + distance
        whole = sorted((name for name in domains if len(domains[name]) == len(counts)), key=distances.__getitem__)
        return [domains[name] for name in whole[: self._terms.breadth]]

    def _draft(self, nodes: dict[Request, list[str]]) -> Steps[_Draft | None]:
        """Give each member in turn the node that is the cheapest to clear."""
        problem, ledger = self._want.problem, self._ledger
        levels = [level.key for level in problem.topology.levels]
        apart = [
            levels[: at + 1]
            for at, level in enumerate(problem.topology.levels)
            if level.strategy is Strategy.STRICT_SPREAD and not level.slice_size
        ][:1]
        homes = (ledger.nodes[node] for node in problem.fixed.values() if node in ledger.nodes)
        taken = {_domain_of(book, keys) for book in homes for keys in apart}
        changed: dict[str, NodeBook] = {}
        draft: _Draft = {}
        for request, count in sorted(Counter(problem.wanted.values()).items(), key=lambda item: -_size(item[0])):
            options = yield from self._options(request, nodes[request], changed, count + self._terms.breadth)
            for _ in range(count):
                options = {
                    node: option
                    for node, option in options.items()
                    if node in ledger.nodes and not any(_domain_of(ledger.nodes[node], keys) in taken for keys in apart)
                }
                if not options:
                    return None
                node = min(options, key=lambda node: (len(options[node].leavers), options[node].bulk))
                chosen = draft[f"member {len(draft)}"] = options.pop(node)
                if len(draft) == len(problem.wanted):
                    break
                book = changed[node] = changed.get(node) or ledger.nodes[node].draft()
                for key in book.bookings.keys() & chosen.leavers:
                    book.remove(key)
                book.add(f"member {len(draft)}", chosen.booking)
                taken |= {_domain_of(book, keys) for keys in apart}
                if again := self._clear(book, request):
                    options[node] = again
                if len(draft) % _NODES_PER_STEP == 0:
                    yield
        return draft

    def _options(
        self, request: Request, nodes: Sequence[str], changed: dict[str, NodeBook], enough: int
    ) -> Steps[dict[str, Clearing]]:
        options: dict[str, Clearing] = {}
        looks = 0
        for node in nodes[: enough * self._terms.breadth]:
            if node in self._closed or (book := changed.get(node) or self._ledger.nodes.get(node)) is None:
                continue
            known = self._clearings.get((node, request))
            outdated = known and not self._pinned.isdisjoint(known.leavers)
            if outdated or node in changed or (node, request) not in self._clearings:
                known = self._clear(book, request)
                if node not in changed:
                    self._clearings[node, request] = known
                if (looks := looks + 1) % _NODES_PER_STEP == 0:
                    yield
            if known:
                options[node] = known
                if len(options) >= enough:
                    break
        return options

    def _clear(self, book: NodeBook, request: Request) -> Clearing | None:
        ledger = self._ledger
        movable = [key for key in book.bookings if key not in self._pinned and self._terms.may_move(key)]
        if not (movable or self._want.is_gang) or (clearing := clear(book, request, movable)) is None:
            return None
        if self._want.is_gang or ledger.admits(request, book):
            return clearing
        # It is some pod's presence that it minds, and not its size.
        leavers = [key for key in movable if key in ledger.bookings]
        with ledger.without(leavers):
            if not ledger.admits(request, book):
                return None
        for key in [key for key in leavers if key not in clearing.leavers]:
            with ledger.without(others := [other for other in leavers if other != key]):
                if ledger.admits(request, book):
                    leavers = others
        return clearing._replace(leavers=tuple(leavers))

    def _try(self, draft: _Draft) -> Moves | None:
        """If it fails, something is pinned or closed, so the next draft differs."""
        terms, travellers = self._terms, list[Traveller]()
        keys = [key for clearing in draft.values() for key in clearing.leavers]
        for key in keys:
            pod = terms.may_move(key) if key in self._ledger.bookings else None
            if pod is None:
                self._pinned.add(key)
            elif not terms.budgets_allow([*(other.pod for other in travellers), pod]):
                self._pin(pod, "a disruption budget does not let pod {} be evicted")
            elif (request := terms.request_of(pod)) is None or not self._may_have_room(request):
                self._pin(pod, "there is no room for pod {} to go to")
            else:
                travellers.append(Traveller(pod, request))
        if len(travellers) < len(keys):
            return None
        travellers.sort(key=lambda traveller: -_size(traveller.request))
        outcome: Moves | Failure = Failure("it is not room that it lacks")
        if travellers:
            outcome = try_moves(self._ledger, self._planner, self._want, travellers, self._destinations)
        if isinstance(outcome, Moves):
            return self._without_needless(outcome)
        self._failure = outcome
        if outcome.pod:
            self._pinned.add(outcome.pod.uid)
        else:
            self._closed.add(max(draft.values(), key=lambda clearing: len(clearing.leavers)).booking.node)
        return None

    def _without_needless(self, outcome: Moves) -> Moves:
        """A gang's planner may have done without some of the nodes that were cleared for it."""
        used = {place.node for place in outcome.places}
        needed = [Traveller(move.pod, move.request) for move in outcome.moves if move.source.node in used]
        if 0 < len(needed) < len(outcome.moves):
            fewer = try_moves(self._ledger, self._planner, self._want, needed, self._destinations)
            return fewer if isinstance(fewer, Moves) else outcome
        return outcome

    def _pin(self, pod: Occupant, why: str) -> None:
        self._pinned.add(pod.uid)
        self._failure = Failure(why.format(pod), pod)

    def _may_have_room(self, request: Request) -> bool:
        """Spares a trial. Only a pod with a share of a device can gain by moving within its node."""
        if request not in self._has_room:
            self._has_room[request] = bool(len(self._survey.tightest(request)))
        return self._has_room[request] or not all(ask.wants_whole for ask in request.asks)

    def _destinations(self, traveller: Traveller) -> Iterator[Booking]:
        return self._places_for(traveller.request)

    def _places_for(self, request: Request) -> Iterator[Booking]:
        ledger = self._ledger
        books = (ledger.rows[row] for row in self._survey.tightest(request).tolist())
        admitting = (book for book in books if ledger.admits(request, book))
        return filter(None, (fit(book, request, tightest) for book in itertools.islice(admitting, _DESTINATIONS_TRIED)))


def _cost(draft: _Draft) -> tuple[int, float]:
    return sum(len(clearing.leavers) for clearing in draft.values()), sum(clearing.bulk for clearing in draft.values())


def _size(request: Request) -> float:
    """Only for ordering."""
    return sum(ask.count * (1 if ask.wants_whole else 1 - 1 / (2 + ask.memory_on(2**14))) for ask in request.asks)


def _domain_of(book: NodeBook, keys: Sequence[str]) -> _Domain:
    return tuple(book.node.name if key == NODE_LEVEL else book.node.labels.get(key) for key in keys)
