"""What a pod needs, and what it holds once it has a node."""

from enum import StrEnum

from msgspec import Struct

from moorage.model.devices import Ask, Grant, Kind
from moorage.model.rules import NO_RULES, HostPort, NodeRules

Amounts = tuple[tuple[str, int], ...]  # Resource name and amount, sorted by name, with no zeros.


class Policy(StrEnum):
    PRICED = "priced"  # Where the least future work is lost.
    BINPACK = "binpack"  # The fullest node and device.
    SPREAD = "spread"  # The emptiest node and device.


class Request(Struct, frozen=True, kw_only=True, cache_hash=True):
    """Everything that decides where a pod goes. Pods with equal requests are interchangeable."""

    resources: Amounts = ()
    asks: tuple[Ask, ...] = ()  # In start order: init containers and sidecars, then apps.
    rules: NodeRules = NO_RULES
    ports: tuple[HostPort, ...] = ()
    policy: Policy | None = None  # None takes the cluster's.


class Booking(Struct, frozen=True, kw_only=True, gc=False):
    """What one pod holds on one node."""

    node: str
    resources: Amounts = ()
    ports: tuple[HostPort, ...] = ()
    grants: tuple[Grant, ...] = ()  # In start order.
    # Devices that it holds with no record of which. On a node that names its devices, this closes the whole kind.
    unnamed: tuple[tuple[Kind, int], ...] = ()
    # Which pod this is and what is wrong with its record. Set only when something is.
    doubt: str = ""
    closes_node: bool = False  # Even its resources are unknown.
    resident: bool = False  # It stays for as long as its node does, like a DaemonSet's pod.
    holder: str = ""  # The gang that it is kept for, if it is no pod's.
    claim: bool = False  # Kept as it comes free, so it may overlap the others.
