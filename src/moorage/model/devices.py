"""Accelerators, what containers ask of them, and what they are granted."""

from enum import Enum

from msgspec import Struct

from moorage.model.partitions import Partition, Partitioning

WHOLE_CORES = 100
MAX_DEVICES = 1024  # On one node.
MAX_MEMORY_MIB = 2**24  # On one device.


class Kind(Struct, frozen=True, order=True, cache_hash=True):
    """A family of devices that can stand in for one another, such as one vendor's GPUs."""

    name: str
    noun: str  # What messages call one: "GPU".


class Device(Struct, frozen=True, kw_only=True, gc=False):
    id: str
    index: int
    kind: Kind
    model: str
    memory_mib: int
    slots: int  # How many containers may share it.
    cores: int = WHOLE_CORES
    numa: int = 0
    healthy: bool = True
    # Known only as one of a count. The kubelet picks such devices, so they are given whole and never named.
    anonymous: bool = False
    closed: str = ""  # Why it takes no new work, though it is healthy: "is cordoned".
    evict: bool = False  # Its pods must leave, for the reason in `closed`.
    networked: bool = True  # It can serve a gang that spans nodes.
    dedicated: bool = False  # It is given only whole.
    enforced: bool = False  # Something on its node holds each container to its share. Placement does not care.
    mode: str = ""  # How its plugin shares it. With none it suits every ask.
    partitioning: Partitioning | None = None
    numbered: bool = False  # Each share of it takes the lowest number that is free.
    plugin: str = ""  # Who hands it to containers, if not Moorage. Only the dialects read this.


class DeviceSelector(Struct, frozen=True, kw_only=True, cache_hash=True):
    """Which devices will do. An empty field constrains nothing."""

    models: frozenset[str] = frozenset()  # Exact names.
    model_words: frozenset[str] = frozenset()  # Lower-case text, one of which the name must contain.
    barred_model_words: frozenset[str] = frozenset()
    barred_builds: frozenset[tuple[str, int]] = frozenset()  # Exact model names, each with a size in MiB.
    modes: frozenset[str] = frozenset()
    ids: frozenset[str] = frozenset()
    barred_ids: frozenset[str] = frozenset()
    networked: bool = False  # Only those that can serve a gang that spans nodes.

    def accepts(self, model: str) -> bool:
        if self.models and model not in self.models:
            return False
        if not (self.model_words or self.barred_model_words):
            return True
        lowered = model.lower()
        if self.model_words and not any(word in lowered for word in self.model_words):
            return False
        return not any(word in lowered for word in self.barred_model_words)

    def accepts_mode(self, mode: str) -> bool:
        return not (mode and self.modes) or mode in self.modes

    def accepts_id(self, id: str) -> bool:
        return (not self.ids or id in self.ids) and id not in self.barred_ids

    @property
    def names_devices(self) -> bool:
        return bool(self.ids or self.barred_ids)


ANY_DEVICE = DeviceSelector()


class Role(Enum):
    """When a container runs, which decides whose shares add up."""

    INIT = "init"  # Alone but for earlier sidecars, before the apps.
    SIDECAR = "sidecar"  # From its turn among the init containers to the end.
    APP = "app"


class Ask(Struct, frozen=True, kw_only=True, cache_hash=True):
    """One container's wish for `count` distinct devices. Memory and cores apply to each."""

    container: str = "main"
    role: Role = Role.APP
    kind: Kind
    count: int = 1
    memory_mib: int = 0  # 0 leaves the size to `memory_percent`.
    memory_percent: int = 100
    cores: int = 0  # 0 reserves none; WHOLE_CORES asks for the device alone.
    selector: DeviceSelector = ANY_DEVICE
    family: str = ""  # The set of resource names that it was asked by. Quotas go by this.
    relative_cores: bool = False  # `cores` is a percentage of the device's, not an amount of them.
    sole: bool = False  # It wants each device alone, whatever its cores.
    one_numa: bool = False  # Its devices must share a NUMA node.
    sharing: str = ""  # Only shares that agree on this may be on one device.
    partitioned: bool = False  # It wants a partition even of a device that can be shared otherwise.
    generous: bool = False  # Of the profiles that tie in their first unit, it wants the last and not the first.

    def memory_on(self, device_mib: int) -> int:
        # Never 0: the libraries that enforce a limit read 0 as unlimited.
        return self.memory_mib or max(1, device_mib * self.memory_percent // 100)

    def cores_on(self, device_cores: int) -> int:
        cores = self.cores
        if self.relative_cores and cores:
            return max(1, device_cores * min(cores, WHOLE_CORES) // WHOLE_CORES)
        return cores if cores < WHOLE_CORES else min(cores, device_cores)

    @property
    def alone(self) -> bool:
        """Whether it takes each of its devices alone, however many cores they have."""
        return self.sole or self.cores >= WHOLE_CORES

    @property
    def wants_whole(self) -> bool:
        return not self.memory_mib and self.memory_percent == 100


class Share(Struct, frozen=True, gc=False):
    """One container's part of one device."""

    device: str
    memory_mib: int
    cores: int
    sole: bool = False  # Nothing else may be on the device.
    sharing: str = ""
    partition: Partition | None = None
    number: int | None = None


class Grant(Struct, frozen=True, gc=False):
    """The devices that one container may use."""

    container: str
    role: Role
    shares: tuple[Share, ...]
    family: str = ""  # As in its ask. A container has a grant for each.
