"""What a pod needs, and what it holds once it has a node."""

from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from moorage.model.devices import Ask, Grant, Kind
from moorage.model.presence import Presence
from moorage.model.quotas import Account
from moorage.model.rules import NO_RULES, HostPort, NodeRules
from moorage.model.volumes import Volume

Amounts = tuple[tuple[str, int], ...]  # Resource name and amount, sorted by name, with no zeros.


class Policy(StrEnum):
    PRICED = "priced"  # Where the least future work is lost.
    BINPACK = "binpack"  # The fullest node and device.
    SPREAD = "spread"  # The emptiest node and device.


class DeviceKey(StrEnum):
    BINPACK = "binpack"  # The fullest device.
    SPREAD = "spread"  # The emptiest.
    NUMA = "numa"  # That of the highest NUMA node.
    FEWEST_TENANTS = "fewest-tenants"
    LINKS = "links"  # The best-linked set. It comes before the other keys, wherever it stands.


class DevicePolicy(Struct, frozen=True, cache_hash=True):
    """The order in which a node's devices are tried, in place of the one that goes with the node policy."""

    keys: tuple[DeviceKey, ...] = ()  # Empty leaves them to the cluster.
    weights: tuple[int, int, int] = (1, 1, 1)  # Of slots, cores and memory in a device's fullness.


class Request(Struct, frozen=True, kw_only=True, cache_hash=True):
    """Everything that decides where a pod goes. Pods with equal requests are interchangeable."""

    resources: Amounts = ()
    asks: tuple[Ask, ...] = ()  # In start order: init containers and sidecars, then apps.
    rules: NodeRules = NO_RULES
    ports: tuple[HostPort, ...] = ()
    volumes: tuple[Volume, ...] = ()
    policy: Policy | None = None  # None takes the cluster's.
    device_policy: DevicePolicy | None = None
    presence: Presence | None = None

    @property
    def minds_others(self) -> bool:
        """Whether pods on one node can decide if it may go to another."""
        return self.presence is not None or (bool(self.volumes) and any(v.sole or v.unbound for v in self.volumes))

    def anonymous(self) -> "Request":
        """What it has in common with any pod of its shape."""
        if not (self.presence or self.volumes or self.rules.volumes):
            return self
        return replace(self, presence=None, volumes=(), rules=replace(self.rules, volumes=()))


class Booking(Struct, frozen=True, kw_only=True, gc=False):
    """What one pod holds on one node."""

    node: str
    resources: Amounts = ()
    ports: tuple[HostPort, ...] = ()
    volumes: tuple[Volume, ...] = ()
    presence: Presence | None = None
    grants: tuple[Grant, ...] = ()  # In start order.
    # Devices that it holds with no record of which. On a node that names its devices, this closes the whole kind.
    unnamed: tuple[tuple[Kind, int], ...] = ()
    # Which pod this is and what is wrong with its record. Set only when something is.
    doubt: str = ""
    closes_node: bool = False  # Even its resources are unknown.
    account: Account | None = None  # Whose quotas it counts against.
    resident: bool = False  # It stays for as long as its node does, like a DaemonSet's pod.
    holder: str = ""  # The gang that it is kept for, if it is no pod's.
    claim: bool = False  # Kept as it comes free, so it may overlap the others.
    rest_of: "tuple[Booking, ...]" = ()  # If it is what a bundle's pods leave: the bundle, and then those pods.
