"""Reads a pod's rules about nodes, and refuses those that the engine does not evaluate."""

from collections.abc import Iterator

from moorage.dialects import objects
from moorage.model.errors import InvalidInput
from moorage.model.rules import NODE_NAME_KEY, NodeRules, Operator, Repulsion, Requirement, Toleration

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class UnsupportedRule(InvalidInput):
    """A valid hard rule that Moorage does not evaluate. Ignoring it could put the pod where it must not run."""


def read_rules(spec: objects.PodSpec) -> NodeRules:
    if field := next(_unevaluated_fields(spec), None):
        raise UnsupportedRule(
            f"{field} is a hard rule that Moorage does not evaluate. Remove it, or use another scheduler for this pod."
        )
    return NodeRules(
        selector=_equalities(spec.node_selector),
        affinity=_node_affinity(spec.affinity),
        tolerations=tuple(
            Toleration(toleration.key, None if toleration.operator == "Exists" else toleration.value, toleration.effect)
            for toleration in spec.tolerations
        ),
    )


def read_repulsions(pod: objects.Pod) -> tuple[Repulsion, ...]:
    """A bound pod's required anti-affinity, which also binds the pods that come after it."""
    if not (pod.spec.affinity and pod.spec.affinity.pod_anti_affinity):
        return ()
    repulsions = []
    for term in pod.spec.affinity.pod_anti_affinity.required_during_scheduling_ignored_during_execution:
        if term.label_selector is None:
            continue
        try:
            selector = read_selector(term.label_selector)
        except InvalidInput:
            selector = ()  # What cannot be read repels every pod.
        # Namespaces' labels are not watched, so a selector over them is taken to match all.
        namespaces = frozenset(term.namespaces or [pod.metadata.namespace]) if term.namespace_selector is None else None
        repulsions.append(Repulsion(term.topology_key, selector, namespaces))
    return tuple(repulsions)


def read_selector(selector: objects.LabelSelector) -> tuple[Requirement, ...]:
    return _equalities(selector.match_labels) + tuple(_requirement(e, e.key) for e in selector.match_expressions)


def _unevaluated_fields(spec: objects.PodSpec) -> Iterator[str]:
    if affinity := spec.affinity:
        for name, rules in (("podAffinity", affinity.pod_affinity), ("podAntiAffinity", affinity.pod_anti_affinity)):
            if rules and rules.required_during_scheduling_ignored_during_execution:
                yield f"spec.affinity.{name}.{_REQUIRED}"
    for index, constraint in enumerate(spec.topology_spread_constraints):
        if constraint.when_unsatisfiable != "ScheduleAnyway":
            yield f"spec.topologySpreadConstraints[{index}]"
    for index, toleration in enumerate(spec.tolerations):
        if toleration.operator not in ("", "Equal", "Exists"):
            yield f"spec.tolerations[{index}].operator"
    if spec.resource_claims:
        yield "spec.resourceClaims"
    if spec.scheduling_group:
        yield "spec.schedulingGroup"
    if spec.workload_ref:
        yield "spec.workloadRef"


def _equalities(labels: dict[str, str]) -> tuple[Requirement, ...]:
    return tuple(Requirement(key, Operator.IN, (value,)) for key, value in sorted(labels.items()))


def _node_affinity(affinity: objects.Affinity | None) -> tuple[tuple[Requirement, ...], ...] | None:
    if not (affinity and affinity.node_affinity):
        return None
    required = affinity.node_affinity.required_during_scheduling_ignored_during_execution
    if required is None:
        return None
    return tuple(
        (
            *(_requirement(expression, expression.key) for expression in term.match_expressions),
            *(_field_requirement(expression) for expression in term.match_fields),
        )
        for term in required.node_selector_terms or ()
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
