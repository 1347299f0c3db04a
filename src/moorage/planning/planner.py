"""Chooses the smallest domain that holds a gang, and a node and devices in it for each member."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from moorage.model.gangs import Topology
from moorage.model.requests import Booking, DevicePolicy, Request
from moorage.placement.ledger import Ledger
from moorage.placement.liking import has_likes
from moorage.placement.preferences import Preference, member_preference
from moorage.placement.steps import Steps
from moorage.planning import network
from moorage.planning.company import Company
from moorage.planning.layout import Layout, Path
from moorage.planning.needs import Needs
from moorage.planning.room import Room
from moorage.planning.search import Appeal, Search
from moorage.planning.shortfall import Shortfall, describe
from moorage.planning.tree import Tree
from moorage.planning.wants import Wants

SEARCH_LIMIT = 10_000  # Placements tried for one gang, beyond a few for each member.
MAX_DISTINCT_REQUESTS = 1024

_PLACEMENTS_PER_MEMBER, _LEAST_PLACEMENTS = 2, 100  # For a quick try of one domain.
_PREFERRED_DOMAINS_TRIED = 8  # At each level that is a wish and not a rule.
_TREES_KEPT = 16

Plan = dict[int, Booking]  # By rank.


class Problem(Struct, frozen=True, kw_only=True):
    topology: Topology
    wanted: Mapping[int, Request]  # By rank. Not empty.
    fixed: Mapping[int, str] = {}  # The nodes of members that stay, by rank.
    noun: str = "member"
    tied: bool = False  # One that stays holds a device with a network fault.

    def signature(self) -> Hashable:
        return self.topology, tuple(self.wanted.items()), tuple(self.fixed.items()), self.noun, self.tied


class Leaning(Struct, frozen=True):
    """Preferences that take the place of tight packing."""

    nodes: NDArray[np.float64]  # By row. The highest are tried first.
    devices: Callable[[int], Preference]  # By row.


class Planner:
    def __init__(self, ledger: Ledger, device_policy: DevicePolicy | None = None) -> None:
        """`device_policy` is the cluster's. It gives the keys to members that give only weights."""
        self.ledger = ledger
        self._device_policy = device_policy
        self._room = Room(ledger)
        self._trees: dict[tuple[str, ...], Tree] = {}
        self._trees_as_of = (-1, -1)

    def plan(self, problem: Problem, leaning: Leaning | None = None) -> Steps[Plan | Shortfall]:
        """If the ledger changes between steps, the caller must check that the plan still holds."""
        ledger, homes = self.ledger, set(problem.fixed.values())
        outcome = yield from self._plan(problem, leaning)
        if not ledger.unnetworked or isinstance(outcome, Shortfall):
            return outcome
        if len(homes | {booking.node for booking in outcome.values()}) == 1:
            return outcome
        shortfall = Shortfall(f"must stay on {min(homes, default='')}, where it holds a device with a network fault")
        if not (problem.tied and len(homes) == 1):
            if not (flawed := [booking for booking in outcome.values() if network.is_cut_off(ledger, booking)]):
                return outcome
            why = network.describe_fault(ledger, flawed[0])
            wanted = {rank: network.networked(request) for rank, request in problem.wanted.items()}
            outcome = yield from self._plan(replace(problem, wanted=wanted), leaning)
            if not isinstance(outcome, Shortfall):
                return outcome
            shortfall = replace(outcome, text=f"{outcome.text}; {why}")
        if len(homes) <= 1 and (topology := network.on_one_node(problem.topology)):
            outcome = yield from self._plan(replace(problem, topology=topology), leaning)
            if not isinstance(outcome, Shortfall):
                return outcome
            shortfall = replace(shortfall, limited=shortfall.limited or outcome.limited)
        return shortfall

    def wants(self, problems: Iterable[Problem]) -> Wants:
        return Wants(self.ledger, self._room, (problem.wanted for problem in problems))

    def _plan(self, problem: Problem, leaning: Leaning | None) -> Steps[Plan | Shortfall]:
        requests = set(problem.wanted.values())
        if len(requests) > MAX_DISTINCT_REQUESTS:
            return Shortfall(f"has more than {MAX_DISTINCT_REQUESTS:,} different requests", limited=True)
        if not any(request.volumes or has_likes(self.ledger, request) for request in requests):
            return (yield from self._search(problem, leaning, None))
        # A stated preference wins over tight packing, so the nodes that are liked best are tried by themselves first.
        company = Company(self.ledger, problem.wanted, set(problem.fixed.values()))
        company.only_best_liked = not (leaning or company.likes_to_scatter)
        outcome = yield from self._search(problem, leaning, company)
        if isinstance(outcome, Shortfall) and company.has_passed_over_room:
            company.only_best_liked = False
            outcome = yield from self._search(problem, leaning, company)
        if isinstance(outcome, Shortfall) and (rules := company.rules_at_work()):
            return replace(outcome, text=f"{outcome.text}, given {' and '.join(rules)}")
        return outcome

    def _search(self, problem: Problem, leaning: Leaning | None, company: Company | None) -> Steps[Plan | Shortfall]:
        ledger, table_layout = self.ledger, None
        while table_layout != ledger.table.layout:
            table_layout = ledger.table.layout
            fixed = {rank: ledger.nodes[node].row for rank, node in problem.fixed.items() if node in ledger.nodes}
            layout = Layout(problem.topology, self._tree(problem.topology), fixed)
            needs = Needs(ledger, layout, problem.wanted)
            if company:
                company.start_afresh()
            yield from needs.measure(self._room, company)
        if not needs.may_hold(layout.pinned_level).any():
            return describe(ledger, layout, needs, problem.noun, repairing=bool(fixed))
        appeal = None
        if leaning:
            useful = leaning.nodes * (needs.by_request[needs.lead].by_row > 0)
            appeal = [layout.tree.totals(level, useful) for level in range(len(layout.rules))]

        def prefer(row: int, request: Request) -> Preference:
            return leaning.devices(row) if leaning else member_preference(request, self._device_policy)

        search = Search(ledger, layout, needs, prefer, appeal, company)
        outcome = yield from _try_homes(search, layout, needs, appeal, company)
        if isinstance(outcome, dict):
            return outcome if layout.sliced or fixed else _in_rank_order(outcome, problem.wanted, layout.paths)
        limit = SEARCH_LIMIT if outcome else 0
        return describe(ledger, layout, needs, problem.noun, repairing=bool(fixed), limit=limit)

    def _tree(self, topology: Topology) -> Tree:
        keys, ledger = tuple(level.key for level in topology.levels[:-1]), self.ledger
        as_of = (ledger.table.layout, ledger.labels.version)
        if self._trees_as_of != as_of or len(self._trees) > _TREES_KEPT:
            self._trees, self._trees_as_of = {}, as_of
        if keys not in self._trees:
            self._trees[keys] = Tree(ledger.labels, keys, len(ledger.table.arrays.nodes))
        return self._trees[keys]


def _try_homes(
    search: Search, layout: Layout, needs: Needs, appeal: Appeal | None, company: Company | None
) -> Steps[Plan | bool]:
    """A plan, or else whether the search was cut short."""
    by_rank = sorted(needs.wanted)
    # Reserving no cores works only while some are left, so those members go first.
    groups = {request: order for order, request in enumerate(needs.counts)}
    keys = {r: (any(a.cores for a in r.asks), *(-n for n in needs.sizes[r]), order) for r, order in groups.items()}
    by_size = sorted(by_rank, key=lambda rank: keys[needs.wanted[rank]])
    if company:
        by_size.sort(key=lambda rank: not needs.wanted[rank].minds_others)  # They have the fewest choices.
        by_rank, by_size = company.in_order(by_rank), company.in_order(by_size)
    quick = _PLACEMENTS_PER_MEMBER * len(by_rank) + _LEAST_PLACEMENTS
    orders = [by_rank] if by_size == by_rank else [by_rank, by_size]
    for level in () if layout.paths or appeal or (company and company.likes_to_scatter) else _preferred_levels(layout):
        for home, _ in zip(_homes(layout, needs, level, None), range(_PREFERRED_DOMAINS_TRIED), strict=False):
            for ranks in orders:
                if plan := (yield from search.run(home, ranks, search.placements + quick)):
                    return plan
    last, cut_short = search.placements + SEARCH_LIMIT + 2 * quick, False
    for home in _homes(layout, needs, layout.pinned_level, appeal):
        if search.placements >= last:
            return True
        if len(orders) > 1 and (plan := (yield from search.run(home, by_rank, search.placements + quick))):
            return plan
        # Half of what is left, so that one hard domain cannot keep an easy one from its turn.
        limit = search.placements + max(quick, (last - search.placements) // (2 if home else 1))
        if plan := (yield from search.run(home, by_size, limit)):
            return plan
        cut_short |= search.placements >= limit
    return cut_short


def _preferred_levels(layout: Layout) -> range:
    """Those at which the gang would like to lie in one domain, though it need not, narrowest first."""
    rules = layout.rules
    packed = next((level for level, rule in enumerate(rules) if not rule.packs), len(rules))
    if packed == len(rules) > 1:
        packed -= 1  # The rack is chosen by its own size, and the nodes then within it.
    return range(packed - 1, layout.pinned_level, -1)


def _homes(layout: Layout, needs: Needs, level: int, appeal: Appeal | None) -> Iterator[Path]:
    """The domains of a level that may hold everything, smallest first. Ties go to the one in the smallest parent."""
    if level < 0:
        yield ()
        return
    tree, room = layout.tree, needs.by_request[needs.lead].by_level
    reachable = room[0] > 0
    for narrower in range(1, level + 1):
        reachable = reachable[tree.parents[narrower]] & (room[narrower] > 0)
    domains = np.flatnonzero(reachable & tree.labelled[level] & needs.may_hold(level))
    if not len(domains):
        return
    costs = -appeal[level][domains] if appeal else room[level][domains].astype(np.float64)
    if level and not appeal:
        costs -= 1 / (2 + room[level - 1][tree.parents[level][domains]])
    yield tree.path(level, domains.item(costs.argmin()))
    for domain in domains[costs.argsort(kind="stable")[1:]].tolist():
        yield tree.path(level, domain)


def _in_rank_order(plan: Plan, wanted: Mapping[int, Request], paths: Mapping[int, Path]) -> Plan:
    """Swap equal members' places so that each domain holds a run of ranks."""
    ranks = sorted(plan)
    first_rank: dict[Path, int] = {}
    position = {
        rank: [first_rank.setdefault(paths[rank][: level + 1], rank) for level in range(len(paths[rank]))]
        for rank in ranks
    }
    places: dict[Request, deque[Booking]] = {}
    for rank in sorted(ranks, key=position.__getitem__):
        places.setdefault(wanted[rank], deque()).append(plan[rank])
    return {rank: places[wanted[rank]].popleft() for rank in ranks}
