"""Keeps new pods out of the domains that bound pods' required anti-affinity claims."""

from collections import Counter
from collections.abc import Mapping

from moorage.model.rules import Operator, Repulsion, Requirement
from moorage.placement.ledger import Ledger


class Repulsions:
    def __init__(self) -> None:
        self._by_pod: dict[str, tuple[str, tuple[Repulsion, ...]]] = {}
        self._nodes: dict[Repulsion, Counter[str]] = {}

    def add(self, uid: str, node: str, repulsions: tuple[Repulsion, ...]) -> bool:
        """Returns whether that is news. A bound pod's affinity never changes."""
        if not repulsions or uid in self._by_pod:
            return False
        self._by_pod[uid] = (node, repulsions)
        for repulsion in repulsions:
            self._nodes.setdefault(repulsion, Counter())[node] += 1
        return True

    def remove(self, uid: str) -> bool:
        node, repulsions = self._by_pod.pop(uid, ("", ()))
        for repulsion in repulsions:
            self._nodes[repulsion] -= Counter([node])
            if not self._nodes[repulsion]:
                del self._nodes[repulsion]
        return bool(repulsions)

    def come_from(self, node: str) -> bool:
        return any(node in nodes for nodes in self._nodes.values())

    def against(self, namespace: str, labels: Mapping[str, str], ledger: Ledger) -> tuple[Requirement, ...]:
        barred: dict[str, set[str]] = {}
        for repulsion, nodes in self._nodes.items():
            if repulsion.targets(namespace, labels):
                for book in filter(None, map(ledger.nodes.get, nodes)):
                    if (domain := book.node.labels.get(repulsion.domain_key)) is not None:
                        barred.setdefault(repulsion.domain_key, set()).add(domain)
        return tuple(Requirement(key, Operator.NOT_IN, tuple(sorted(barred[key]))) for key in sorted(barred))
