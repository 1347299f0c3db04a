"""How much a pod would like each node, by its soft rules and those of the pods that are there.

Each kind of preference is scaled to 0 to 100 over the candidates, and they are added with kube-scheduler's weights.
"""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from moorage.model.presence import Presence
from moorage.model.requests import Request
from moorage.placement.labels import Mask
from moorage.placement.ledger import Ledger
from moorage.placement.probes import Draws, Selected
from moorage.placement.survey import Survey, spread_by

Liking = NDArray[np.float64]

_TAINTS, _NODE_AFFINITY, _POD_AFFINITY, _SPREAD = 3, 2, 2, 2


def has_likes(ledger: Ledger, request: Request) -> bool:
    return bool(ledger.labels.softly_tainted or request.rules.preferred or request.presence)


def liking(survey: Survey, request: Request, candidates: Mask) -> Liking | None:
    """By row, where more is better. None if it likes all of the candidates as much."""
    total = None
    for weight, raw in _raw_scores(survey, request, candidates) if candidates.any() else ():
        among = raw[candidates]
        if (least := among.min()) < (most := among.max()):
            scaled = (raw - least) * (100 * weight / (most - least))
            total = scaled if total is None else total + scaled
    return total


def _raw_scores(survey: Survey, request: Request, candidates: Mask) -> Iterator[tuple[int, Liking]]:
    labels, rules, pod = survey.labels, request.rules, request.presence
    if labels.softly_tainted:
        yield _TAINTS, -labels.soft_taints(rules, survey.rows)
    if rules.preferred:
        met = [weight * labels.meets(term, survey.rows) for weight, term in rules.preferred]
        yield _NODE_AFFINITY, np.sum(met, axis=0, dtype=np.float64)
    if pod and ((drawn_by := survey.keys_drawing(pod)) or pod.rules.preferred):
        yield _POD_AFFINITY, _attraction(survey, pod, drawn_by)
    if pod and pod.rules.preferred_spreads:
        yield _SPREAD, -_crowding(survey, request, pod, candidates)


def _attraction(survey: Survey, pod: Presence, drawn_by: set[str]) -> Liking:
    attraction = np.zeros(survey.rows)
    for term in pod.rules.preferred:
        attraction += term.weight * survey.nearby(term.key, survey.counts(Selected((term.pods,))))
    for key in sorted(drawn_by):
        attraction += survey.nearby(key, survey.counts(Draws(pod, key)))
    return attraction


def _crowding(survey: Survey, request: Request, pod: Presence, candidates: Mask) -> Liking:
    spreads = pod.rules.preferred_spreads
    crowding, unlabelled = np.zeros(survey.rows), np.zeros(survey.rows, np.bool_)
    for spread in spreads:
        domains, counted = survey.domains(spread.key), survey.counted_for(spread, spreads, request.rules)
        # A pod weighs more where there are many domains to choose from.
        weight = math.log(np.count_nonzero(np.bincount(domains[candidates])) + 2)
        crowding += weight * survey.nearby(spread.key, survey.counts(spread_by(spread)) * counted)
        unlabelled |= domains == 0
    crowding[unlabelled] = crowding.max() + 1
    return crowding
