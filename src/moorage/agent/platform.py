"""All that the agent does differently for each vendor, apart from talking to its driver."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from moorage.agent.outfits import Outfit, Standing
from moorage.dialects.native import DeviceRecord
from moorage.drivers.protocol import Found, Instance, Survey
from moorage.model.devices import Share
from moorage.model.partitions import Partitioning


class Host(Struct, frozen=True, kw_only=True):
    """The agent sees these at the same paths as the container runtime does."""

    dev: Path = Path("/dev")
    state: Path = Path("/var/lib/moorage")
    cdi: bool = False  # Whether outfits go by CDI, and so can set variables and run hooks.


class Sharing(Struct, frozen=True, kw_only=True):
    """How the operator wants one device offered."""

    slots: int = 10
    dedicated: bool = False  # Only ever given whole.
    memory_scaling: float = 1
    core_scaling: float = 1


class Listing(Struct, frozen=True):
    """One entry of the inventory, and the resources by which pods may ask for it."""

    record: DeviceRecord
    resources: tuple[str, ...]
    partitioning: Partitioning | None = None  # The agent names it in the record.


class Held(Struct, frozen=True, kw_only=True):
    """One share of a container's grant, on the real device."""

    share: Share
    listing: Listing
    found: Found
    sharing: Sharing
    instance: Instance | None = None

    @property
    def whole(self) -> bool:
        return self.share.memory_mib >= self.listing.record.memory_mib and not 0 < self.share.cores < 100


class Tenant(Struct, frozen=True, kw_only=True):
    namespace: str
    pod: str
    uid: str
    container: str
    host_ip: str = ""
    annotations: Mapping[str, str] = {}
    env: Mapping[str, str] = {}  # The plain values in the container's spec.
    wired: Mapping[str, str] = {}  # Its other variables, each with the annotation that it comes from, or else "".


class Platform(Protocol):
    """Made from the vendor's section of the settings and a Host. Its methods are quick, and only read files."""

    def listings(self, survey: Survey, found: Found, sharing: Sharing, foreign: Sequence[Instance]) -> list[Listing]:
        """How a device is offered. `foreign` are its partitions that Moorage did not make.

        A listing that stands for one of those has the id `instance_id(instance)`.
        """

    def labels(self, survey: Survey) -> dict[str, str | None]:
        """Every node label that it ever sets, with None for those that must not be there now."""

    def annotations(self, survey: Survey) -> dict[str, str | None]: ...

    def separates_dies(self, survey: Survey, sharing: Sequence[Sharing]) -> bool: ...

    def standing(self, survey: Survey) -> Standing: ...

    def outfit(self, survey: Survey, tenant: Tenant, held: Sequence[Held]) -> Outfit:
        """Raises Refusal. It may make directories and files of its own under Host.state."""

    def pod_annotations(self, survey: Survey, tenant: Tenant, held: Sequence[Held]) -> dict[str, str]:
        """What the vendor's other tools read on a pod. `held` covers all of its containers."""


def instance_id(instance: Instance) -> str:
    return f"{instance.device}-{instance.handle}"
