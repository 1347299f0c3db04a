"""The annotations in which volcano-xpu records a pod's devices."""

from collections.abc import Mapping, Sequence

from moorage.dialects import lists
from moorage.dialects.hami.records import Held
from moorage.dialects.vendors import Chip, Vendor
from moorage.dialects.xpu import keys
from moorage.dialects.xpu.asks import HARD_MEMORY_MIB, soft_policy
from moorage.dialects.xpu.registers import cores_of
from moorage.model.devices import MAX_MEMORY_MIB, WHOLE_CORES, Share
from moorage.model.errors import InvalidInput
from moorage.model.partitions import Partition


def read_record(annotations: Mapping[str, str], vendor: Vendor, asking: Sequence[int], chips: Sequence[Chip]) -> Held:
    """`asking` has the places of the containers that ask for vNPUs. Only they have segments."""
    policy = soft_policy(annotations)
    try:
        segments = list(filter(None, map(lists.records, annotations[vendor.record].split(";"))))
        if len(segments) != len(asking):
            raise InvalidInput(f"lists the devices of {len(segments)} containers, and {len(asking)} ask for some")
        return {
            place: tuple(_share(fields, policy, chips) for fields in cards)
            for place, cards in zip(asking, segments, strict=True)
        }
    except InvalidInput as error:
        raise InvalidInput(f"annotation {vendor.record} {error}") from None


def write_record(held: Held, vendor: Vendor, indexes: Mapping[str, int]) -> dict[str, str]:
    text = ";".join("".join(_entry(share, indexes[share.device]) for share in held[place]) for place in sorted(held))
    return {vendor.record: text, vendor.work_list: text}


def _entry(share: Share, index: int) -> str:
    size, template = ("0,0", share.partition.profile) if share.partition else (f"{share.memory_mib},{share.cores}", "")
    return f"{index},{share.device},NPU,{size},{share.number or 0},{template}:"


def _share(fields: list[str], policy: str, chips: Sequence[Chip]) -> Share:
    if len(fields) < 6 or not fields[1]:
        raise lists.misshapen(fields, "INDEX,DIE,NPU,MEMORY,CORES,NUMBER,TEMPLATE")
    _, die, _, memory, cores, number, template = [*fields, ""][:7]
    if template:
        cut = Partition(template)
        return Share(die, HARD_MEMORY_MIB, _cores(template, chips), partition=cut, number=lists.integer(number))
    size = lists.integer(memory, MAX_MEMORY_MIB, least=1), lists.integer(cores, WHOLE_CORES)
    return Share(die, *size, sharing=policy, number=lists.integer(number))


def _cores(template: str, chips: Sequence[Chip]) -> int:
    """The record does not name the chip, so this is the least that it can be. AI cores are counted exactly anyway."""
    if template == keys.FULL:
        return WHOLE_CORES
    return min((cores_of(t.ai_cores, chip) for chip in chips for t in chip.templates if t.name == template), default=0)
