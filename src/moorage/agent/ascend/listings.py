"""How each chip is offered."""

from collections.abc import Sequence

from msgspec.structs import replace

from moorage.agent.ascend.names import FAMILY_310B, Names, type_of, virtual_type
from moorage.agent.ascend.settings import AscendSettings
from moorage.agent.ascend.soft import MOST_TENANTS, SoftSharing
from moorage.agent.platform import Listing, Sharing, instance_id
from moorage.dialects.hami.keys import SOFT, TEMPLATE
from moorage.dialects.native import DeviceRecord
from moorage.drivers.protocol import Found, Instance, Survey
from moorage.model.devices import MAX_DEVICES, MAX_MEMORY_MIB, WHOLE_CORES

PLAIN = "plain"
_WHOLE = "whole"  # A device with no mode would pass for one that is shared in software.
_PLAINLY_SHARED = ("Ascend310P", FAMILY_310B)


class Lister:
    def __init__(self, settings: AscendSettings, names: Names, soft: SoftSharing) -> None:
        self._settings = settings
        self._names = names
        self._soft = soft

    def listings(self, survey: Survey, found: Found, sharing: Sharing, foreign: Sequence[Instance]) -> list[Listing]:
        model = self._names.model(survey, found)
        whole = DeviceRecord(
            id=found.id,
            index=found.index,
            vendor="ascend",
            model=model,
            memory_mib=max(found.memory_mib, 1),
            slots=1,
            healthy=True,
            numa=found.numa,
            ring=found.ring,
            module=found.module,
            dedicated=sharing.dedicated,
            mode=_WHOLE,
            ip=found.ip,
        )
        resources = self._names.resources(survey, model)
        if not (resources and type_of(survey)):
            return [Listing(replace(whole, closed="is an Ascend product that Moorage does not know"), ())]
        if foreign:
            # It stays listed to keep its place in its ring or module, and for any pod that holds a part of it.
            split = replace(whole, closed="is split into vNPUs that Moorage did not make")
            return [Listing(split, (), found.partitioning), *(self._virtual(survey, found, each) for each in foreign)]
        way = _WHOLE if sharing.dedicated else self._settings.sharing
        if way == "soft":
            return [Listing(self._softly_shared(survey, found, sharing, whole), resources)]
        if way == PLAIN and survey.family in _PLAINLY_SHARED:
            return [Listing(record, resources) for record in self._plainly_shared(survey, whole)]
        if way == "vnpu" and found.partitioning:
            # The driver cuts real memory, so no scaling applies.
            record = replace(whole, slots=sharing.slots, mode=TEMPLATE, enforced=True)
            return [Listing(record, resources, found.partitioning)]
        return [Listing(whole, resources)]

    def _softly_shared(self, survey: Survey, found: Found, sharing: Sharing, whole: DeviceRecord) -> DeviceRecord:
        return replace(
            whole,
            memory_mib=min(max(int(whole.memory_mib * sharing.memory_scaling), 1), MAX_MEMORY_MIB),
            cores=max(round(WHOLE_CORES * sharing.core_scaling), 1),
            slots=min(sharing.slots, MOST_TENANTS),
            mode=SOFT,
            numbered=True,
            enforced=self._soft.enforces(survey, found),
        )

    def _plainly_shared(self, survey: Survey, whole: DeviceRecord) -> list[DeviceRecord]:
        """Each share is a device, since its pods ask for nothing but a count of 1."""
        shares = min(self._settings.plain_shares, MAX_DEVICES // len(survey.devices))
        part = replace(whole, memory_mib=max(whole.memory_mib // shares, 1), ring=None, module=None, mode=PLAIN)
        return [replace(part, id=f"{whole.id}-share-{number}") for number in range(shares)]

    def _virtual(self, survey: Survey, found: Found, instance: Instance) -> Listing:
        type, template = virtual_type(survey, instance), instance.partition.profile
        profile = found.partitioning.profile_named(template) if found.partitioning else None
        record = DeviceRecord(
            id=instance_id(instance),
            index=found.index,
            vendor="ascend",
            model=type or "vNPU",
            memory_mib=instance.memory_mib or (profile.memory_mib if profile else 1),
            slots=1,
            healthy=True,
            numa=found.numa,
            closed="" if type else f"has the template {template!r}, for which there is no resource",
            dedicated=True,
            mode=_WHOLE,
            enforced=True,
        )
        return Listing(record, self._names.resources(survey, type) if type else ())
