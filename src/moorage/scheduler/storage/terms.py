"""Sets of nodes, as terms over their labels."""

from collections.abc import Iterable

from moorage.model.nodes import Node
from moorage.model.rules import NODE_NAME_KEY, Operator, Requirement
from moorage.model.storage import EVERYWHERE, Terms
from moorage.placement.labels import label_of


def only(node: str) -> Terms:
    return ((Requirement(NODE_NAME_KEY, Operator.IN, (node,)),),)


def all_but(nodes: Iterable[str]) -> Terms:
    return ((Requirement(NODE_NAME_KEY, Operator.NOT_IN, tuple(sorted(nodes))),),)


def includes(terms: Terms, node: Node) -> bool:
    return any(all(test.accepts(label_of(node, test.key)) for test in term) for term in terms)


def union(sets: Iterable[Terms]) -> Terms:
    """Terms that only list values of one label become one, since local volumes bring a term for each node."""
    sets = list(filter(None, sets))
    if len(sets) == 1:
        return sets[0]
    listed: dict[str, set[str]] = {}
    others: dict[tuple[Requirement, ...], None] = {}
    for terms in sets:
        for term in terms:
            if len(term) == 1 and term[0].operator is Operator.IN:
                listed.setdefault(term[0].key, set()).update(term[0].values)
            else:
                others[term] = None
    if EVERYWHERE[0] in others:
        return EVERYWHERE
    return (*((Requirement(key, Operator.IN, tuple(sorted(listed[key]))),) for key in sorted(listed)), *others)


def intersection(first: Terms, second: Terms) -> Terms:
    if EVERYWHERE in (first, second):
        return second if first == EVERYWHERE else first
    return tuple(one + other for one in first for other in second)
