"""What must hold at every moment."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction

from chaos.auditor.books import Books, Limits, can_hold
from chaos.auditor.objects import BUNDLE, GPU, GRANT, QUEUE, TOPOLOGY, Gang, Instance, Lease, Node, Pod

log = logging.getLogger(__name__)

_ROUNDING = Fraction(1, 1000)  # Of a device. Queues round each share down to a millionth.
_SCHEDULER_LEASE = "moorage-scheduler"
_REVIEWS_TO_SETTLE = 3  # With binds in each. By then a new leader has surely listed the nodes.


class Auditor:
    def __init__(self, limits: Limits) -> None:
        self.books = Books(limits)
        self.seen = dict.fromkeys(("binds", "binds in gangs", "binds in bundles", "nominations", "start orders"), 0)
        self.violations: list[str] = []
        self._ranks: dict[str, dict[int, str]] = {}  # By run.
        self._stranded: set[str] = set()  # Pods that have been on a node while it did not exist.
        self._uncountable: set[str] = set()  # Those of them whose node a leader may never have seen.
        self._term_began: str | None = None
        self._busy_reviews = self._binds_reviewed = 0  # The former in this term.
        self._new_suspicions: list[tuple[str, list[Pod]]] = []  # A queue, and the pods that it had together.
        self._old_suspicions: list[tuple[str, list[Pod]]] = []

    def see_pods(self, changed: Sequence[Pod], gone: Sequence[Pod] = ()) -> None:
        books, arrivals = self.books, []
        for pod in gone:
            log.debug("%s pod %s is gone", pod.metadata.resource_version, pod.metadata.name)
            books.drop(pod)
        for pod in changed:
            _log_pod(pod)
            old = books.pods.get(pod.metadata.uid)
            books.put(pod)
            if old and old.node and _placement(old) != _placement(pod):
                self._record([f"pod {pod.metadata.name} changed from {_placement(old)} to {_placement(pod)}"])
            self._count(old, pod)
            if pod.node in books.hardware and pod.node not in books.present:
                self._stranded.add(pod.metadata.uid)
            if pod.holds_room and not (old and old.holds_room):
                arrivals.append(pod)
        self._judge(arrivals)

    def see_nodes(self, changed: Sequence[Node], gone: Sequence[Node] = ()) -> None:
        books = self.books
        self._stranded.update(pod.metadata.uid for node in gone for pod in books.tenants(node.metadata.name))
        books.present.difference_update(node.metadata.name for node in gone)
        books.present.update(node.metadata.name for node in changed)
        books.hardware.update({node.metadata.name: node for node in changed})
        self._judge([pod for node in changed for pod in books.tenants(node.metadata.name)])

    def see_gangs(self, changed: Sequence[Gang], gone: Sequence[Gang] = ()) -> None:
        for gang in gone:
            self.books.gangs.pop(gang.metadata.uid, None)
        for gang in changed:
            self.books.gangs[gang.metadata.uid] = gang
            name, seats = gang.metadata.name, gang.seats
            log.debug("%s gang %s %s", gang.metadata.resource_version, name, gang.status)
            self._record(f"gang {name} has two seats of rank {rank}" for rank in _repeated(seat[0] for seat in seats))
            self._record(f"gang {name} seats {pod} twice" for pod in _repeated(seat[2] for seat in seats if seat[2]))
            for level in gang.spec.topology:
                self._record(self._topology(name, level.key, level.strategy, [seat[1] for seat in seats]))

    def see_instances(self, changed: Sequence[Instance], gone: Sequence[Instance] = ()) -> None:
        for instance in gone:
            self.books.instances.pop(instance.metadata.uid, None)
        for instance in changed:
            self.books.instances[instance.metadata.uid] = instance
            name = instance.metadata.name
            log.debug("%s instance %s %s", instance.metadata.resource_version, name, instance.status)
            self._record(f"instance {name} gives pod {uid} two ranks" for uid in _repeated(instance.seated))

    def see_leases(self, changed: Sequence[Lease], _gone: Sequence[Lease] = ()) -> None:
        for lease in changed:
            if lease.metadata.name == _SCHEDULER_LEASE and lease.spec.acquire_time != self._term_began:
                self._term_began, self._busy_reviews = lease.spec.acquire_time, 0

    def see_start(self, run: str, rank: int, member: str) -> None:
        """A member was told to start. This is what engines would act on, whatever a status says."""
        self.seen["start orders"] += 1
        ranks = self._ranks.setdefault(run, {})
        if (holder := ranks.setdefault(rank, member)) != member:
            self._record([f"run {run} gave rank {rank} to both {holder} and {member}"])
        self._record(f"run {run} gave two ranks to {member}" for member in _repeated(ranks.values()))

    def review(self) -> None:
        """Give the verdicts on queues that were in doubt at the last call. Leave the watches time between calls.

        Only its node says what model a device is, so a new leader cannot count a pod whose node is deleted. And the
        news of either may reach the auditor after the bind that it allowed.
        """
        if self._busy_reviews < _REVIEWS_TO_SETTLE:
            self._uncountable |= self._stranded
        self._busy_reviews += self.seen["binds"] > self._binds_reviewed
        self._binds_reviewed = self.seen["binds"]
        for queue, pods in self._old_suspicions:
            self._record(self._queue(queue, pods))
        self._old_suspicions, self._new_suspicions = self._new_suspicions, []

    def _count(self, old: Pod | None, pod: Pod) -> None:
        if pod.node and not (old and old.node):
            self.seen["binds"] += 1
            self.seen["binds in gangs"] += bool(pod.gang)
            self.seen["binds in bundles"] += BUNDLE in pod.metadata.labels
        if pod.status.nominated_node_name and not (old and old.status.nominated_node_name):
            self.seen["nominations"] += 1

    def _judge(self, pods: Sequence[Pod]) -> None:
        """Only a pod that comes to hold room can break anything. One whose node is unknown is judged again with it."""
        limits = self.books.limits
        for node in {pod.node for pod in pods} & self.books.hardware.keys():
            self._record(self._node(self.books.hardware[node]))
        for namespace in {pod.metadata.namespace for pod in pods} & limits.quotas.keys():
            self._record(self._quota(namespace))
        for queue in {pod.metadata.labels.get(QUEUE, "") for pod in pods} & limits.queues.keys():
            if any(self._queue(queue, together := self.books.in_queue(queue))):
                self._new_suspicions.append((queue, together))
        for gang, topology in {(pod.gang, pod.metadata.annotations.get(TOPOLOGY)) for pod in pods if pod.gang}:
            nodes = [pod.node for pod in self.books.pods.values() if pod.gang == gang and pod.is_active]
            for level in topology.split(",") if topology else ():
                key, _, strategy = level.partition("=")
                self._record(self._topology(gang, key, strategy, nodes))

    def _node(self, node: Node) -> Iterator[str]:
        pods = self.books.tenants(node.metadata.name)
        for pod in pods:
            yield from _grant(pod, node)
        for resource, allocatable in node.allocatable.items():
            if (asked := sum(pod.asks.get(resource, 0) for pod in pods)) > allocatable:
                yield f"node {node.metadata.name} is over-committed: {asked} of its {allocatable} {resource}"
        for device in node.devices.values():
            shares = {pod.metadata.name: share for pod in pods for share in pod.shares if share.id == device.id}
            if not can_hold(device, list(shares.values())):
                held = (f"{name} ({share.memory_mib} MiB, {share.cores} cores)" for name, share in shares.items())
                yield f"device {device.id} is over-committed: {', '.join(sorted(held))}"

    def _quota(self, namespace: str) -> Iterator[str]:
        use = self.books.quota_use(namespace)
        for resource, limit in self.books.limits.quotas[namespace].items():
            if use[resource] > limit:
                yield f"namespace {namespace} is over its quota: {use[resource]} of {limit} {resource}"

    def _queue(self, queue: str, pods: list[Pod]) -> Iterator[str]:
        limit = self.books.limits.queues[queue]
        counted = (pod for pod in pods if pod.metadata.uid not in self._uncountable)
        for model, use in self.books.use_by_model(counted).items():
            if use > limit + _ROUNDING:
                yield f"queue {queue} is over its limit: {float(use):.3f} of {limit} {model}"

    def _topology(self, gang: str, key: str, strategy: str, nodes: Iterable[str]) -> Iterator[str]:
        known = self.books.hardware
        domains = sorted(known[node].metadata.labels[key] for node in nodes if node in known)
        if (strategy == "STRICT_PACK" and len(set(domains)) > 1) or (
            strategy == "STRICT_SPREAD" and _repeated(domains)
        ):
            yield f"gang {gang} breaks {key}={strategy}: it is on {', '.join(domains)}"

    def _record(self, violations: Iterable[str]) -> None:
        for violation in violations:
            if violation not in self.violations:
                self.violations.append(violation)


def _grant(pod: Pod, node: Node) -> Iterator[str]:
    name, devices, wanted = pod.metadata.name, {share.id for share in pod.shares}, pod.asks.get(GPU, 0)
    if not len(devices) == len(pod.shares) == wanted:
        yield f"pod {name} asked for {wanted} devices, and was granted {[share.id for share in pod.shares]}"
    for share in pod.shares:
        if share.id not in node.devices:
            yield f"pod {name} was granted {share.id}, which its node {pod.node} does not have"
        elif share.memory_mib < (wish := pod.wish_on(node.devices[share.id])).memory_mib or share.cores < wish.cores:
            yield f"pod {name} was granted less than it asked for: {share}, not {wish}"


def _placement(pod: Pod) -> str:
    return f"{pod.node or 'no node'} with {pod.metadata.annotations.get(GRANT, 'no grant')}"


def _repeated(items: Iterable[object]) -> list[object]:
    return [item for item, count in Counter(items).items() if count > 1]


def _log_pod(pod: Pod) -> None:
    metadata, status = pod.metadata, pod.status
    state = "Terminating" if metadata.deletion_timestamp else status.phase
    where = _placement(pod) if pod.node else f"{status.nominated_node_name} {pod.excuse}"
    log.debug("%s pod %s %s %s %s", metadata.resource_version, metadata.name, metadata.uid[:8], state, where)
