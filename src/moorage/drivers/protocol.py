"""What the agent needs of a driver. Calls may block, hang or crash, so it makes them in a child process."""

from collections.abc import Callable, Sequence
from typing import Protocol

from msgspec import Struct

from moorage.model.errors import MoorageError
from moorage.model.health import Checkup, Signal
from moorage.model.partitions import Partition, Partitioning


class DriverError(MoorageError):
    """A call failed. The text names the call and the cause."""


class DriverMissing(DriverError):
    """The vendor's library is not on this machine."""


class PartlyWatching(DriverError):
    """Only some events are subscribed to, and those do arrive. Watching again tries for the rest."""


class Record(Struct, frozen=True, kw_only=True, rename="camel", forbid_unknown_fields=True):
    """These cross the process boundary, and are what a simulated driver's file holds."""


class Found(Record, frozen=True, kw_only=True):
    """One device."""

    id: str  # The same after a reboot, and whichever other devices are present.
    index: int  # The number in its device node's name.
    model: str
    memory_mib: int
    numa: int = 0
    ring: int | None = None
    module: int | None = None
    partitioning: Partitioning | None = None
    ip: str = ""
    reset_group: str = ""  # Devices that agree on this are reset together. Empty is alone.
    # Ascend.
    logic_id: int | None = None
    product: str = ""
    die_id: str = ""
    super_device_id: int | None = None
    ai_cores: int = 0
    card: int | None = None  # Unknown on A5.


class Instance(Record, frozen=True, kw_only=True):
    """A partition that exists on a device."""

    device: str
    partition: Partition
    handle: str  # What a container is given to name it: a MIG UUID, or a vNPU's number.
    memory_mib: int = 0
    nodes: tuple[str, ...] = ()  # The device nodes that it needs, relative to /dev.
    group: int | None = None  # A vNPU's virtual function group.


class Survey(Record, frozen=True, kw_only=True):
    """A node's devices of one vendor."""

    vendor: str  # "nvidia" or "ascend".
    driver_version: str = ""
    devices: tuple[Found, ...] = ()
    problems: tuple[str, ...] = ()  # One for each device that does not answer, and so is not listed.
    links: tuple[tuple[int, ...], ...] = ()  # Pair scores, in the order of `devices`.
    counts: tuple[int, ...] = ()  # How many one container may have. Empty allows any number.
    instances: tuple[Instance, ...] = ()  # Whoever made them.
    clique: str = ""
    # Ascend.
    family: str = ""  # Such as Ascend910B.
    board_id: int | None = None
    mainboard_id: int | None = None
    super_pod: int | None = None  # This and the next three: -1 if the driver says there is none, None if unread.
    super_pod_type: int | None = None
    rack: int | None = None
    server_index: int | None = None


class ProcessUse(Record, frozen=True, kw_only=True):
    pid: int
    memory_bytes: int | None = None
    utilisation: int | None = None  # Percent.


class Reading(Record, frozen=True, kw_only=True):
    """What cannot be read is None, never zero."""

    device: str
    memory_bytes: int | None = None
    utilisation: int | None = None
    celsius: float | None = None
    watts: float | None = None
    processes: tuple[ProcessUse, ...] = ()


class Driver(Protocol):
    """Making one loads and initialises the library. Every failure is a DriverError."""

    def survey(self) -> Survey:
        """Changes nothing. One device that fails does not hide the others."""

    def readings(self) -> tuple[Reading, ...]: ...

    def create(self, device: str, partition: Partition) -> Instance:
        """All or nothing."""

    def destroy(self, instance: Instance) -> None:
        """One that is gone already is no error."""

    def separate_dies(self, separate: bool) -> None:
        """Let the dies of a module go to different containers, or not. Most drivers have nothing to do."""


class Medic(Protocol):
    """What a driver also does for health."""

    def checkups(self) -> tuple[Checkup, ...]:
        """Changes nothing. It covers the devices that this driver has found before and that no longer answer, too."""

    def watch(self, tell: Callable[[Signal], None]) -> None:
        """Subscribe to events and return. `tell` may be called from any thread, for as long as the process lives."""

    def reset(self, devices: Sequence[str], faulty: str) -> None:
        """Reset one whole group, and wait for it to boot: 333 seconds at worst. It gets a process of its own."""
