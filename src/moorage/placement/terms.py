"""Finds the terms that select a pod without trying them all. Thousands of Deployments may each have their own."""

from collections import Counter
from collections.abc import Collection, Iterable

from moorage.model.presence import Namespaces, PodSelector, Presence, Term
from moorage.model.rules import Operator

# A label that a pod has. None stands for any value, and then the empty key for any pod.
Mark = tuple[str, str | None]
ANY_POD: Mark = ("", None)


def marks_on(labels: Iterable[tuple[str, str]]) -> list[Mark]:
    return [(key, each) for key, value in labels for each in (value, None)]


def marks_for(selector: PodSelector) -> Collection[Mark]:
    """A pod that it selects has one of these."""
    if selector.labels is None:
        return ()
    if listing := next((each for each in selector.labels if each.operator is Operator.IN), None):
        return dict.fromkeys((listing.key, value) for value in listing.values)
    return [next(((each.key, None) for each in selector.labels if each.operator is Operator.EXISTS), ANY_POD)]


class TermIndex:
    def __init__(self) -> None:
        self._uses: Counter[Term] = Counter()
        self._shelves: dict[tuple[str | None, Mark], set[Term]] = {}  # By namespace, where None stands for any.

    def count(self, terms: Iterable[Term], sign: int = 1) -> None:
        for term in terms:
            before = self._uses[term]
            self._uses[term] = before + sign
            if not before:
                for shelf in _shelves_of(term):
                    self._shelves.setdefault(shelf, set()).add(term)
            elif not before + sign:
                del self._uses[term]
                for shelf in _shelves_of(term):
                    self._shelves[shelf].remove(term)
                    if not self._shelves[shelf]:
                        del self._shelves[shelf]

    def keys_selecting(self, pod: Presence, namespaces: Namespaces, *, in_doubt: bool = False) -> set[str]:
        """The topology keys of the terms that select the pod."""
        if not self._uses:
            return set()
        labels = dict(pod.labels)
        return {
            term.key
            for mark in (ANY_POD, *marks_on(pod.labels))
            for namespace in (pod.namespace, None)
            for term in self._shelves.get((namespace, mark), ())
            if term.pods.selects(pod.namespace, labels, namespaces, in_doubt=in_doubt)
        }


def _shelves_of(term: Term) -> set[tuple[str | None, Mark]]:
    namespaces = term.pods.namespaces if term.pods.namespace_labels is None else (None,)
    return {(namespace, mark) for namespace in namespaces for mark in marks_for(term.pods)}
