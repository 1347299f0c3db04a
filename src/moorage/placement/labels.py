"""Evaluates selectors, affinity, taints and cordons for the whole fleet at once."""

from collections.abc import Callable, Hashable, Iterable
from enum import IntEnum
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from moorage.model.nodes import Node
from moorage.model.rules import CORDON_KEY, NODE_NAME_KEY, NodeRules, Operator, Requirement, Taint
from moorage.placement.table import grown

_Value = TypeVar("_Value", bound=Hashable)
_MAX_LABEL_COLUMNS = 256
_MAX_RECENT_RULES = 256


class Verdict(IntEnum):
    """The first rule that keeps a pod off a node."""

    ALLOWED = 0
    CORDONED = 1
    TAINTED = 2
    SELECTOR = 3
    AFFINITY = 4
    REPELLED = 5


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
        self._nodes: dict[int, Node] = {}
        self._cordons = Column(lambda node: node.cordoned, False)
        self._taints: Column[tuple[Taint, ...]] = Column(lambda node: node.taints, ())
        self._labels: dict[str, Column[str | None]] = {}  # Only for keys that have been asked about.
        self._recent: dict[NodeRules, NDArray[np.int8]] = {}

    def set_node(self, row: int, node: Node) -> None:
        self._nodes[row] = node
        self._cordons.set(row, node)
        self._taints.set(row, node)
        for key, column in list(self._labels.items()):
            column.set(row, node)
            if len(column.values) > 2 * len(self._nodes) + 64:
                del self._labels[key]  # Mostly values of nodes that are gone. It is rebuilt on demand.
        self.version += 1
        self._recent.clear()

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
        if rules.repelled:
            verdicts[~self._meets(rules.repelled, rows)] = Verdict.REPELLED
        if rules.affinity is not None:
            matches = np.zeros(rows, np.bool_)
            for term in filter(None, rules.affinity):
                matches |= self._meets(term, rows)
            verdicts[~matches] = Verdict.AFFINITY
        if rules.selector:
            verdicts[~self._meets(rules.selector, rows)] = Verdict.SELECTOR
        verdicts[self._taints.where(lambda taints: not all(map(rules.tolerates, taints)), rows)] = Verdict.TAINTED
        if not rules.tolerates(Taint(CORDON_KEY)):
            verdicts[self._cordons.where(bool, rows)] = Verdict.CORDONED
        return verdicts

    def _meets(self, requirements: Iterable[Requirement], rows: int) -> NDArray[np.bool_]:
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
