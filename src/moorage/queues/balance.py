"""Where every queue stands at one moment, and so who may take from whom.

Why queues cannot take from each other in turn: a claimant ends at or below a line, its guarantee or its share, and
only a queue above that line loses. No victim would be below the line even if it alone came back, so none returns as
a claimant. Priority could undo this by swapping small pods for a large one, so it may not while an owner waits.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from moorage.queues.shares import fair_shares
from moorage.queues.tree import Path, Tree
from moorage.queues.usage import Tally, add

Guarantees = Mapping[str, Mapping[str, int]]  # By model, then by branch.


@dataclass(frozen=True, slots=True)
class Loss:
    """Work that can leave only in one piece."""

    path: Path
    sizes: Mapping[str, int]


class Balance:
    def __init__(
        self,
        tree: Tree,
        guaranteed: Guarantees,
        staying: Tally,
        lost: Tally,
        held: Tally,
        wishes: Iterable[tuple[Path, Mapping[str, int], int]],
    ) -> None:
        """`staying` leaves out pods that are leaving, and what others hold of devices that have gone, which is `lost`.

        `held` is for wishes, which come with sizes and a count.
        """
        self.guaranteed = guaranteed
        self.staying = staying
        self.lost = lost
        self.waiting: Tally = Counter()
        self.held = held
        self.owed: dict[str, set[str]] = {}  # By model: branches with work waiting that fits their guarantee.
        for path, sizes, count in wishes:
            add(self.waiting, path, sizes, count)
            for model, size in sizes.items():
                self.owed.setdefault(model, set()).update(self._within(guaranteed, path, model, size))
        demand: dict[str, dict[str, int]] = {model: {} for model in guaranteed}
        for (branch, model), amount in (staying + self.waiting).items():
            demand[model][branch] = amount
        self.shares = {model: fair_shares(tree, model, guaranteed[model], demand[model]) for model in guaranteed}

    def owns(self, path: Path, sizes: Mapping[str, int]) -> bool:
        """Whether this much more of any one of these models is within a guarantee."""
        return any(self._within(self.guaranteed, path, model, size) for model, size in sizes.items())

    def hinders_an_owner(self, path: Path, growth: Mapping[str, int]) -> bool:
        """Whether it would borrow a model for which another queue waits within its guarantee."""
        return any(
            size > 0 and self.owed.get(model, set()) - set(path) and not self.owns(path, {model: size})
            for model, size in growth.items()
        )

    def may_take(self, path: Path, wanted: Mapping[str, int] | None, losses: Sequence[Loss]) -> bool:
        """The losses are other queues'. With nothing `wanted` yet, whether any amount might do."""
        taken: Tally = Counter()
        for loss in losses:
            add(taken, loss.path, loss.sizes)
        for loss in losses:
            ours = tuple(branch for branch in path if branch not in loss.path)
            theirs = [branch for branch in loss.path if branch not in path]
            gains = dict.fromkeys(loss.sizes, 1) if wanted is None else wanted
            judge = any if wanted is None else all
            # The right to one model is no right to another's pods, or to borrow a second model by force.
            if gains.keys().isdisjoint(loss.sizes):
                return False
            by_guarantee = judge(self._within(self.guaranteed, ours, m, n) for m, n in gains.items()) and all(
                self.staying[branch, m] - taken[branch, m] + size > self.guaranteed[m][branch]
                for m, size in loss.sizes.items()
                for branch in theirs
            )
            by_share = judge(self._within(self.shares, ours, m, n) == ours for m, n in gains.items()) and all(
                self.staying[branch, m] - taken[branch, m] >= max(self.shares[m][branch], self.guaranteed[m][branch])
                for m in loss.sizes
                for branch in theirs
            )
            if not (by_guarantee or by_share):
                return False
        return True

    def _within(self, lines: Guarantees, path: Path, model: str, more: int) -> Path:
        """The branches that would stay at or below their line."""
        line = lines[model]
        return tuple(b for b in path if self.staying[b, model] + self.held[b, model] + more <= line[b])
