"""Bugs in the scheduler and in what it stands on."""

from functools import partial

from moorage.gangs.keeper import Keeper
from moorage.gangs.pod_gangs import PodGangs
from moorage.gangs.reservations import Reservations
from moorage.kube.lease import LeaderElector
from moorage.kube.listing import Listing
from moorage.placement.quotas import Quotas
from moorage.queues.limits import Limits
from moorage.scheduler.binding.binder import Binder
from moorage.scheduler.binding.locks import NodeLocks
from moorage.scheduler.deciding.decider import Decider
from moorage.scheduler.defrag.mover import Mover
from moorage.scheduler.gangs.writer import Writer
from moorage.scheduler.preemption.promises import Promises
from moorage.scheduler.reporting.reporter import Reporter
from moorage.scheduler.state.cluster import Cluster
from tests.simulation.planted.bug import Bug
from tests.simulation.traits import Traits

_teams = partial(Traits, agents=False, instances=False, faults=(), node_locks=False, quotas=False, queues=False)
_pods = partial(_teams, arrivals=("pods",))
_gangs = partial(_teams, arrivals=("gangs",), priorities=(0,))

BUGS = {
    "lost-answer-frees-the-booking": Bug(
        "device-overcommitted",
        Binder._resolve,
        "doubt_ends = clock.monotonic() + LATEST_LANDING_SECONDS",
        "pass",
        _pods(faults=("late request", "lost answer", "delayed events"), racks=(2,), longest_gap_seconds=1),
    ),
    "booked-only-once-the-watch-shows-it": Bug(
        "device-overcommitted",
        Cluster.assume,
        "self.ledger.book(pod.ref.uid, booking)",
        "pass",
        _pods(faults=("delayed events",)),
    ),
    "lease-ignored": Bug(
        "device-overcommitted",
        LeaderElector._acquire,
        "self._clock.monotonic() < self._rival_until or ",
        "",
        _pods(faults=("delayed request", "delayed events"), priorities=(0,), racks=(3, 3), longest_gap_seconds=1),
    ),
    "cpu-not-booked": Bug(
        "node-overcommitted",
        Cluster._rebook,
        "self.ledger.book(uid, booking)",
        "self.ledger.book(uid, replace(booking, resources=()))",
        _pods(cpus=3, faults=("crash", "restart")),
    ),
    "quota-ignored": Bug(
        "quota-overcommitted",
        Quotas.excess,
        "used[meter] + wanted[meter] >",
        "wanted[meter] >",
        _pods(quotas=True, racks=(3, 3)),
    ),
    "queue-limit-ignored": Bug(
        "queue-overcommitted",
        Limits.__init__,
        "self._used = used",
        "self._used = Counter()",
        _pods(queues=True, racks=(3, 3)),
    ),
    "seat-reserved-unchecked": Bug(
        "reserved-device-overcommitted",
        Reservations.reserve_again,
        "not would_be_sound(book, booking) or ",
        "",
        _gangs(often=("lose_pod",)),
    ),
    "freed-room-unnoticed": Bug("not-placed", Decider.node_gained, "self._finder.node_gained(name)", "pass", _pods()),
    "gangs-not-retried": Bug(
        "gang-not-placed", Keeper.node_gained, "self._gained.add(name)", "pass", _gangs(arrivals=("pods", "gangs"))
    ),
    "minimum-off-by-one": Bug(
        "gang-partly-bound", PodGangs.tidy, "needed = spec.minimum -", "needed = spec.minimum - 1 -", _gangs()
    ),
    "new-state-not-stored": Bug(
        "gang-state",
        Writer._write_status,
        "if record.status != replace(",
        "if revision != gang.saved_revision and record.status != replace(",
        _gangs(),
    ),
    "repair-forgets-survivors": Bug(
        "topology-broken",
        Keeper._problem,
        "if s.booking or s.node in anchors or (s.node and not is_lost(s))",
        "if False",
        _gangs(in_one_rack=True, racks=(2, 2, 2), often=("lose_pod", "cordon_or_uncordon")),
    ),
    "tenants-not-deleted": Bug(
        "tenant-outlives-group",
        Keeper._tidy,
        "strays if self.can_save else ()",
        "()",
        _teams(arrivals=("groups",), often=("end_owner",)),
    ),
    "failed-condition-not-retried": Bug(
        "not-explained",
        Reporter._write,
        "self._due.setdefault(pod, waiting)",
        "pass",
        _gangs(faults=("409", "lost request", "500"), racks=(1,), longest_gap_seconds=1),
    ),
    "nomination-not-cleared": Bug(
        "nomination-leaked",
        Promises.end,
        'self._nominate(uid, "")',
        "pass",
        _pods(priorities=(0, 5, 9), racks=(3,), often=("leave_or_join",), longest_gap_seconds=1, kubelet_seconds=60),
    ),
    "claim-outlives-its-gang": Bug("hold-leaked", Keeper.stop_waiting, "self.give_up_claim(gang)", "pass", _gangs()),
    "bound-pod-stays-assumed": Bug(
        "booking-leaked", Cluster._apply_bound, "self.assumed.discard(uid)", "pass", _pods()
    ),
    "lock-names-the-uid": Bug(
        "lock-leaked",
        NodeLocks.acquire,
        "write_lock(pod.namespace, pod.name,",
        "write_lock(pod.namespace, pod.uid,",
        _pods(node_locks=True),
    ),
    "relist-misses-deletions": Bug(
        "not-placed",
        Listing.forget_the_rest,
        "self._known.forget(key)",
        "pass",
        _pods(faults=("expired history", "delayed events"), priorities=(0,)),
    ),
    "ended-init-containers-stay-booked": Bug(
        "ledger-differs", Cluster._rebook, "if old != booking:", "if not old:", _pods(share_with_init=1)
    ),
    "occupant-not-forgotten": Bug("left-behind", Cluster._drop, "self.occupants.forget(uid)", "pass", _pods()),
    "condition-written-for-ever": Bug(
        "never-quiet",
        Reporter._write,
        "pod.shown = waiting",
        "self._due[pod] = waiting; self._has_work.set(); await self._client.clock.sleep(5)",
        _pods(racks=(1,)),
    ),
    "callback-raises": Bug(
        "exception", Cluster._drop, "self.grantees.pop(uid, None)", "self.grantees.pop(uid)", _pods()
    ),
    "a-dead-leaders-lease-never-ends": Bug(
        "no-leader",
        LeaderElector._acquire,
        "self._clock.monotonic() < self._rival_until",
        "(self._seen and self._seen.spec.holder_identity and not self._is_mine())",
        _pods(faults=("crash",)),
    ),
    "a-plans-end-is-not-stored": Bug(
        "plan-never-ends",
        Mover._end,
        "self.effects.store(plan)",
        "pass",
        _pods(moves=True, priorities=(0,), racks=(3,)),
    ),
}
