"""What a chip is called: in the inventory, as a resource, and by Ascend's tools."""

from moorage.agent.ascend.settings import AscendSettings, custom_names
from moorage.dialects import ascend
from moorage.dialects.catalog import Catalog
from moorage.dialects.vendors import kind_of
from moorage.drivers.protocol import Found, Instance, Survey
from moorage.model.errors import InvalidInput

A2, A3, A5 = "Ascend910B", "Ascend910A3", "Ascend910A5"
FAMILY_310B = "Ascend310B"
FAMILIES_910 = ("Ascend910", A2, A3, A5)
DUO = "Atlas 300I Duo"

_TYPES = {
    "Ascend910": "Ascend910",
    A2: "Ascend910",
    A3: "Ascend910",
    A5: "npu",
    "Ascend310P": "Ascend310P",
    "Ascend310": "Ascend310",
    FAMILY_310B: "Ascend310",
}


def type_of(survey: Survey) -> str:
    """What follows the domain in the name of Ascend's resource. Empty for an unknown product."""
    return _TYPES.get(survey.family, "")


def virtual_type(survey: Survey, instance: Instance) -> str:
    """Empty for a template that has no resource."""
    return ascend.VIRTUAL_TYPES.get((type_of(survey), instance.partition.profile), "")


def number_of(survey: Survey, found: Found) -> int:
    """The one by which Ascend's runtime and tools know a chip."""
    return found.logic_id if survey.family == A5 and found.logic_id is not None else found.index


class Names:
    def __init__(self, settings: AscendSettings, catalog: Catalog) -> None:
        self._mixed = settings.mixed_cards
        self._catalog = catalog
        self._custom = custom_names(settings)
        for name in self._custom.values():
            kind = kind_of("ascend", name.type)
            if catalog.kinds_by_resource.get(name.resource, kind) != kind or catalog.sizes_a_share(name.resource):
                raise InvalidInput(f"the custom name {name.resource} for {name.type} means something else already")

    def mixed_type(self, survey: Survey, found: Found) -> str:
        """Empty unless the card is offered under the name of its product."""
        return ascend.MIXED_TYPES.get(found.product, "") if self._mixed and survey.family == "Ascend310P" else ""

    def model(self, survey: Survey, found: Found) -> str:
        """The scheduler tells a device's kind from this."""
        if survey.family == A3 and "910" not in found.model:
            return "Ascend910C"  # An A3 is known by its board, and its chip's name may be a bare part number.
        return self.mixed_type(survey, found) or found.model

    def resources(self, survey: Survey, model: str) -> tuple[str, ...]:
        """Every name by which the scheduler may give a device of this model, so that the kubelet has each."""
        kind, type = kind_of("ascend", model), type_of(survey)
        names = [
            row.count for row in self._catalog.vendors if row.kind == kind and (not row.models or model in row.models)
        ]
        if custom := self._custom.get(type):
            names = [custom.resource if name == ascend.DOMAIN + type else name for name in names]
        return tuple(dict.fromkeys(names))

    def device(self, survey: Survey, found: Found) -> str:
        """Such as Ascend910-3."""
        number, type = number_of(survey, found), self.mixed_type(survey, found) or type_of(survey)
        custom = self._custom.get(type)
        return f"{custom.device_prefix}{number}" if custom and custom.device_prefix else f"{type}-{number}"

    def configuration_key(self, survey: Survey) -> str:
        custom = self._custom.get(type_of(survey))
        usual = f"ascend.kubectl.kubernetes.io/ascend-{'npu' if survey.family == A5 else '910'}-configuration"
        return (custom and custom.configuration_key) or usual
