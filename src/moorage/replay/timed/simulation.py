"""Stands in for all that surrounds the decider: the API server, the kubelets and the pods' owners.

    arrives --> waits --bound--> runs --its time is up--> finished
                  ^               |
                  |            evicted
                  |               v
                  +--recreated-- terminates

Decisions and writes take no time.
"""

import heapq
import itertools
import math
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from moorage.dialects import native, objects
from moorage.dialects.gang_objects import SEAT
from moorage.dialects.handover import handover
from moorage.dialects.writes import Waiting
from moorage.gangs.gang import Gang, Key, Member
from moorage.kube.decoding import Unreadable, reader_for
from moorage.kube.feeds import Feed
from moorage.kube.resources import BUDGETS, DEFRAGS, GANGS, NODES, PODS, Ref
from moorage.model.occupants import Occupant
from moorage.model.requests import Booking, Request
from moorage.placement.steps import finish
from moorage.replay.timed import amounts
from moorage.replay.timed.clock import SimulatedClock, timestamp
from moorage.replay.timed.disruptions import Disruptions
from moorage.replay.timed.fairness import Meter
from moorage.replay.timed.scenario import History, Job, Life, Scenario, Stay
from moorage.scheduler.deciding.decider import Decider
from moorage.scheduler.deciding.outlet import Outlet
from moorage.scheduler.defrag.mover import Mover
from moorage.scheduler.defrag.plan import Effects as MoveEffects
from moorage.scheduler.defrag.plan import Plan
from moorage.scheduler.settings import Settings
from moorage.scheduler.state.pending import PendingPod, read_need

_QUIET_SECONDS = 24 * 3600  # With no pod due to come or go, the scheduler has this long to do something.
_INSTALLED = dict.fromkeys((str(GANGS), str(DEFRAGS)), ())  # Without them no plan is acted on.
_RUNNING, _SUCCEEDED = objects.PodStatus(phase="Running"), objects.PodStatus(phase="Succeeded")


@dataclass(slots=True, eq=False)
class _Pod:
    life: Life
    wire: objects.Pod
    seconds_left: float
    stay: Stay | None = None


class _Moves(MoveEffects):
    def __init__(self, mover: Mover, writes: deque[Callable[[], None]], move: Callable[[str], None]) -> None:
        self._mover = mover
        self._writes = writes
        self._move = move

    def store(self, plan: Plan) -> None:
        self._writes.append(partial(self._mover.stored, plan, plan.status))

    def evict(self, plan: Plan, pod: Occupant) -> None:
        self._writes.append(partial(self._move, pod.uid))


def simulate(scenario: Scenario, settings: Settings, on_arrival: Callable[[], None] = lambda: None) -> History:
    return _Simulation(scenario, settings).run(on_arrival)


class _Simulation(Outlet):
    def __init__(self, scenario: Scenario, settings: Settings) -> None:
        self._scenario = scenario
        self._settings = settings
        self._clock = SimulatedClock(scenario.start)
        self._now = self._last_change = 0.0  # Seconds from the start.
        self._events: list[tuple[float, int, Callable[[_Pod], None], _Pod]] = []
        self._writes: deque[Callable[[], None]] = deque()  # The decider hears of each once its turn is over.
        self._serials = itertools.count()
        self._pods: dict[str, _Pod] = {}  # By uid.
        self._lives: list[Life] = []
        self._succeeded: dict[Key, list[_Pod]] = {}  # They stay until their gang ends, as a Job's pods do.
        self._decider = Decider(settings, self._clock, self)
        self._cluster = self._decider.cluster
        for node in scenario.nodes:
            self._cluster.apply_node(node)
        cluster = self._cluster
        unreadable = (
            Feed(NODES, objects.Node, cluster.apply_node, cluster.remove_node, cluster.unreadable_node),
            Feed(PODS, objects.Pod, cluster.apply_pod, cluster.remove_pod, cluster.unreadable_pod),
        )
        # Every cluster has the kinds of storage, so one that a file lacks has no objects, and is not forbidden.
        storage = {str(feed.resource): () for feed in cluster.storage.feeds()}
        _feed_stored([*self._decider.feeds(), *unreadable], {**_INSTALLED, **storage, **scenario.others})
        self._disruptions = Disruptions(scenario.others.get(str(BUDGETS), ()), cluster.occupants.budgets)
        self._decider.mover.effects = _Moves(self._decider.mover, self._writes, partial(self._evict, moved=True))
        self._decider.preemptor.on_news = partial(self._writes.append, self._preempt)
        self._appetites = amounts.Appetites(self._cluster.ledger.nodes.values())

    def run(self, on_arrival: Callable[[], None]) -> History:
        scenario, events, coming = self._scenario, self._events, deque(self._scenario.jobs)
        meter = Meter(self._cluster.queues, since=scenario.warm_up)
        while coming and coming[0].pod.metadata.uid:
            self._arrive(coming.popleft())
            on_arrival()
        while True:
            alarm = self._settle()
            while events and events[0][2] == self._finish and not _runs(events[0][3]):
                heapq.heappop(events)
            arrival = coming[0].arrival if coming else math.inf
            event = min(arrival, events[0][0] if events else math.inf)
            moment = min(event, alarm - scenario.start, scenario.duration)
            if min(event, scenario.duration) < math.inf:
                meter.read(until=moment)
            elif moment > self._last_change + _QUIET_SECONDS:
                break
            if moment == scenario.duration:
                break
            self._now = moment
            if moment < event:
                self._clock.seconds = alarm  # Exactly, lest rounding leave it just short.
                continue
            self._last_change, self._clock.seconds = moment, max(self._clock.seconds, scenario.start + moment)
            while events and events[0][0] <= moment:
                _, _, happen, pod = heapq.heappop(events)
                happen(pod)
            while coming and coming[0].arrival <= moment:
                self._arrive(coming.popleft())
                on_arrival()
        devices = sum(len(book.devices) for book in self._cluster.ledger.nodes.values())
        end = scenario.duration if scenario.duration < math.inf else self._last_change
        return History(lives=self._lives, queues=meter.means(), devices=devices, begin=scenario.warm_up, end=end)

    def bind(self, pod: PendingPod, booking: Booking, tenancy: str) -> None:
        self._writes.append(partial(self._bind, pod, booking, tenancy))

    def gang_changed(self, gang: Gang) -> None:
        if gang.revision != gang.saved_revision:
            self._writes.append(partial(self._cluster.keeper.saved, gang, gang.revision))

    def gang_ended(self, gang: Gang) -> None:
        self._writes.extend(partial(self._remove, pod) for pod in self._succeeded.pop(gang.key, ()))

    def delete_member(self, gang: Gang, member: Member, why: str) -> None:
        self._writes.append(partial(self._evict, member.uid))

    def _settle(self) -> float:
        """Let the scheduler do all that it can now. Returns when it next wants a turn, by its clock."""
        decider, writes = self._decider, self._writes
        while True:
            turn = decider.next_turn()
            if isinstance(turn, Gang):
                finish(decider.attempt(turn))
            elif not (turn or writes):
                if (due_at := decider.work_due_at()) > self._clock.seconds:
                    return min(due_at, decider.next_alarm())
                decider.work()
            while writes:
                writes.popleft()()

    def _later(self, seconds: float, happen: Callable[[_Pod], None], pod: _Pod) -> None:
        if seconds < math.inf:
            heapq.heappush(self._events, (self._now + seconds, next(self._serials), happen, pod))

    def _arrive(self, job: Job) -> None:
        life = Life(job, ours=job.pod.spec.scheduler_name in self._settings.names)
        self._lives.append(life)
        pod = self._create(life, job.pod if job.pod.metadata.uid else self._fresh(job.pod), job.seconds)
        uid, cluster = pod.wire.metadata.uid, self._cluster
        pending = cluster.pending.get(uid)
        need = pending.need if pending and isinstance(pending.need, Request) else read_need(job.pod, cluster.pod_reader)
        life.devices = self._appetites.of(need) if isinstance(need, Request) else 0
        if pending:
            refused = pending.need.message if isinstance(pending.need, Waiting) else ""
            life.refusal = refused or cluster.queues.refusal(pending.account)
        life.gang = found[0].key if (found := cluster.roster.find(uid)) else None
        if job.pod.finished:
            self._lives.pop()
        elif job.pod.spec.node_name:
            self._start(pod, cluster.ledger.bookings[uid])
            if job.pod.metadata.deletion_timestamp:
                self._stop(pod)
                self._later(self._scenario.termination, self._remove, pod)

    def _fresh(self, template: objects.Pod) -> objects.Pod:
        """As an owner would make it."""
        created = timestamp(int(self._clock.seconds))
        metadata = replace(template.metadata, uid=f"replay-{next(self._serials)}", creation_timestamp=created)
        if not template.metadata.uid:
            return objects.Pod(metadata, template.spec, template.status)
        written = {*self._cluster.catalog.output_keys, native.GRANT, SEAT}
        metadata.annotations = {key: text for key, text in metadata.annotations.items() if key not in written}
        return objects.Pod(metadata, replace(template.spec, node_name=""))

    def _create(self, life: Life, wire: objects.Pod, seconds: float) -> _Pod:
        pod = self._pods[wire.metadata.uid] = _Pod(life, wire, seconds)
        if not wire.spec.node_name:
            life.waits.append((self._now, math.inf))
        self._cluster.apply_pod(wire)
        return pod

    def _bind(self, pending: PendingPod, booking: Booking, tenancy: str) -> None:
        cluster, pod = self._cluster, self._pods[pending.ref.uid]
        node, wire = cluster.ledger.nodes[booking.node].node, pod.wire
        papers = handover(pending.outline, node, booking, self._clock.now(), cluster.catalog)
        annotations = wire.metadata.annotations | papers.annotations | ({SEAT: tenancy} if tenancy else {})
        spec = replace(wire.spec, node_name=booking.node)
        pod.wire = objects.Pod(replace(wire.metadata, annotations=annotations), spec, _RUNNING)
        pod.life.waits[-1] = (pod.life.waits[-1][0], self._now)
        cluster.apply_pod(pod.wire)
        self._start(pod, booking)
        if len(pod.life.stays) > 1:
            self._disruptions.runs_again(pod.life)

    def _start(self, pod: _Pod, booking: Booking) -> None:
        book = self._cluster.ledger.nodes.get(booking.node)
        pod.stay = Stay(booking, amounts.held(booking, book) if book else 0, self._now)
        pod.life.stays.append(pod.stay)
        self._last_change = self._now
        self._later(pod.seconds_left, self._finish, pod)

    def _stop(self, pod: _Pod) -> None:
        assert pod.stay
        pod.stay.stopped = self._now
        pod.seconds_left = max(0, pod.seconds_left - (self._now - pod.stay.began))

    def _finish(self, pod: _Pod) -> None:
        if not (pod.stay and _runs(pod)):
            return
        pod.stay.stopped = pod.stay.left = self._now
        if pod.life.gang:
            self._succeeded.setdefault(pod.life.gang, []).append(pod)
            self._cluster.apply_pod(replace(pod.wire, status=_SUCCEEDED))
        else:
            self._remove(pod)

    def _preempt(self) -> None:
        preemptor = self._decider.preemptor
        preemptor.nominations.clear()  # They are for other schedulers, and for a later leader.
        while preemptor.preemptions:
            if preemptor.begin(preemption := preemptor.preemptions.popleft()):
                for victim in preemption.victims:
                    self._evict(victim.uid)

    def _evict(self, uid: str, *, moved: bool = False) -> None:
        if not (pod := self._pods.get(uid)) or not _runs(pod):
            return
        self._stop(pod)
        if self._now >= self._scenario.warm_up:
            pod.life.moves += moved
            pod.life.evictions += not moved
        metadata = replace(
            pod.wire.metadata, deletion_timestamp=timestamp(math.ceil(self._clock.seconds + self._scenario.termination))
        )
        pod.wire = replace(pod.wire, metadata=metadata)
        self._cluster.apply_pod(pod.wire)
        self._disruptions.evicted(pod.life, self._cluster.occupants.by_uid[uid])
        self._later(self._scenario.termination, self._recreate, pod)

    def _recreate(self, pod: _Pod) -> None:
        self._remove(pod)
        life = pod.life
        if life.ours and any(owner.controller for owner in pod.wire.metadata.owner_references):
            seconds = life.job.seconds if self._scenario.restart else pod.seconds_left
            self._create(life, self._fresh(life.job.pod), seconds)

    def _remove(self, pod: _Pod) -> None:
        metadata = pod.wire.metadata
        if pod.stay:
            pod.stay.left = min(pod.stay.left, self._now)
        del self._pods[metadata.uid]
        self._cluster.remove_pod(Ref(metadata.namespace, metadata.name, metadata.uid))


def _runs(pod: _Pod) -> bool:
    return pod.stay is not None and pod.stay.stopped == math.inf


def _feed_stored(feeds: Iterable[Feed], stored: Mapping[str, Sequence[bytes | Unreadable]]) -> None:
    """Tell each feed of its objects, which are JSON. A resource that is not in `stored` is not installed."""
    for feed in feeds:
        reader = reader_for(feed.type)
        for raw in stored.get(str(feed.resource), ()):
            item = raw if isinstance(raw, Unreadable) else reader.item(raw)
            if isinstance(item, Unreadable):
                feed.on_unreadable(item.ref, item.raw, item.error)
            else:
                feed.on_change(item)
        feed.on_listed(str(feed.resource) in stored)
