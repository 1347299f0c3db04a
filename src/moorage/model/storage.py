"""Claims, the volumes that can serve them, and the ways in which more are made."""

from collections.abc import Mapping

from msgspec import Struct

from moorage.model.rules import NODE_NAME_KEY, Operator, Requirement
from moorage.model.volumes import Volume

Terms = tuple[tuple[Requirement, ...], ...]  # A set of nodes: those for which one term holds whole.
EVERYWHERE: Terms = ((Requirement(NODE_NAME_KEY, Operator.EXISTS),),)


class Wish(Struct, frozen=True, kw_only=True, cache_hash=True):
    """What a claim asks of a volume."""

    storage_class: str
    size_bytes: int
    access_modes: frozenset[str]
    form: tuple[str, str]  # The volume mode and the attributes class. A volume's must be the same.
    selector: tuple[Requirement, ...]


class Claim(Struct, frozen=True, kw_only=True):
    key: str  # namespace/name
    uid: str
    version: str
    wish: Wish
    volume: str
    bound: bool  # A claim may name its volume before that is so.
    selected_node: str
    controller: str  # A uid.
    lost: bool
    deleting: bool


class PersistentVolume(Struct, frozen=True, kw_only=True):
    name: str
    version: str
    storage_class: str
    size_bytes: int
    access_modes: frozenset[str]
    form: tuple[str, str]
    labels: Mapping[str, str]
    reach: Terms
    zones: tuple[Terms, ...]  # What each of its zone and region labels allows.
    attachment: Volume | None  # What it counts as against an attach limit.
    claim: str  # The key of the claim that it is kept for.
    claim_uid: str
    available: bool
    deleting: bool

    @property
    def free(self) -> bool:
        return self.available and not (self.claim or self.deleting)

    @property
    def host(self) -> str:
        """The name of the one machine that can reach it, if it is a local volume."""
        match self.reach:
            case [[Requirement("kubernetes.io/hostname", Operator.IN, [host])]]:
                return host
        return ""

    def could_hold(self, wish: Wish) -> bool:
        alike = (self.storage_class, self.form) == (wish.storage_class, wish.form)
        return alike and self.size_bytes >= wish.size_bytes and not self.deleting

    def suits(self, wish: Wish) -> bool:
        selected = all(test.accepts(self.labels.get(test.key)) for test in wish.selector)
        return selected and self.could_hold(wish) and wish.access_modes <= self.access_modes


class StorageClass(Struct, frozen=True, kw_only=True):
    provisioner: str  # Empty if it makes no volumes.
    driver: str  # Whose attach limit those count against.
    waits_for_pod: bool
    reach: Terms


class Capacity(Struct, frozen=True, kw_only=True):
    """The largest volume of a class that a driver can make for some nodes."""

    storage_class: str
    size_bytes: int
    reach: Terms


class Attachment(Struct, frozen=True, kw_only=True):
    node: str
    volume: str


class ClaimMount(Struct, frozen=True):
    key: str
    ephemeral: bool = False


class DiskMount(Struct, frozen=True):
    """A disk that a pod names itself. Two pods on one node cannot have it, unless both are `sharing`."""

    name: str
    sharing: bool


class Mounts(Struct, frozen=True):
    """Those of a pod's volumes that bear on where it goes."""

    claims: tuple[ClaimMount, ...] = ()
    disks: tuple[DiskMount, ...] = ()
    attachments: tuple[Volume, ...] = ()
    problem: str = ""  # Why the rest cannot be read.
