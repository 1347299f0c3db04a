"""Victims whose leaving lets all of a gang fit, under its topology.

The planner is the only test. For each of the most promising domains, the cheapest nodes are emptied, twice as many
each time, until it finds a plan. Then every victim that can be spared is put back, from the dearest node down.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from moorage.eviction.prospects import Prospect, possible_rows
from moorage.eviction.terms import FREE, NO_LOSS, Cost, Loss, Terms, total
from moorage.eviction.victims import Clearance, keys_of, victims_of
from moorage.model.requests import Booking, Request
from moorage.placement.fit import fit
from moorage.placement.ledger import Ledger
from moorage.placement.preferences import tightest
from moorage.placement.steps import Steps, finish
from moorage.planning.layout import Layout
from moorage.planning.planner import Planner, Problem
from moorage.planning.tree import Tree

MOST_PLANS = 500
_BOOKINGS_PER_PLAN = 200  # A plan that lifts and places more counts as several, so a large gang's search ends too.
DOMAINS_COMPARED = 4
_FIRST_NODES = 8
_MOST_LIFTED, _LIFTED_PER_MEMBER = 2048, 16  # Bookings in one trial.
_REQUESTS_MEASURED = 8
_NODES_PER_STEP = 16
_BARRINGS = 3

Places = tuple[Booking, ...]


@dataclass(frozen=True, slots=True)
class _Site:
    node: str
    tolls: dict[str, Cost]
    capacity: int  # Members, at most.
    cost: Cost  # For each of them.


def clear_for_gang(planner: Planner, problem: Problem, terms: Terms) -> Steps[Clearance | None]:
    """Leaves no trial in the ledger between steps, and does not pause between checking the result and returning it."""
    return _Search(planner, problem, terms).run()


def seat_all(ledger: Ledger, node: str, requests: Sequence[Request], going: Collection[str]) -> list[Booking] | None:
    """Places for several pods on one node once some bookings have gone, if taking them in turn finds any."""
    if (book := ledger.nodes.get(node)) is None:
        return None
    draft, places = book.draft(lambda key, _booking: key not in going), []
    for position, request in enumerate(requests):
        if (place := fit(draft, request, tightest)) is None:
            return None
        draft.add(f"seated {position}", place)
        places.append(place)
    return places


class _Search:
    def __init__(self, planner: Planner, problem: Problem, terms: Terms) -> None:
        self._planner = planner
        self._ledger = planner.ledger
        self._problem = problem
        self._terms = terms
        self._plans = 0

    def run(self) -> Steps[Clearance | None]:
        found: list[tuple[Loss, list[_Site]]] = []
        sites = yield from self._measure()
        for home in self._homes(sites):
            ceiling = found[0][0].cost.rank + 1 if found else math.inf
            if self._plans >= MOST_PLANS or len(found) >= DOMAINS_COMPARED or ceiling == FREE.rank:
                break
            best = None
            while loss := (yield from self._clear(home, ceiling)):
                best, ceiling = loss, loss.cost.rank
                if loss.cost == FREE or self._plans >= MOST_PLANS:
                    break
            if best:
                found = sorted([*found, (best, home)], key=lambda each: each[0].cost)
        for loss, home in found:
            for keys in (NO_LOSS.keys, loss.keys):
                yield
                if clearance := self._confirm(keys, home):
                    return clearance
        return None

    def _measure(self) -> Steps[list[_Site]]:
        ledger, requests = self._ledger, list(dict.fromkeys(self._problem.wanted.values()))
        measured = requests if len(requests) <= _REQUESTS_MEASURED else [Request()]
        possible = np.any([possible_rows(ledger, request) for request in requests], axis=0)
        sites = []
        for done, node in enumerate([ledger.rows[row].node.name for row in np.flatnonzero(possible).tolist()], 1):
            if book := ledger.nodes.get(node):
                prospect = Prospect(book, self._terms)
                estimates = {request: cost for request in measured if (cost := prospect.estimate(request))}
                if capacity := min(sum(map(prospect.capacity, estimates)), len(self._problem.wanted)):
                    paid = [toll for toll in prospect.tolls.values() if toll != FREE]
                    rank = max(min(estimates.values()).rank, min(paid, default=FREE).rank)
                    _, share, pods, seconds = total(paid)
                    cost = Cost(rank, share // capacity, pods // capacity, seconds / capacity)
                    sites.append(_Site(node, prospect.tolls, capacity, cost))
            if done % _NODES_PER_STEP == 0:
                yield
        return sorted((site for site in sites if site.node in ledger.nodes), key=lambda site: (site.cost, site.node))

    def _homes(self, sites: list[_Site]) -> list[list[_Site]]:
        """The sites of each domain that could hold the gang. Both are in order of cost."""
        ledger, problem = self._ledger, self._problem
        rows = len(ledger.table.arrays.nodes)
        tree = Tree(ledger.labels, [level.key for level in problem.topology.levels[:-1]], rows)
        fixed = {rank: ledger.nodes[node].row for rank, node in problem.fixed.items() if node in ledger.nodes}
        layout, capacities = Layout(problem.topology, tree, fixed), np.zeros(rows, np.int64)
        for site in sites:
            capacities[ledger.nodes[site.node].row] = site.capacity
        room = layout.room_by_level(capacities, whole_slices=False)[layout.pinned_level]
        apart = next((level for level, rule in enumerate(layout.rules) if rule.exclusive), None)

        def domain_of(site: _Site, level: int) -> int:
            return int(tree.domains[level][ledger.nodes[site.node].row]) if level >= 0 else 0

        if apart is not None:  # The cheapest node of each domain comes before the second of any.
            seen: Counter[int] = Counter()
            turns = {}
            for site in sites:
                turns[site.node] = seen[domain_of(site, apart)]
                seen[domain_of(site, apart)] += 1
            sites = sorted(sites, key=lambda site: turns[site.node])
        homes: dict[int, list[_Site]] = {}
        for site in sites:
            if room[domain := domain_of(site, layout.pinned_level)] >= len(problem.wanted):
                homes.setdefault(domain, []).append(site)
        return sorted(homes.values(), key=lambda home: total(_first_costs(home, len(problem.wanted))))

    def _clear(self, home: list[_Site], ceiling: float) -> Steps[Loss | None]:
        """Victims of a rank below the ceiling. Those that the terms do not let go together are set aside in turn."""
        terms, free = self._terms, _free_keys(home)
        accepted: set[str] = set()
        barred: set[str] = set()
        for _ in range(_BARRINGS):
            opened = yield from self._open(home, free, ceiling, accepted, barred)
            if opened is None:
                return None
            needed = yield from self._reprieve(*opened, free)
            yield
            loss = terms.loss(keys_of(needed))
            if loss and (clearance := self._confirm(loss.keys, home)) and clearance.loss.cost.rank < ceiling:
                return clearance.loss
            accepted = set()
            for victim in reversed(needed):
                together = terms.loss(accepted | victim.keys)
                accepted |= victim.keys if together else set()
                barred |= victim.keys if not together else set()
            if loss:  # It is the places that are refused, so other victims may give others.
                if not needed:
                    return None
                accepted, barred = set(), barred | needed[0].keys
        return None

    def _open(
        self, home: list[_Site], free: set[str], ceiling: float, accepted: set[str], barred: set[str]
    ) -> Steps[tuple[list[Loss], Places] | None]:
        """Enough victims for a plan, with the cheapest node's last."""
        most = max(_MOST_LIFTED, _LIFTED_PER_MEMBER * len(self._problem.wanted))
        victims: list[Loss] = []
        taken, goal, tried = set[str](), _FIRST_NODES, -1
        for count, site in enumerate(home, 1):
            keys = (key for key, toll in site.tolls.items() if FREE.rank < toll.rank < ceiling and key not in taken)
            for victim in reversed(victims_of((key for key in keys if key not in barred), self._terms)):
                if not accepted or self._terms.loss(accepted | victim.keys):
                    victims.append(victim)
                    taken |= victim.keys
            if count % _NODES_PER_STEP == 0:
                yield
            if (count in (goal, len(home)) or len(taken) >= most) and tried != len(taken):
                tried, places = len(taken), self._plan(taken | free)
                yield
                if places or len(taken) >= most:
                    return (victims[::-1], places) if places else None
            goal *= 2 if count == goal else 1
        return None

    def _reprieve(self, victims: list[Loss], places: Places, free: set[str]) -> Steps[list[Loss]]:
        needed: list[Loss] = []
        going = Counter(key for victim in victims for key in victim.keys)
        going.update(free)
        repelled = self._is_repelled(places)
        for done, victim in enumerate(victims, 1):
            plans = self._plans
            going.subtract(victim.keys)
            for key in victim.keys:
                if not going[key]:
                    del going[key]
            others = None if repelled else self._reseat(places, victim, going)
            if others is None and self._plans < MOST_PLANS:
                others = self._plan(going)
                repelled = self._is_repelled(others or places)
            if others:
                places = others
            else:
                needed.append(victim)
                going.update(victim.keys)
            if plans != self._plans or done % _NODES_PER_STEP == 0:
                yield
        # What goes with them, such as the rest of a gang, may make some of them needless.
        if (loss := self._terms.loss(keys_of(needed))) and loss.keys - keys_of(needed):
            rest = Loss(loss.keys - keys_of(needed), loss.cost)
            for victim in list(needed):
                fewer = [other for other in needed if other is not victim]
                smaller = self._terms.loss(keys_of(fewer))
                if smaller and rest.keys <= smaller.keys != loss.keys and self._plan(smaller.keys | free):
                    needed, loss = fewer, smaller
                yield
        return needed

    def _reseat(self, places: Places, victim: Loss, going: Collection[str]) -> Places | None:
        """The same nodes with one victim back, which is much quicker to try than a new plan."""
        nodes = {booking.node for key in victim.keys if (booking := self._ledger.bookings.get(key))}
        requests, result = list(self._problem.wanted.values()), list(places)
        for node in nodes:
            if here := [position for position, place in enumerate(places) if place.node == node]:
                if (seated := seat_all(self._ledger, node, [requests[at] for at in here], going)) is None:
                    return None
                for position, place in zip(here, seated, strict=True):
                    result[position] = place
        return tuple(result)

    def _is_repelled(self, places: Places) -> bool:
        """Whether the plan needs some victim gone for a rule's sake, and not for its room."""
        ledger, pairs = self._ledger, zip(self._problem.wanted.values(), places, strict=True)
        return any(
            node not in ledger.nodes or not ledger.admits(request, ledger.nodes[node])
            for request, node in {(request, place.node) for request, place in pairs}
        )

    def _confirm(self, keys: Collection[str], home: list[_Site]) -> Clearance | None:
        ledger, terms = self._ledger, self._terms
        free = {key for key in _free_keys(home).union(keys) if terms.toll(key) == FREE}
        loss = terms.loss([key for key in keys if key in ledger.bookings and key not in free])
        places = loss and self._plan(loss.keys | free)
        return Clearance(places, loss) if loss and places and terms.allows(places, loss) else None

    def _plan(self, going: Collection[str]) -> Places | None:
        self._plans += max((len(going) + len(self._problem.wanted)) // _BOOKINGS_PER_PLAN, 1)
        with self._ledger.without(sorted(key for key in going if key in self._ledger.bookings)):
            plan = finish(self._planner.plan(self._problem))
        return tuple(plan[rank] for rank in self._problem.wanted) if isinstance(plan, dict) else None


def _free_keys(sites: list[_Site]) -> set[str]:
    return {key for site in sites for key, toll in site.tolls.items() if toll == FREE}


def _first_costs(home: list[_Site], members: int) -> Iterator[Cost]:
    for site in home:
        yield from [site.cost] * min(site.capacity, members)
        if (members := members - site.capacity) <= 0:
            return
