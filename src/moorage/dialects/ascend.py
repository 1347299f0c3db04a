"""The resource names of Ascend's own device plugin, and the requests of its scheduler that Moorage refuses."""

from typing import Literal, get_args

from moorage.dialects import objects
from moorage.dialects.amounts import whole_number
from moorage.dialects.hami import keys as hami
from moorage.dialects.vendors import ASCEND_950, VIRTUAL_NOUN, Vendor, kind_of
from moorage.model.devices import Ask
from moorage.model.errors import InvalidInput

DOMAIN = "huawei.com/"
CHIP_LABEL = "node.kubernetes.io/npu.chip.name"
AI_CORES = "huawei.com/npu-core"
_SOFT_SHARE_KEYS = tuple(f"huawei.com/scheduler.softShareDev.{key}" for key in ("aicoreQuota", "hbmQuota", "policy"))

# A type is what follows the domain in a resource's name.
RenamableType = Literal["Ascend910", "Ascend310P", "Ascend310"]
MIXED_TYPES = {
    "Atlas 300V": "Ascend310P-V",
    "Atlas 300V Pro": "Ascend310P-VPro",
    "Atlas 300I Pro": "Ascend310P-IPro",
}
_SUFFIXES = {
    "Ascend310P": {
        "vir01": "1c",
        "vir02": "2c",
        "vir02_1c": "2c.1cpu",
        "vir04": "4c",
        "vir04_3c": "4c.3cpu",
        "vir04_3c_ndvpp": "4c.3cpu.ndvpp",
        "vir04_4c_dvpp": "4c.4cpu.dvpp",
    },
    "Ascend910": {
        "vir02": "2c",
        "vir04": "4c",
        "vir08": "8c",
        "vir16": "16c",
        "vir03_1c_8g": "3c.1cpu.8g",
        "vir05_1c_8g": "5c.1cpu.8g",
        "vir05_1c_16g": "5c.1cpu.16g",
        "vir06_1c_16g": "6c.1cpu.16g",
        "vir10_3c_16g": "10c.3cpu.16g",
        "vir10_3c_16g_nm": "10c.3cpu.16g.ndvpp",
        "vir10_4c_16g_m": "10c.4cpu.16g.dvpp",
        "vir10_3c_32g": "10c.3cpu.32g",
        "vir12_3c_32g": "12c.3cpu.32g",
    },
}
# By the chip's type and the template.
VIRTUAL_TYPES = {
    (chip, template): f"{chip}-{suffix}" for chip, each in _SUFFIXES.items() for template, suffix in each.items()
}


def _own_row(type: str) -> Vendor:
    kind = ASCEND_950 if type == "npu" else kind_of("ascend", type)
    return Vendor(family=kind.name, kind=kind, count=DOMAIN + type, model_label=CHIP_LABEL)


OWN_ROWS = tuple(map(_own_row, (*get_args(RenamableType), "npu", *MIXED_TYPES.values(), *VIRTUAL_TYPES.values())))


def custom_row(type: str, resource: str) -> Vendor:
    """An operator's name for the whole chips of one type."""
    return Vendor(family=resource, kind=kind_of("ascend", type), count=resource, model_label=CHIP_LABEL)


def refuse_ai_cores(amounts: objects.Quantities) -> None:
    if whole_number(amounts, AI_CORES):
        raise InvalidInput(
            f"asks for {AI_CORES}, which Moorage does not serve. For a vNPU, ask for one chip and its memory, "
            "such as huawei.com/Ascend310P: 1 and huawei.com/Ascend310P-memory: 6144."
        )


def check_ask(ask: Ask, vendor: Vendor, metadata: objects.Metadata) -> None:
    if ask.count > 1 and vendor.kind.noun == VIRTUAL_NOUN:
        raise InvalidInput(f"sets {vendor.count} to {ask.count}, but a container can use only one vNPU.")
    for key in _SOFT_SHARE_KEYS:
        # With these the count is a percentage of one chip, which must not be taken for that many chips.
        if key in metadata.labels or key in metadata.annotations:
            raise InvalidInput(
                f"asks for a share by {key}, which Moorage does not serve. Ask for one chip with its -memory and "
                f"-core, such as huawei.com/Ascend910B3-core, and add the annotation {hami.VNPU_MODE}: {hami.SOFT}."
            )
