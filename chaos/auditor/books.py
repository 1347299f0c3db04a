"""What the auditor knows of the cluster, and sums over it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from fractions import Fraction

from msgspec import Struct

from chaos.auditor.objects import ALL_CORES, CORES, MEMORY, QUEUE, Device, Gang, Instance, Node, Pod, Share


class Limits(Struct, frozen=True):
    """They never change during a run."""

    quotas: Mapping[str, Mapping[str, int]] = {}  # By namespace, then by resource.
    queues: Mapping[str, int] = {}  # Devices of each model.


class Books:
    """Pods, gangs and instances go by uid, and nodes by name."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.pods: dict[str, Pod] = {}
        self.gangs: dict[str, Gang] = {}
        self.instances: dict[str, Instance] = {}
        # Two watches are never in step. So a node's hardware is kept when it is deleted, and a pod is judged
        # against that, whenever it is known: it is the same each time that the node returns.
        self.hardware: dict[str, Node] = {}
        self.present: set[str] = set()
        self._tenants: defaultdict[str, dict[str, Pod]] = defaultdict(dict)

    def put(self, pod: Pod) -> None:
        self.drop(pod)
        self.pods[pod.metadata.uid] = pod
        if pod.holds_room:
            self._tenants[pod.node][pod.metadata.uid] = pod

    def drop(self, pod: Pod) -> None:
        if old := self.pods.pop(pod.metadata.uid, None):
            self._tenants[old.node].pop(old.metadata.uid, None)

    def tenants(self, node: str) -> list[Pod]:
        return list(self._tenants[node].values())

    def held(self, pods: Iterable[Pod]) -> Iterator[tuple[Device, Share]]:
        """Their shares of devices that are known."""
        for pod in pods:
            if pod.holds_room and (node := self.hardware.get(pod.node)):
                yield from ((node.devices[share.id], share) for share in pod.shares if share.id in node.devices)

    def quota_use(self, namespace: str) -> Counter[str]:
        pods = (pod for pod in self.pods.values() if pod.metadata.namespace == namespace and pod.holds_room)
        return quota_cost([share for pod in pods for share in pod.shares])

    def in_queue(self, queue: str) -> list[Pod]:
        return [pod for pod in self.pods.values() if pod.metadata.labels.get(QUEUE) == queue]

    def use_by_model(self, pods: Iterable[Pod]) -> defaultdict[str, Fraction]:
        use = defaultdict[str, Fraction](Fraction)
        for device, share in self.held(pods):
            use[device.model] += share.fraction_of(device)
        return use

    def fullness(self) -> float:
        """The part of all devices that some pod uses."""
        used = sum(len({share.id for pod in self.tenants(node) for share in pod.shares}) for node in self.present)
        return used / max(1, sum(len(self.hardware[node].devices) for node in self.present))


def quota_cost(shares: list[Share]) -> Counter[str]:
    return Counter({MEMORY: sum(share.memory_mib for share in shares), CORES: sum(share.cores for share in shares)})


def can_hold(device: Device, shares: list[Share]) -> bool:
    cores = [share.cores for share in shares]
    return (
        sum(share.memory_mib for share in shares) <= device.memory_mib
        and sum(cores) <= ALL_CORES
        and len(shares) <= (1 if ALL_CORES in cores else device.slots)
    )
