"""Carries out plans of moves, and makes them in automatic mode. It does no I/O."""

import itertools
import math
from collections.abc import Callable

from msgspec.structs import replace

from moorage.dialects.defrag import Berth, DefragObject, MoveSpec, Phase, Spec, Status, name_prefix, room_of, size_of
from moorage.dialects.writes import clipped
from moorage.eviction.moves.trial import Failure
from moorage.gangs.gang import Gang
from moorage.kube.feeds import Feed
from moorage.kube.resources import DEFRAGS, Ref
from moorage.model.occupants import Occupant
from moorage.model.quotas import Account
from moorage.model.requests import Booking, Request
from moorage.model.wording import counted
from moorage.placement.holds import Heir
from moorage.placement.soundness import would_be_sound
from moorage.scheduler.deciding.lines import Line
from moorage.scheduler.deciding.remedy import Remedy
from moorage.scheduler.defrag.automatic import Automatic, Restraint
from moorage.scheduler.defrag.plan import Effects, Plan
from moorage.scheduler.defrag.proposals import Proposer
from moorage.scheduler.settings import Settings
from moorage.scheduler.state.cluster import Cluster
from moorage.scheduler.state.pending import PendingPod

TIME_LIMIT_SECONDS = 600
KEPT_SECONDS = 3600  # After a plan has ended.
_LOOK_SECONDS = 5  # Between looks at a plan under way, besides those that events call for.


class Mover(Remedy):
    def __init__(self, cluster: Cluster, settings: Settings, stirred: Callable[[], None]) -> None:
        self.effects = Effects()  # A leader or a simulator puts its own here.
        self.plans: dict[str, Plan] = {}  # By name.
        self.is_installed = False  # Whether Defrag objects can be listed.
        self._cluster = cluster
        self._holds, self._occupants = cluster.holds, cluster.occupants
        self._stirred = stirred
        self._proposer = Proposer(cluster, cluster.occupants.manifests)
        restraint = Restraint(moves_per_placement=settings.move_fraction)
        self.automatic = Automatic(cluster, self._proposer, restraint, stirred)
        self._is_automatic = settings.auto_defrag
        self._moving: dict[Plan, None] = {}
        self._due_at = math.inf

    def feeds(self) -> list[Feed]:
        return [Feed(DEFRAGS, DefragObject, self.apply, self.remove, self._unreadable, on_listed=self._listed)]

    def apply(self, stored: DefragObject) -> None:
        name, uid, status = stored.metadata.name, stored.metadata.uid, stored.status
        if known := self.plans.get(name):
            known.uid = uid
            if known.status.phase.ended and not status.phase.ended:
                self.effects.store_again(known)
            return
        plan = self.plans[name] = Plan(name, stored.spec, status, uid, status)
        for berth in status.berths:
            self.automatic.note_move(berth.owner, status.since)
        if status.phase is Phase.MOVING and len(status.berths) != len(plan.spec.moves):
            plan.status = Status()
        elif status.phase is Phase.MOVING:
            # At once, since the first decisions of a new leader come before its first background work.
            self._hold(plan, [room.booking() for room in status.rooms], [b.room.booking() for b in status.berths])
            for pod in self._cluster.pending.values():
                self.pod_pending(pod)
        self._wake()

    def remove(self, ref: Ref) -> None:
        if (plan := self.plans.get(ref.name)) and plan.uid in ("", ref.uid):
            del self.plans[ref.name]
            self._let_go(plan)
            plan.status = replace(plan.status, phase=Phase.FAILED)

    def stored(self, plan: Plan, status: Status) -> None:
        plan.stored = status
        self._wake()

    def fail(self, plan: Plan, why: str) -> None:
        if not plan.status.phase.ended:
            self._end(plan, Phase.FAILED, why)

    def not_evicted(self, plan: Plan, pod: Occupant, refusal: str = "") -> None:
        """With no refusal, it was not tried because its plan had ended."""
        if refusal:
            self._occupants.refuse(pod)
            self.fail(plan, f"pod {pod} cannot be evicted: {refusal}")
        else:
            self._occupants.spare(pod)

    def line_stuck(self, line: Line) -> None:
        if self._is_automatic and line.request.asks:
            self.automatic.stuck(line)

    def gang_stuck(self, gang: Gang) -> None:
        if self._is_automatic and not gang.optional:
            self.automatic.stuck(gang)

    def node_gained(self, name: str) -> None:
        self.automatic.room_changed()

    def pod_pending(self, pod: PendingPod) -> None:
        """A replacement takes over its destination before it joins a line."""
        if not self._moving or not isinstance(pod.need, Request) or not self._cluster.is_waiting(pod):
            return
        uid = pod.ref.uid
        if uid in self._holds.by_heir or (occupant := self._occupants.by_uid.get(uid)) is None:
            return
        for plan in self._moving:
            for at, berth in enumerate(plan.status.berths if plan.stored.phase is Phase.MOVING else ()):
                kept = self._holds.by_heir.get(_stand_in(plan, at))
                if kept and berth.owner == occupant.owner and uid != plan.heir and berth.size == size_of(pod.need):
                    plan.successors[at] = uid
                    room = [*kept.bookings.values()]
                    self._holds.put(uid, f"pod {pod.ref}", kept.priority, pod.account, room, keeps_quota=True)
                    self._holds.drop(_stand_in(plan, at))
                    return

    def pod_left(self, pod: PendingPod) -> None:
        uid = pod.ref.uid
        if self._is_automatic and uid in self._cluster.assumed:
            self.automatic.note_placement()
        for plan in self._moving:
            for at in [at for at, successor in plan.successors.items() if successor == uid and at not in plan.arrived]:
                if uid in self._cluster.assumed:
                    plan.arrived.add(at)
                else:  # Its controller will make another.
                    del plan.successors[at]
                    self._hold_berth(plan, at, plan.status.berths[at].room.booking())
                self._wake()
            if uid == plan.heir:
                self._wake()

    def due_at(self) -> float:
        return min(self._due_at, self.automatic.due_at if self._is_automatic and self.effects.can_store() else math.inf)

    def work(self) -> None:
        now = self._cluster.now()
        if self._due_at <= now:
            self._due_at = math.inf
            for plan in list(self.plans.values()):
                self._due_at = min(self._advance(plan, now), self._due_at)
        elif spec := self.automatic.work(len(self._moving)):
            self._adopt(spec, now)

    def _adopt(self, spec: Spec, now: float) -> None:
        names = (f"{name_prefix(spec.newcomer)}{serial:x}" for serial in itertools.count(int(now * 1000)))
        name = next(name for name in names if name not in self.plans)
        if self._start(plan := Plan(name, spec)):
            self.automatic.refused()
        else:
            self.plans[name] = plan

    def _advance(self, plan: Plan, now: float) -> float:
        """Returns when to look at it again."""
        if plan.status.phase is Phase.PENDING and (why := self._start(plan)):
            self.fail(plan, f"refused, and nothing was evicted: {why}")
        if plan.status.phase is Phase.MOVING:
            self._follow(plan, now)
        if not plan.status.phase.ended:
            return now + _LOOK_SECONDS
        if now < plan.status.since + KEPT_SECONDS:
            return plan.status.since + KEPT_SECONDS
        del self.plans[plan.name]
        self.effects.discard(plan)
        return math.inf

    def _start(self, plan: Plan) -> str:
        """Check a plan and hold all of its room, or else say what is wrong with it."""
        if any(other.heir == plan.heir for other in self._moving):
            return "another plan is under way for it"
        promised = {move.uid for other in self._moving for move in other.spec.moves}
        if shared := next((move for move in plan.spec.moves if move.uid in promised), None):
            return f"another plan moves pod {shared.namespace}/{shared.name}"
        if isinstance(found := self._proposer.check(plan.spec), Failure):
            return found.text
        work, now = self._proposer.find(plan.spec.newcomer), self._cluster.now()
        assert work
        plan.status = Status(
            phase=Phase.MOVING,
            since=now,
            priority=max(work.priority, *(move.pod.priority for move in found.moves)),
            rooms=tuple(map(room_of, found.places)),
            berths=tuple(
                Berth(room=room_of(move.destination), owner=move.pod.owner, size=size_of(move.request))
                for move in found.moves
            ),
        )
        destinations = [move.destination for move in found.moves]
        self._hold(plan, list(found.places), destinations)
        for node in {booking.node for booking in (*found.places, *destinations)}:
            for heir in [heir for heir in self._holds.heirs_on(node) if self._holds.by_heir[heir].tentative]:
                self._holds.drop(heir)
        for move in found.moves:
            self.automatic.note_move(move.pod.owner, now)
        self.effects.store(plan)
        self._wake()
        return ""

    def _hold(self, plan: Plan, places: list[Booking], destinations: list[Booking]) -> None:
        self._moving[plan] = None
        newcomer = plan.spec.newcomer
        work = self._proposer.find(newcomer)
        account = work.account if isinstance(work, PendingPod) else Account(newcomer.namespace)
        if isinstance(work, Gang) and work.wishes:
            account = work.account_of(work.wishes[-1][0])
        self._holds.put(plan.heir, str(newcomer), plan.status.priority, account, places)
        plan.hold = self._holds.by_heir[plan.heir]
        for at, booking in enumerate(destinations):
            self._hold_berth(plan, at, booking)

    def _hold_berth(self, plan: Plan, at: int, booking: Booking) -> None:
        move = plan.spec.moves[at]
        source = self._cluster.ledger.bookings.get(move.uid)
        account = source.account if source and source.account else Account(move.namespace)
        title = f"the replacement of pod {move.namespace}/{move.name}"
        self._holds.put(_stand_in(plan, at), title, plan.status.priority, account, [booking], keeps_quota=True)

    def _follow(self, plan: Plan, now: float) -> None:
        waits = self._proposer.find(plan.spec.newcomer) is not None
        if not waits:
            self._drop_own_hold(plan)
        if not plan.evicting and plan.stored.phase is Phase.MOVING:
            self._evict(plan, waits=waits)
        awaited = [move for at, move in enumerate(plan.spec.moves) if at not in plan.arrived]
        if not (waits or awaited):
            moved = counted(len(plan.spec.moves), "pod")
            self._end(plan, Phase.DONE, f"moved {moved}, and {plan.spec.newcomer} waits no more")
        elif now >= plan.status.since + TIME_LIMIT_SECONDS:
            late = f"pod {awaited[0].namespace}/{awaited[0].name} was not replaced" if awaited else "it still waits"
            self.fail(plan, f"out of time after {TIME_LIMIT_SECONDS} s: {late}")

    def _evict(self, plan: Plan, *, waits: bool) -> None:
        """Time has passed since the plan was checked, and perhaps a leader."""
        plan.evicting = True
        self._find_arrivals(plan)
        travellers = self._proposer.travellers(plan.spec, self._has_left)
        if isinstance(travellers, Failure):
            self.fail(plan, travellers.text)
        elif travellers and not waits:
            self.fail(plan, f"{plan.spec.newcomer} is no longer waiting for room")
        elif travellers and (node := self._lost_room(plan)):
            self.fail(plan, f"the room that was held on node {node} has been taken")
        else:
            for pod, _ in travellers:
                self._occupants.doom(pod)
            for pod, _ in travellers:
                self.effects.evict(plan, pod)

    def _has_left(self, move: MoveSpec) -> bool:
        pod = self._occupants.by_uid.get(move.uid)
        return pod is None or pod.leaving

    def _find_arrivals(self, plan: Plan) -> None:
        """Replacements that an earlier leader has placed."""
        for at, (move, berth) in enumerate(zip(plan.spec.moves, plan.status.berths, strict=True)):
            if at in plan.successors or not self._has_left(move):
                continue
            known = {uid for other in self._moving for uid in other.successors.values()}
            for pod in self._occupants.by_uid.values():
                is_new = (pod.bound_at or 0) >= math.floor(plan.status.since) and not pod.leaving
                if pod.owner == berth.owner and is_new and pod.uid not in known and pod.uid != plan.heir:
                    plan.successors[at] = pod.uid
                    plan.arrived.add(at)
                    self._holds.drop(_stand_in(plan, at))
                    break

    def _lost_room(self, plan: Plan) -> str:
        """A higher priority or another scheduler may have used it, or a device may have failed."""
        leaving = {move.uid for move in plan.spec.moves}
        awaited = (berth.room for at, berth in enumerate(plan.status.berths) if at not in plan.arrived)
        for room in (*plan.status.rooms, *awaited):
            book = self._cluster.ledger.nodes.get(room.node)
            if not (book and would_be_sound(book.draft(lambda key, _: key not in leaving), room.booking())):
                return room.node
        return ""

    def _end(self, plan: Plan, phase: Phase, message: str) -> None:
        self._let_go(plan)
        plan.status = replace(plan.status, phase=phase, message=clipped(message), since=self._cluster.now(), rooms=())
        self.effects.store(plan)
        self.automatic.room_changed()
        self._wake()

    def _let_go(self, plan: Plan) -> None:
        if plan in self._moving:
            del self._moving[plan]
            self._drop_own_hold(plan)
            for at in range(len(plan.spec.moves)):
                self._holds.drop(plan.successors.get(at) or _stand_in(plan, at))

    def _drop_own_hold(self, plan: Plan) -> None:
        if self._holds.by_heir.get(plan.heir) is plan.hold:
            self._holds.drop(plan.heir)

    def _unreadable(self, ref: Ref, _raw: bytes, error: str) -> None:
        self.remove(ref)
        self.effects.unreadable(ref, error)

    def _listed(self, available: bool) -> None:
        self.is_installed = available
        self._stirred()

    def _wake(self) -> None:
        self._due_at = -math.inf
        self._stirred()


def _stand_in(plan: Plan, at: int) -> Heir:
    return f"move {at} of {plan.name}"
