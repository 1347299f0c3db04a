"""What a member's make of device means for its launch."""

from collections.abc import Collection

from moorage.assembly.engines import preset_of
from moorage.model.instances import InstanceSpec, Member

_ASCEND = "ascend"


def device_variable(member: Member) -> str:
    """The variable that narrows a process to some of its container's devices."""
    return "ASCEND_RT_VISIBLE_DEVICES" if member.vendor == _ASCEND else "CUDA_VISIBLE_DEVICES"


def needs_rank_table(spec: InstanceSpec, members: Collection[Member]) -> bool:
    """Where Ascend devices work together, or a node has listed a pod's chips all the same."""
    if spec.cpu_only or preset_of(spec).choice("rankTable") == "none":
        return False
    if not all(member.chips or member.chips_expected for member in members):
        return False  # It could never be completed.
    parallel = spec.parallel
    together = parallel.world_size if parallel.expert or not spec.serves else parallel.replica_size
    return any(member.chips or (member.vendor == _ASCEND and together > 1) for member in members)
