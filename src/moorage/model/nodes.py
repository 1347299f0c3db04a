"""A node as placement sees it."""

from collections.abc import Mapping

from msgspec import Struct

from moorage.model.devices import Device, Kind
from moorage.model.rules import Taint
from moorage.model.wiring import Wiring

# Resources are whole numbers: CPU in thousandths of a core, all others in Kubernetes' base unit (bytes for memory).
CPU = "cpu"
MEMORY = "memory"
PODS = "pods"
MIB = 2**20
MAX_AMOUNT = 2**62


class Node(Struct, frozen=True, kw_only=True):
    name: str
    allocatable: Mapping[str, int]
    devices: tuple[Device, ...] = ()
    wirings: tuple[Wiring, ...] = ()  # Only for the kinds of device whose links matter.
    kinds_by_resource: Mapping[str, Kind] = {}  # The resources that count devices.
    labels: Mapping[str, str] = {}
    taints: tuple[Taint, ...] = ()
    soft_taints: tuple[Taint, ...] = ()  # PreferNoSchedule. They keep no pod off.
    cordoned: bool = False
    device_fault: str = ""  # Why its devices are unknown, if its inventory cannot be read.
    notice: str = ""  # What its agent has to say to people.

    def wiring_of(self, kind: Kind) -> Wiring | None:
        for wiring in self.wirings:
            if wiring.kind == kind:
                return wiring
        return None
