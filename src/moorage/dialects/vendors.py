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


VENDORS = (
    Vendor(
        kind=NVIDIA,
        count="nvidia.com/gpu",
        memory="nvidia.com/gpumem",
        memory_percent="nvidia.com/gpumem-percentage",
        cores="nvidia.com/gpucores",
    ),
)
