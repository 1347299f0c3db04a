"""Kubernetes' rules about which pods may be near each other, and a pod as those rules see it."""

from collections.abc import Iterator, Mapping

from msgspec import Struct

from moorage.model.rules import Requirement

Labels = Mapping[str, str]
Namespaces = Mapping[str, Labels]  # Each one's labels.


class PodSelector(Struct, frozen=True, cache_hash=True):
    labels: tuple[Requirement, ...] | None  # All must hold. None selects no pod.
    namespaces: tuple[str, ...] = ()
    namespace_labels: tuple[Requirement, ...] | None = None  # Selects more namespaces. Empty selects all.

    def selects(self, namespace: str, labels: Labels, namespaces: Namespaces, *, in_doubt: bool = False) -> bool:
        """`in_doubt` is the answer where it depends on a namespace whose labels are unknown."""
        if self.labels is None or not _all_hold(self.labels, labels):
            return False
        if namespace in self.namespaces or self.namespace_labels == ():
            return True
        if self.namespace_labels is None:
            return False
        return _all_hold(self.namespace_labels, namespaces[namespace]) if namespace in namespaces else in_doubt


def _all_hold(requirements: tuple[Requirement, ...], labels: Labels) -> bool:
    return all(requirement.accepts(labels.get(requirement.key)) for requirement in requirements)


class Term(Struct, frozen=True):
    """Some pods, and the node label whose values say what is near them."""

    key: str
    pods: PodSelector
    weight: int = 0  # Of a preference. Negative for anti-affinity.


class Spread(Struct, frozen=True, kw_only=True):
    key: str
    pods: PodSelector
    max_skew: int = 1
    min_domains: int = 1
    honours_affinity: bool = True  # Nodes outside the pod's selector and node affinity do not count.
    honours_taints: bool = False


class PodRules(Struct, frozen=True, kw_only=True, cache_hash=True):
    affinity: tuple[Term, ...] = ()  # Only a pod that all of them select counts for any.
    anti_affinity: tuple[Term, ...] = ()
    spreads: tuple[Spread, ...] = ()
    preferred: tuple[Term, ...] = ()
    preferred_spreads: tuple[Spread, ...] = ()

    def required_keys(self) -> list[str]:
        """The labels that its node must have."""
        return [term.key for term in self.affinity] + [spread.key for spread in self.spreads]

    def required_selectors(self) -> Iterator[PodSelector]:
        yield from (term.pods for term in (*self.affinity, *self.anti_affinity))
        yield from (spread.pods for spread in self.spreads)

    def selectors(self) -> Iterator[PodSelector]:
        yield from self.required_selectors()
        yield from (term.pods for term in self.preferred)
        yield from (spread.pods for spread in self.preferred_spreads)


NO_POD_RULES = PodRules()


class Presence(Struct, frozen=True, cache_hash=True):
    """Only a pod that has rules about other pods, or that such a rule selects, needs one."""

    namespace: str
    labels: tuple[tuple[str, str], ...] = ()  # Sorted. Those that no selector looks at may be left out.
    rules: PodRules = NO_POD_RULES
    leaving: bool = False

    def is_in(self, pods: PodSelector, namespaces: Namespaces, *, in_doubt: bool = False) -> bool:
        return pods.selects(self.namespace, dict(self.labels), namespaces, in_doubt=in_doubt)

    def minds(self, other: "Presence", namespaces: Namespaces) -> bool:
        """Whether the other's coming or going may change where this pod is allowed."""
        return any(other.is_in(pods, namespaces, in_doubt=True) for pods in self.rules.required_selectors()) or any(
            self.is_in(term.pods, namespaces, in_doubt=True) for term in other.rules.anti_affinity
        )
