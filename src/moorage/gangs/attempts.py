"""Tries to place one gang that waits, and settles how it goes on waiting if there is no room."""

import contextlib
import logging
from collections.abc import Callable, Hashable, Iterator

from moorage.gangs.allowance import plan_within_limits
from moorage.gangs.gang import NO_VERDICT, Gang, Seat, Verdict
from moorage.gangs.giving_way import holdings, who_gives_way
from moorage.gangs.keeper import Keeper
from moorage.model.gangs import Obstacle, State
from moorage.model.requests import DevicePolicy
from moorage.placement.ledger import Ledger, Version
from moorage.placement.steps import Steps
from moorage.planning.planner import Plan, Planner, Problem
from moorage.planning.shortfall import Shortfall
from moorage.planning.wants import Wants

log = logging.getLogger(__name__)

_COSTLY_SECONDS, _REST_PER_SECOND = 0.02, 4  # After a costly failure, a gang leaves most of the time to other work.


class Attempts:
    def __init__(
        self, keeper: Keeper, ledger: Ledger, now: Callable[[], float], device_policy: DevicePolicy | None
    ) -> None:
        self._keeper, self._claim, self._holds = keeper, keeper.claim, keeper.holds
        self._ledger = ledger
        self._now = now
        self._planner = Planner(ledger, device_policy)
        self._failures: dict[Hashable, Shortfall] = {}  # Good while the ledger's clock is `_failures_as_of`.
        self._failures_as_of = -1
        self._lifts, self._lifts_claim = contextlib.ExitStack(), False  # Of the attempt under way.

    def attempt(self, gang: Gang, *, may_evict: bool = True) -> Steps[None]:
        """Try to find the room that a gang wishes for."""
        self._keeper.waiting.tried(gang)
        gang.attempts += 1
        started = self._now()
        gang.problems, gang.unnarrowed = gang.unnarrowed or gang.problems, None
        self._keeper.review_claim()
        in_the_way = self._keeper.gate.hinders_an_owner(gang.key)
        first = not in_the_way and (self._claim.gang in (None, gang) or self._claim.yields_to(gang.place_in_line))
        self._lifts_claim = first or gang.key in self._holds.by_heir
        try:
            with self._lifts:
                self._lift_for(gang)
                shortfall = yield from self._place(gang, started)
                if shortfall:
                    yield from self._wait(gang, shortfall, first=first, may_evict=may_evict)
        except Exception:
            self._keeper.fail(gang)
            return
        if shortfall and gang.problems:
            self._keeper.effects.stuck(gang)
        if shortfall and (cost := self._now() - started) > _COSTLY_SECONDS:
            gang.rests_until = self._now() + _REST_PER_SECOND * cost

    def may_pause(self, gang: Gang) -> bool:
        """Not if a member may have left room that is yet to be reserved."""
        return not (gang.seats and self._keeper.is_stale(gang))

    def wants(self, gang: Gang) -> Wants:
        return self._planner.wants(gang.problems)

    @contextlib.contextmanager
    def paused(self, gang: Gang) -> Iterator[Wants]:
        """Between steps of its attempt, so that pods may be placed. Gives what they should leave to it."""
        wants = self.wants(gang)
        self._lifts.close()
        self._keeper.paused = gang
        try:
            yield wants
        finally:
            self._keeper.paused = None
            self._lift_for(gang)

    def _lift_for(self, gang: Gang) -> None:
        if self._lifts_claim:
            self._lifts.enter_context(self._claim.lifted())
        self._lifts.enter_context(self._holds.lifted(self._holds.open_to(gang.priority, gang.key)))

    def _place(self, gang: Gang, started: float) -> Steps[Shortfall | None]:
        """Returns why the last of its wishes cannot be met, if none can."""
        shortfall, problems, allowed = None, gang.problems, []
        for seats, problem in zip(gang.wishes, problems, strict=True):
            as_of = self._ledger.version
            accounts = {seat.rank: gang.account_of(seat) for seat in seats}
            narrowed, outcome = yield from plan_within_limits(
                self._ledger,
                self._keeper.gate,
                gang.key,
                accounts,
                problem,
                self._plan,
                has_hold=self._holds.is_firm(gang.key),
            )
            allowed.append(narrowed)
            if not gang.problems:
                return None  # It was reset meanwhile.
            if isinstance(outcome, dict):
                self._install(gang, seats, outcome, started, as_of)
                return None
            shortfall = outcome
        if allowed != problems:
            gang.unnarrowed, gang.problems = problems, allowed
        return shortfall

    def _plan(self, problem: Problem) -> Steps[Plan | Shortfall]:
        """Many gangs are alike, so a failure is remembered until the ledger changes."""
        if self._failures_as_of != self._ledger.table.clock:
            self._failures, self._failures_as_of = {}, self._ledger.table.clock
        outcome = self._failures.get(signature := problem.signature()) or (yield from self._planner.plan(problem))
        if isinstance(outcome, Shortfall):
            self._failures[signature] = outcome
        return outcome

    def _install(self, gang: Gang, seats: list[Seat], plan: Plan, started: float, as_of: Version) -> None:
        now, wanted = self._now(), {seat.request for seat in seats if seat.request}
        gang.suspect_nodes |= self._ledger.outdated({booking.node for booking in plan.values()}, wanted, as_of)
        for seat in seats:
            gang.seats[seat.rank] = seat
            self._keeper.reservations.reserve(gang, seat, plan[seat.rank])
        if gang.state is State.PENDING:
            gang.waited_ms, gang.planning_ms = 1000 * (now - gang.first_seen), 1000 * (now - started)
            if not gang.group_uid:
                gang.enter(State.PREPARED, now)
        gang.revision += 1
        gang.verdict, gang.helper = NO_VERDICT, None
        self._keeper.stop_waiting(gang)
        self._keeper.touch(gang)

    def _wait(self, gang: Gang, shortfall: Shortfall, *, first: bool, may_evict: bool) -> Steps[None]:
        problem, own = gang.problems[-1], holdings(self._ledger, gang) if gang.problems[-1].fixed else {}
        verdict = Verdict(Obstacle.NO_ROOM, shortfall.text)
        if shortfall.over_quota:
            verdict, may_evict = Verdict(Obstacle.OVER_QUOTA, shortfall.text), False
            self._keeper.give_up_claim(gang)
        elif gang.optional:
            verdict = Verdict(Obstacle.NO_ROOM, f"has its minimum, and to grow {shortfall.text}")
        elif never := (yield from self._claim.could_ever_fit(problem, own)):
            if not never.limited:
                verdict = Verdict(
                    Obstacle.INFEASIBLE, f"{shortfall.text}. It would not fit even if all other work ended"
                )
            self._keeper.give_up_claim(gang)
        elif first:
            yield from self._claim.stake(gang, problem, own)
            if self._claim.gang is gang:
                verdict = Verdict(
                    Obstacle.NO_ROOM, f"{shortfall.text}. It is first in line, and keeps room as it comes free"
                )
        elif self._claim.gang:
            verdict = Verdict(Obstacle.NO_ROOM, f"{shortfall.text}. Another gang is ahead of it in line")
        if not gang.problems:
            return
        gang.verdict = verdict
        self._keeper.effects.changed(gang)
        if may_evict and gang.urgent:
            broken = (other for other in self._keeper.gangs.values() if other.state is State.RESCHEDULING)
            if leaver := (yield from who_gives_way(self._planner, self._claim, gang, broken, self._now)):
                self._give_way(leaver, gang)

    def _give_way(self, gang: Gang, beneficiary: Gang) -> None:
        moving = gang is beneficiary
        why = f"{gang.title} was not repaired in time, and " + (
            "moves" if moving else f"gives way to {beneficiary.title}"
        )
        log.info("%s", why)
        for member in gang.members.values():
            self._keeper.evict(gang, member, why)
        for seat in gang.seats.values():
            self._keeper.reservations.vacate(gang, seat)
        gang.moving, gang.yielded, gang.unsettled_since = moving and not gang.group_uid, not moving, self._now()
        gang.revision += 1
        beneficiary.helper = gang
        self._keeper.touch(gang)
