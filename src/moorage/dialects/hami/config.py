"""Reads HAMi's device-config.yaml as a catalog. A section or key that is left out keeps the chart's default."""

from typing import Annotated, Any

from msgspec import Meta, Struct, field, structs

from moorage.dialects import ascend, catalog, settings
from moorage.dialects.catalog import DEFAULT_CATALOG, Catalog
from moorage.dialects.vendors import Chip, Template, Vendor, kind_of
from moorage.model.devices import MAX_DEVICES, MAX_MEMORY_MIB, WHOLE_CORES
from moorage.model.errors import InvalidInput

_FILE = "device-config.yaml"
_WORD = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,%d}[A-Za-z0-9])?"

# An extended resource, which is all that a device plugin can offer. Empty is the same as left out.
_Resource = Annotated[str, Meta(pattern=rf"^([a-z0-9][-a-z0-9.]{{0,252}}/{_WORD % 61})?\Z")]
_Word = Annotated[str, Meta(pattern=rf"^{_WORD % 41}\Z")]  # It must leave room in an annotation's name.
_MemoryMiB = Annotated[int, Meta(ge=1, le=MAX_MEMORY_MIB)]
_Units = Annotated[int, Meta(ge=0, le=2**16)]
_Factor = Annotated[int, Meta(le=MAX_MEMORY_MIB)]


class _Names(Struct, kw_only=True):
    """The fields of a section are named as those of the row that they change."""

    count: _Resource = field(name="resourceCountName", default="")


class _Sized(_Names, kw_only=True):
    memory: _Resource = field(name="resourceMemoryName", default="")
    cores: _Resource = field(name="resourceCoreName", default="")


class _Scaled(_Sized, kw_only=True):
    memory_factor: _Factor = field(name="memoryFactor", default=1)


class _Admitted(_Scaled, kw_only=True):
    runtime_class: str = field(name="runtimeClassName", default="")
    overwrite_env: bool = field(name="overwriteEnv", default=False)


class _Nvidia(_Admitted, kw_only=True):
    memory_percent: _Resource = field(name="resourceMemoryPercentageName", default="")
    priority: _Resource = field(name="resourcePriorityName", default="")
    default_memory_mib: Annotated[int, Meta(ge=0, le=MAX_MEMORY_MIB)] = field(name="defaultMemory", default=0)
    default_cores: Annotated[int, Meta(ge=0, le=WHOLE_CORES)] = field(name="defaultCores", default=0)
    default_count: Annotated[int, Meta(ge=0, le=MAX_DEVICES)] = field(name="defaultGPUNum", default=1)
    core_policy: Annotated[str, Meta(pattern="^(default|force|disable|)$")] = field(name="gpuCorePolicy", default="")


class _Iluvatar(_Sized, kw_only=True):
    word: _Word = field(name="commonWord")


class _Template(Struct):
    name: _Word
    memory: _MemoryMiB
    ai_cores: _Units = field(name="aiCore", default=0)
    ai_cpus: _Units = field(name="aiCPU", default=0)


class _Vnpu(_Admitted, kw_only=True):
    count: _Resource = field(name="resourceName", default="")
    word: _Word = field(name="commonWord")
    chip_name: str | int = field(name="chipName", default="")
    allocatable: _MemoryMiB = field(name="memoryAllocatable")
    capacity: Annotated[int, Meta(ge=0, le=MAX_MEMORY_MIB)] = field(name="memoryCapacity", default=0)
    ai_cores: _Units = field(name="aiCore", default=0)
    ai_cpus: _Units = field(name="aiCPU", default=0)
    super_pod: bool = field(name="superPod", default=False)
    templates: tuple[_Template, ...] = ()


class _Vnpus(Struct):
    soft: bool = field(name="hamiVnpuCore", default=False)
    configs: tuple[_Vnpu, ...] | None = None


class _CustomName(Struct):
    type: ascend.RenamableType
    resource: Annotated[str, Meta(pattern=rf"^[a-z0-9][-a-z0-9.]{{0,252}}/{_WORD % 61}\Z")]


class _Ascend(Struct):
    """Moorage's own section, which HAMi does not have."""

    custom_names: tuple[_CustomName, ...] = field(name="customNames", default=())


class _Config(Struct):
    nvidia: _Nvidia = field(default_factory=_Nvidia)
    hygon: _Scaled = field(default_factory=_Scaled)
    amd: _Sized = field(default_factory=_Sized)
    biren: _Names = field(default_factory=_Names)
    vastai: _Names = field(default_factory=_Names)
    iluvatars: tuple[_Iluvatar, ...] | None = None
    vnpus: _Vnpus | tuple[_Vnpu, ...] = field(default_factory=_Vnpus)  # Older releases have the list alone.
    ascend: _Ascend = field(default_factory=_Ascend)


def read_device_config(text: str | bytes) -> Catalog:
    """Raises InvalidInput, naming the key."""
    document = settings.load(text, _FILE)
    if document.keys().isdisjoint(_Config.__struct_fields__):
        raise InvalidInput(f"it has none of the sections {', '.join(_Config.__struct_fields__)}")
    config = settings.typed(document, _Config)
    vnpus, path = config.vnpus, "vnpus.configs"
    if isinstance(vnpus, tuple):
        vnpus, path = _Vnpus(configs=vnpus), "vnpus"
    rows = {"nvidia": _applied(catalog.NVIDIA_ROW, config.nvidia)}
    if vnpus.configs is None:
        rows |= {f"the default for {row.family}": row for row in catalog.ASCEND_ROWS}
    rows |= {f"{path}[{n}]": _ascend(vnpu, f"{path}[{n}]") for n, vnpu in enumerate(vnpus.configs or ())}
    rows["hygon"] = _applied(catalog.HYGON_ROW, config.hygon)
    if config.iluvatars is None:
        rows |= {f"the default for {row.family}": row for row in catalog.ILUVATAR_ROWS}
    rows |= {f"iluvatars[{n}]": _applied(catalog.iluvatar_row(s.word), s) for n, s in enumerate(config.iluvatars or ())}
    rows["amd"] = _applied(catalog.AMD_ROW, config.amd)
    rows["biren"] = _applied(catalog.BIREN_ROW, config.biren)
    rows["vastai"] = _applied(catalog.VASTAI_ROW, config.vastai)
    rows["volcano-xpu"] = catalog.XPU_ROW
    _check_apart(rows)
    vendors = catalog.with_own_ascend_names(rows.values())
    vendors += tuple(ascend.custom_row(name.type, name.resource) for name in config.ascend.custom_names)
    settings.check_unique((vendor.family for vendor in vendors), "the commonWord")
    settings.check_unique((name for v in vendors for name in (v.count, *v.share_resources)), "the resource")
    return Catalog(vendors=vendors, soft_vnpus=vnpus.soft, xpu_chips=DEFAULT_CATALOG.xpu_chips)


def _applied(row: Vendor, section: _Names) -> Vendor:
    changes: dict[str, Any] = {
        name: max(value, 1) if name == "memory_factor" else value
        for name, value in structs.asdict(section).items()
        if name in Vendor.__struct_fields__ and value != ""
    }
    return structs.replace(row, **changes)


def _ascend(vnpu: _Vnpu, path: str) -> Vendor:
    if 0 < vnpu.capacity < vnpu.allocatable:
        raise InvalidInput(f"{path}.memoryCapacity is less than its memoryAllocatable")
    settings.check_unique((template.name for template in vnpu.templates), f"in {path}.templates, the name")
    for index, template in enumerate(vnpu.templates):
        for key, amount, most in (
            ("memory", template.memory, vnpu.allocatable),
            ("aiCore", template.ai_cores, vnpu.ai_cores),
            ("aiCPU", template.ai_cpus, vnpu.ai_cpus),
        ):
            if amount > most > 0:
                raise InvalidInput(f"{path}.templates[{index}].{key} is {amount:,}, and the chip has {most:,}")
    templates = sorted(vnpu.templates, key=lambda template: template.memory)
    chip = Chip(
        name=str(vnpu.chip_name) or vnpu.word,
        allocatable_mib=vnpu.allocatable,
        capacity_mib=vnpu.capacity or vnpu.allocatable,
        ai_cores=vnpu.ai_cores,
        ai_cpus=vnpu.ai_cpus,
        templates=tuple(Template(t.name, t.memory, t.ai_cores, t.ai_cpus) for t in templates),
        super_pod=vnpu.super_pod,
    )
    row = _applied(catalog.ascend_row(vnpu.word, chip), vnpu)
    # The word is the operator's choice, and may say nothing of the chip.
    return row if row.kind.noun == "NPU" else structs.replace(row, kind=kind_of("ascend", chip.name))


def _check_apart(rows: dict[str, Vendor]) -> None:
    owners: dict[str, str] = {}
    for path, row in rows.items():
        names = [f"the resource {name}" for name in (row.count, *row.share_resources)]
        for name in (f"the commonWord {row.family}", *names, f"the annotation {row.record}"):
            if name in owners:
                raise InvalidInput(f"{path} uses {name}, which {owners[name]} uses already")
            owners[name] = path
