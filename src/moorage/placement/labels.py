"""Evaluates selectors, affinity, taints and cordons for the whole fleet at once."""

from collections.abc import Callable, Hashable, Iterable
from enum import IntEnum
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from moorage.model.nodes import Node
from moorage.model.rules import CORDON_KEY, NODE_NAME_KEY, NodeRules, Operator, Requirement, Taint, Toleration
from moorage.placement.table import grown

Mask = NDArray[np.bool_]  # By row.

_Value = TypeVar("_Value", bound=Hashable)
_MAX_LABEL_COLUMNS = 256
_MAX_RECENT_RULES = 256
_SPARE_VALUES = 64


class Verdict(IntEnum):
    """The first rule that keeps a pod off a node."""

    ALLOWED = 0
    CORDONED = 1
    TAINTED = 2
    SELECTOR = 3
    AFFINITY = 4
    VOLUME = 5
    # The rest are rules between pods, which a Survey judges.
    NAMESPACES_UNKNOWN = 6
    TOPOLOGY_KEY = 7
    VOLUME_IN_USE = 8
    VOLUME_ELSEWHERE = 9
    POD_AFFINITY = 10
    ANTI_AFFINITY = 11
    REPELLED = 12
    SPREAD = 13


class Column(Generic[_Value]):
    """One attribute of every node, as small integers, so that a test runs once per distinct value."""

    def __init__(self, read: Callable[[Node], _Value], absent: _Value) -> None:
        self._read = read
        self.values = [absent]
        self.code_of = {absent: 0}
        self.codes = np.zeros(0, np.int32)

    def set(self, row: int, node: Node) -> None:
        value = self._read(node)
        if value not in self.code_of:
            self.code_of[value] = len(self.values)
            self.values.append(value)
        self.codes = grown(self.codes, row + 1)
        self.codes[row] = self.code_of[value]
        if len(self.values) > 2 * len(self.codes) + _SPARE_VALUES:
            self._compact()

    def _compact(self) -> None:
        """Forget the values that no row has any more. This changes the codes."""
        kept = np.union1d([0], self.codes)
        self.values = [self.values[code] for code in kept.tolist()]
        self.code_of = {value: code for code, value in enumerate(self.values)}
        self.codes = kept.searchsorted(self.codes).astype(np.int32)

    def first(self, rows: int) -> NDArray[np.int32]:
        self.codes = grown(self.codes, rows)
        return self.codes[:rows]

    def where(self, test: Callable[[_Value], bool], rows: int) -> NDArray[np.bool_]:
        return np.array([test(value) for value in self.values])[self.first(rows)]


def label_of(node: Node, key: str) -> str | None:
    return node.name if key == NODE_NAME_KEY else node.labels.get(key)


class LabelIndex:
    def __init__(self) -> None:
        self.version = 0  # Rises whenever a verdict may have changed.
        self.softly_tainted: set[int] = set()  # Rows.
        self._nodes: dict[int, Node] = {}
        self._cordons = Column(lambda node: node.cordoned, False)
        self._taints: Column[tuple[Taint, ...]] = Column(lambda node: node.taints, ())
        self._soft_taints: Column[tuple[Taint, ...]] = Column(lambda node: node.soft_taints, ())
        self._labels: dict[str, Column[str | None]] = {}  # Only for keys that have been asked about.
        self._recent: dict[NodeRules, NDArray[np.int8]] = {}
        self._shunned: dict[tuple[Toleration, ...], NDArray[np.intp]] = {}

    def set_node(self, row: int, node: Node) -> None:
        self._nodes[row] = node
        self._cordons.set(row, node)
        self._taints.set(row, node)
        self._soft_taints.set(row, node)
        (self.softly_tainted.add if node.soft_taints else self.softly_tainted.discard)(row)
        for column in self._labels.values():
            column.set(row, node)
        self.version += 1
        self._recent.clear()
        self._shunned.clear()

    def allows(self, rules: NodeRules, row: int) -> bool:
        if rules not in self._recent:
            if len(self._recent) >= _MAX_RECENT_RULES:
                self._recent.clear()
            self._recent[rules] = self.verdicts(rules, len(self._cordons.codes))
        return not self._recent[rules][row]

    def column(self, key: str) -> Column[str | None]:
        if key not in self._labels:
            if len(self._labels) >= _MAX_LABEL_COLUMNS:
                del self._labels[next(iter(self._labels))]
            column = self._labels[key] = Column(lambda node: label_of(node, key), None)
            for row, node in self._nodes.items():
                column.set(row, node)
        return self._labels[key]

    def verdicts(self, rules: NodeRules, rows: int) -> NDArray[np.int8]:
        """A Verdict for each of the first `rows` rows. Those of unused rows mean nothing."""
        verdicts = np.zeros(rows, np.int8)
        # Later assignments win, so the rules go from last to first.
        for _, terms in rules.volumes:
            verdicts[~self._meets_any(terms, rows)] = Verdict.VOLUME
        if rules.affinity is not None:
            verdicts[~self._meets_any(rules.affinity, rows)] = Verdict.AFFINITY
        if rules.selector:
            verdicts[~self.meets(rules.selector, rows)] = Verdict.SELECTOR
        verdicts[self.tainted(rules, rows)] = Verdict.TAINTED
        if not rules.tolerates(Taint(CORDON_KEY)):
            verdicts[self._cordons.where(bool, rows)] = Verdict.CORDONED
        return verdicts

    def selected(self, rules: NodeRules, rows: int) -> Mask:
        """By the node selector and the required node affinity."""
        selected = self.meets(rules.selector, rows)
        return selected if rules.affinity is None else selected & self._meets_any(rules.affinity, rows)

    def tainted(self, rules: NodeRules, rows: int) -> Mask:
        return self._taints.where(lambda taints: not all(map(rules.tolerates, taints)), rows)

    def soft_taints(self, rules: NodeRules, rows: int) -> NDArray[np.float64]:
        """How many of each node's the rules do not tolerate."""
        counts = [sum(not rules.tolerates(taint) for taint in taints) for taints in self._soft_taints.values]
        return np.array(counts, np.float64)[self._soft_taints.first(rows)]

    def shunned(self, rules: NodeRules) -> NDArray[np.intp]:
        """The rows that have a soft taint which the rules do not tolerate. Do not change the result."""
        if rules.tolerations not in self._shunned:
            if len(self._shunned) >= _MAX_RECENT_RULES:
                self._shunned.clear()
            self._shunned[rules.tolerations] = np.flatnonzero(self.soft_taints(rules, len(self._soft_taints.codes)))
        return self._shunned[rules.tolerations]

    def meets(self, requirements: Iterable[Requirement], rows: int) -> Mask:
        meets = np.ones(rows, np.bool_)
        for requirement in requirements:
            column = self.column(requirement.key)
            if requirement.operator is Operator.IN:  # Looked up, not tested: there may be one value per node.
                listed = np.zeros(len(column.values), np.bool_)
                listed[[column.code_of[value] for value in requirement.values if value in column.code_of]] = True
                meets &= listed[column.first(rows)]
            else:
                meets &= column.where(requirement.accepts, rows)
        return meets

    def _meets_any(self, terms: Iterable[tuple[Requirement, ...]], rows: int) -> Mask:
        meets = np.zeros(rows, np.bool_)
        for term in filter(None, terms):
            meets |= self.meets(term, rows)
        return meets
