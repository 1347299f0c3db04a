"""The auditor's own reading of Kubernetes' objects and of Moorage's published formats."""

from fractions import Fraction
from functools import cached_property

import msgspec
from msgspec import Struct, field

GPU, MEMORY, PERCENTAGE, CORES = (f"nvidia.com/{name}" for name in ("gpu", "gpumem", "gpumem-percentage", "gpucores"))
GRANT, INVENTORY = "moorage.dev/grant", "moorage.dev/devices"
GANG, GANG_SIZE, TOPOLOGY = "moorage.dev/gang", "moorage.dev/gang-size", "moorage.dev/topology"
BUNDLE, QUEUE = "moorage.dev/bundle", "moorage.dev/queue"
ALL_CORES = 100

_SUFFIXES = {"k": 10**3, "M": 10**6, "Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40}


def amount(quantity: str) -> Fraction:
    if quantity.endswith("m"):
        return Fraction(quantity[:-1]) / 1000
    digits = quantity.rstrip("".join(_SUFFIXES))
    return Fraction(digits) * _SUFFIXES.get(quantity[len(digits) :], 1)


class _Wire(Struct, rename="camel", dict=True):
    pass


class Metadata(_Wire):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    deletion_timestamp: str = ""


class Object(_Wire):
    metadata: Metadata


class Device(_Wire):
    id: str
    model: str
    memory_mib: int = field(name="memoryMiB")
    slots: int
    healthy: bool
    closed: str = ""
    evict: bool = False


class _Inventory(_Wire):
    devices: list[Device]


class _NodeStatus(_Wire):
    allocatable: dict[str, str]


class Node(Object):
    status: _NodeStatus

    @cached_property
    def devices(self) -> dict[str, Device]:
        inventory = msgspec.json.decode(self.metadata.annotations[INVENTORY], type=_Inventory)
        return {device.id: device for device in inventory.devices}

    @cached_property
    def allocatable(self) -> dict[str, Fraction]:
        return {name: amount(quantity) for name, quantity in self.status.allocatable.items()}


class Share(_Wire):
    id: str
    memory_mib: int = field(name="memoryMiB")
    cores: int = 0

    def fraction_of(self, device: Device) -> Fraction:
        return max(Fraction(self.memory_mib, device.memory_mib), Fraction(self.cores, ALL_CORES))


class _Grant(_Wire):
    containers: dict[str, list[Share]]


class _Resources(_Wire):
    limits: dict[str, str] = {}


class _Container(_Wire):
    name: str
    resources: _Resources


class _PodSpec(_Wire):
    containers: tuple[_Container]  # The workload's pods have one.
    node_name: str = ""


class _Condition(_Wire):
    type: str
    message: str = ""


class _PodStatus(_Wire):
    phase: str = "Pending"
    nominated_node_name: str = ""
    conditions: list[_Condition] = []


class Pod(Object):
    spec: _PodSpec
    status: _PodStatus = field(default_factory=_PodStatus)

    @property
    def node(self) -> str:
        return self.spec.node_name

    @property
    def holds_room(self) -> bool:
        """A terminating pod still does."""
        return bool(self.node) and self.status.phase not in ("Succeeded", "Failed")

    @property
    def is_active(self) -> bool:
        return self.holds_room and not self.metadata.deletion_timestamp

    @property
    def gang(self) -> str:
        """Empty for a single pod, and for one in a placement group."""
        return self.metadata.labels.get(GANG, "") if GANG_SIZE in self.metadata.annotations else ""

    @property
    def excuse(self) -> str:
        return next((each.message for each in self.status.conditions if each.type == "PodScheduled"), "")

    @cached_property
    def asks(self) -> dict[str, Fraction]:
        limits = self.spec.containers[0].resources.limits
        return {name: amount(quantity) for name, quantity in limits.items()} | {"pods": Fraction(1)}

    @cached_property
    def shares(self) -> list[Share]:
        """An unreadable grant gives nothing, and so covers no request."""
        try:
            grant = msgspec.json.decode(self.metadata.annotations.get(GRANT, ""), type=_Grant)
        except msgspec.DecodeError:
            return []
        return grant.containers.get(self.spec.containers[0].name, [])

    def wish_on(self, device: Device) -> Share:
        """The least that covers its request, on each of its devices."""
        memory_mib = self.asks.get(MEMORY) or device.memory_mib * self.asks.get(PERCENTAGE, 100) // 100
        return Share(device.id, int(memory_mib), int(self.asks.get(CORES, 0)))


class _Bundle(_Wire):
    resources: dict[str, int]


class _Level(_Wire):
    key: str
    strategy: str


class _GangSpec(_Wire):
    bundles: list[_Bundle] = []
    topology: list[_Level] = []


class _GangStatus(_Wire):
    state: str = ""
    message: str = ""
    seats: list[str] = []


class Gang(Object):
    spec: _GangSpec = field(default_factory=_GangSpec)
    status: _GangStatus = field(default_factory=_GangStatus)

    @property
    def seats(self) -> list[tuple[int, str, str]]:
        """Each one's rank, node and pod. The last two may be empty."""
        parts = (f"{seat}//".split("/") for seat in self.status.seats)
        return [(int(rank), node, pod) for rank, node, pod, *_ in parts]


class _InstanceStatus(_Wire):
    phase: str = ""
    message: str = ""
    seats: list[str] = []


class Instance(Object):
    status: _InstanceStatus = field(default_factory=_InstanceStatus)

    @property
    def seated(self) -> list[str]:
        """The pods' uids, by rank."""
        return [seat.split("/")[1] for seat in self.status.seats]


class _LeaseSpec(_Wire):
    acquire_time: str | None = None


class Lease(Object):
    spec: _LeaseSpec = field(default_factory=_LeaseSpec)
