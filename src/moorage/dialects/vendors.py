"""The resource names by which pods ask for each kind of device."""

from msgspec import Struct

from moorage.model.devices import Kind

NVIDIA = Kind("nvidia", "GPU")


class Vendor(Struct, frozen=True, kw_only=True):
    kind: Kind
    count: str
    memory: str
    memory_percent: str
    cores: str
    # Pod annotations that list words to look for in a model's name.
    use_models: str
    avoid_models: str


VENDORS = (
    Vendor(
        kind=NVIDIA,
        count="nvidia.com/gpu",
        memory="nvidia.com/gpumem",
        memory_percent="nvidia.com/gpumem-percentage",
        cores="nvidia.com/gpucores",
        use_models="nvidia.com/use-gputype",
        avoid_models="nvidia.com/nouse-gputype",
    ),
)

# These size a share of a device. No node lists them as allocatable.
SHARE_RESOURCES = frozenset(name for v in VENDORS for name in (v.memory, v.memory_percent, v.cores))
_KINDS = {vendor.kind.name: vendor.kind for vendor in VENDORS}


def kind_named(name: str) -> Kind:
    """A vendor that is not in the table still has its devices listed, though no pod can ask for them."""
    return _KINDS.get(name.lower()) or Kind(name, "device")
