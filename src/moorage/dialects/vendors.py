"""The kinds of device, and the shape of a row in the catalog."""

import functools
import re
from enum import Enum

from msgspec import Struct

from moorage.model.devices import Kind

NVIDIA = Kind("nvidia", "GPU")
# Ascend's resource names each cover a family of chips, and a chip of one family cannot stand in for another's.
ASCEND_910 = Kind("ascend-910", "NPU")
ASCEND_310P = Kind("ascend-310p", "NPU")
ASCEND_310 = Kind("ascend-310", "NPU")
ASCEND_950 = Kind("ascend-950", "NPU")
VIRTUAL_NOUN = "vNPU"
VNPU = Kind("vnpu", "NPU")  # Whatever volcano-xpu's plugin serves.


class Protocol(Enum):
    """Whose annotations a device plugin speaks."""

    NONE = "none"
    HAMI = "hami"
    XPU = "xpu"


class Template(Struct, frozen=True):
    """One size of virtual NPU."""

    name: str
    memory_mib: int
    ai_cores: int = 0
    ai_cpus: int = 0


class Chip(Struct, frozen=True, kw_only=True, cache_hash=True):
    """One model of Ascend chip, and how it can be cut."""

    name: str
    allocatable_mib: int = 0
    capacity_mib: int = 0
    ai_cores: int = 0
    ai_cpus: int = 0
    templates: tuple[Template, ...] = ()  # Smallest first.
    super_pod: bool = False  # It is given only in pairs.

    def template_for(self, memory_mib: int) -> Template | None:
        return next((template for template in self.templates if template.memory_mib >= memory_mib), None)

    def round_memory(self, memory_mib: int) -> int | None:
        """That of the smallest template that holds it, or else of the whole chip. None if the chip is too small."""
        if template := self.template_for(memory_mib):
            return template.memory_mib
        return self.allocatable_mib if memory_mib <= self.capacity_mib else None

    def round_count(self, count: int) -> int | None:
        """None for a count that the chip is never given in."""
        if not self.super_pod or count % 2 == 0:
            return count
        return 2 if count == 1 else None


class Vendor(Struct, frozen=True, kw_only=True, cache_hash=True):
    """One family of resource names. Without the names that size a share, it asks for whole devices."""

    family: str  # Unique. For HAMi's vendors it is the word in their device lists.
    kind: Kind
    models: frozenset[str] = frozenset()  # The only ones of the kind that these names ask for.
    chip: Chip | None = None

    count: str
    memory: str = ""
    memory_percent: str = ""
    cores: str = ""
    memory_factor: int = 1  # MiB in one unit of `memory`.
    default_memory_mib: int = 0
    default_cores: int = 0
    relative_cores: bool = False  # Cores are asked for as a percentage, and booked as compute units.
    whole_when_several: bool = False  # Several devices come with all their cores, which `cores` gives as a total.
    slots_only: bool = False  # Its shares have no size.

    # Pod annotations. The first two list words to look for in a model's name.
    use_models: str = ""
    avoid_models: str = ""
    use_ids: str = ""
    avoid_ids: str = ""
    one_numa: str = ""
    modes: str = ""

    # The vendor's own plugin offers a plain count of whole devices, if there is a label to give their model.
    model_label: str = ""
    # Node labels that say how many devices there are, and how many times that plugin offers each.
    count_label: str = ""
    replicas_label: str = ""

    protocol: Protocol = Protocol.NONE
    register: str = ""  # Node annotations.
    links: str = ""
    cordon: str = ""
    record: str = ""  # Pod annotations: the list that lasts, and the one that the plugin consumes.
    work_list: str = ""

    # Only admission reads these.
    default_count: int = 0  # For a container that sizes a share and gives no count. 0 adds none.
    priority: str = ""  # A resource.
    core_policy: str = "default"  # Or "force" or "disable".
    runtime_class: str = ""
    overwrite_env: bool = False
    name_env: str = ""  # The variable that tells a container its own name.

    @property
    def share_resources(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.memory, self.memory_percent, self.cores, self.priority)))


# Inventory vendor, a pattern in the model's name, and the kind. The first match wins.
_KINDS = (
    (("nvidia",), "", NVIDIA),
    (("ascend", "huawei"), "310P|^I2", ASCEND_310P),
    (("ascend", "huawei"), "310", ASCEND_310),
    (("ascend", "huawei"), r"910|^A2G\d", ASCEND_910),
    (("ascend", "huawei"), "^(Ascend ?)?950", ASCEND_950),
)
# A card of a mixed node, or a vNPU that an administrator made. Each has a resource, and so a kind, of its own.
_ASCEND_VARIANT = re.compile(r"Ascend(310P-(?:V|VPro|IPro)|(?P<virtual>(?:310P|910)-\d+c(?:\.\w+)*))")


def is_ascend(kind: Kind) -> bool:
    return kind.name.startswith("ascend-")


@functools.lru_cache(maxsize=256)
def kind_of(vendor: str, model: str) -> Kind:
    """A device that is not in the table is still listed, though no pod can ask for it."""
    if vendor.lower() in ("ascend", "huawei") and (variant := _ASCEND_VARIANT.fullmatch(model)):
        return Kind(f"ascend-{variant[1].lower()}", VIRTUAL_NOUN if variant["virtual"] else "NPU")
    for vendors, pattern, kind in _KINDS:
        if vendor.lower() in vendors and re.search(pattern, model, re.IGNORECASE):
            return kind
    return Kind(vendor, "device")
