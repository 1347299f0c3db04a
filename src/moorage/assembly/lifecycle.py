"""One instance's life, as a state machine.

    PENDING <--> ASSEMBLING --all present--> STARTING --all ready--> RUNNING <--> UNREADY
                  ^   |                         |                       |            |
                  +---+-------a failure: the next generation------------+------------+

A failure beyond the restart budget ends in FAILED, and engines that all exit with 0 end in SUCCEEDED.

The caller feeds in the spec, the pods and the check-ins. When `stirred` is set, or at `wake_at`, it asks for
`next_status`, stores that, and then calls `saved`. Orders come from the saved status alone, so an assembler
that dies at any moment has promised nothing that its successor does not know.
"""

import math

from msgspec.structs import replace

from moorage.assembly import rank_table
from moorage.assembly.assignments import Assembly, assemble
from moorage.assembly.peers import Peers
from moorage.assembly.presence import Presence, Timing
from moorage.assembly.ranks import rank
from moorage.assembly.specs import misfit
from moorage.assembly.starts import start_for
from moorage.model.instances import InstanceSpec, InstanceStatus, Member, Phase, RestartPolicy, Seat
from moorage.model.orders import Action, Activity, Order, Report
from moorage.model.wording import listed

__all__ = ["Lifecycle", "Timing"]

_NAMES_SHOWN = 3
_DETAIL_SHOWN = 200
_RETELL_SECONDS = 2  # How often a status is rewritten for its message alone.
_WELL = (Activity.READY, Activity.SUCCEEDED)


class Lifecycle:
    def __init__(self, key: tuple[str, str], uid: str, status: InstanceStatus, now: float) -> None:
        """Call `set_spec`, and `see` for every pod, before the first `next_status`."""
        self.key = key  # Namespace and name.
        self.spec: InstanceSpec | None = None  # The last that was valid.
        self.members: dict[str, Member] = {}
        self.stirred = True
        self.wake_at = math.inf
        self._run_prefix = f"{key[1]}-{uid[:8]}-"
        self._problem = ""
        self._spec_generation = 0
        self._presence = Presence(now)
        self._losses: dict[str, str] = {}  # Why seated pods went.
        self._retell_at = now
        self._ranks: dict[str, int] = {}
        self._assembly: Assembly | None = None
        self.status = InstanceStatus()
        self.saved(status)

    def set_spec(self, spec: InstanceSpec | str, spec_generation: int) -> None:
        """A text says what is wrong with it. That stops no generation which has started."""
        self._problem, self._spec_generation = spec if isinstance(spec, str) else "", spec_generation
        if isinstance(spec, InstanceSpec) and spec != self.spec:
            self.spec, self._assembly = spec, None
        self.stirred = True

    def see(self, member: Member) -> None:
        """A pod that has not ended and is not being deleted."""
        if self.members.get(member.uid) != member:
            self.members[member.uid] = member
            self._losses.pop(member.uid, None)
            self.stirred = True

    def lose(self, uid: str, why: str) -> None:
        """`why` follows the pod's name: "was evicted"."""
        if self.members.pop(uid, None):
            self._presence.forget(uid)
            if uid in self._ranks:
                self._losses[uid] = why
            self.stirred = True

    def check_in(self, uid: str, report: Report, now: float, timing: Timing) -> str:
        """Hear one of `members`. Returns why it is refused, if it is."""
        self.stirred |= self._presence.hear(uid, report, now, timing)
        if self._is_seated(uid, report) or uid in self._dismissed:
            return ""
        if report.activity is not Activity.IDLE:
            return ""  # A launcher keeps its engine through a refusal, so it must first get the order to stop.
        if self._problem or self.spec is None:
            return f"the Instance {self.key[1]} is invalid: {self._problem}"
        member = self.members[uid]
        if problem := member.node and misfit(self.spec, member):
            return problem
        return _surplus(self.spec, len(self.members)) if uid not in self._ranks else ""

    def saved(self, status: InstanceStatus) -> None:
        """What the API server now holds."""
        old, self.status = self.status, status
        self.run = f"{self._run_prefix}{status.generation}"
        if (old.generation, old.seats) != (status.generation, status.seats):
            self._ranks = {seat.uid: node_rank for node_rank, seat in enumerate(status.seats)}
            self._assembly = None
            self._losses = {uid: why for uid, why in self._losses.items() if uid in self._ranks}
        self._dismissed = frozenset(status.ended_for)
        self.stirred = True

    @property
    def assembly(self) -> Assembly | None:
        """Of the generation that has started, unless that has lost a pod."""
        if not self.status.phase.started or self._losses or self.spec is None:
            return None
        if self._assembly is None and all(uid in self.members for uid in self._ranks):
            ranked = [self.members[uid] for uid in self._ranks]
            self._assembly = assemble(
                self.spec, ranked, instance=self.key[1], run=self.run, generation=self.status.generation
            )
        return self._assembly

    def tag_for(self, uid: str, report: Report) -> str:
        """That of the order which stands for this launcher. It changes only with `saved`."""
        return self._tag(self._action_for(uid, report))

    def order_for(self, uid: str, report: Report, peers: Peers, timing: Timing) -> Order:
        action, start = self._action_for(uid, report), None
        if action is Action.RUN and report.run != self.run and (assembly := self.assembly):
            start = start_for(assembly, self._ranks[uid], peers, self.key)
        return Order(
            action=action,
            tag=self._tag(action),
            message=self.status.message,
            start=start,
            success=action is Action.EXIT and self.status.phase is Phase.SUCCEEDED,
            hold_seconds=timing.heartbeat_seconds,
        )

    def next_status(self, now: float, timing: Timing) -> InstanceStatus | None:
        """What must be saved, if anything. It takes time in proportion to the members, so let news gather first."""
        self.stirred, self.wake_at = False, math.inf
        status = self._step(now, timing)
        if status == self.status:
            return None
        if replace(status, message=self.status.message) == self.status and now < self._retell_at:
            self._wake_by(self._retell_at)
            return None
        self._retell_at = now + _RETELL_SECONDS
        return status

    def _step(self, now: float, timing: Timing) -> InstanceStatus:
        status, spec = self.status, self.spec
        if status.phase.started:
            return self._watch(spec, now, timing) if spec else replace(status, message=self._problem)
        if status.phase.ended:
            return self._after_the_end(now)
        if self._problem or spec is None:
            return self._enter(Phase.INVALID, now, self._problem)
        return self._gather(spec, now, timing)

    def _gather(self, spec: InstanceSpec, now: float, timing: Timing) -> InstanceStatus:
        status = self.status
        reports = {uid: report for uid in self.members if (report := self._presence.fresh(uid, now))}
        obstacle = self._obstacle(spec, reports)
        if not reports:
            # A new assembler has heard nobody yet, and must not restart the deadline for that.
            patience = self._presence.last_contact + timing.silence_seconds
            if status.phase is Phase.ASSEMBLING and now < patience and any(m.ip for m in self.members.values()):
                self._wake_by(patience)
                return status
            return self._enter(Phase.PENDING, now, obstacle)
        if not obstacle and now >= status.not_before:
            return self._start(reports, now)
        self._wake_by(now + timing.heartbeat_seconds)
        if not obstacle:
            self._wake_by(status.not_before)
            return self._enter(Phase.ASSEMBLING, now, f"backs off after a failure: {status.last_failure}")
        seconds = spec.assembly_seconds or timing.assembly_seconds
        if status.phase is Phase.ASSEMBLING and self._is_overdue(max(status.since, status.not_before) + seconds, now):
            return self._fail(spec.restart, f"it was not assembled in {seconds:g} seconds: it {obstacle}", now)
        return self._enter(Phase.ASSEMBLING, now, obstacle)

    def _obstacle(self, spec: InstanceSpec, reports: dict[str, Report]) -> str:
        members = self.members.values()
        if unreadable := [(m.name, misfit(spec, m)) for m in members if m.problem]:
            return f"cannot start: {min(unreadable)[1]}"
        if len(members) < spec.pods:
            return f"has {len(members):,} of its {spec.pods:,} pods"
        if len(members) > spec.pods:
            return f"cannot start: {_surplus(spec, len(members))}"
        if unbound := [m.name for m in members if not m.node]:
            return f"waits for {_named(unbound)} to be scheduled"
        if misfits := [(m.name, problem) for m in members if (problem := misfit(spec, m))]:
            return f"cannot start: {min(misfits)[1]}"
        if absent := [m.name for m in members if m.uid not in reports or not m.ip]:
            return f"waits for {_named(absent)} to check in"
        if busy := [m.name for m in members if not self._has_stopped(m.uid, reports[m.uid])]:
            return f"waits for {_named(busy)} to stop"
        lack = rank_table.awaited(spec, list(members))
        return lack and f"waits for its rank table: {lack}"

    def _has_stopped(self, uid: str, report: Report) -> bool:
        # A launcher of the last generation may still be about to start it, until it has seen the order to wait.
        # So may one that took its orders from an earlier Instance of this name, of whose seats nothing is known.
        inherited = report.known and not report.known.partition("/")[2].startswith(self._run_prefix)
        warned = not (inherited or self._held_a_seat(uid, report)) or report.known == self._tag(Action.WAIT)
        return report.activity is Activity.IDLE and warned

    def _start(self, reports: dict[str, Report], now: float) -> InstanceStatus:
        claimants = {uid for uid, report in reports.items() if report.claims_master}
        kept = {uid: node_rank for uid, node_rank in self._ranks.items() if uid in self.members}
        ranked = rank(list(self.members.values()), kept=kept, claimants=claimants)
        seats = tuple(Seat(member.name, member.uid, reports[member.uid].launcher) for member in ranked)
        return replace(self._enter(Phase.STARTING, now), seats=seats)

    def _watch(self, spec: InstanceSpec, now: float, timing: Timing) -> InstanceStatus:
        status = self.status
        activities = [(seat.pod, self._activity_of(seat)) for seat in status.seats]
        if failure := self._failure(spec):
            return self._fail(spec.restart, failure, now)
        if all(activity is Activity.SUCCEEDED for _, activity in activities):
            return self._end(self._enter(Phase.SUCCEEDED, now))
        self._wake_by(max(self._presence.next_expiry(), now) + timing.heartbeat_seconds / 2)
        self._wake_by(now + timing.silence_seconds)
        if len(self._presence) < len(status.seats):
            self._wake_by(now + timing.heartbeat_seconds)
        if now >= self._presence.last_contact + timing.silence_seconds:
            return replace(status, message="is left as it was, since none of its launchers can be heard")
        # After a change of assembler, those who have yet to be heard are taken to be as they were.
        unready = [pod for pod, a in activities if a not in _WELL and (a or status.phase is not Phase.RUNNING)]
        if not unready:
            return self._enter(Phase.RUNNING, now, self._problem)
        starting = status.phase is Phase.STARTING
        seconds = spec.startup_seconds or timing.startup_seconds if starting else timing.unready_seconds
        if status.phase is not Phase.RUNNING and self._is_overdue(status.since + seconds, now):
            return self._fail(spec.restart, f"{_named(unready)} did not become ready in {seconds:g} seconds", now)
        phase = Phase.STARTING if starting else Phase.UNREADY
        return self._enter(phase, now, f"waits for {_named(unready)} to be ready")

    def _activity_of(self, seat: Seat) -> Activity | None:
        """What it says of this run. Its word on an earlier one counts for nothing."""
        report = self._presence.latest(seat.uid)
        return report.activity if report and report.run == self.run else None

    def _failure(self, spec: InstanceSpec) -> str:
        """The likeliest first cause: engines die when a peer does, so their exits are blamed last."""
        exits = []
        for seat in self.status.seats:
            report, activity = self._presence.latest(seat.uid), self._activity_of(seat)
            if seat.uid not in self.members:
                return f"pod {seat.pod} {self._losses.get(seat.uid, 'is gone')}"
            if self._presence.is_dead(seat.uid):
                return f"pod {seat.pod} fell silent"
            if report is None:
                continue
            if report.launcher != seat.launcher:
                return f"pod {seat.pod} restarted its container"
            if report.activity is Activity.LEAVING:
                return f"pod {seat.pod} was told to end"
            ended = activity in (Activity.FAILED, Activity.STOPPING, Activity.IDLE)
            if ended or (activity is Activity.SUCCEEDED and spec.serves):
                detail = report.detail[:_DETAIL_SHOWN] or "its engine ended"
                exits.append((self._presence.changed_at(seat.uid), f"in pod {seat.pod}, {detail}"))
        return min(exits)[1] if exits else ""

    def _fail(self, policy: RestartPolicy, failure: str, now: float) -> InstanceStatus:
        status = replace(self._enter(Phase.ASSEMBLING, now), since=now, last_failure=failure)
        if status.streak >= policy.budget:
            message = (
                f"has used its spec.restart.budget of {policy.budget:,}, and {failure}. "
                "To try again, delete its pods or edit its spec"
            )
            return self._end(replace(status, phase=Phase.FAILED, message=message))
        backoff = min(policy.backoff_seconds * 2.0 ** min(status.streak, 64), policy.max_backoff_seconds)
        return replace(
            status,
            message=f"restarts, because {failure}",
            generation=status.generation + 1,
            restarts=status.restarts + 1,
            streak=status.streak + 1,
            not_before=now + backoff,
        )

    def _end(self, status: InstanceStatus) -> InstanceStatus:
        return replace(status, ended_for=tuple(sorted(self.members)), spec_generation=self._spec_generation)

    def _after_the_end(self, now: float) -> InstanceStatus:
        status = self.status
        edited = status.phase is Phase.FAILED and self._spec_generation != status.spec_generation
        if edited or (self.members and self._dismissed.isdisjoint(self.members)):
            return replace(self._enter(Phase.PENDING, now), generation=status.generation + 1, streak=0, ended_for=())
        return status

    def _enter(self, phase: Phase, now: float, message: str = "") -> InstanceStatus:
        status = self.status
        if phase is status.phase:
            return replace(status, message=message)
        calm = status.phase in (Phase.RUNNING, Phase.PENDING)
        stable = calm and self.spec is not None and now - status.since >= self.spec.restart.stable_seconds
        return replace(
            status,
            phase=phase,
            since=now,
            message=message,
            generation=max(status.generation, 1),
            streak=0 if stable else status.streak,
        )

    def _is_overdue(self, deadline: float, now: float) -> bool:
        self._wake_by(deadline if deadline > now else now + 1)
        return self._presence.missed(deadline, now)

    def _wake_by(self, moment: float) -> None:
        self.wake_at = min(self.wake_at, moment)

    def _action_for(self, uid: str, report: Report) -> Action:
        if uid in self._dismissed:
            return Action.EXIT
        return Action.RUN if self._is_seated(uid, report) else Action.WAIT

    def _tag(self, action: Action) -> str:
        return f"{action}/{self.run}"

    def _is_seated(self, uid: str, report: Report) -> bool:
        return self.status.phase.started and self._held_a_seat(uid, report)

    def _held_a_seat(self, uid: str, report: Report) -> bool:
        return uid in self._ranks and self.status.seats[self._ranks[uid]].launcher == report.launcher


def _surplus(spec: InstanceSpec, count: int) -> str:
    if count <= spec.pods:
        return ""
    return f"{count:,} pods have the instance's label, but spec.pods is {spec.pods:,}"


def _named(pods: list[str]) -> str:
    return f"{'pod' if len(pods) == 1 else 'pods'} {listed(sorted(pods), _NAMES_SHOWN)}"
