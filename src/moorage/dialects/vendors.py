"""The resource names by which pods ask for each kind of device."""

import functools
import re

from msgspec import Struct

from moorage.model.devices import Kind

NVIDIA = Kind("nvidia", "GPU")
# Ascend's resource names each cover a family of chips, and a chip of one family cannot stand in for another's.
ASCEND_910 = Kind("ascend-910", "NPU")
ASCEND_310P = Kind("ascend-310p", "NPU")
ASCEND_310 = Kind("ascend-310", "NPU")


class Vendor(Struct, frozen=True, kw_only=True):
    """One set of resource names. Without the names that size a share, it asks for whole devices."""

    kind: Kind
    count: str
    model_label: str  # The node label that gives the model where there is no inventory.
    # Node labels that say how many devices there are, and how many times the vendor's own plugin offers each.
    count_label: str = ""
    replicas_label: str = ""
    memory: str = ""
    memory_percent: str = ""
    cores: str = ""
    # Pod annotations that list words to look for in a model's name.
    use_models: str = ""
    avoid_models: str = ""


_ASCEND_CHIP_LABEL = "node.kubernetes.io/npu.chip.name"

VENDORS = (
    Vendor(
        kind=NVIDIA,
        count="nvidia.com/gpu",
        model_label="nvidia.com/gpu.product",
        count_label="nvidia.com/gpu.count",
        replicas_label="nvidia.com/gpu.replicas",
        memory="nvidia.com/gpumem",
        memory_percent="nvidia.com/gpumem-percentage",
        cores="nvidia.com/gpucores",
        use_models="nvidia.com/use-gputype",
        avoid_models="nvidia.com/nouse-gputype",
    ),
    Vendor(kind=ASCEND_910, count="huawei.com/Ascend910", model_label=_ASCEND_CHIP_LABEL),
    Vendor(kind=ASCEND_310P, count="huawei.com/Ascend310P", model_label=_ASCEND_CHIP_LABEL),
    Vendor(kind=ASCEND_310, count="huawei.com/Ascend310", model_label=_ASCEND_CHIP_LABEL),
)

# These size a share of a device. No node lists them as allocatable.
SHARE_RESOURCES = frozenset(name for v in VENDORS for name in (v.memory, v.memory_percent, v.cores) if name)

# Inventory vendor, a pattern in the model's name, and the kind. The first match wins.
_KINDS = (
    (("nvidia",), "", NVIDIA),
    (("ascend", "huawei"), "310P|^I2", ASCEND_310P),
    (("ascend", "huawei"), "310", ASCEND_310),
    (("ascend", "huawei"), r"910|^A2G\d", ASCEND_910),
)


@functools.lru_cache(maxsize=256)
def kind_of(vendor: str, model: str) -> Kind:
    """A device that is not in the table is still listed, though no pod can ask for it."""
    for vendors, pattern, kind in _KINDS:
        if vendor.lower() in vendors and re.search(pattern, model, re.IGNORECASE):
            return kind
    return Kind(vendor, "device")
