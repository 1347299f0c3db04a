"""Reads a pod's rules about nodes, and refuses those that the engine does not evaluate."""

from collections.abc import Iterator, Mapping, Sized

from moorage.dialects import objects
from moorage.model.errors import InvalidInput
from moorage.model.rules import NODE_NAME_KEY, NodeRules, Operator, Requirement, Toleration

MAX_NODE_LABELS = 256  # In one pod's rules. Each becomes a column of the label index, for every node.


class UnsupportedRule(InvalidInput):
    """A valid hard rule that Moorage does not evaluate. Ignoring it could put the pod where it must not run."""


def read_rules(spec: objects.PodSpec) -> NodeRules:
    if spec.resource_claims:
        raise UnsupportedRule(
            "spec.resourceClaims is a hard rule that Moorage does not evaluate. Give the pod to a kube-scheduler "
            "that calls Moorage as its extender: that allocates the claims, and Moorage the shared devices."
        )
    if field := next(_unevaluated_fields(spec), None):
        raise UnsupportedRule(
            f"{field} is a hard rule that Moorage does not evaluate. Remove it, or use another scheduler for this pod."
        )
    rules = NodeRules(
        selector=equalities(spec.node_selector),
        affinity=_node_affinity(spec.affinity),
        tolerations=tuple(
            Toleration(toleration.key, None if toleration.operator == "Exists" else toleration.value, toleration.effect)
            for toleration in spec.tolerations
        ),
        preferred=_preferred_nodes(spec.affinity),
    )
    if spec.node_selector or spec.affinity:
        terms = (rules.selector, *(rules.affinity or ()), *(term for _, term in rules.preferred))
        check_label_count({each.key for term in terms for each in term}, "spec.nodeSelector with spec.affinity")
    return rules


def check_label_count(keys: Sized, field: str) -> None:
    if len(keys) > MAX_NODE_LABELS:
        raise InvalidInput(f"{field} names {len(keys):,} node labels, and the most is {MAX_NODE_LABELS}.")


def read_selector(selector: objects.LabelSelector) -> tuple[Requirement, ...]:
    return equalities(selector.match_labels) + tuple(_requirement(e, e.key) for e in selector.match_expressions)


def _unevaluated_fields(spec: objects.PodSpec) -> Iterator[str]:
    for index, toleration in enumerate(spec.tolerations):
        if toleration.operator not in ("", "Equal", "Exists"):
            yield f"spec.tolerations[{index}].operator"
    if spec.scheduling_group:
        yield "spec.schedulingGroup"
    if spec.workload_ref:
        yield "spec.workloadRef"


def equalities(labels: Mapping[str, str]) -> tuple[Requirement, ...]:
    return tuple(Requirement(key, Operator.IN, (value,)) for key, value in sorted(labels.items()))


def _node_affinity(affinity: objects.Affinity | None) -> tuple[tuple[Requirement, ...], ...] | None:
    if not (affinity and affinity.node_affinity):
        return None
    required = affinity.node_affinity.required_during_scheduling_ignored_during_execution
    if required is None:
        return None
    return tuple(map(_node_term, required.node_selector_terms or ()))


def _preferred_nodes(affinity: objects.Affinity | None) -> tuple[tuple[int, tuple[Requirement, ...]], ...]:
    if not (affinity and affinity.node_affinity):
        return ()
    wishes = affinity.node_affinity.preferred_during_scheduling_ignored_during_execution
    return tuple((wish.weight, term) for wish in wishes if wish.weight and (term := _node_term(wish.preference)))


def _node_term(term: objects.NodeSelectorTerm) -> tuple[Requirement, ...]:
    return (
        *(_requirement(expression, expression.key) for expression in term.match_expressions),
        *(_field_requirement(expression) for expression in term.match_fields),
    )


def _field_requirement(expression: objects.Expression) -> Requirement:
    if expression.key != "metadata.name":
        raise InvalidInput(f"spec.affinity.nodeAffinity matches the field {expression.key!r}; use metadata.name.")
    return _requirement(expression, NODE_NAME_KEY)


def _requirement(expression: objects.Expression, key: str) -> Requirement:
    try:
        return Requirement(key, Operator(expression.operator), expression.values)
    except ValueError:
        known = ", ".join(Operator)
        raise InvalidInput(f"spec.affinity has the operator {expression.operator!r}; use one of {known}.") from None
