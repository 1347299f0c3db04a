"""What a node offers, worked out from its driver's survey and its settings. Pure but for what a platform reads."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping

from msgspec import Struct
from msgspec.structs import replace

from moorage.agent.ascend import AscendPlatform
from moorage.agent.nvidia import NvidiaPlatform
from moorage.agent.platform import Host, Listing, Platform, Sharing, instance_id
from moorage.agent.settings import Settings
from moorage.dialects import native
from moorage.drivers.protocol import DriverError, Found, Instance, Survey
from moorage.model.health import Verdict
from moorage.model.partitions import Partitioning
from moorage.model.wiring import MAX_WIRED_DEVICES

_LOST = "is lost: its driver no longer finds it"


class Known(Struct, frozen=True):
    """Every device that the node is known to have, whether or not it answers now."""

    survey: Survey
    lost: frozenset[str] = frozenset()


class Item(Struct, frozen=True, kw_only=True):
    listing: Listing
    found: Found
    sharing: Sharing
    instance: Instance | None = None  # For a partition that an administrator made.
    lost: bool = False


class Stock(Struct, frozen=True, kw_only=True):
    survey: Survey
    platform: Platform
    items: Mapping[str, Item]  # By the id in the inventory.

    def slots(self) -> dict[str, int]:
        """By resource. A lost device keeps its own, since the kubelet ends pods whose slots vanish."""
        slots: Counter[str] = Counter()
        for item in self.items.values():
            slots.update(dict.fromkeys(item.listing.resources, item.listing.record.slots))
        return dict(slots)

    def inventory(
        self, closed: str = "", *, all_open: bool = False, judge: Callable[[str], Verdict] = lambda _id: Verdict()
    ) -> str:
        """`closed` says why no device takes new work. `all_open` gives sizes alone, as if nothing were wrong."""
        names: dict[Partitioning, str] = {}
        records = []
        for item in self.items.values():
            record, partitioning = item.listing.record, item.listing.partitioning
            if partitioning:
                record = replace(record, partitioning=names.setdefault(partitioning, f"p{len(names)}"))
            if all_open:
                record = replace(record, healthy=True, closed="")
            else:
                verdict = judge(record.id)
                ailment = _LOST if item.lost else "" if verdict.schedulable else verdict.reason
                record = replace(
                    record,
                    closed=ailment or closed or record.closed,
                    healthy=record.healthy and verdict.usable,
                    evict=not verdict.usable,
                    networked=verdict.networked,
                )
            records.append(record)
        survey = self.survey
        position = {found.id: position for position, found in enumerate(survey.devices)}
        places = [position[item.found.id] for item in self.items.values()]
        linked = survey.links and len(places) <= MAX_WIRED_DEVICES
        links = tuple(tuple(survey.links[a][b] for b in places) for a in places) if linked else ()
        whole = {item.listing.record.vendor for item in self.items.values() if not item.instance}
        counts = dict.fromkeys(whole, survey.counts) if survey.counts else {}
        return native.write_inventory(records, links, counts, {name: each for each, name in names.items()})


def remember(known: Known | None, survey: Survey) -> Known:
    """Add to a new survey the devices that have gone from it, but for those that a new device has replaced."""
    if known is None or known.survey.vendor != survey.vendor:
        return Known(survey)
    before, present = {found.id for found in known.survey.devices}, {found.id for found in survey.devices}
    replaced = {found.index for found in survey.devices if found.id not in before}
    lost = [found for found in known.survey.devices if found.id not in present and found.index not in replaced]
    if not lost:
        return Known(survey)
    devices = _keep_groups(known.survey, survey, lost)
    for found in lost:
        # After a reboot the others may have closed ranks.
        taken = {device.index for device in devices}
        devices.append(replace(found, index=max(taken) + 1) if found.index in taken else found)
    devices.sort(key=lambda found: found.index)
    scores = _scores(known.survey) | _scores(survey)
    links = tuple(tuple(scores.get((a.id, b.id), 0) for b in devices) for a in devices) if scores else ()
    ids = frozenset(found.id for found in lost)
    instances = (*survey.instances, *(instance for instance in known.survey.instances if instance.device in ids))
    counts = survey.counts or known.survey.counts
    return Known(replace(survey, devices=tuple(devices), links=links, counts=counts, instances=instances), ids)


def take_stock(known: Known, settings: Settings, host: Host, own: Collection[Instance] = ()) -> Stock:
    """`own` are the partitions that Moorage made."""
    survey, items = known.survey, {}
    platform = _platform(survey.vendor, settings, host)
    ours = {(instance.device, instance.handle) for instance in own}
    for found in survey.devices:
        if (sharing := settings.sharing_of(found)) is None:
            continue
        foreign = {
            instance_id(i): i for i in survey.instances if i.device == found.id and (i.device, i.handle) not in ours
        }
        for listing in platform.listings(survey, found, sharing, list(foreign.values())):
            names = tuple(dict.fromkeys(settings.resources.get(name, name) for name in listing.resources))
            items[listing.record.id] = Item(
                listing=replace(listing, resources=names),
                found=found,
                sharing=sharing,
                instance=foreign.get(listing.record.id),
                lost=found.id in known.lost,
            )
    return Stock(survey=survey, platform=platform, items=items)


def _platform(vendor: str, settings: Settings, host: Host) -> Platform:
    if vendor == "nvidia":
        return NvidiaPlatform(settings.nvidia, host)
    if vendor == "ascend":
        return AscendPlatform(settings.ascend, host)
    raise DriverError(f"the vendor {vendor!r} is unknown")


def _keep_groups(before: Survey, survey: Survey, lost: Collection[Found]) -> list[Found]:
    """A driver sees no links to a lost device, but a reset of its peers would still reach it."""
    held = {found.reset_group for found in lost} - {""}
    earlier = {found.id: found.reset_group for found in before.devices if found.reset_group in held}
    # Whatever has joined a survivor since goes with it.
    renamed = {each.reset_group: earlier[each.id] for each in survey.devices if each.reset_group and each.id in earlier}
    return [
        replace(found, reset_group=earlier.get(found.id) or renamed.get(found.reset_group, found.reset_group))
        for found in survey.devices
    ]


def _scores(survey: Survey) -> dict[tuple[str, str], int]:
    rows = zip(survey.devices, survey.links, strict=False)
    return {(a.id, b.id): score for a, row in rows for b, score in zip(survey.devices, row, strict=False)}
