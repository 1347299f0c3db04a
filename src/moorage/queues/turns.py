"""Which queue gets the next room that comes free.

Serving the least rank each time fills guarantees evenly and then lends by weight, which leads to the fair shares.
So the order needs no knowledge of demand, and costs little.
"""

from collections.abc import Collection

from moorage.queues.balance import Guarantees
from moorage.queues.tree import ROOT, Path, Tree
from moorage.queues.usage import Tally

Level = tuple[int, float]
Rank = tuple[Level, ...]
_OWED, _BORROWING, _WEIGHTLESS = range(3)


class Turns:
    def __init__(self, tree: Tree, guaranteed: Guarantees, used: Tally, lost: Tally) -> None:
        self._tree = tree
        self._guaranteed = guaranteed
        self._used = used
        self._lost = lost

    def rank(self, path: Path, models: Collection[str]) -> Rank:
        """From the top down, but a team below its guarantee does not wait for what its siblings have borrowed."""
        levels = [self._level(branch, models) for branch in path]
        return (min(levels[-1][0], _BORROWING), 0), *levels

    def is_behind_a_borrower(self, path: Path) -> bool:
        """False only if it has no right to any other queue's room."""
        for model, lines in self._guaranteed.items():
            levels = [self._level(branch, [model]) for branch in path]
            for depth, parent in enumerate((ROOT, *path[:-1])):
                owed = min(levels[depth:])[0] == _OWED
                for rival in self._tree.children[parent]:
                    borrows = rival != path[depth] and self._in_use(rival, model) > lines[rival]
                    if borrows and (owed or levels[depth] < self._level(rival, [model])):
                        return True
        return False

    def _in_use(self, branch: str, model: str) -> int:
        return self._used[branch, model] - self._lost.get((branch, model), 0)

    def _level(self, branch: str, models: Collection[str]) -> Level:
        used = guarantee = weight = 0
        for model in models:
            used += self._in_use(branch, model)
            guarantee += self._guaranteed[model][branch]
            weight = max(weight, self._tree.weight(branch, model))
        if used < guarantee:
            return _OWED, used / guarantee
        return (_BORROWING, (used - guarantee) / weight) if weight else (_WEIGHTLESS, used - guarantee)
