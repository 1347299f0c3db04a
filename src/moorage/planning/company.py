"""The rules between pods, for one plan: each member against the cluster's pods and the members placed before it.

A plan is good if kube-scheduler could have placed its members one by one, in the order of the search. The bounds here
let the search turn back as soon as the members that are left cannot all follow.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from moorage.model.presence import Presence, Spread
from moorage.model.requests import Booking, Request
from moorage.model.rules import NodeRules
from moorage.placement.labels import Mask, Verdict
from moorage.placement.ledger import Ledger
from moorage.placement.liking import Liking, liking
from moorage.placement.probes import Probe
from moorage.placement.survey import shunned_by, sought_by, spread_by
from moorage.planning.room import Counts

_NAMES = {
    Verdict.NAMESPACES_UNKNOWN: "namespaceSelector (the scheduler cannot list namespaces)",
    Verdict.TOPOLOGY_KEY: "topology keys",
    Verdict.VOLUME_IN_USE: "ReadWriteOncePod volumes",
    Verdict.VOLUME_ELSEWHERE: "volumes that are being bound",
    Verdict.POD_AFFINITY: "required pod affinity",
    Verdict.ANTI_AFFINITY: "required pod anti-affinity",
    Verdict.REPELLED: "other pods' anti-affinity",
    Verdict.SPREAD: "topology spread constraints",
}
_TEAMS_COMPARED = 32  # Beyond this many, members are not put in order and only the simplest bounds are used.


@dataclass(slots=True, eq=False)
class _Team:
    """The members that these rules cannot tell apart."""

    pod: Presence
    rules: NodeRules
    room: Counts  # By row. Never too little.
    unplaced: int = 0


class Company:
    def __init__(self, ledger: Ledger, wanted: Mapping[int, Request], homes: Collection[str]) -> None:
        """`homes` are the nodes of the members that stay."""
        self.only_best_liked = False
        self.has_passed_over_room = False  # Because of `only_best_liked`.
        self._ledger = ledger
        self._wanted = wanted
        self._homes = homes
        self._sole_uses = Counter(volume.id for each in wanted.values() for volume in each.volumes if volume.sole)
        self.start_afresh()

    def start_afresh(self) -> None:
        """With the ledger as it is now, and no member placed."""
        self._survey = self._ledger.survey()
        self._at_work: set[Verdict] = set()
        self._teams: dict[Request, _Team] = {}
        teams: dict[tuple[Presence, NodeRules], _Team] = {}
        for request, count in Counter(self._wanted.values()).items():
            if request.presence:
                if (key := (request.presence, request.anonymous().rules)) not in teams:
                    teams[key] = _Team(*key, np.zeros(self._survey.rows, np.int64))
                self._teams[request] = teams[key]
                teams[key].unplaced += count
        self._all_teams = list(teams.values())
        for book in filter(None, map(self._ledger.nodes.get, self._homes)):
            for booking in book.bookings.values():
                if booking.holder and not booking.claim:
                    self._survey.rely_on(booking, book.row)

    @property
    def likes_to_scatter(self) -> bool:
        rules = [team.pod.rules for team in self._all_teams]
        return any(each.preferred_spreads or any(term.weight < 0 for term in each.preferred) for each in rules)

    def narrow(self, request: Request, room: Counts) -> Counts:
        """A request's room by row, less what no other member's place could open to it. Call it once for each."""
        team, unbarred = self._teams.get(request), room > 0
        for verdict, barred in self._survey.bars(request) if request.minds_others else ():
            if (barred & unbarred).any():
                self._at_work.add(verdict)
                if not (team and self._may_lift(verdict, team)):
                    room[barred] = 0
        if any(self._sole_uses[volume.id] > 1 for volume in request.volumes):
            self._at_work.add(Verdict.VOLUME_IN_USE)
            room[:] = 0
        if self.only_best_liked and (likes := liking(self._survey, request, room > 0)) is not None:
            room[likes < likes[room > 0].max()] = 0
            self.has_passed_over_room = True
        if team:
            team.room += room
        return room

    def in_order(self, ranks: list[int]) -> list[int]:
        """The same, but with each member after those that its affinity needs."""
        if not 1 < len(self._all_teams) <= _TEAMS_COMPARED:
            return ranks
        waiting = {team: self._others_in(sought_by(team.pod.rules.affinity), team) for team in self._followers()}
        turns: dict[_Team | None, int] = {}
        while ready := [team for team, leaders in waiting.items() if any(each not in waiting for each in leaders)]:
            turns |= dict.fromkeys(ready, len(turns) + 1)
            waiting = {team: leaders for team, leaders in waiting.items() if team not in turns}
        return sorted(ranks, key=lambda rank: turns.get(self._teams.get(self._wanted[rank]), 0))

    def choices(self, request: Request, has_room: Mask, home: Mask) -> Liking:
        """By row: how much the next member would like it, or minus infinity where it cannot go."""
        allowed, team = has_room & home, self._teams.get(request)
        lasting = home.copy()
        for verdict, barred in self._survey.bars(request) if request.minds_others else ():
            if (barred & allowed).any():
                self._at_work.add(verdict)
                allowed &= ~barred
            if team and verdict >= Verdict.POD_AFFINITY and not self._may_lift(verdict, team):
                lasting &= ~barred
        if team and team.unplaced:
            allowed &= self._leaves_room(team, team.room * lasting, home)
        likes = liking(self._survey, request, allowed)
        return np.where(allowed, 0 if likes is None else likes, -np.inf)

    def account(self, request: Request, booking: Booking, row: int, sign: int) -> None:
        self._survey.add(booking, row, sign)
        if team := self._teams.get(request):
            team.unplaced -= sign
            team.room[row] -= sign

    def rules_at_work(self) -> list[str]:
        """The names of those that have kept a member from room."""
        names = [name for verdict, name in _NAMES.items() if verdict in self._at_work]
        drivers = {volume.driver for request in self._wanted.values() for volume in request.volumes}
        if drivers and any(drivers & limits.keys() for limits in self._ledger.attach_limits.values()):
            names.append("volume attach limits")
        return names

    def _followers(self) -> list[_Team]:
        teams = (team for team in self._all_teams if team.pod.rules.affinity)
        return [team for team in teams if not self._survey.is_among(team.pod, sought_by(team.pod.rules.affinity))]

    def _others_in(self, probe: Probe, team: _Team) -> list[_Team]:
        """The other teams that may yet add to a count."""
        others = [other for other in self._all_teams if other.unplaced and other is not team]
        if len(self._all_teams) > _TEAMS_COMPARED:
            return others
        return [other for other in others if self._survey.is_among(other.pod, probe)]

    def _may_lift(self, verdict: Verdict, team: _Team) -> bool:
        """Whether placing more members may open a node that this rule bars."""
        affinity = team.pod.rules.affinity
        if verdict is Verdict.POD_AFFINITY:
            return any(other.pod.rules.affinity != affinity for other in self._others_in(sought_by(affinity), team))
        return verdict is Verdict.SPREAD

    def _leaves_room(self, team: _Team, room: Counts, home: Mask) -> Mask:
        """The rows from which the rest of a team may still follow."""
        survey, rules = self._survey, team.pod.rules
        most = {Verdict.ALLOWED: int(room.sum())}
        for term in rules.anti_affinity:
            if survey.is_among(team.pod, shunned_by(term)):
                domains = survey.domains(term.key)
                apart = int(np.count_nonzero(np.bincount(domains, room)[1:]) + room[domains == 0].sum())
                most[Verdict.ANTI_AFFINITY] = min(most.get(Verdict.ANTI_AFFINITY, apart), apart)
        for spread in rules.spreads:
            if survey.is_among(team.pod, probe := spread_by(spread)) and not self._others_in(probe, team):
                evenly = self._room_to_spread(team, spread, room)
                most[Verdict.SPREAD] = min(most.get(Verdict.SPREAD, evenly), evenly)
        if (verdict := next((verdict for verdict, count in most.items() if count < team.unplaced), None)) is not None:
            self._at_work.add(verdict)
            return np.zeros(survey.rows, np.bool_)
        return self._holds_the_group(team, home)

    def _room_to_spread(self, team: _Team, spread: Spread, room: Counts) -> int:
        survey = self._survey
        counted, domains = survey.counted_for(spread, team.pod.rules.spreads, team.rules), survey.domains(spread.key)
        exists = np.bincount(domains, counted) > 0
        has = np.bincount(domains, survey.counts(spread_by(spread)) * counted)[exists]
        could_take = np.bincount(domains, room * counted)[exists]
        least = (has + could_take).min() if len(has) >= spread.min_domains else 0
        return int(np.clip(least + spread.max_skew - has, 0, could_take).sum() + room[~counted].sum())

    def _holds_the_group(self, team: _Team, home: Mask) -> Mask:
        """The first of a group that wants to be together chooses the domain of them all."""
        survey, terms = self._survey, team.pod.rules.affinity
        holds = np.ones(survey.rows, np.bool_)
        if terms and not survey.counts(sought_by(terms)).any() and not self._may_lift(Verdict.POD_AFFINITY, team):
            for other in [other for other in self._all_teams if other.pod.rules.affinity == terms][:_TEAMS_COMPARED]:
                for term in terms:
                    holds &= survey.nearby(term.key, other.room * home) >= other.unplaced
            if (team.room[~holds] > 0).any():
                self._at_work.add(Verdict.POD_AFFINITY)
        return holds
