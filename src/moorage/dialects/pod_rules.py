"""Reads a pod's rules about other pods: affinity, anti-affinity and topology spread."""

from moorage.dialects import objects
from moorage.dialects.rules import equalities, read_selector
from moorage.model.errors import InvalidInput
from moorage.model.presence import NO_POD_RULES, PodRules, PodSelector, Presence, Spread, Term

_NO_AFFINITY = objects.PodAffinity()


def read_presence(pod: objects.Pod) -> Presence | None:
    """None for a pod with no such rules."""
    return None if (rules := read_pod_rules(pod)) is NO_POD_RULES else whole_presence(pod, rules)


def whole_presence(pod: objects.Pod, rules: PodRules) -> Presence:
    """With every label, so that it is right for any rule that comes later."""
    return Presence(pod.metadata.namespace, tuple(sorted(pod.metadata.labels.items())), rules)


def read_pod_rules(pod: objects.Pod) -> PodRules:
    """The API server has merged an affinity term's matchLabelKeys and mismatchLabelKeys into its selector."""
    affinity, constraints = pod.spec.affinity, pod.spec.topology_spread_constraints
    if not (affinity or constraints):
        return NO_POD_RULES
    namespace = pod.metadata.namespace
    near = (affinity and affinity.pod_affinity) or _NO_AFFINITY
    apart = (affinity and affinity.pod_anti_affinity) or _NO_AFFINITY
    spreads = [(each.when_unsatisfiable == "ScheduleAnyway", _spread(each, pod.metadata)) for each in constraints]
    rules = PodRules(
        affinity=tuple(_term(term, namespace) for term in near.required_during_scheduling_ignored_during_execution),
        anti_affinity=tuple(_term(t, namespace) for t in apart.required_during_scheduling_ignored_during_execution),
        spreads=tuple(spread for soft, spread in spreads if not soft),
        preferred=tuple(
            _term(wish.pod_affinity_term, namespace, sign * wish.weight)
            for sign, wishes in ((1, near), (-1, apart))
            for wish in wishes.preferred_during_scheduling_ignored_during_execution
            if wish.weight
        ),
        preferred_spreads=tuple(spread for soft, spread in spreads if soft),
    )
    return NO_POD_RULES if rules == NO_POD_RULES else rules


def read_pod_rules_or_worst(pod: objects.Pod) -> PodRules:
    """Never raises. If they cannot be read, each term of required anti-affinity repels every pod."""
    try:
        return read_pod_rules(pod)
    except InvalidInput:
        apart = (pod.spec.affinity and pod.spec.affinity.pod_anti_affinity) or _NO_AFFINITY
        terms = apart.required_during_scheduling_ignored_during_execution
        return PodRules(anti_affinity=tuple(Term(term.topology_key, PodSelector((), (), ())) for term in terms))


def _term(term: objects.PodAffinityTerm, namespace: str, weight: int = 0) -> Term:
    labels = None if term.label_selector is None else read_selector(term.label_selector)
    if term.namespace_selector is None:
        pods = PodSelector(labels, term.namespaces or (namespace,))
    else:
        pods = PodSelector(labels, term.namespaces, read_selector(term.namespace_selector))
    return Term(term.topology_key, pods, weight)


def _spread(constraint: objects.SpreadConstraint, metadata: objects.Metadata) -> Spread:
    if constraint.max_skew < 1:
        raise InvalidInput(f"spec.topologySpreadConstraints has a maxSkew of {constraint.max_skew}; use 1 or more.")
    labels = None
    if constraint.label_selector is not None:
        own = {k: metadata.labels[k] for k in constraint.match_label_keys if k in metadata.labels}
        # Here, unlike in an affinity term, an empty selector counts no pod.
        labels = read_selector(constraint.label_selector) + equalities(own) or None
    return Spread(
        key=constraint.topology_key,
        pods=PodSelector(labels, (metadata.namespace,)),
        max_skew=constraint.max_skew,
        min_domains=constraint.min_domains or 1,
        honours_affinity=constraint.node_affinity_policy != "Ignore",
        honours_taints=constraint.node_taints_policy == "Honor",
    )
