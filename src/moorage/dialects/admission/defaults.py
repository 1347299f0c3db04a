"""What HAMi's webhook fills in for each vendor."""

import contextlib

from moorage.dialects import limits, quantity
from moorage.dialects.admission.draft import ContainerDraft, Draft
from moorage.dialects.asks import read_asks
from moorage.dialects.catalog import Catalog
from moorage.dialects.hami import keys as hami
from moorage.dialects.vendors import NVIDIA, VNPU, Chip, Vendor, is_ascend
from moorage.model.devices import WHOLE_CORES
from moorage.model.errors import InvalidInput


def complete_requests(draft: Draft, catalog: Catalog) -> None:
    """The defaults without which a request could be taken for an invalid one."""
    for container in draft.containers:
        for vendor in catalog.vendors_of(container.amounts):
            with contextlib.suppress(InvalidInput):  # Reading the request says so next, in the scheduler's words.
                _complete_request(container, vendor)


def apply_defaults(draft: Draft, catalog: Catalog) -> None:
    """All the others, for a pod whose requests are valid."""
    soft = draft.pod.metadata.annotations.get(hami.VNPU_MODE) == hami.SOFT
    hides_npus = any(vendor.chip and vendor.overwrite_env for vendor in catalog.vendors)
    for container in draft.containers:
        asked = [vendor for vendor in catalog.vendors_of(container.amounts) if _amount(container, vendor.count)]
        _default_nvidia(container, catalog.nvidia)
        for vendor in asked:
            draft.default_runtime_class(vendor.runtime_class)
            if vendor.name_env:
                container.set_env(vendor.name_env, container.name)
            if vendor.chip:
                _round_to_chip(container, vendor, vendor.chip, soft=soft)
        # All chips share this variable, so one chip's setting must not hide another's from a container that asked.
        if hides_npus and not any(vendor.chip or vendor.kind == VNPU or is_ascend(vendor.kind) for vendor in asked):
            container.set_env("ASCEND_VISIBLE_DEVICES", "")


def wire_limits(draft: Draft, catalog: Catalog) -> None:
    """Makes each container with a share of a GPU take its limits from the annotations that its Binding will bring."""
    containers = {container.name: container for container in draft.containers}
    for ask in read_asks(draft.pod, catalog):
        if ask.kind == NVIDIA and (not ask.wants_whole or 0 < ask.cores < WHOLE_CORES):
            for variable in limits.variable_names(ask.count):
                containers[ask.container].wire_limit(variable)


def _complete_request(container: ContainerDraft, vendor: Vendor) -> None:
    has_size = any(_amount(container, name) for name in (vendor.memory, vendor.memory_percent, vendor.cores))
    if vendor.default_count and has_size and vendor.count not in container.amounts:
        container.set_amount(vendor.count, vendor.default_count)
    if vendor.whole_when_several and vendor.cores and (count := _amount(container, vendor.count)) > 1:
        _set(container, vendor.cores, count * WHOLE_CORES)


def _default_nvidia(container: ContainerDraft, nvidia: Vendor) -> None:
    amounts = container.amounts
    if nvidia.priority in amounts:
        container.set_env("CUDA_TASK_PRIORITY", str(_amount(container, nvidia.priority)))
    if nvidia.core_policy in ("force", "disable"):
        container.set_env("GPU_CORE_UTILIZATION_POLICY", nvidia.core_policy)
    if not _amount(container, nvidia.count):
        if nvidia.overwrite_env:
            container.set_env("NVIDIA_VISIBLE_DEVICES", "none")
        return
    names_memory = nvidia.memory in amounts or nvidia.memory_percent in amounts
    wants_all_memory = not names_memory or _amount(container, nvidia.memory_percent) == 100
    if wants_all_memory and nvidia.cores and nvidia.cores not in amounts:
        container.set_amount(nvidia.cores, WHOLE_CORES)


def _round_to_chip(container: ContainerDraft, vendor: Vendor, chip: Chip, *, soft: bool) -> None:
    if count := chip.round_count(_amount(container, vendor.count)):
        _set(container, vendor.count, count)
    asked = _amount(container, vendor.memory)
    if soft or not asked or not (rounded_mib := chip.round_memory(asked * vendor.memory_factor)):
        return
    # With a memory factor, the resource's unit may be too coarse to say the result. The scheduler rounds again.
    if rounded_mib % vendor.memory_factor == 0:
        _set(container, vendor.memory, rounded_mib // vendor.memory_factor)


def _amount(container: ContainerDraft, resource: str) -> int:
    return quantity.amount(resource, container.amounts.get(resource, 0))


def _set(container: ContainerDraft, resource: str, amount: int) -> None:
    if _amount(container, resource) != amount:
        container.set_amount(resource, amount)
