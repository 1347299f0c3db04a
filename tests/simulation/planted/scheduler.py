"""Bugs in the scheduler and in what it stands on."""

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
from moorage.scheduler.gangs.writer import Writer
from moorage.scheduler.preemption.promises import Promises
from moorage.scheduler.reporting.reporter import Reporter
from moorage.scheduler.state.cluster import Cluster
from tests.simulation.planted.bug import Bug

BUGS = {
    "lost-answer-frees-the-booking": Bug(
        "device-overcommitted", Binder._resolve, "doubt_ends = clock.monotonic() + LATEST_LANDING_SECONDS", "pass"
    ),
    "booked-only-once-the-watch-shows-it": Bug(
        "device-overcommitted", Cluster.assume, "self.ledger.book(pod.ref.uid, booking)", "pass"
    ),
    "lease-ignored": Bug(
        "device-overcommitted", LeaderElector._acquire, "self._clock.monotonic() < self._rival_until or ", ""
    ),
    "cpu-not-booked": Bug(
        "node-overcommitted",
        Cluster._rebook,
        "self.ledger.book(uid, booking)",
        "self.ledger.book(uid, replace(booking, resources=()))",
    ),
    "quota-ignored": Bug("quota-overcommitted", Quotas.excess, "used[meter] + wanted[meter] >", "wanted[meter] >"),
    "queue-limit-ignored": Bug("queue-overcommitted", Limits.__init__, "self._used = used", "self._used = Counter()"),
    "seat-reserved-unchecked": Bug(
        "reserved-device-overcommitted", Reservations.reserve_again, "not would_be_sound(book, booking) or ", ""
    ),
    "freed-room-unnoticed": Bug("not-placed", Decider.node_gained, "self._finder.node_gained(name)", "pass"),
    "gangs-not-retried": Bug("gang-not-placed", Keeper.node_gained, "self._gained.add(name)", "pass"),
    "minimum-off-by-one": Bug(
        "gang-partly-bound", PodGangs.tidy, "needed = spec.minimum -", "needed = spec.minimum - 1 -"
    ),
    "new-state-not-stored": Bug(
        "gang-state",
        Writer._write_status,
        "if record.status != replace(",
        "if revision != gang.saved_revision and record.status != replace(",
    ),
    "repair-forgets-survivors": Bug(
        "topology-broken",
        Keeper._problem,
        "if s.booking or s.node in anchors or (s.node and not is_lost(s))",
        "if False",
    ),
    "tenants-not-deleted": Bug("tenant-outlives-group", Keeper._tidy, "strays if self.can_save else ()", "()"),
    "failed-condition-not-retried": Bug("not-explained", Reporter._write, "self._due.setdefault(pod, waiting)", "pass"),
    "nomination-not-cleared": Bug("nomination-leaked", Promises.end, 'self._nominate(uid, "")', "pass"),
    "claim-outlives-its-gang": Bug("hold-leaked", Keeper.stop_waiting, "self.give_up_claim(gang)", "pass"),
    "bound-pod-stays-assumed": Bug("booking-leaked", Cluster._apply_bound, "self.assumed.discard(uid)", "pass"),
    "lock-names-the-uid": Bug(
        "lock-leaked", NodeLocks.acquire, "write_lock(pod.namespace, pod.name,", "write_lock(pod.namespace, pod.uid,"
    ),
    "relist-misses-deletions": Bug("booking-leaked", Listing.forget_the_rest, "self._known.forget(key)", "pass"),
    "ended-init-containers-stay-booked": Bug("ledger-differs", Cluster._rebook, "if old != booking:", "if not old:"),
    "occupant-not-forgotten": Bug("left-behind", Cluster._drop, "self.occupants.forget(uid)", "pass"),
    "condition-written-for-ever": Bug(
        "never-quiet",
        Reporter._write,
        "pod.shown = waiting",
        "self._due[pod] = waiting; self._has_work.set(); await self._client.clock.sleep(5)",
    ),
    "callback-raises": Bug("exception", Cluster._drop, "self.grantees.pop(uid, None)", "self.grantees.pop(uid)"),
}
