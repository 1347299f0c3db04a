"""Judges the rules between pods for the whole fleet at once, as kube-scheduler's filters do.

Room that is only kept for a pod may never be used. So a rule must hold both with and without it: a reservation can
keep a pod away, but never lets one in.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from moorage.model.presence import Presence, Spread, Term
from moorage.model.requests import Booking, Request
from moorage.model.rules import NodeRules
from moorage.model.volumes import Volume
from moorage.placement.books import NodeBook
from moorage.placement.census import Census, Footing
from moorage.placement.labels import LabelIndex, Mask, Verdict
from moorage.placement.probes import Probe, Repels, Selected
from moorage.placement.table import Table
from moorage.placement.terms import TermIndex

Counts = NDArray[np.int64]


class Survey:
    """A look at the ledger, with any bookings that are being tried on top. Its rows are those of when it was made."""

    def __init__(
        self, census: Census, labels: LabelIndex, table: Table, nodes: Mapping[str, NodeBook], *, for_seat: bool = False
    ) -> None:
        """`for_seat` takes seats for pods and ignores claims, as suits a check of room that is reserved already."""
        self.census = census
        self.labels = labels
        self.present: Mask = table.build_ids > 0
        self.rows = len(self.present)
        self._table = table
        self._nodes = nodes
        self._sure = Footing.SEAT if for_seat else Footing.POD
        self._likely = Footing.SEAT if for_seat else Footing.CLAIM
        self._tiers = (0, 1) if census.promises and not for_seat else (1,)
        self._counts: dict[Probe, Counts] = {}  # What is sure, then what is likely, by row.
        self._tried: Counter[tuple[Presence, int, int]] = Counter()  # By presence, row and the tiers it is in.
        self._tried_repelling, self._tried_drawing = TermIndex(), TermIndex()  # They only grow.
        self._tried_volumes: dict[str, Counter[str]] = {}

    def add(self, booking: Booking, row: int, sign: int = 1) -> None:
        """Count a booking that the ledger lacks (1), or discount one (-1)."""
        for volume in booking.volumes:
            self._tried_volumes.setdefault(volume.id, Counter())[booking.node] += sign
        if presence := booking.presence:
            self._try(presence, row, sign, tiers=2)
            self._tried_repelling.count(presence.rules.anti_affinity)
            self._tried_drawing.count((*presence.rules.affinity, *presence.rules.preferred))

    def rely_on(self, seat: Booking, row: int) -> None:
        """Take one of the ledger's seats for a pod."""
        if seat.presence:
            self._try(seat.presence, row, 1, tiers=1)

    def verdicts(self, request: Request) -> NDArray[np.int8]:
        """By row: the first of these rules that keeps the request off the node."""
        verdicts = np.zeros(self.rows, np.int8)
        for verdict, barred in reversed(list(self.bars(request))):
            verdicts[barred] = verdict
        return verdicts

    def bars(self, request: Request) -> Iterator[tuple[Verdict, Mask]]:
        """Each rule, and the rows that it bars."""
        for volume in request.volumes:
            if (volume.sole or volume.unbound) and (homes := self.homes_of(volume)):
                barred = np.ones(self.rows, np.bool_)
                if not volume.sole and len(homes) == 1 and (book := self._nodes.get(homes[0])):
                    barred[book.row : book.row + 1] = False
                yield Verdict.VOLUME_IN_USE if volume.sole else Verdict.VOLUME_ELSEWHERE, barred
        if (pod := request.presence) is None:
            return
        rules = pod.rules
        yield from self._lasting_bars(pod)
        for tier in self._tiers if rules.affinity else ():
            yield Verdict.POD_AFFINITY, ~self._meets_affinity(pod, tier)
        for term in rules.anti_affinity:
            yield Verdict.ANTI_AFFINITY, self.nearby(term.key, self.counts(shunned_by(term))) > 0
        for key in self._keys_selecting(pod, self.census.repelling, self._tried_repelling, in_doubt=True):
            yield Verdict.REPELLED, self.nearby(key, self.counts(Repels(pod, key))) > 0
        for spread in rules.spreads:
            counted = self.counted_for(spread, rules.spreads, request.rules)
            for tier in self._tiers:
                yield Verdict.SPREAD, self._skews(pod, spread, counted, tier) > spread.max_skew

    def barred_for_good(self, request: Request) -> Mask:
        """The rows that no pod's leaving would open."""
        barred = np.zeros(self.rows, np.bool_)
        if pod := request.presence:
            for _, rows in self._lasting_bars(pod):
                barred |= rows
            # The first of a group may go anywhere, so one that may be that gains if all of the others leave.
            if pod.rules.affinity and not self.is_among(pod, sought_by(pod.rules.affinity)):
                barred |= ~self._meets_affinity(pod, 0)
        return barred

    def homes_of(self, volume: Volume) -> list[str]:
        """The nodes on which it is used."""
        users = self._tried_volumes.get(volume.id, Counter()).copy()
        for (footing, node), count in self.census.volumes.get(volume.id, {}).items():
            users[node] += count * (footing <= self._likely)
        return sorted(+users)

    def counts(self, probe: Probe, tier: int = 1) -> Counts:
        if probe not in self._counts:
            tally = self.census.tally(probe, len(self._table.build_ids))[:, : self.rows]
            counts = self._counts[probe] = np.empty((2, self.rows), np.int64)
            for at, footing in enumerate((self._sure, self._likely)):
                tally[: footing + 1].sum(axis=0, out=counts[at])
            for (presence, row, tiers), count in self._tried.items():
                counts[:tiers, row] += count * probe.weigh(presence, self.census.namespaces)
        return np.asarray(self._counts[probe][tier])

    def domains(self, key: str) -> NDArray[np.int32]:
        """Each row's domain. 0 is for nodes without the label."""
        return self.labels.column(key).first(self.rows)

    def nearby(self, key: str, by_row: Counts) -> Counts:
        """The sum over each row's domain. A node without the label is near nothing."""
        domains = self.domains(key)
        sums = np.bincount(domains, by_row).astype(np.int64)
        sums[0] = 0
        return sums[domains]

    def counted_for(self, spread: Spread, together: Sequence[Spread], rules: NodeRules) -> Mask:
        """The nodes that make up a constraint's domains."""
        counted = self.present.copy()
        for other in together:
            counted &= self.domains(other.key) > 0
        if spread.honours_affinity:
            counted &= self.labels.selected(rules, self.rows)
        if spread.honours_taints:
            counted &= ~self.labels.tainted(rules, self.rows)
        return counted

    def is_among(self, pod: Presence, probe: Probe) -> bool:
        return bool(probe.weigh(pod, self.census.namespaces))

    def keys_drawing(self, pod: Presence) -> set[str]:
        """The topology keys by which other pods would like it near, or far."""
        return self._keys_selecting(pod, self.census.drawing, self._tried_drawing, in_doubt=False)

    def _keys_selecting(self, pod: Presence, *indexes: TermIndex, in_doubt: bool) -> set[str]:
        namespaces = self.census.namespaces
        return {key for index in indexes for key in index.keys_selecting(pod, namespaces, in_doubt=in_doubt)}

    def _lasting_bars(self, pod: Presence) -> Iterator[tuple[Verdict, Mask]]:
        """Those that no pod's coming or going changes."""
        rules = pod.rules
        if not self.census.namespaces_listed and any(term.pods.namespace_labels for term in rules.affinity):
            yield Verdict.NAMESPACES_UNKNOWN, np.ones(self.rows, np.bool_)
        for key in rules.required_keys():
            yield Verdict.TOPOLOGY_KEY, self.domains(key) == 0

    def _meets_affinity(self, pod: Presence, tier: int) -> Mask:
        terms = pod.rules.affinity
        counts = self.counts(probe := sought_by(terms), tier)
        near = np.array([self.nearby(term.key, counts) > 0 for term in terms])
        if not near.any() and self.is_among(pod, probe):
            return self.present  # The first of a group that wants to be together.
        return np.asarray(near.all(axis=0))

    def _skews(self, pod: Presence, spread: Spread, counted: Mask, tier: int) -> Counts:
        probe = spread_by(spread)
        near = self.nearby(spread.key, self.counts(probe, tier) * counted)
        enough = np.count_nonzero(np.bincount(self.domains(spread.key)[counted])) >= spread.min_domains
        return near + (self.is_among(pod, probe) - (int(near[counted].min()) if enough else 0))

    def _try(self, presence: Presence, row: int, sign: int, *, tiers: int) -> None:
        self._tried[presence, row, tiers] += sign
        for probe, counts in self._counts.items():
            counts[:tiers, row] += sign * probe.weigh(presence, self.census.namespaces)


def sought_by(affinity: Sequence[Term]) -> Selected:
    return Selected(tuple(term.pods for term in affinity))


def shunned_by(anti_affinity: Term) -> Selected:
    return Selected((anti_affinity.pods,), in_doubt=True)


def spread_by(spread: Spread) -> Selected:
    return Selected((spread.pods,), staying=True)
