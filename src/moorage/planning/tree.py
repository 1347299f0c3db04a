"""The cluster's domains for one list of labels. A domain is a whole path of values, so rack 1 of two zones is two."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from moorage.placement.labels import LabelIndex

Ids = NDArray[np.intp]


class Tree:
    """Domains are numbered within their level. Those of the last level are the ledger's rows.

    Nodes that lack a level's label form one domain with no name under each parent. Level 0's parent is 0.
    """

    def __init__(self, labels: LabelIndex, keys: Sequence[str], rows: int) -> None:
        self.parents: list[Ids] = []  # By level, then domain.
        self.domains: list[Ids] = []  # By level, then row.
        self.names: list[list[str]] = []  # For the levels above the node.
        self.labelled: list[NDArray[np.bool_]] = []
        above = np.zeros(rows, np.intp)
        for key in keys:
            column = labels.column(key)
            width = len(column.values)
            paths, above = np.unique(above * width + column.first(rows), return_inverse=True)
            self.parents.append(paths // width)
            self.domains.append(above)
            self.names.append([column.values[code] or "" for code in (paths % width).tolist()])
            self.labelled.append(np.array([bool(name) for name in self.names[-1]]))
        self.parents.append(above)
        self.domains.append(np.arange(rows))
        self.labelled.append(np.ones(rows, np.bool_))
        self._children: dict[tuple[int, int], Ids] = {}

    def size(self, level: int) -> int:
        """Level -1 is the cluster."""
        return len(self.parents[level]) if level >= 0 else 1

    def children(self, level: int, parent: int) -> Ids:
        """The domains of `level` that lie in a domain of the level above."""
        if (level, parent) not in self._children:
            self._children[level, parent] = np.flatnonzero(self.parents[level] == parent)
        return self._children[level, parent]

    def path(self, level: int, domain: int) -> tuple[int, ...]:
        """The domain and all that hold it, widest first."""
        return (*self.path(level - 1, self.parents[level].item(domain)), domain) if level >= 0 else ()

    def totals(self, level: int, by_row: NDArray[np.generic]) -> NDArray[np.float64]:
        weights = by_row.astype(np.float64)
        if level < 0:
            return np.array([weights.sum()])
        return np.bincount(self.domains[level], weights, self.size(level)).astype(np.float64, copy=False)
