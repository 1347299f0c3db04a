"""Decides which pods need a Presence, and which of their labels belong in it.

A pod needs one if it has a rule about other pods, or if any known pod's rule selects it. It shows only the labels
that some selector has looked at, so pods that differ in others still have equal requests. Until the first such rule
is seen, this only keeps a reference to each pod's labels.
"""

from collections import Counter
from collections.abc import Callable, Collection, Sequence

from msgspec import Struct

from moorage.dialects import objects
from moorage.dialects.pod_rules import read_pod_rules_or_worst
from moorage.model.presence import NO_POD_RULES, Labels, PodRules, PodSelector, Presence
from moorage.placement.terms import ANY_POD, Mark, marks_for, marks_on

_SPARE_KEYS = 32


class _Pod(Struct, gc=False):
    namespace: str
    labels: Labels
    leaving: bool
    rules: PodRules
    presence: Presence | None = None


class Presences:
    def __init__(self, changed: Callable[[Sequence[str]], None]) -> None:
        """`changed` hears the uids of pods whose presence has changed because of another pod's rules."""
        self._changed = changed
        self._pods: dict[str, _Pod] = {}
        self._uses: Counter[PodSelector] = Counter()
        self._keys: set[str] = set()
        self._most_keys = _SPARE_KEYS
        self._selectors: dict[Mark, set[PodSelector]] = {}  # By the marks of which a pod must have one.
        self._marked: dict[Mark, dict[str, None]] = {}  # Uids. Only for `_keys`.

    def of(self, uid: str) -> Presence | None:
        return known.presence if (known := self._pods.get(uid)) else None

    def see(self, pod: objects.Pod) -> None:
        metadata, uid = pod.metadata, pod.metadata.uid
        old, leaving = self._pods.get(uid), metadata.deletion_timestamp is not None
        if old and old.leaving == leaving and old.labels == metadata.labels:
            return  # A pod's rules about other pods never change.
        new = _Pod(metadata.namespace, metadata.labels, leaving, read_pod_rules_or_worst(pod))
        affected = self._learn(new.rules) if new.rules is not NO_POD_RULES else ()
        if old:
            self.forget(uid)
        self._pods[uid] = new
        if self._uses:
            new.presence = self._presence_of(new)
        if self._keys:
            self._mark(uid, new, self._keys)
        if affected:
            self._changed([other for other in affected if other != uid and self._renew(self._pods[other])])

    def forget(self, uid: str) -> None:
        if (known := self._pods.pop(uid, None)) is None:
            return
        for mark in _marks_on(known.labels, self._keys) if self._keys else ():
            del self._marked[mark][uid]
            if not self._marked[mark]:
                del self._marked[mark]
        for selector in known.rules.selectors() if known.rules is not NO_POD_RULES else ():
            self._uses[selector] -= 1
            if not self._uses[selector]:
                del self._uses[selector]
                for mark in marks_for(selector):
                    self._selectors[mark].remove(selector)
                    if not self._selectors[mark]:
                        del self._selectors[mark]

    def _learn(self, rules: PodRules) -> Collection[str]:
        """Returns the pods whose presence may change."""
        affected: dict[str, None] = {}
        for selector in rules.selectors():
            self._uses[selector] += 1
            if self._uses[selector] > 1:
                continue
            if keys := {requirement.key for requirement in selector.labels or ()} - self._keys:
                self._forget_unused_keys()
                self._keys |= keys
                for uid, known in self._pods.items():
                    if not keys.isdisjoint(known.labels) and self._mark(uid, known, keys) and known.presence:
                        affected[uid] = None
            for mark in marks_for(selector):
                self._selectors.setdefault(mark, set()).add(selector)
                candidates = self._pods if mark == ANY_POD else self._marked.get(mark, {})
                affected |= {uid: None for uid in candidates if self._pods[uid].presence is None}
        return affected

    def _forget_unused_keys(self) -> None:
        """Not at once: learning a key again takes a visit to every pod."""
        if len(self._keys) > self._most_keys:
            self._keys &= {requirement.key for selector in self._uses for requirement in selector.labels or ()}
            self._marked = {mark: uids for mark, uids in self._marked.items() if mark[0] in self._keys}
            self._most_keys = 2 * len(self._keys) + _SPARE_KEYS

    def _renew(self, known: _Pod) -> bool:
        """Returns whether its presence has changed."""
        if changed := (presence := self._presence_of(known)) != known.presence:
            known.presence = presence
        return changed

    def _mark(self, uid: str, known: _Pod, keys: Collection[str]) -> bool:
        marks = _marks_on(known.labels, keys)
        for mark in marks:
            self._marked.setdefault(mark, {})[uid] = None
        return bool(marks)

    def _presence_of(self, known: _Pod) -> Presence | None:
        labels = known.labels
        if known.rules is NO_POD_RULES and not any(
            selector.selects(known.namespace, labels, {}, in_doubt=True)
            for mark in (ANY_POD, *_marks_on(labels, self._keys))
            for selector in self._selectors.get(mark, ())
        ):
            return None
        shown = tuple(sorted(label for label in labels.items() if label[0] in self._keys))
        return Presence(known.namespace, shown, known.rules, known.leaving)


def _marks_on(labels: Labels, keys: Collection[str]) -> list[Mark]:
    return marks_on(label for label in labels.items() if label[0] in keys)
