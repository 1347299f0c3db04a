"""Reads one container's request in HAMi's resource names, which are Moorage's own too."""

from collections.abc import Mapping

from msgspec.structs import replace

from moorage.dialects import objects
from moorage.dialects.amounts import comma_list, device_count, memory_mib, percentage
from moorage.dialects.hami import keys
from moorage.dialects.hami.policies import wants_devices_alone
from moorage.dialects.vendors import Chip, Vendor
from moorage.model.devices import ANY_DEVICE, WHOLE_CORES, Ask, DeviceSelector, Role
from moorage.model.errors import InvalidInput

# HAMi reads any figure over 100 as 100, and manifests rely on that. Far larger ones are mistakes.
_MOST_CORES_ACCEPTED = 1000
_TRUE = frozenset({"1", "t", "T", "true", "True", "TRUE"})


def read_ask(
    container: objects.Container,
    role: Role,
    amounts: objects.Quantities,
    vendor: Vendor,
    annotations: Mapping[str, str],
) -> Ask | None:
    if not (count := device_count(amounts, vendor)):
        return None
    percent = percentage(amounts, vendor.memory_percent, vendor)
    # A share that has no size is booked at the least that there is.
    memory = 1 if vendor.slots_only else memory_mib(amounts, vendor) or (0 if percent else vendor.default_memory_mib)
    ask = Ask(
        container=container.name,
        role=role,
        kind=vendor.kind,
        count=count,
        memory_mib=memory,
        memory_percent=100 if memory else percent or 100,
        cores=_cores(amounts, vendor, count),
        selector=_selector(annotations, vendor),
        family=vendor.family,
        relative_cores=vendor.relative_cores,
        sole=wants_devices_alone(annotations),
        one_numa=annotations.get(vendor.one_numa) in _TRUE,
    )
    return _for_chip(ask, vendor, vendor.chip, is_soft(annotations)) if vendor.chip else ask


def is_soft(annotations: Mapping[str, str]) -> bool:
    """Whether the pod shares Ascend chips in software, and not by templates."""
    return annotations.get(keys.VNPU_MODE) == keys.SOFT


def _cores(amounts: objects.Quantities, vendor: Vendor, count: int) -> int:
    if vendor.whole_when_several and count > 1:
        return WHOLE_CORES
    if vendor.cores not in amounts:
        return vendor.default_cores
    cores = percentage(amounts, vendor.cores, vendor, WHOLE_CORES if vendor.relative_cores else _MOST_CORES_ACCEPTED)
    if vendor.relative_cores and not cores:
        raise InvalidInput(f"sets {vendor.cores} to 0. Use 1 to 100, or leave it out for all.")
    return cores


def _selector(annotations: Mapping[str, str], vendor: Vendor) -> DeviceSelector:
    names = (vendor.use_models, vendor.avoid_models, vendor.modes, vendor.use_ids, vendor.avoid_ids)
    if not vendor.models and annotations.keys().isdisjoint(names):
        return ANY_DEVICE
    use_models, avoid_models, modes, use_ids, avoid_ids = (annotations.get(name, "") for name in names)
    return DeviceSelector(
        models=vendor.models,
        model_words=comma_list(use_models.lower()),
        barred_model_words=comma_list(avoid_models.lower()),
        # A mode counts wherever it stands in the text, whatever separates it from the others.
        modes=comma_list(modes).union(mode for mode in (keys.SOFT, keys.MIG, keys.MPS) if mode in modes),
        ids=comma_list(use_ids),
        barred_ids=comma_list(avoid_ids),
    )


def _for_chip(ask: Ask, vendor: Vendor, chip: Chip, soft: bool) -> Ask:
    """Applies the webhook's rules too, since a pod may not have passed it.

    But the count stays as it is: the kubelet asks the plugin for just what the pod says.
    """
    if chip.round_count(ask.count) is None:
        raise InvalidInput(f"sets {vendor.count} to {ask.count}, but these NPUs come in pairs. Use an even number.")
    if (memory := chip.round_memory(ask.memory_mib)) is None:
        raise InvalidInput(
            f"sets {vendor.memory} to {ask.memory_mib:,} MiB, but this NPU has {chip.capacity_mib:,} MiB."
        )
    if soft:
        selector = replace(ask.selector, modes=frozenset({keys.SOFT}))
        return replace(ask, selector=selector, sharing=keys.SOFT)
    if ask.cores:
        raise InvalidInput(
            f"sets {vendor.cores}, but a template has fixed cores. "
            f"Remove it, or add the annotation {keys.VNPU_MODE}: {keys.SOFT}."
        )
    if not ask.memory_mib or chip.template_for(ask.memory_mib) is None:
        return replace(ask, memory_mib=0)
    if chip.super_pod:
        raise InvalidInput(f"asks for part of an NPU, but these come only whole. Remove {vendor.memory}.")
    if ask.count > 1:
        raise InvalidInput(f"gets {ask.count} NPUs, and several come only whole. Remove {vendor.memory}.")
    return replace(ask, memory_mib=memory, partitioned=True)
