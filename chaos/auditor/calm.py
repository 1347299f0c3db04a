"""What must come to hold once the cluster is left in peace. Until then, any of it may be false."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from fractions import Fraction

from chaos.auditor.books import Books, can_hold, quota_cost
from chaos.auditor.objects import BUNDLE, GANG, GPU, QUEUE, Device, Node, Pod, Share

_TOLERANCE = 1e-6  # Of a device. Metrics are floats.


def unsettled(books: Books) -> list[str]:
    """It takes for granted that the fleet has room for every gang and placement group."""
    return [*_pods(books), *_gangs(books), *_instances(books)]


def disagreements(books: Books, *, nodes: float, waiting: float, allocated: Mapping[str, float]) -> list[str]:
    """Where a scheduler's figures are not the auditor's. `allocated` is devices' worth, by model."""
    figures = {"nodes": (nodes, len(books.present)), "waiting pods": (waiting, len(_waiting(books)))}
    taken = defaultdict[str, Fraction](Fraction)
    for room in _rooms(books):
        taken[room.model] += room.taken()
    mine = {f"{model} given out": (allocated.get(model, 0), float(taken[model])) for model in {*taken, *allocated}}
    return [
        f"the leader counts {theirs:g} {name}, and the auditor {ours:g}"
        for name, (theirs, ours) in (figures | mine).items()
        if abs(theirs - ours) > _TOLERANCE
    ]


def idle_devices(books: Books) -> list[int]:
    """On each node that has some."""
    return [room.idle for room in _rooms(books) if room.idle > 0]


class _Room:
    """What a node has left. Bundles hold whole devices, and their pods add nothing."""

    def __init__(self, books: Books, node: Node) -> None:
        self.name = node.metadata.name
        self.model = next(iter(node.devices.values())).model
        self._books = books
        self._devices = node.devices
        pods = [pod for pod in books.tenants(self.name) if BUNDLE not in pod.metadata.labels]
        groups = (gang for gang in books.gangs.values() if gang.spec.bundles)
        bundles = [
            gang.spec.bundles[rank].resources for gang in groups for rank, at, _ in gang.seats if at == self.name
        ]
        self._reserved = sum(bundle["GPU"] for bundle in bundles)
        self._cpus = node.allocatable["cpu"] - sum(pod.asks["cpu"] for pod in pods) - sum(b["CPU"] for b in bundles)
        self._shares: dict[str, list[Share]] = {device: [] for device in node.devices}
        for device, share in books.held(pods):
            self._shares[device.id].append(share)
        self._open = [device for device in node.devices.values() if device.healthy and not device.closed]
        self.idle = sum(not self._shares[device.id] for device in self._open) - self._reserved

    def taken(self) -> Fraction:
        totals = (
            Share(device, sum(share.memory_mib for share in shares), sum(share.cores for share in shares))
            for device, shares in self._shares.items()
        )
        return sum((total.fraction_of(self._devices[total.id]) for total in totals), Fraction(self._reserved))

    def fits(self, pod: Pod) -> bool:
        roomy = [each for each in self._open if can_hold(each, [*self._shares[each.id], pod.wish_on(each)])]
        idle = sum(not self._shares[device.id] for device in roomy)
        enough = len(roomy) - min(idle, self._reserved) >= pod.asks[GPU]
        return enough and pod.asks["cpu"] <= self._cpus and self._is_allowed(pod, roomy[0])

    def _is_allowed(self, pod: Pod, device: Device) -> bool:
        books, wishes = self._books, [pod.wish_on(device)] * int(pod.asks[GPU])
        if quota := books.limits.quotas.get(pod.metadata.namespace):
            use = books.quota_use(pod.metadata.namespace) + quota_cost(wishes)
            if any(use[resource] > limit for resource, limit in quota.items()):
                return False
        if (queue := pod.metadata.labels.get(QUEUE, "")) not in books.limits.queues:
            return True
        wanted = sum(wish.fraction_of(device) for wish in wishes)
        return books.use_by_model(books.in_queue(queue))[device.model] + wanted <= books.limits.queues[queue]


def _rooms(books: Books) -> list[_Room]:
    return [_Room(books, books.hardware[name]) for name in sorted(books.present)]


def _waiting(books: Books) -> list[Pod]:
    return [pod for pod in books.pods.values() if not pod.node]


def _pods(books: Books) -> Iterator[str]:
    rooms = _rooms(books)
    for pod in _waiting(books):
        name = pod.metadata.name
        if GANG in pod.metadata.labels or GPU not in pod.asks:
            yield f"pod {name} is not bound: {pod.excuse or 'no reason is given'}"
        elif room := next((room for room in rooms if room.fits(pod)), None):
            yield f"pod {name} fits on {room.name} and is not bound: {pod.excuse or 'no reason is given'}"
        elif not pod.excuse:
            yield f"pod {name} waits, and no reason is given"
        if pod.status.nominated_node_name:
            yield f"pod {name} is still nominated for {pod.status.nominated_node_name}"
    for pod in books.pods.values():
        if pod.node and pod.node not in books.present:
            yield f"pod {pod.metadata.name} is on {pod.node}, and there is no such node"
        if pod.metadata.deletion_timestamp:
            yield f"pod {pod.metadata.name} is still terminating"
        for device in (device for device, _ in books.held([pod]) if device.evict):
            yield f"pod {pod.metadata.name} was not evicted from {device.id}"


def _gangs(books: Books) -> Iterator[str]:
    members = defaultdict[str, list[Pod]](list)
    for pod in books.pods.values():
        members[pod.metadata.labels.get(GANG, "")].append(pod)
    for gang in books.gangs.values():
        name, nodes = gang.metadata.name, {str(rank): node for rank, node, _ in gang.seats}
        if not gang.spec.bundles and not members[name]:
            yield f"the Gang {name} outlives its pods"
        elif gang.status.state != "CREATED":
            yield f"the Gang {name} is {gang.status.state or 'without a status'}: {gang.status.message}"
        for pod in members[name] if gang.spec.bundles else ():
            if pod.node and pod.node != nodes.get(pod.metadata.labels[BUNDLE]):
                yield f"pod {pod.metadata.name} is on {pod.node}, and its bundle is not"


def _instances(books: Books) -> Iterator[str]:
    for instance in books.instances.values():
        name, status = instance.metadata.name, instance.status
        if status.phase != "Running":
            yield f"instance {name} is {status.phase or 'without a status'}: {status.message}"
        elif not books.pods.keys() >= set(instance.seated):
            yield f"instance {name} is Running with a pod that is gone"
