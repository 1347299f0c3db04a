"""Reads volcano-xpu's table of hard templates."""

from typing import Annotated

from msgspec import Meta, Struct, field

from moorage.dialects import settings
from moorage.dialects.catalog import Catalog
from moorage.dialects.vendors import Chip, Template
from moorage.dialects.xpu import keys
from moorage.model.errors import InvalidInput

_FILE = "virtual-template-config.yaml"

_Units = Annotated[int, Meta(ge=1, le=2**16)]


class _Template(Struct):
    name: Annotated[str, Meta(pattern=r"^[^\s,:;]+\Z")]  # It goes into the device list.
    ai_cores: _Units = field(name="aiCore")
    ai_cpus: Annotated[int, Meta(ge=0)] = field(name="aiCPU", default=0)


class _Chip(Struct):
    name: Annotated[str, Meta(min_length=1)] | int = field(name="chipName")
    ai_cores: _Units = field(name="aiCore")
    ai_cpus: Annotated[int, Meta(ge=0, le=2**16)] = field(name="aiCPU", default=0)
    templates: tuple[_Template, ...] = ()


class _Config(Struct):
    vnpus: tuple[_Chip, ...]


def with_xpu_templates(catalog: Catalog, text: str | bytes) -> Catalog:
    """They replace the catalog's. Raises InvalidInput, naming the key."""
    listed = settings.typed(settings.load(text, _FILE), _Config).vnpus
    chips = tuple(_chip(chip, f"vnpus[{index}]") for index, chip in enumerate(listed))
    settings.check_unique((chip.name for chip in chips), "in vnpus, the chipName")
    return Catalog(vendors=catalog.vendors, soft_vnpus=catalog.soft_vnpus, xpu_chips=chips)


def _chip(chip: _Chip, path: str) -> Chip:
    settings.check_unique((template.name for template in chip.templates), f"in {path}.templates, the name")
    for index, template in enumerate(chip.templates):
        for key, amount, most in (
            ("aiCore", template.ai_cores, chip.ai_cores),
            ("aiCPU", template.ai_cpus, chip.ai_cpus),
        ):
            if amount > most:
                raise InvalidInput(f"{path}.templates[{index}].{key} is {amount:,}, and the chip has {most:,}")
        if template.name == keys.FULL and template.ai_cores < chip.ai_cores:
            raise InvalidInput(f"{path}.templates[{index}].name is {keys.FULL}, which means the whole chip")
    templates = tuple(Template(t.name, 0, t.ai_cores, t.ai_cpus) for t in chip.templates)
    return Chip(name=str(chip.name), ai_cores=chip.ai_cores, ai_cpus=chip.ai_cpus, templates=templates)
