"""The questions that rules between pods ask of each booked pod. The census keeps the sums of the answers by node."""

from msgspec import Struct

from moorage.model.presence import Namespaces, PodSelector, Presence

_REQUIRED_AFFINITY_WEIGHT = 1  # How much a pod that needs another draws that one, as in kube-scheduler.


class Selected(Struct, frozen=True, cache_hash=True):
    """Is it one that all of these select?"""

    selectors: tuple[PodSelector, ...]
    in_doubt: bool = False
    staying: bool = False  # A pod that is terminating does not count.

    def weigh(self, other: Presence, namespaces: Namespaces) -> int:
        if self.staying and other.leaving:
            return 0
        return int(all(other.is_in(pods, namespaces, in_doubt=self.in_doubt) for pods in self.selectors))


class Repels(Struct, frozen=True, cache_hash=True):
    """Does it keep this pod out of its domain?"""

    pod: Presence
    key: str

    def weigh(self, other: Presence, namespaces: Namespaces) -> int:
        terms = other.rules.anti_affinity
        return int(any(term.key == self.key and self.pod.is_in(term.pods, namespaces, in_doubt=True) for term in terms))


class Draws(Struct, frozen=True, cache_hash=True):
    """How much would it like this pod in its domain?"""

    pod: Presence
    key: str

    def weigh(self, other: Presence, namespaces: Namespaces) -> int:
        return sum(
            term.weight or _REQUIRED_AFFINITY_WEIGHT
            for term in (*other.rules.preferred, *other.rules.affinity)
            if term.key == self.key and self.pod.is_in(term.pods, namespaces)
        )


Probe = Selected | Repels | Draws
