"""Every family of device resources that Moorage knows, as rows of data. The defaults are those of HAMi's chart."""

from collections.abc import Iterable, Mapping
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from moorage.dialects import ascend
from moorage.dialects.hami import keys as hami
from moorage.dialects.vendors import NVIDIA, VNPU, Chip, Protocol, Template, Vendor, kind_of
from moorage.dialects.xpu import keys as xpu
from moorage.model.devices import WHOLE_CORES, Kind
from moorage.model.quotas import Measure, Meter


class Catalog(Struct, frozen=True, kw_only=True, cache_hash=True, dict=True):
    vendors: tuple[Vendor, ...]  # No two have a family or a resource in common.
    soft_vnpus: bool = False  # Whether Ascend nodes that do not say can share a chip in software.
    xpu_chips: tuple[Chip, ...] = ()

    @cached_property
    def families(self) -> Mapping[str, Vendor]:
        return {vendor.family: vendor for vendor in self.vendors}

    @property
    def nvidia(self) -> Vendor:
        return self.families[NVIDIA_ROW.family]

    @cached_property
    def kinds_by_resource(self) -> Mapping[str, Kind]:
        """The resources that count devices."""
        return {vendor.count: vendor.kind for vendor in self.vendors}

    @cached_property
    def share_resources(self) -> frozenset[str]:
        return frozenset(name for vendor in self.vendors for name in vendor.share_resources)

    @cached_property
    def meters(self) -> Mapping[str, tuple[Meter, int]]:
        """For each memory or core resource, what it measures, and how many MiB or cores one unit of it is."""
        return {
            name: ((vendor.family, measure), factor)
            for vendor in self.vendors
            for name, measure, factor in (
                (vendor.memory, Measure.MEMORY, vendor.memory_factor),
                (vendor.cores, Measure.CORES, 1),
            )
            if name
        }

    @cached_property
    def node_keys(self) -> frozenset[str]:
        """The annotations in which other plugins describe a node's devices."""
        keys = (key for vendor in self.vendors for key in (vendor.register, vendor.links, vendor.cordon) if key)
        return frozenset({hami.SOFT_NODE, *keys})

    @cached_property
    def output_keys(self) -> frozenset[str]:
        """The annotations that a scheduler writes on pods for other plugins."""
        lists = (key for vendor in self.vendors for key in (vendor.record, vendor.work_list) if key)
        runtimes = (hami.runtime_list(vendor.family) for vendor in self.vendors if vendor.chip)
        return frozenset({*hami.OUTPUTS, *xpu.OUTPUTS, *lists, *runtimes})

    @cached_property
    def _rows_by_resource(self) -> Mapping[str, int]:
        return {
            name: row for row, vendor in enumerate(self.vendors) for name in (vendor.count, *vendor.share_resources)
        }

    def vendors_of(self, resources: Iterable[str]) -> list[Vendor]:
        """Those that any of the resources belong to, in the catalog's order."""
        rows = self._rows_by_resource
        return [self.vendors[row] for row in sorted({rows[name] for name in resources if name in rows})]

    def sizes_a_share(self, resource: str) -> bool:
        """Such a resource describes a share of a device, so it is no resource of the node's."""
        return resource in self.share_resources or resource.startswith(xpu.TYPE_RESOURCE)


def _served(vendor: Vendor, stem: str, register: str) -> Vendor:
    return replace(
        vendor,
        protocol=Protocol.HAMI,
        register=f"hami.io/{register}",
        record=f"hami.io/{stem}-devices-allocated",
        work_list=f"hami.io/{stem}-devices-to-allocate",
    )


def _by_word(word: str, kind: Kind, count: str, memory: str, cores: str) -> Vendor:
    use, avoid = f"hami.io/use-{word}-uuid", f"hami.io/no-use-{word}-uuid"
    return Vendor(family=word, kind=kind, count=count, memory=memory, cores=cores, use_ids=use, avoid_ids=avoid)


def ascend_row(word: str, chip: Chip) -> Vendor:
    """HAMi's names for one chip. A native inventory gives the model as the driver does, with or without the brand."""
    name = f"huawei.com/{word}"
    row = _by_word(word, kind_of("ascend", word), name, f"{name}-memory", f"{name}-core")
    brands = ("",) if chip.name.startswith("Ascend") else ("", "Ascend", "Ascend ")
    models = frozenset({word, *(brand + chip.name for brand in brands)})
    return _served(replace(row, chip=chip, models=models), word, f"node-register-{word}")


def iluvatar_row(word: str) -> Vendor:
    name = f"iluvatar.ai/{word}"
    row = _by_word(word, Kind(f"iluvatar-{word.lower()}", "GPU"), f"{name}-vgpu", f"{name}.vMem", f"{name}.vCore")
    row = replace(row, memory_factor=256, whole_when_several=True, name_env="SOL_CONTINER_NAME")  # Spelt so.
    return _served(row, word, f"node-{word}-register")


def with_own_ascend_names(vendors: Iterable[Vendor]) -> tuple[Vendor, ...]:
    """Adds Ascend's own names. A row that already uses one comes to mean both, so it asks for any chip of the kind."""
    rows, own = [], {vendor.count: vendor for vendor in ascend.OWN_ROWS}
    for vendor in vendors:
        same = own.pop(vendor.count, None)
        rows.append(
            replace(vendor, kind=same.kind, models=frozenset(), model_label=same.model_label) if same else vendor
        )
    return (*rows, *own.values())


NVIDIA_ROW = _served(
    Vendor(
        family="NVIDIA",
        kind=NVIDIA,
        count="nvidia.com/gpu",
        memory="nvidia.com/gpumem",
        memory_percent="nvidia.com/gpumem-percentage",
        cores="nvidia.com/gpucores",
        use_models="nvidia.com/use-gputype",
        avoid_models="nvidia.com/nouse-gputype",
        use_ids="nvidia.com/use-gpuuuid",
        avoid_ids="nvidia.com/nouse-gpuuuid",
        one_numa="nvidia.com/numa-bind",
        modes="nvidia.com/vgpu-mode",
        model_label="nvidia.com/gpu.product",
        count_label="nvidia.com/gpu.count",
        replicas_label="nvidia.com/gpu.replicas",
        links="hami.io/node-nvidia-score",
        cordon="hami.io/device-cordon",
        default_count=1,
        priority="nvidia.com/priority",
    ),
    "vgpu",
    "node-nvidia-register",
)
HYGON_ROW = _served(
    Vendor(
        family="DCU",
        kind=Kind("hygon", "DCU"),
        count="hygon.com/dcunum",
        memory="hygon.com/dcumem",
        cores="hygon.com/dcucores",
        default_cores=WHOLE_CORES,
        use_models="hygon.com/use-dcutype",
        avoid_models="hygon.com/nouse-dcutype",
        use_ids="hygon.com/use-gpuuuid",
        avoid_ids="hygon.com/nouse-gpuuuid",
    ),
    "dcu",
    "node-dcu-register",
)
AMD_ROW = _served(
    Vendor(
        family="AMD",
        kind=Kind("amd", "GPU"),
        count="amd.com/gpu",
        memory="amd.com/gpumem",
        cores="amd.com/gpucores",
        default_cores=WHOLE_CORES,
        relative_cores=True,
        use_ids="amd.com/use-gpu-uuid",
        avoid_ids="amd.com/nouse-gpu-uuid",
        model_label="amd.com/gpu.product-name",
    ),
    "amd",
    "node-amd-register",
)
BIREN_ROW = _served(
    Vendor(
        family="Biren",
        kind=Kind("biren", "GPU"),
        count="birentech.com/gpu",
        slots_only=True,
        use_ids="birentech.com/use-gpuuuid",
        avoid_ids="birentech.com/nouse-gpuuuid",
    ),
    "Biren",
    "node-biren-register",
)
VASTAI_ROW = _served(
    Vendor(
        family="Vastai",
        kind=Kind("vastai", "device"),
        count="vastaitech.com/va",
        slots_only=True,
        use_ids="vastaitech.com/use-gpuuuid",
        avoid_ids="vastaitech.com/nouse-gpuuuid",
    ),
    "Vastai",
    "node-va-register",
)
XPU_ROW = Vendor(
    family="volcano-xpu",
    kind=VNPU,
    count="huawei.com/vnpu-number",
    memory="huawei.com/vnpu-memory.1Gi",
    cores="huawei.com/vnpu-cores",
    memory_factor=1024,
    default_cores=WHOLE_CORES,
    protocol=Protocol.XPU,
    register="huawei.com/node-vnpu-register",
    record="huawei.com/vnpu-ids-new",
    work_list="huawei.com/vnpu-devices-to-allocate",
)

_910A = tuple(Template(f"vir{n:02}", mib, n) for n, mib in ((2, 2184), (4, 4369), (8, 8738), (16, 17476)))
_910B2 = tuple(
    Template(f"vir{3 * n:02}_{cpus}c_{8 * n}g", 8192 * n, 3 * n, cpus) for n, cpus in ((1, 1), (2, 1), (4, 3))
)
_910B3 = (Template("vir05_1c_16g", 16384, 5, 1), Template("vir10_3c_32g", 32768, 10, 3))
_910B4 = (Template("vir05_1c_8g", 8192, 5, 1), Template("vir10_3c_16g", 16384, 10, 3))
_310P = (Template("vir01", 3072, 1, 1), Template("vir02", 6144, 2, 2), Template("vir04", 12288, 4, 4))
ASCEND_ROWS = tuple(
    ascend_row(
        word,
        Chip(
            name=name,
            allocatable_mib=allocatable,
            capacity_mib=capacity,
            ai_cores=ai_cores,
            ai_cpus=ai_cpus,
            templates=templates,
            super_pod=word == "Ascend910C",
        ),
    )
    for word, name, allocatable, capacity, ai_cores, ai_cpus, templates in (
        ("Ascend910A", "910A", 32768, 32768, 30, 0, _910A),
        ("Ascend910B2", "910B2", 65536, 65536, 24, 6, _910B2),
        ("Ascend910B3", "910B3", 65536, 65536, 20, 7, _910B3),
        ("Ascend910B4-1", "910B4-1", 65536, 65536, 20, 7, _910B3),
        ("Ascend910B4", "910B4", 32768, 32768, 20, 7, _910B4),
        ("Ascend310P", "310P3", 21527, 24576, 8, 7, _310P),
        ("Ascend910C", "Ascend910", 65536, 65536, 20, 7, _910B3),
    )
)
ILUVATAR_ROWS = tuple(map(iluvatar_row, ("MR-V100", "MR-V50", "BI-V150", "BI-V100")))

_XPU_310P = (("vir01", 1, 1), ("vir02_1c", 2, 1), ("vir02", 2, 2), ("vir04_3c", 4, 3), ("vir04", 4, 4))
_XPU_CHIPS = (
    Chip(name="310P3", ai_cores=8, ai_cpus=7, templates=tuple(Template(name, 0, *units) for name, *units in _XPU_310P)),
    Chip(name="910B4", ai_cores=20, ai_cpus=7, templates=_910B4),
)

DEFAULT_CATALOG = Catalog(
    vendors=with_own_ascend_names(
        (NVIDIA_ROW, *ASCEND_ROWS, HYGON_ROW, *ILUVATAR_ROWS, AMD_ROW, BIREN_ROW, VASTAI_ROW, XPU_ROW)
    ),
    xpu_chips=_XPU_CHIPS,
)
