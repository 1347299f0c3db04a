"""What a topology demands of a gang, given where its members already are."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from moorage.model.gangs import Strategy, Topology
from moorage.planning.room import Counts
from moorage.planning.tree import Ids, Tree

Path = tuple[int, ...]  # A domain for each level, widest first.


class Rule(Struct, frozen=True):
    """One level's strategy, with what the other levels imply for it."""

    packs: bool
    single: bool  # Each parent that is used has one domain of this level in use.
    exclusive: bool  # One unit to a domain.
    unit: int  # Ranks that stay together here, because of this level's slices or a narrower one's. 0 is one member.
    needs_label: bool


def rules_of(topology: Topology) -> list[Rule]:
    rules: list[Rule] = []
    single, unit = False, 0
    for level in reversed(topology.levels):
        strategy = level.strategy
        single = strategy is Strategy.STRICT_PACK or (single and strategy.packs)
        unit = level.slice_size or unit
        needs_label = strategy.strict or bool(level.slice_size)
        rules.insert(0, Rule(strategy.packs, single, strategy is Strategy.STRICT_SPREAD, unit, needs_label))
    return rules


class Layout:
    def __init__(self, topology: Topology, tree: Tree, fixed: Mapping[int, int]) -> None:
        """`fixed` gives the rows of the members that stay, by rank."""
        self.topology = topology
        self.tree = tree
        self.rules = rules_of(topology)
        self.sliced = bool(self.rules[0].unit)
        self.paths: dict[int, Path] = {}
        self.members = [np.zeros(tree.size(level), np.int64) for level in range(len(self.rules))]
        self._slice_members: Counter[tuple[int, int]] = Counter()  # By level and slice.
        self._slice_domains: dict[tuple[int, int], int] = {}
        for rank, row in fixed.items():
            self.add(rank, tree.path(len(self.rules) - 1, row))
        self._open = [self._open_domains(level) for level in range(len(self.rules))]

    @property
    def pinned_level(self) -> int:
        """The narrowest level at which the whole gang must lie in one domain, or -1."""
        return next((level for level, rule in enumerate(self.rules) if not rule.single), len(self.rules)) - 1

    def slice_of(self, level: int, rank: int) -> tuple[int, int]:
        unit = self.rules[level].unit
        return level, max(rank - self.topology.slice_offset, 0) // unit if unit else rank

    def add(self, rank: int, path: Path) -> None:
        self.paths[rank] = path
        for level, domain in enumerate(path):
            self.members[level][domain] += 1
            if self.rules[level].unit:
                self._slice_members[key := self.slice_of(level, rank)] += 1
                self._slice_domains.setdefault(key, domain)

    def remove(self, rank: int) -> None:
        for level, domain in enumerate(self.paths.pop(rank)):
            self.members[level][domain] -= 1
            if self.rules[level].unit:
                self._slice_members[key := self.slice_of(level, rank)] -= 1
                if not self._slice_members[key]:
                    del self._slice_domains[key]

    def allowed(self, level: int, parent: int, rank: int) -> Ids:
        """The domains in `parent` where the topology lets this member go."""
        rule, children = self.rules[level], self.tree.children(level, parent)
        if rule.unit and (domain := self._slice_domains.get(self.slice_of(level, rank))) is not None:
            return children.compress(children == domain)
        if rule.exclusive:
            return children.compress(self.members[level][children] == 0)
        if rule.single and len(used := children[self.members[level][children] > 0]):
            return used
        return children

    def room_by_level(self, by_row: Counts, *, whole_slices: bool) -> list[Counts]:
        """The most members that each domain could take under the topology, given each node's. The cluster's is last."""
        rooms, room = [], by_row
        for level in reversed(range(len(self.rules))):
            rule, parents = self.rules[level], self.tree.parents[level]
            room = room * self._open[level]
            if rule.exclusive:
                room = np.minimum(room, rule.unit + self.topology.slice_offset if rule.unit else 1)
            if rule.unit and whole_slices:
                room -= room % rule.unit
            rooms.append(room)
            if rule.single:
                room = np.zeros(self.tree.size(level - 1), np.int64)
                np.maximum.at(room, parents, rooms[-1])
            else:
                room = np.bincount(parents, room, self.tree.size(level - 1)).astype(np.int64)
        return [*reversed(rooms), room]

    def _open_domains(self, level: int) -> NDArray[np.bool_]:
        rule, used = self.rules[level], self.members[level] > 0
        is_open = self.tree.labelled[level] | (not rule.needs_label)
        if self.paths and rule.exclusive and not rule.unit:
            is_open &= ~used
        if self.paths and rule.single:
            is_open &= used | (self.members[level - 1][self.tree.parents[level]] == 0 if level else False)
        return is_open
