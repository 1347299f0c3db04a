"""The ways in which a node can fall short of a request."""

from enum import IntEnum, auto

from msgspec import Struct

from moorage.model.devices import Ask


class Cause(IntEnum):
    """In the order of checking: a node that fails a later check came closer."""

    CORDONED = auto()
    TAINTED = auto()
    SELECTOR = auto()
    AFFINITY = auto()
    VOLUME = auto()
    NAMESPACES_UNKNOWN = auto()
    TOPOLOGY_KEY = auto()
    UNREADABLE_POD = auto()
    UNREADABLE_INVENTORY = auto()
    TOO_FEW_DEVICES = auto()
    MODEL = auto()
    MODE = auto()
    DEVICE_ID = auto()
    NO_PROFILE = auto()
    DEVICE_COUNT = auto()
    WHOLE_ONLY = auto()
    UNACCOUNTED_DEVICES = auto()
    UNHEALTHY = auto()
    DEVICE_CLOSED = auto()
    NO_NETWORK = auto()
    CONTRADICTION = auto()
    DEVICE_TAKEN = auto()
    DEVICE_MEMORY = auto()
    DEVICE_CORES = auto()
    DEVICE_SHARED = auto()
    DEVICE_SLOTS = auto()
    SHARING = auto()
    NO_PARTITION = auto()
    NUMA = auto()
    WIRING = auto()
    CONTAINERS_TOGETHER = auto()
    SEARCH_LIMIT = auto()
    HOST_PORT = auto()
    RESOURCE = auto()
    ATTACH_LIMIT = auto()
    VOLUME_IN_USE = auto()
    VOLUME_ELSEWHERE = auto()
    POD_AFFINITY = auto()
    ANTI_AFFINITY = auto()
    REPELLED = auto()
    SPREAD = auto()
    RESERVED = auto()


class Miss(Struct, frozen=True):
    cause: Cause
    short: int = 0  # By how much, where that has a meaning.
    wanted: int = 0
    subject: str = ""  # The resource, taint, port or fault concerned.
    ask: Ask | None = None
    found: int = 0  # Devices that would have served `ask`.

    @property
    def distance(self) -> float:
        """Roughly what fraction of the request is missing. A miss that cannot be measured counts as more than all."""
        if not self.wanted:
            return 2.0
        if self.ask is None:
            return min(self.short / self.wanted, 1)
        return (self.ask.count - self.found - 1 + min(self.short / self.wanted, 1)) / self.ask.count
