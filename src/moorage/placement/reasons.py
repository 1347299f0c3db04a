"""Why a request fits nowhere: every node's first miss, counted, and the node that came nearest."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct

from moorage.model.presence import NO_POD_RULES
from moorage.model.requests import Request
from moorage.model.rules import Requirement
from moorage.placement.books import NodeBook
from moorage.placement.effort import PER_NODE, Effort
from moorage.placement.fit import misses
from moorage.placement.labels import Verdict, label_of
from moorage.placement.ledger import Ledger
from moorage.placement.misses import Cause, Miss
from moorage.placement.steps import Steps
from moorage.placement.survey import Survey
from moorage.placement.wording import category, detail

NO_NODES = "no nodes"
_CATEGORIES_IN_SHORT_FORM = 5
_EXCLUDING = range(Verdict.CORDONED, Verdict.TOPOLOGY_KEY + 1)  # Whatever room the node has.


class Reason(Struct, frozen=True):
    reason: str
    nodes: int
    example: str  # The nearest of those nodes, and what it lacks.


class Explanation(Struct, frozen=True):
    nodes: int
    fitting: int
    reasons: tuple[Reason, ...]  # The nearest miss first, then by number of nodes.

    @property
    def headline(self) -> str:
        return self.reasons[0].reason if self.reasons else NO_NODES

    def short_form(self) -> str:
        """One line that starts with the headline and a colon, which is how a later reader finds the cause again."""
        if not self.reasons:
            return f"{NO_NODES}: the cluster has none."
        counts = [f"{reason.nodes:,} {reason.reason}" for reason in self.reasons[:_CATEGORIES_IN_SHORT_FORM]]
        if others := sum(reason.nodes for reason in self.reasons[_CATEGORIES_IN_SHORT_FORM:]):
            counts.append(f"{others:,} for other reasons")
        tally = f"{self.fitting:,}/{self.nodes:,} nodes fit ({', '.join(counts)})"
        return f"{self.headline}: {self.reasons[0].example}. {tally}."


def explain(ledger: Ledger, request: Request) -> Steps[Explanation]:
    books = list(ledger.nodes.values())
    survey = ledger.survey()
    by_labels = ledger.labels.verdicts(request.rules, survey.rows)
    verdicts = np.where(by_labels, by_labels, survey.verdicts(request)).tolist()
    subjects = _subjects(survey, request)
    counts: Counter[str] = Counter()
    nearest: dict[str, tuple[tuple[bool, float, int, str], list[Miss]]] = {}
    effort = Effort()
    for book, alike in _samples(books, verdicts):
        if (verdict := verdicts[book.row]) in _EXCLUDING:
            found = [_rule_miss(book, request, Verdict(verdict))]
        else:
            found = _room_misses(book, request, effort)
            if verdict:  # With room, it is the nearest kind of miss: the pod needs only other pods to change.
                cause = Cause[Verdict(verdict).name]
                found.append(Miss(cause, short=0, wanted=1, subject=subjects.get(cause, "")))
        if found:
            name = category(found[0])
            counts[name] += alike
            # A node that the pod's rules exclude, or that has other hardware, is far however little else it lacks.
            hopeless = found[0].cause <= Cause.WHOLE_ONLY
            rank = (hopeless, 0 if hopeless else sum(miss.distance for miss in found), -found[0].cause, book.node.name)
            if name not in nearest or rank < nearest[name][0]:
                nearest[name] = (rank, found)
        effort.spent += PER_NODE
        if effort.exhausted:
            effort = Effort()
            yield
    best = min(nearest, key=lambda name: nearest[name][0], default=None)
    reasons = [
        Reason(name, counts[name], f"{rank[-1]} {', and '.join(map(detail, found))}")
        for name, (rank, found) in nearest.items()
    ]
    reasons.sort(key=lambda reason: (reason.reason != best, -reason.nodes, reason.reason))
    return Explanation(len(books), len(books) - counts.total(), tuple(reasons))


def _samples(books: Sequence[NodeBook], verdicts: Sequence[int]) -> Iterator[tuple[NodeBook, int]]:
    """The nodes to look at, and how many each stands for. One will do for all that the same rule excludes."""
    groups: defaultdict[int, list[NodeBook]] = defaultdict(list)
    for book in books:
        groups[verdicts[book.row]].append(book)
    for verdict, group in groups.items():
        if verdict in _EXCLUDING:
            yield min(group, key=lambda book: book.node.name), len(group)
        else:
            yield from ((book, 1) for book in group)


def _room_misses(book: NodeBook, request: Request, effort: Effort) -> list[Miss]:
    found = misses(book, request, effort)
    holder = next((booking.holder for booking in book.bookings.values() if booking.holder), "") if found else ""
    if holder and not misses(book.draft(lambda _key, booking: not booking.holder), request, effort):
        return [Miss(Cause.RESERVED, short=0, wanted=1, subject=holder)]  # No miss is nearer.
    return found


def _rule_miss(book: NodeBook, request: Request, verdict: Verdict) -> Miss:
    node, rules, subject = book.node, request.rules, ""

    def holds(requirement: Requirement) -> bool:
        return requirement.accepts(label_of(node, requirement.key))

    if verdict is Verdict.TAINTED:
        subject = next(str(taint) for taint in node.taints if not rules.tolerates(taint))
    elif verdict is Verdict.SELECTOR:
        subject = next(str(rule) for rule in rules.selector if not holds(rule))
    elif verdict is Verdict.VOLUME:
        subject = next(name for name, terms in rules.volumes if not any(t and all(map(holds, t)) for t in terms))
    elif verdict is Verdict.TOPOLOGY_KEY and request.presence:
        subject = next(key for key in request.presence.rules.required_keys() if key not in node.labels)
    return Miss(Cause[verdict.name], subject=subject)


def _subjects(survey: Survey, request: Request) -> dict[Cause, str]:
    """What each rule between pods is about."""
    rules = request.presence.rules if request.presence else NO_POD_RULES
    names = {
        Cause.VOLUME_IN_USE: [volume.id for volume in request.volumes if volume.sole and survey.homes_of(volume)],
        Cause.VOLUME_ELSEWHERE: [volume.id for volume in request.volumes if volume.unbound and survey.homes_of(volume)],
        Cause.POD_AFFINITY: [term.key for term in rules.affinity],
        Cause.ANTI_AFFINITY: [term.key for term in rules.anti_affinity],
        Cause.SPREAD: [spread.key for spread in rules.spreads],
    }
    return {cause: " or ".join(dict.fromkeys(each)) for cause, each in names.items()}
